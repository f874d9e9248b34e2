"""What the Gaussian processes are shown of a cut: standardised rises, levels, times and conditions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cutwise.learn.scaling import Scaling, fit_scaling
from cutwise.signals.windows import column_medians
from cutwise.wear.flank.cuts import Examples, InContext
from cutwise.wear.flank.levels import Levels, feature_weights, learn_levels
from cutwise.wear.trends import wear_correlations, within_tools

_WILDEST = 8.0  # deviations: far beyond any training wear, yet one wild feature cannot decide alone
_EARLIEST = 0.002  # of the longest training time, so that an age of 0 has a log


@dataclass(frozen=True)
class Parts:
    """Some cuts, a row for each. NaN where missing."""

    levels: np.ndarray
    fresh: np.ndarray
    times: np.ndarray
    conditions: np.ndarray


@dataclass(frozen=True)
class Inputs:
    used: np.ndarray  # the features, by number
    conditions: Scaling
    condition_range: np.ndarray  # (2, conditions), standardised
    varies_within_tools: np.ndarray  # for each condition
    levels: Levels
    level_scaling: Scaling
    usual_fresh: np.ndarray
    correlations: np.ndarray  # of each level with wear, within a tool
    weights: np.ndarray
    longest: float
    times: Scaling

    @cached_property
    def importance(self) -> np.ndarray:
        """Each used feature's share of the weight."""
        return np.abs(self.weights) / (np.abs(self.weights).sum() or 1.0)

    def standard_conditions(self, conditions: np.ndarray) -> np.ndarray:
        return np.minimum(
            np.maximum(_present(self.conditions(conditions)), self.condition_range[0]), self.condition_range[1]
        )

    def levels_of(self, features: np.ndarray, conditions: np.ndarray) -> np.ndarray:
        return self.levels(features[:, self.used], self.standard_conditions(conditions))

    def __call__(self, cuts: InContext) -> Parts:
        conditions, fresh = self.standard_conditions(cuts.conditions), self.levels_of(cuts.fresh, cuts.fresh_conditions)
        times = self.times(_time_terms(cuts.ages, self.longest))
        return Parts(self.levels(cuts.features[:, self.used], conditions), fresh, times, conditions)


@dataclass(frozen=True)
class View:
    """Rises: the levels less a share of the fresh level."""

    shares: np.ndarray
    scaling: Scaling
    loadings: np.ndarray  # how each rise, then each level, goes with the weighted mean of the rises

    def __call__(self, inputs: Inputs, parts: Parts) -> np.ndarray:
        """Rises, levels, times, conditions, and the mean rise under each condition, which lost values follow."""
        signals, weights = _signals(self, inputs, parts), inputs.importance * np.sign(inputs.weights)
        is_missing, count = np.isnan(signals), len(weights)
        index = np.where(is_missing, 0, signals)[:, :count] @ weights
        if is_missing.any():
            index /= np.maximum(1 - is_missing[:, :count] @ (weights * self.loadings[:count]), 0.1)
            signals = np.where(is_missing, index[:, None] * self.loadings, signals)
        return np.concatenate([signals, parts.times, parts.conditions, index[:, None] * parts.conditions], axis=1)


def learn_inputs(examples: Examples, used: np.ndarray, wear: np.ndarray) -> Inputs:
    scaling, features = _standardising(examples.conditions), examples.features[:, used]
    conditions, longest = _present(scaling(examples.conditions)), float(examples.ages.max())
    leveller = learn_levels(examples, features, conditions, wear)
    levels = leveller(features, conditions)
    correlations = wear_correlations(levels, wear, examples.tool_starts)
    fresh = leveller(examples.fresh[:, used], _present(scaling(examples.fresh_conditions)))
    return Inputs(
        used=used,
        conditions=scaling,
        condition_range=np.array([conditions.min(axis=0), conditions.max(axis=0)]),
        varies_within_tools=np.count_nonzero(within_tools(conditions, examples.tool_starts), axis=0) > 0,
        levels=leveller,
        level_scaling=_standardising(levels),
        usual_fresh=_present(column_medians(fresh)),
        correlations=correlations,
        weights=feature_weights(correlations),
        longest=longest,
        times=_standardising(_time_terms(examples.ages, longest)),
    )


def learn_view(inputs: Inputs, parts: Parts, shares: np.ndarray) -> View:
    view = View(shares, _standardising(_rises(shares, inputs, parts)), np.empty(0))
    signals = _present(_signals(view, inputs, parts))
    index = signals[:, : len(shares)] @ (inputs.importance * np.sign(inputs.weights))
    return replace(view, loadings=index @ signals / (index @ index or 1.0))


def _rises(shares: np.ndarray, inputs: Inputs, parts: Parts) -> np.ndarray:
    if not shares.any():
        return parts.levels
    return parts.levels - shares * np.where(np.isnan(parts.fresh).all(axis=1)[:, None], inputs.usual_fresh, parts.fresh)


def _signals(view: View, inputs: Inputs, parts: Parts) -> np.ndarray:
    rises = view.scaling(_rises(view.shares, inputs, parts))
    return np.minimum(
        np.maximum(np.concatenate([rises, inputs.level_scaling(parts.levels)], axis=1), -_WILDEST), _WILDEST
    )


def _time_terms(ages: np.ndarray, longest: float) -> np.ndarray:
    """A parabola must not be followed past the training times."""
    capped = np.minimum(ages, longest)
    return np.array([np.log(np.maximum(ages, _EARLIEST * longest or 1.0)), capped, capped**2]).T


def _standardising(rows: np.ndarray) -> Scaling:
    is_missing = np.isnan(rows)
    means = np.where(is_missing, 0, rows).sum(axis=0) / np.maximum(len(rows) - is_missing.sum(axis=0), 1)
    return fit_scaling(np.where(is_missing, means, rows), "standard")


def _present(values: np.ndarray) -> np.ndarray:
    """A missing standardised value is the mean."""
    return np.where(np.isnan(values), 0.0, values)
