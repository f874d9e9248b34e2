"""Remaining useful life (RUL), from how long the training tools took to wear from each level to the limit.

All its times are equivalent ages.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cutwise.wear.cut import TrainingSet

_STEPS = 40  # from no wear to the limit
_TIME_SCALE_POWER = 0.5  # a tool that took four times as long to get here has twice as long left
_HEAD_START = 0.1  # of a life, added to ages: a first cut says little about how fast a tool wears
_RIDGE = 1.0
_LATE_SHARE = 0.25  # of a tool's time, over which its last rate of wear is taken


@dataclass(frozen=True)
class LifeModel:
    """The median first-passage time from each level of wear to the limit, for a time scale of 1."""

    wear: np.ndarray  # mm, rising from 0 to the limit
    left: np.ndarray  # the time from each of those to the limit, divided by the time scale
    usual: float  # the median life
    exponents: np.ndarray  # of life on each standardised condition, beyond what the equivalent age accounts for
    slowest: np.ndarray  # the longest that any training tool took to reach each level of `wear`
    reached: int  # tools measured at the limit; the wear curves of the others were extrapolated

    def __post_init__(self) -> None:
        if self.wear.ndim != 1 or len({self.wear.shape, self.left.shape, self.slowest.shape}) > 1 or not self.usual > 0:
            raise ValueError("the wear curve is damaged")

    def time_scales(self, ages: np.ndarray, conditions: np.ndarray) -> np.ndarray:
        """How slowly a tool wears, by its standardised conditions and by the time it has taken so far."""
        stretch = np.exp(conditions.dot(self.exponents))
        return stretch * (ages / stretch + _HEAD_START * self.usual) ** _TIME_SCALE_POWER

    def time_left(self, wear: float, time_scale: float) -> float:
        return abs(self._time_of(wear)) * time_scale

    def grown(self, wear: float, time_scale: float, time: float) -> float:
        """The wear after `time` more. Past the limit, it keeps the rate that it had there."""
        later = self._time_of(wear) + time / time_scale
        if later < 0:
            return self._wear_at(later)
        return max(wear, float(self.wear[-1])) + later * float(self.wear[1] / self.left[-2])

    @cached_property
    def slowest_to(self) -> Callable[[float], float]:
        """The longest that any training tool took to reach some wear."""
        return _interpolation(self.wear, self.slowest)

    @cached_property
    def _time_of(self) -> Callable[[float], float]:
        """When some wear is reached. The limit is at time 0."""
        return _interpolation(self.wear, -self.left)

    @cached_property
    def _wear_at(self) -> Callable[[float], float]:
        return _interpolation(-self.left, self.wear)


def _interpolation(xs: np.ndarray, ys: np.ndarray) -> Callable[[float], float]:
    """`np.interp` for one number, in a fifth of its time."""
    return partial(_interpolated, xs.tolist(), ys.tolist())


def _interpolated(xs: list[float], ys: list[float], x: float) -> float:
    k = bisect_right(xs, x)
    if 0 < k < len(xs):
        return ys[k - 1] + (ys[k] - ys[k - 1]) * (x - xs[k - 1]) / (xs[k] - xs[k - 1])
    return ys[-1] if k else ys[0]


def wear_curves(examples: TrainingSet, estimates: np.ndarray) -> np.ndarray:
    """The measured wear, with the estimates giving its shape between measurements."""
    curves, ages = np.empty(len(examples)), examples.equivalent_ages
    for rows in examples.tool_rows:
        measured = rows[examples.is_measured[rows]]
        misses = np.r_[0, examples.wear[measured] - estimates[measured]]
        curves[rows] = estimates[rows] + np.interp(ages[rows], np.r_[0, ages[measured]], misses)
    return np.where(examples.is_measured, examples.wear, curves.clip(0))


def ages_at(levels: np.ndarray, ages: np.ndarray, wear: np.ndarray) -> np.ndarray:
    """When one tool first reached each level of wear; NaN if it never did."""
    ages, wear = np.r_[0, ages], np.r_[0, np.maximum.accumulate(wear)]
    after = np.searchsorted(wear, levels).clip(1, len(wear) - 1)
    share = (levels - wear[after - 1]) / np.maximum(wear[after] - wear[after - 1], 1e-12)
    return np.where(levels <= wear[-1], ages[after - 1] + share * (ages[after] - ages[after - 1]), np.nan)


def first_passage_times(examples: TrainingSet, curves: np.ndarray, limit: float) -> tuple[np.ndarray, int]:
    """(tools, levels): each tool's age at even steps of wear up to the limit; and how many tools got there."""
    levels, ages = np.linspace(0, limit, _STEPS + 1), examples.equivalent_ages
    table = np.array([ages_at(levels, ages[rows], curves[rows]) for rows in examples.tool_rows])
    is_seen = ~np.isnan(table)
    own_steps = levels[1] / np.array([_last_rate(ages[rows], curves[rows]) for rows in examples.tool_rows])
    ends = np.array([ages[rows[-1]] for rows in examples.tool_rows])
    for level in np.flatnonzero(~is_seen.all(axis=0)):
        # A tool taken out early goes on as the others did, or where none went on, at its own last rate.
        before, others = table[:, level - 1], is_seen[:, level] & (table[:, level - 1] > 0)
        steps = before * (np.median(table[others, level] / before[others]) - 1) if others.any() else own_steps
        table[:, level] = np.where(is_seen[:, level], table[:, level], np.maximum(before + steps, ends))
    return table, int(is_seen[:, -1].sum())


