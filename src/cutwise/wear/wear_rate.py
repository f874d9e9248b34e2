"""How the cutting conditions multiply the rate of wear, and the equivalent age that follows from that.

By Taylor's equation, tool life is a product of powers of the conditions. So a tool's equivalent age is the sum over its
cuts of `time * exp(exponents . log conditions)`: the time in which it would have worn as much at average conditions.

References
----------
Taylor (1907), On the art of cutting metals.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cutwise.units import base_name
from cutwise.wear.cut import Cut

# Typical exponents of the wear rate. The prior's mean is these, half of them, or no effect at all.
_TYPICAL_EXPONENTS = {r"speed|rpm|^vc?$": 2.5, r"feed|^(f|fz|fn|vf)$": 1.0, r"depth|width|^(ap|ae|doc)$": 0.5}
_UNLOGGED_SCALE = 0.7  # of the effect of a category, or of a number that is not positive over its whole range
_PRIOR_SCALES = np.array([0.1, 0.3, 1.0])[:, None, None]
_SCATTERS = np.geomspace(0.05, 2.0, 9)[:, None]  # standard deviations of the log of life at fixed conditions
_LIFE_SCATTER, _WEAR_SCATTER = 0.3, 0.2  # what is usual between tools, in the log of life and of wear at one age
_SCATTER_SPREAD = 0.8
_RUNNING_IN = 0.25  # of each wear curve, which says little about its rate
_USUAL_SLOPE, _SLOPE_WEIGHT, _SLOPE_RANGE = 0.7, 0.02, (0.2, 3.0)  # of log wear on log age
_MOST_LOG_RATE = 10.0
_ITERATIONS = 3


class WearCurve(NamedTuple):
    """One tool's cuts, in order."""

    ages: np.ndarray
    wear: np.ndarray  # mm, or NaN
    conditions: np.ndarray  # (cuts, conditions)

    @classmethod
    def of(cls, cuts: Sequence[Cut]) -> "WearCurve":
        return cls(*map(np.array, zip(*((cut.age, cut.wear, cut.conditions) for cut in cuts), strict=True)))


