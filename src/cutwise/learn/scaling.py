"""Transforms that put columns on a common scale: linear scaling, and the Box-Cox power transform.

References
----------
Box and Cox (1964), An analysis of transformations.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cutwise.errors import CutwiseError

ScalingMethod = Literal["standard", "minmax", "symmetric"] | None

LOG_FLOOR = 1e-3  # a value is raised to this share of the lowest training value before its log, so 0 has a prediction
LARGEST_LOG = 200.0  # keeps `exp` from overflowing


@dataclass(frozen=True)
class Scaling:
    """The transform `(rows - offset) / scale`, with one offset and one divisor for each column."""

    offset: np.ndarray
    scale: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.offset) / self.scale

    def inverse(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * self.scale + self.offset


def fit_scaling(rows: np.ndarray, method: ScalingMethod) -> Scaling:
    """Scale to mean 0 and standard deviation 1, to [0, 1], to [-1, 1], or not at all. A constant is only shifted."""
    if method is None:
        return Scaling(np.zeros(rows.shape[1]), np.ones(rows.shape[1]))
    if method not in ("standard", "minmax", "symmetric"):
        raise CutwiseError(f"Unknown scaling {method!r}. Use 'standard', 'minmax', 'symmetric' or None.")
    span = np.ptp(rows, axis=0)
    offset, scale = (rows.mean(axis=0), rows.std(axis=0)) if method == "standard" else (rows.min(axis=0), span)
    if method == "symmetric":
        offset, scale = offset + span / 2, span / 2
    varies = span > 4 * np.finfo(float).eps * np.abs(offset)  # a smaller span is only rounding
    return Scaling(offset, np.where(varies, scale, 1.0))


def log_floors(training: np.ndarray) -> np.ndarray:
    """For each column, the lowest value whose log is taken, or -inf if the column is not positive throughout."""
    lowest = training.min(axis=0)
    return np.where(lowest > 0, LOG_FLOOR * lowest, -np.inf)


def log_where(values: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """The log of the columns that `is_positive` marks, and the other columns unchanged."""
    return np.log(values, out=values.astype(np.float64), where=is_positive)


def box_cox(logs: Any, power: Any) -> Any:
    """`(x^power - 1) / power`, given log(x). It takes arrays from NumPy, and single numbers in compiled code."""
    return np.expm1(power * logs) / power


class BoxCox:
    """The Box-Cox transform of positive columns, followed by standardisation, for many sets of powers at once.

    `powers` has shape (sets, 1, columns), so values of shape (rows, columns) become (sets, rows, columns).
    """

    def __init__(self, training: np.ndarray, powers: np.ndarray) -> None:
        self.powers, self.floors = powers, log_floors(training)
        transformed = self._transform(training)
        self.scaling = Scaling(transformed.mean(axis=1, keepdims=True), transformed.std(axis=1, keepdims=True))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.scaling(self._transform(values))

    def inverse(self, scaled: np.ndarray) -> np.ndarray:
        """Undo the transform of a single column. The last axis of `scaled` may have any length."""
        values = self.scaling.inverse(scaled)
        if self.floors[0] < 0:
            return values
        return np.exp(np.minimum(np.log1p(np.maximum(self.powers * values, 1e-12 - 1)) / self.powers, LARGEST_LOG))

    def _transform(self, values: np.ndarray) -> np.ndarray:
        is_positive = self.floors > 0
        logs = log_where(np.maximum(values, self.floors), is_positive)
        return np.where(is_positive, box_cox(logs * is_positive, self.powers), values)
