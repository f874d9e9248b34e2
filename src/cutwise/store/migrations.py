"""Bringing the content of an older model file to the current format, one version at a time.

A step works on plain content and imports no model class, so it stays right when the classes change.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cutwise.store.wear_migration import migrate_regression

# The features that version 1 computed from each channel, in their order.
_WEAR_FEATURES_1 = "mean rms variance peak_to_peak skewness kurtosis mean_frequency"
_CLASSIFIER_FEATURES_1 = (
    "skewness kurtosis rms variance peak_to_peak mean_frequency spectral_skewness spectral_kurtosis rms_ratio"
)


def _from_version_1(kind: str, content: dict[str, Any]) -> None:
    """Version 2 lists the features of each channel, and leaves out the parameters that have no value.

    Version 1 zeroed all the channels or none, and knew neither their highest levels nor their usual sudden changes.
    """
    if kind == "response model":
        _response_from_version_1(content["fitted"])
    if kind not in ("wear model", "wear classifier"):
        return
    given = content["settings"]
    content["settings"] = {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in given.items()
        if value is not None and name != "n_jobs" and (name != "random_state" or isinstance(value, int))
    }
    inputs = content["fitted"]["inputs"]
    if inputs["kind"] == "recordings":
        inputs["features"] = (_CLASSIFIER_FEATURES_1 if inputs["keeps_windows"] else _WEAR_FEATURES_1).split()
        inputs["usual_events"], inputs["idle_level"] = [], []
        inputs["windowing"]["further"] = {"bands": [], "orders": [], "spindle": None, "function_names": []}
        inputs["channels"] = [channel | {"keeps_level": False} for channel in inputs["channels"]]
    content["fitted"]["gauge" if "gauge" in content["fitted"] else "judge"]["health"]["highest"] = None
    if kind == "wear model":
        migrate_regression(content["fitted"])


def _response_from_version_1(fitted: dict[str, Any]) -> None:
    """Version 1 had no censored results and no blocks, always held out whole settings, and knew only 90 % intervals.

    It did not keep the settings of failed runs.
    """
    trials = fitted["trials"]
    trials |= {"failed_settings": trials["settings"][:0], "is_simulated": False}
    trials |= {"censoring": np.zeros(trials["values"].shape, np.int64), "block": None, "blocks": None}
    for result in fitted["validation"]:
        result["figures"] |= {"held_out_by": "setting", "censored": 0}
    for surface, values in zip(fitted["surfaces"], trials["values"].T, strict=True):
        core, settings = surface["core"], trials["settings"][~np.isnan(values)]
        if "draws" in core:
            core["censored_rows"] = np.zeros(0, np.int64)
            core["draws"] = np.insert(core["draws"], 6, 0.0, axis=1)  # the kernel had no term for the squares alone
        else:  # collinear terms leave more degrees of freedom, so an interval at another level is then a little off
            spare = len(settings) - len(core["slopes"]) if "slopes" in core else len(np.unique(settings, axis=0))
            core["spread"]["degrees_of_freedom"] = max(spare - 1, 1)


_STEPS: list[Callable[[str, dict[str, Any]], None]] = [_from_version_1]
FORMAT_VERSION = len(_STEPS) + 1


def migrate(kind: str, content: dict[str, Any], version: int) -> None:
    """Change `content`, which was written in this format version, in place."""
    with np.errstate(all="ignore"):  # a damaged number is refused afterwards, by the schema
        for step in _STEPS[version - 1 :]:
            step(kind, content)
