"""How a tool's true wear departs from the regression's estimate, and the Kalman filter that follows it on one tool.

The error is the sum of an offset, a gain on the estimate, a random walk, a short-lived term and noise. Their variances
are fitted to the errors on held-out tools. The last three grow with the wear. docs/methods.md gives the formulas.

References
----------
Kalman (1960), A new approach to linear filtering and prediction problems.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, TypeVar

import numpy as np

from cutwise.learn.validation import COVERAGE, t_quantile
from cutwise.wear.cut import evenly

INTERVAL_DEVIATIONS = NormalDist().inv_cdf((1 + COVERAGE) / 2)  # from the middle of the interval to either end

_WEAR_SHARE = 0.3  # of a tool's progress, which is otherwise its age
_MEMORY = 0.3  # of a life's progress, in which the short-lived term fades
_PRIOR_SHARES = np.array([0.25, 0.25, 0.25, 0.15, 0.1])  # of the whole variance, in the order of `variances`
_PRIOR_SPREAD = 1.2  # of the log of each variance
_PRIOR_TOOLS = 0.5  # the weight of the assumed error, against that of the held-out tools
_FREEDOM_PER_TOOL, _PRIOR_FREEDOM = 4, 3
_ITERATIONS, _LARGEST_STEP, _CONVERGED = 12, 1.5, 0.02
_MOST_TOOLS, _MOST_CUTS = 60, 15  # in the likelihood; readings are seldom closer together than these cuts

_Values = TypeVar("_Values", float, np.ndarray)


class HeldOutErrors(NamedTuple):
    """One tool's measured cuts, as estimated by a regression that was fitted without it."""

    ages: np.ndarray  # equivalent
    estimates: np.ndarray  # mm
    errors: np.ndarray  # measured less estimated


