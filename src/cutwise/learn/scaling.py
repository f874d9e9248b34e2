"""Putting inputs on a common scale."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cutwise.errors import CutwiseError

ScalingMethod = Literal["standard", "minmax", "symmetric"] | None


@dataclass(frozen=True)
class Scaling:
    offset: np.ndarray
    spread: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.offset) / self.spread

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * self.spread + self.offset


def fit_scaling(rows: np.ndarray, method: ScalingMethod) -> Scaling:
    """To mean 0 and deviation 1, to [0, 1], to [-1, 1], or not at all. A constant column is only shifted."""
    if method is None:
        return Scaling(np.zeros(rows.shape[1]), np.ones(rows.shape[1]))
    if method not in ("standard", "minmax", "symmetric"):
        raise CutwiseError(f"Unknown scaling {method!r}. Use 'standard', 'minmax', 'symmetric' or None.")
    span = np.ptp(rows, axis=0)
    offset, spread = (rows.mean(axis=0), rows.std(axis=0)) if method == "standard" else (rows.min(axis=0), span)
    if method == "symmetric":
        offset, spread = offset + span / 2, span / 2
    varies = span > 4 * np.finfo(float).eps * np.abs(offset)  # else the spread is only rounding
    return Scaling(offset, np.where(varies, spread, 1.0))
