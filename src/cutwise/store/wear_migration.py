"""The regression of a wear model of format 1, in the structure of format 2. Its estimates of wear stay the same.

Like every migration, this works on plain content, and its numbers are those of the two formats.
"""

from typing import Any

import numpy as np

Content = dict[str, Any]

_DEVIATIONS = 1.645  # in half of a 90 % interval
_VARIANCE_SHARES = np.array([0.1, 0.4, 0.2, 0.2, 0.1])  # of the terms of the error process, at the limit
_RULES = {"at the first 'change'": "when the estimated wear reaches the limit"}  # `change` now comes earlier


def migrate_regression(fitted: Content) -> None:
    """Conditions do not change the equivalent age, the sensors have all the weight, and the interval keeps its size."""
    regressor, validation = fitted["gauge"], fitted["validation"]
    inputs, envelope, lives = regressor["inputs"], regressor["envelope"], regressor["lives"]
    none = np.zeros(len(inputs["varies_within_tools"]))
    regressor["rate"] = {"is_logged": none > 0, "centre": none, "width": none, "exponents": none}
    at_limit = _deviation(regressor["full"]["band"], regressor["limit"])
    regressor["errors"] = {
        "variances": _VARIANCE_SHARES * at_limit**2,
        "age_scale": lives["usual"],
        "wear_scale": regressor["limit"],
    }
    for own in (inputs, regressor["clock_inputs"]):
        times, own["horizon"] = own["times"], own["longest"]
        own["times"] = {"offset": np.append(times["offset"], 0.0), "spread": np.append(times["spread"], 1.0)}
    for key in ("full", "late", "clock"):
        regressor[key] |= {"weight": 1.0, "rmse": _deviation(regressor[key].pop("band"), regressor["mean_wear"])}
        _extend_ensemble(regressor[key]["estimator"])
    envelope["oldest_equivalent"] = envelope["oldest"]
    envelope["fresh"] = _fresh_check(inputs, envelope["levels"], np.array(regressor["health"]["channels"]))
    lives["slowest"] = np.linspace(0, max(envelope["oldest"], lives["usual"]), len(lives["wear"]))

    fitted["risk"], validation["sensor_weight"] = 0.1, 1.0 if len(inputs["used"]) else None
    for tool in validation["tools"]:
        tool["worn_told_continue"] = 0  # only their sum was kept
    for policy in validation["policies"]:
        policy |= {"rule": _RULES.get(policy["rule"], policy["rule"]), "is_recommended": False}


def _deviation(band: Content, wear: float) -> float:
    """In mm, from the half-width of an interval on `sqrt(wear + shift)`."""
    return float(2 * band["reach"] * np.sqrt(wear + band["shift"]) / _DEVIATIONS)


def _extend_ensemble(ensemble: Content) -> None:
    """The square root of age is a new input, after the other three terms in time. It gets no weight."""
    count = len(ensemble["processes"])
    ensemble |= {"weights": np.full(count, 1 / count), "power": 0.75}
    for view, process in zip(ensemble["views"], ensemble["processes"], strict=True):
        column, prior = 2 * len(view["shares"]) + 3, process["prior"]
        prior["inputs"] = np.insert(prior["inputs"], column, 0.0, axis=1)
        for term in prior["terms"]:
            term["scales"] = np.insert(term["scales"], column, 0.0)


def _fresh_check(inputs: Content, levels: np.ndarray, channels: np.ndarray) -> Content:
    """Format 1 has only each level's range over whole lives, so an important channel is tested against that."""
    shares = (channels[:, None] == np.unique(channels)) * np.abs(inputs["weights"])[:, None]
    shares = shares[:, shares.sum(axis=0) > 0.1 * shares.sum()]
    weights = shares * (np.sign(inputs["weights"]) / inputs["level_scaling"]["spread"])[:, None]
    lowest, highest = np.nan_to_num(levels)
    half_widths = 0.75 * (highest - lowest) @ np.abs(weights)
    return {
        "centre": (lowest + highest) / 2,
        "slopes": np.zeros((len(inputs["varies_within_tools"]), len(channels))),
        "weights": weights,
        "half_widths": half_widths,
        "ranges": np.array([-half_widths, 2 * half_widths]),
    }