@dataclass(frozen=True)
class ErrorProcess:
    variances: np.ndarray  # mm^2: of the offset, the gain, the walk over one life, the short-lived term and the noise
    age_scale: float  # the equivalent age at which a training tool usually ended
    wear_scale: float  # mm, likewise

    def __post_init__(self) -> None:
        if self.variances.shape != (5,) or not min(*self.variances, self.age_scale, self.wear_scale) > 0:
            raise ValueError("the error process is damaged")

    def progress(self, age: _Values, highest_estimate: _Values) -> _Values:
        """The time of the process: about 1 at the end of a life. Errors change most while the wear changes."""
        return (1 - _WEAR_SHARE) * age / self.age_scale + _WEAR_SHARE * highest_estimate / self.wear_scale

    def growth(self, estimate: _Values) -> _Values:
        """The factor on the variances of the walk, the short-lived term and the noise."""
        return (1 + estimate / self.wear_scale) / 2

    def covariances(self, ages: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """(terms, cuts, cuts): the covariance of one tool's errors is the sum of these, times `variances`."""
        progress, growth = self.progress(ages, np.maximum.accumulate(estimates)), self.growth(estimates)
        walked, level = np.cumsum(np.diff(progress, prepend=0) * growth), estimates / self.wear_scale
        fading = np.sqrt(np.outer(growth, growth)) * np.exp(-np.abs(progress[:, None] - progress) / _MEMORY)
        lasting = np.ones_like(fading), np.outer(level, level), np.minimum.outer(walked, walked)
        return np.array([*lasting, fading, np.diag(growth)])


def fit_error_process(
    tools: Sequence[HeldOutErrors], age_scale: float, wear_scale: float, *, assumed_error: float
) -> ErrorProcess:
    """The variances of highest posterior density. With few tools, they are drawn towards `assumed_error` in mm."""
    count, weight = len(tools), len(tools) / (len(tools) + _PRIOR_TOOLS)
    squares = max(float(np.mean([np.mean(tool.errors**2) for tool in tools] or 0)), (assumed_error / 100) ** 2)
    process = ErrorProcess(_PRIOR_SHARES * squares**weight * assumed_error ** (2 - 2 * weight), age_scale, wear_scale)
    variances = process.variances
    if tools:
        terms, errors = [process.covariances(*tool[:2]) for tool in tools], [tool.errors for tool in tools]
        spaced = [evenly(_MOST_CUTS, len(own)) for own in errors[:_MOST_TOOLS]]
        own_terms = [own[:, rows[:, None], rows] for own, rows in zip(terms, spaced, strict=False)]
        own_errors = [own[rows] for own, rows in zip(errors, spaced, strict=False)]
        variances = _fisher_scoring(own_terms, own_errors, np.log(variances))
        variances *= _calibration(variances, terms, errors) ** weight
    # The variances are themselves uncertain, but the held-out errors came from models with one tool fewer.
    widening = t_quantile(_PRIOR_FREEDOM + _FREEDOM_PER_TOOL * count, (1 + COVERAGE) / 2) / INTERVAL_DEVIATIONS
    learning = (1 + 1 / count) / (1 + 1 / (count - 1)) if count > 1 else 1.0
    return replace(process, variances=variances * widening**2 * learning)


def _fisher_scoring(terms: Sequence[np.ndarray], errors: Sequence[np.ndarray], prior_logs: np.ndarray) -> np.ndarray:
    logs = prior_logs.copy()
    for _ in range(_ITERATIONS):
        variances = np.exp(logs)
        gradient, information = (prior_logs - logs) / _PRIOR_SPREAD**2, np.eye(len(logs)) / _PRIOR_SPREAD**2
        for own_terms, own_errors in zip(terms, errors, strict=True):
            parts = own_terms * variances[:, None, None]
            precision = np.linalg.inv(parts.sum(axis=0))
            whitened, shares = precision @ own_errors, precision @ parts
            gradient += (parts @ whitened @ whitened - np.trace(shares, axis1=1, axis2=2)) / 2
            information += shares.reshape(len(logs), -1) @ shares.mT.reshape(len(logs), -1).T / 2
        step = np.linalg.solve(information, gradient).clip(-_LARGEST_STEP, _LARGEST_STEP)
        logs += step
        if np.abs(step).max() < _CONVERGED:
            break
    return np.exp(logs)


def _calibration(variances: np.ndarray, terms: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> float:
    """The factor on the variances that makes the interval cover the held-out errors.

    The likelihood attends mostly to neighbouring cuts, and errors are not quite normal.
    """
    pairs = zip(terms, errors, strict=True)
    squares = np.concatenate([own**2 / (variances @ parts.diagonal(axis1=1, axis2=2)) for parts, own in pairs])
    return max(float(np.quantile(squares, COVERAGE, method="higher") / INTERVAL_DEVIATIONS**2), 0.01)


class ErrorFilter:
    """The Kalman filter of one tool. Its state is the offset with the walk, the gain, and the short-lived term."""

    def __init__(self, process: ErrorProcess) -> None:
        offset, gain, self._walk, self._short, self._noise = process.variances.tolist()
        self._process, self._prior = process, (offset, gain)
        # At the latest reading. They are lists, because `predict` is far quicker on plain numbers.
        self._mean, self._covariance = [0.0] * 3, [[offset, 0.0, 0.0], [0.0, gain, 0.0], [0.0, 0.0, self._short]]
        self._highest = self._progress = self._walked = 0.0
        self._progress_at_reading = self._walked_at_reading = 0.0

    def advance(self, age: float, estimate: float) -> None:
        """Move on to the end of a cut."""
        self._highest = max(self._highest, estimate)
        progress = self._process.progress(age, self._highest)
        self._walked += max(progress - self._progress, 0) * self._process.growth(estimate)
        self._progress = progress

    def predict(self, estimate: float, *, later_by: float = 0.0) -> tuple[float, float]:
        """The mean and the standard deviation of the error, now or when the equivalent age is `later_by` more."""
        ahead = self._process.progress(later_by, max(estimate - self._highest, 0))
        growth = self._process.growth(estimate)
        fading = math.exp((self._progress_at_reading - self._progress - ahead) / _MEMORY)
        x, y = estimate / self._process.wear_scale, fading * math.sqrt(growth)  # the loading is (1, x, y)
        walked = self._walked - self._walked_at_reading + ahead * growth
        unseen = self._walk * walked + growth * (self._short * (1 - fading**2) + self._noise)
        mean, (first, second, third) = self._mean, self._covariance
        variance = first[0] + x * (2 * first[1] + x * second[1]) + y * (2 * (first[2] + x * second[2]) + y * third[2])
        return mean[0] + x * mean[1] + y * mean[2], math.sqrt(variance + unseen)

    def deviation_without_readings(self, estimate: float) -> float:
        lasting = self._prior[0] + self._prior[1] * (estimate / self._process.wear_scale) ** 2
        passing = self._process.growth(estimate) * (self._short + self._noise)
        return math.sqrt(lasting + self._walk * self._walked + passing)

    def update(self, estimate: float, error: float, *, is_jump: bool = False) -> None:
        """Take the error that a reading showed. A jump, such as a chipped edge, goes wholly into the offset."""
        growth, fading = (
            self._process.growth(estimate),
            math.exp((self._progress_at_reading - self._progress) / _MEMORY),
        )
        transition, loading = np.array([1, 1, fading]), np.array([1, estimate / self._process.wear_scale, growth**0.5])
        mean = transition * self._mean
        innovation = error - loading @ mean
        walk = self._walk * (self._walked - self._walked_at_reading) + is_jump * 100 * innovation**2
        covariance = np.outer(transition, transition) * self._covariance
        covariance += np.diag([walk, 0, self._short * (1 - fading**2)])
        shared = covariance @ loading
        gain = shared / (loading @ shared + growth * self._noise)
        self._mean = (mean + gain * innovation).tolist()
        self._covariance = (covariance - np.outer(gain, shared)).tolist()
        self._progress_at_reading, self._walked_at_reading = self._progress, self._walked
