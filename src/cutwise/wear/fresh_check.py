"""Whether a fresh tool's signals are those that training saw, or come from a wrong gain or swapped channels.

Later in a tool's life, such a fault looks like less wear. Only the fresh levels, and their ratios, give it away.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.learn.validation import t_quantile
from cutwise.wear.regression_inputs import Covariates, Preprocessor

_LEAST_SHARE, _MOST_CHANNELS = 0.03, 8  # of the weight; and how many channels are tested
_CONFIDENCE = 0.999
# In standard deviations of the levels over whole lives, in which a level rises by about three.
_PRIOR_SPREAD, _LEAST_SHIFT = 0.15, 0.75
_PENALTIES = np.array([1e3, 1.0, 0.1, 0.01])  # of the ridge regression on the conditions


@dataclass(frozen=True)
class FreshCheck:
    """Each test is a weighted sum of the levels' departures: of one channel, or of one channel less the others."""

    centre: np.ndarray  # of each level
    slopes: np.ndarray  # (conditions, levels)
    weights: np.ndarray  # (levels, tests)
    half_widths: np.ndarray  # for each test
    ranges: np.ndarray  # (2, tests): the limits at any age, for a tool that was not seen fresh

    def fails(self, covariates: Covariates) -> np.ndarray:
        """A flag for each cut."""
        is_odd = (np.abs(self.scores(covariates.fresh, covariates.fresh_conditions)) > self.half_widths).any(axis=1)
        if np.count_nonzero(covariates.lacks_fresh):
            scores = self.scores(covariates.levels, covariates.conditions)
            is_odd |= covariates.lacks_fresh & ((scores < self.ranges[0]) | (scores > self.ranges[1])).any(axis=1)
        return is_odd

    def scores(self, levels: np.ndarray, conditions: np.ndarray) -> np.ndarray:
        departures = levels - self.centre - conditions.dot(self.slopes)
        departures[np.isnan(departures)] = 0.0
        return departures.dot(self.weights)


def learn_fresh_check(
    covariates: Covariates, last_cuts: np.ndarray, inputs: Preprocessor, channels: Sequence[str]
) -> FreshCheck:
    """`covariates` are those of the training cuts, and `last_cuts` has the row of each tool's last."""
    rows = last_cuts[~covariates.lacks_fresh[last_cuts]]
    fresh, conditions, weights = covariates.fresh[rows], covariates.fresh_conditions[rows], _tests(inputs, channels)
    tools, count = conditions.shape
    if tools < 2 or not weights.size:
        no_slopes = np.zeros((count, len(weights)))
        return FreshCheck(inputs.usual_fresh, no_slopes, weights[:, :0], np.empty(0), np.empty((2, 0)))

    fresh, causes = np.where(np.isnan(fresh), inputs.usual_fresh, fresh), conditions - conditions.mean(axis=0)
    departures, fits = fresh - fresh.mean(axis=0), []
    for penalty in _PENALTIES:
        solution = np.linalg.solve(causes.T @ causes + penalty * np.eye(count), causes.T)
        leverages = 1 / tools + np.diag(causes @ solution)
        held_out = (departures - causes @ solution @ departures) @ weights / (1 - leverages[:, None]).clip(1e-9)
        fits.append((np.mean(held_out**2, axis=0), solution @ departures))
    variances, slopes = min(fits, key=lambda fit: fit[0].sum())
    spreads = np.sqrt(((tools - 1) * variances + _PRIOR_SPREAD**2) / tools)
    half_widths = np.maximum(t_quantile(tools, _CONFIDENCE) * spreads, _LEAST_SHIFT)
    check = FreshCheck(fresh.mean(axis=0) - conditions.mean(axis=0) @ slopes, slopes, weights, half_widths, np.empty(0))
    scores = check.scores(covariates.levels, covariates.conditions)
    margins = np.maximum(half_widths / 2, _LEAST_SHIFT)
    return replace(check, ranges=np.array([scores.min(axis=0) - margins, scores.max(axis=0) + margins]))


def _tests(inputs: Preprocessor, channels: Sequence[str]) -> np.ndarray:
    """(levels, tests): the mean of each important channel's standardised levels, then each of those less the others."""
    names = np.array(channels)
    shares = (names[:, None] == np.unique(names)) * inputs.importance[:, None]
    totals = shares.sum(axis=0)
    chosen = [k for k in np.argsort(-totals, kind="stable")[:_MOST_CHANNELS] if totals[k] >= _LEAST_SHARE]
    means = shares[:, chosen] / totals[chosen] * (np.sign(inputs.weights) / inputs.level_scaling.scale)[:, None]
    if len(chosen) < 2:
        return means
    return np.hstack([means, means - (means.sum(axis=1, keepdims=True) - means) / (len(chosen) - 1)])