def fit_life_model(examples: TrainingSet, curves: np.ndarray, conditions: np.ndarray, limit: float) -> LifeModel:
    table, reached = first_passage_times(examples, curves, limit)
    tool_conditions = np.array([conditions[rows].mean(axis=0) for rows in examples.tool_rows])
    exponents = _life_exponents(tool_conditions, np.log(np.maximum(table[:, -1], 1e-9)))
    slowest = table.max(axis=0)
    table /= np.exp(tool_conditions @ exponents)[:, None]
    usual = max(float(np.median(table[:, -1])), 1e-9)
    left = np.median((table[:, -1:] - table) / (table + _HEAD_START * usual) ** _TIME_SCALE_POWER, axis=0)
    # Strictly falling, so that it can be read backwards.
    left += np.linspace(1e-3 * usual ** (1 - _TIME_SCALE_POWER), 0, _STEPS + 1)
    return LifeModel(np.linspace(0, limit, _STEPS + 1), left, usual, exponents, slowest, reached)


def _life_exponents(tool_conditions: np.ndarray, log_lives: np.ndarray) -> np.ndarray:
    """A ridge regression, believed only as far as it predicts each tool's life from the others'."""
    tools, count = tool_conditions.shape
    conditions, log_lives = tool_conditions - tool_conditions.mean(axis=0), log_lives - log_lives.mean()
    if tools < 4 or not log_lives.any():
        return np.zeros(count)
    solution = np.linalg.solve(conditions.T @ conditions + _RIDGE * np.eye(count), conditions.T)
    exponents = solution @ log_lives
    misses = (log_lives - conditions @ exponents) / (1 - 1 / tools - np.diag(conditions @ solution))
    return exponents * np.sqrt(max(0, 1 - np.mean(misses**2) / np.mean((log_lives / (1 - 1 / tools)) ** 2)))


def _last_rate(ages: np.ndarray, wear: np.ndarray) -> float:
    """No slower than its average, because wear speeds up towards the end."""
    end = max(float(ages[-1]), 1e-9)
    late = wear.max() - np.interp((1 - _LATE_SHARE) * end, np.r_[0, ages], np.r_[0, wear])
    return float(max(late / _LATE_SHARE, wear.max(), 1e-3) / end)
