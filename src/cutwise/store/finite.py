"""Where a model may hold NaN or infinity. Anywhere else, it could let a worn tool pass for a healthy one."""

import dataclasses
from typing import Any

import numpy as np

# Records of how the fit went. No prediction rests on them, and a fit that diverged leaves anything there.
_RECORDS = ("history", "loss_curve", "held_out", "figures")
_NO_LIMIT = {("envelope", "highest_start"): np.inf, ("terms", "lowest"): -np.inf}
# A study may show no fresh tool, no two cuts in a row and no condition. It always shows some signal.
_MAY_BE_UNSEEN = ("rises", "steps", "conditions")


def first_not_finite(value: Any, place: tuple[str, ...] = ()) -> str | None:
    """The name of the first part of a record that holds NaN or infinity, and may not."""
    if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return None if np.isfinite(_known(np.asarray(value), place[-2:])).all() else ".".join(place)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        faults = (first_not_finite(own, (*place, name)) for name, own in value.items() if name not in _RECORDS)
    else:
        faults = (first_not_finite(own, place) for own in (value if isinstance(value, list | tuple) else ()))
    return next(filter(None, faults), None)


def _known(values: np.ndarray, place: tuple[str, ...]) -> np.ndarray:
    """Without the entries that stand for no limit, or for what was not measured."""
    if place in _NO_LIMIT:
        return values[values != _NO_LIMIT[place]]
    if place == ("trials", "values"):
        return values[~np.isnan(values)]
    if place[:-1] == ("envelope",) and values.ndim == 2:
        is_seen = ~np.isnan(values).all(axis=0)
        return values[:, is_seen] if is_seen.any() or place[1] in _MAY_BE_UNSEEN else values
    return values