@dataclass(frozen=True)
class WearRate:
    """The rate of wear, as a multiple of that at average conditions. The arrays have an entry for each condition."""

    is_logged: np.ndarray
    centre: np.ndarray
    width: np.ndarray  # of the training range; the law is followed for one such width beyond that range
    exponents: np.ndarray

    def __call__(self, conditions: np.ndarray) -> np.ndarray:
        if not np.count_nonzero(self.exponents):
            return np.ones(len(conditions))
        return np.exp((self.deviations(conditions) @ self.exponents).clip(-_MOST_LOG_RATE, _MOST_LOG_RATE))

    def deviations(self, conditions: np.ndarray) -> np.ndarray:
        """From the average conditions, which also stand in for any that are missing."""
        deviations = (_logs(conditions, self.is_logged) - self.centre).clip(-1.5 * self.width, 1.5 * self.width)
        return np.where(np.isnan(deviations), 0.0, deviations)

    def is_novel(self, conditions: np.ndarray) -> bool:
        """Whether one cut's conditions are outside the training range."""
        distances = np.abs(_logs(conditions, self.is_logged) - self.centre)
        return bool((distances > self.width / 2 + 1e-6 * (1 + np.abs(self.centre))).any())

    def equivalent_ages(self, curve: WearCurve) -> np.ndarray:
        return np.cumsum(np.diff(curve.ages, prepend=0) * self(curve.conditions))

    def mean_deviations(self, curve: WearCurve) -> np.ndarray:
        """(cuts, conditions): over the tool's life up to each cut, weighted by the wear that each cut caused."""
        ages = self.equivalent_ages(curve)[:, None]
        sums = np.cumsum(np.diff(ages, axis=0, prepend=0) * self.deviations(curve.conditions), axis=0)
        return np.divide(sums, ages, out=self.deviations(curve.conditions), where=ages > 0)

    def prior(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For conditions with these names: the typical exponent of each, and the scale of its uncertainty."""
        typical = np.array(list(map(_typical_exponent, names))) * (self.is_logged & (self.width > 0))
        logged = np.sqrt(np.where(typical > 0, typical, 1.0))
        return typical, np.where(self.is_logged, logged, _UNLOGGED_SCALE / self.width.clip(1e-9)) * (self.width > 0)

    def iterations(self, curves: Sequence[WearCurve]) -> int:
        """The Gauss-Newton steps that a fit needs. One is exact if no tool's conditions change during its life."""
        changing = (curve for curve in curves if len(curve.ages) > 1)
        return _ITERATIONS if any(np.ptp(self.deviations(own.conditions), axis=0).any() for own in changing) else 1


def constant_rate(curves: Sequence[WearCurve]) -> WearRate:
    """The rate for these tools' range of conditions, before any effect of them is known."""
    conditions = np.concatenate([curve.conditions for curve in curves])
    is_logged = np.fmin.reduce(conditions, axis=0) > 0
    logs = _logs(conditions, is_logged)
    lowest, highest = np.nan_to_num([np.fmin.reduce(logs, axis=0), np.fmax.reduce(logs, axis=0)])
    return WearRate(is_logged, (lowest + highest) / 2, highest - lowest, np.zeros(len(lowest)))


def fit_wear_rate(curves: Sequence[WearCurve], names: Sequence[str]) -> WearRate:
    """Regress each tool's log rate of wear on its conditions, which have these `names`."""
    rate, late = constant_rate(curves), [(curve, rows) for curve in curves if len(rows := _late_rows(curve))]
    if len(late) < 2 or not rate.width.any():
        return rate
    for _ in range(rate.iterations(curves)):
        rate = replace(rate, exponents=_ridge(*_linearised(rate, late), *rate.prior(names)))
    return rate


def _late_rows(curve: WearCurve) -> np.ndarray:
    is_worn = (curve.wear > 0) & (curve.ages > 0)
    return np.flatnonzero(is_worn & (curve.ages >= _RUNNING_IN * curve.ages[is_worn].max(initial=0)))


def _linearised(rate: WearRate, late: Sequence[tuple[WearCurve, np.ndarray]]) -> tuple[np.ndarray, np.ndarray, float]:
    """Each tool's mean conditions and log rate, if wear is a common power of equivalent age; and the usual scatter."""
    log_ages, log_wear, means = [], [], []
    for curve, rows in late:
        log_ages.append(np.log(rate.equivalent_ages(curve)[rows]))
        log_wear.append(np.log(curve.wear[rows]))
        means.append(rate.mean_deviations(curve)[rows].mean(axis=0))
    pairs = list(zip(log_ages, log_wear, strict=True))
    covariance, variance = sum(np.mean((x - x.mean()) * y) for x, y in pairs), sum(map(np.var, log_ages))
    slope = np.clip((covariance + _SLOPE_WEIGHT * _USUAL_SLOPE) / (variance + _SLOPE_WEIGHT), *_SLOPE_RANGE)
    log_rates = np.array([y.mean() / slope - x.mean() for x, y in pairs]) + means @ rate.exponents
    return np.array(means), log_rates, float(np.hypot(_LIFE_SCATTER, _WEAR_SCATTER / slope))


def _ridge(
    inputs: np.ndarray, targets: np.ndarray, usual_scatter: float, typical: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Ridge regressions with several priors and levels of scatter, averaged by their marginal likelihood."""
    inputs, targets = inputs - inputs.mean(axis=0), targets - targets.mean()
    left, singular, right = np.linalg.svd(inputs * scales, full_matrices=False)
    variances = (_PRIOR_SCALES * singular) ** 2 + _SCATTERS**2  # (prior scales, scatters, directions)
    scatters, solutions, log_weights = _SCATTERS[:, 0], [], []
    for mean in (0 * typical, typical / 2, typical):
        residuals = targets - inputs @ mean
        along = residuals @ left
        # The centred targets have one degree of freedom fewer than there are tools.
        across = (residuals @ residuals - along @ along) / scatters**2
        across += 2 * (len(targets) - 1 - len(singular)) * np.log(scatters)
        prior = (np.log(scatters / usual_scatter) / _SCATTER_SPREAD) ** 2
        log_weights.append(-((along**2 / variances + np.log(variances)).sum(axis=-1) + across + prior) / 2)
        solutions.append(mean + (_PRIOR_SCALES**2 * singular * along / variances) @ right * scales)
    weights = np.exp(log_weights - np.max(log_weights)).ravel()
    return weights @ np.reshape(solutions, (len(weights), -1)) / weights.sum()


def _typical_exponent(header: str) -> float:
    name = base_name(header).lower()
    return next((value for pattern, value in reversed(_TYPICAL_EXPONENTS.items()) if re.search(pattern, name)), 0.0)


def _logs(conditions: np.ndarray, is_logged: np.ndarray) -> np.ndarray:
    return np.where(is_logged, np.log(np.maximum(conditions, np.finfo(float).tiny)), conditions)
