"""What the Gaussian processes are given of a cut: its standardised rises, levels, age and conditions.

A level is a feature's logarithm, less the effect of the conditions. A rise is a level less its tool's fresh level.
Each feature is weighted by how closely it follows wear within a tool. A missing standardised value is 0, the mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cutwise.learn.scaling import Scaling, fit_scaling
from cutwise.signals.features import column_medians, zero_if_missing
from cutwise.wear.cut import CheckedCuts, TrainingSet

_WEIGHT_POWER = 8
_CLEAR_OF_ZERO = 1 / 200  # of the median; a feature that comes nearer may change its sign
_LOG_FLOOR = 1 / 20  # of the lowest in training
_SLOPE_RIDGE = 0.1
_ODDS_RANGE = (0.03, 1e4)
_PRIOR_ODDS, _PRIOR_TOOLS = 2.3, 0.5
_TINY = 1e-18

_MOST_DEVIATIONS = 8.0  # standard deviations: far beyond any training wear, yet one wild feature cannot decide alone
_EARLIEST = 0.002  # of the longest training time, so that an age of 0 has a log
# Times the longest training time, up to which the trend in age is followed. Sensors know better past that.
_HORIZON, _HORIZON_WITH_SENSORS = 3.0, 1.3
_FALSE_DISCOVERY = 0.05  # a bound on the chance that features of pure noise get any weight


@dataclass(frozen=True)
class Levels:
    """Logs of the features that are always positive, less the effect of conditions that change within a tool's life."""

    is_logged: np.ndarray
    floors: np.ndarray
    slopes: np.ndarray  # (conditions, features)

    def __call__(self, features: np.ndarray, conditions: np.ndarray) -> np.ndarray:
        """`conditions` are standardised."""
        return np.where(self.is_logged, np.log(np.maximum(features, self.floors)), features) - conditions @ self.slopes


def _learn_levels(examples: TrainingSet, features: np.ndarray, conditions: np.ndarray, wear: np.ndarray) -> Levels:
    lowest = np.fmin.reduce(features, axis=0)
    is_logged = lowest > np.abs(column_medians(features)) * _CLEAR_OF_ZERO
    floors = np.where(is_logged, lowest * _LOG_FLOOR, 1.0)
    logs = Levels(is_logged, floors, np.zeros((conditions.shape[1], len(floors))))(features, conditions)

    # Between tools, a condition's effect cannot be told from the tools' own offsets.
    causes = _within_tools(np.column_stack([conditions, wear, wear**2]), examples.tool_starts)
    ridge = _SLOPE_RIDGE * np.eye(causes.shape[1])
    slopes = np.linalg.solve(causes.T @ causes + ridge, causes.T @ _within_tools(logs, examples.tool_starts))
    return Levels(is_logged, floors, slopes[:-2])


def _feature_weights(correlations: np.ndarray, examples: TrainingSet) -> np.ndarray:
    """Signed, and of unit length. They are all 0 if no feature follows wear more closely than the best of noise."""
    freedom = np.diff(examples.tool_starts, append=len(examples)) - 1
    freedom = freedom[freedom > 0] if freedom.any() else np.array([max(len(examples) - 1, 1)])
    noise = np.sqrt(np.sum(1 / freedom)) / len(freedom)  # the standard deviation of a mean correlation, by chance
    best = np.arctanh(min(np.abs(correlations).max(initial=0), 0.999))
    if best < noise * np.sqrt(2 * np.log(max(len(correlations), 1) / _FALSE_DISCOVERY)):
        return np.zeros(len(correlations))
    weights = np.sign(correlations) * np.abs(correlations) ** _WEIGHT_POWER
    return weights / (np.linalg.norm(weights) or 1.0)


def offset_shares(levels: np.ndarray, fresh: np.ndarray, wear: np.ndarray, examples: TrainingSet) -> np.ndarray:
    """The share of each fresh level's spread between tools that is offset, rather than starting wear or noise."""
    starts = examples.tool_starts
    changes, growth = _within_tools(levels, starts), _within_tools(wear[:, None], starts)[:, 0]
    tool_levels = fresh[np.append(starts[1:], len(fresh)) - 1]
    tools = (~np.isnan(tool_levels)).sum(axis=0)
    if not growth.any():
        return np.zeros(levels.shape[1])
    starting = np.outer(wear[starts], growth @ changes / (growth @ growth))
    jumps = np.diff(levels, axis=0)[np.diff(examples.tools) == 0]
    noise = np.nan_to_num(column_medians(jumps**2)) / 2  # of the median of three cuts
    offsets = _variance(tool_levels - starting) - noise
    odds = np.clip(offsets / (_variance(starting) + noise + _TINY), *_ODDS_RANGE)
    freedom = np.maximum(tools - 1, 0)
    odds = np.exp((freedom * np.log(odds) + _PRIOR_TOOLS * np.log(_PRIOR_ODDS)) / (freedom + _PRIOR_TOOLS))
    return np.where(tools, odds / (1 + odds), 0.0)


def _variance(rows: np.ndarray) -> np.ndarray:
    count = (~np.isnan(rows)).sum(axis=0)
    return np.nansum((rows - np.nansum(rows, axis=0) / count.clip(1)) ** 2, axis=0) / (count - 1).clip(1)


@dataclass
class Covariates:
    """The arrays have a row for each cut, with NaN where a value is missing."""

    levels: np.ndarray
    fresh: np.ndarray
    jumps: np.ndarray  # each level's change since the cut before
    times: np.ndarray
    conditions: np.ndarray
    fresh_conditions: np.ndarray
    lacks_fresh: np.ndarray  # whether the cut has no fresh level at all


@dataclass(frozen=True)
class Preprocessor:
    """Turns cuts into standardised covariates, as learned from the training cuts."""

    used: np.ndarray  # the features, by number
    conditions: Scaling
    condition_range: np.ndarray  # (2, conditions), standardised
    varies_within_tools: np.ndarray  # for each condition
    levels: Levels
    level_scaling: Scaling
    usual_fresh: np.ndarray
    correlations: np.ndarray  # of each level with wear, within a tool
    weights: np.ndarray
    longest: float  # equivalent age
    horizon: float  # the equivalent age beyond which the trend in age is no longer followed
    times: Scaling

    @cached_property
    def importance(self) -> np.ndarray:
        """Each used feature's share of the weight."""
        return np.abs(self.weights) / (np.abs(self.weights).sum() or 1.0)

    @cached_property
    def signed_importance(self) -> np.ndarray:
        """The weights of the mean that rises with wear."""
        return self.importance * np.sign(self.weights)

    @cached_property
    def has_signals(self) -> bool:
        return bool(self.weights.any())

    def standard_conditions(self, conditions: np.ndarray) -> np.ndarray:
        return _clipped(zero_if_missing(self.conditions(conditions)), self.condition_range[0], self.condition_range[1])

    def __call__(self, cuts: CheckedCuts) -> Covariates:
        features = np.array([cuts.features, cuts.fresh, cuts.earlier_features]).take(self.used, axis=2)
        conditions = np.array([cuts.conditions, cuts.fresh_conditions, cuts.earlier_conditions])
        conditions = self.standard_conditions(conditions)
        levels = self.levels(features, conditions)
        times = self.times(_time_terms(cuts.equivalent_ages, self.longest, self.horizon))
        now, fresh, jumps = levels[0], levels[1], levels[0] - levels[2]
        return Covariates(now, fresh, jumps, times, conditions[0], conditions[1], np.isnan(fresh).all(axis=1))


@dataclass(frozen=True)
class InputMap:
    """Turns covariates into the inputs of one Gaussian process. `shares` of the fresh level come off each level."""

    shares: np.ndarray
    scaling: Scaling
    loadings: np.ndarray  # how each rise, then each level, goes with the weighted mean of the rises

    @classmethod
    def stacked(cls, maps: Sequence["InputMap"]) -> "InputMap":
        """One map that gives the inputs of all these, along a leading axis."""
        parts = [(own.shares, own.scaling.offset, own.scaling.scale, own.loadings) for own in maps]
        shares, offset, scale, loadings = (np.array(arrays)[:, None] for arrays in zip(*parts, strict=True))
        return cls(shares, Scaling(offset, scale), loadings)

    def __call__(self, inputs: Preprocessor, covariates: Covariates) -> np.ndarray:
        """Rises, levels, ages, conditions, and the mean rise times each condition. The mean rise fills any gaps."""
        signals, weights = _signals(self, inputs, covariates), inputs.signed_importance[:, None]
        is_missing, rises = np.isnan(signals), np.s_[..., : len(weights)]
        if np.count_nonzero(is_missing):
            present = 1 - (is_missing * self.loadings)[rises] @ weights
            index = zero_if_missing(signals[rises]) @ weights / np.maximum(present, 0.1)
            signals = np.where(is_missing, index * self.loadings, signals)
        else:
            index = signals[rises] @ weights
        return _side_by_side(signals, covariates.times, covariates.conditions, index * covariates.conditions)


def fit_preprocessor(examples: TrainingSet, used: np.ndarray, wear: np.ndarray) -> Preprocessor:
    scaling, features = _standardising(examples.conditions), examples.features[:, used]
    conditions, longest = zero_if_missing(scaling(examples.conditions)), float(examples.equivalent_ages.max())
    level_map = _learn_levels(examples, features, conditions, wear)
    levels = level_map(features, conditions)
    correlations = wear_correlations(levels, wear, examples.tool_starts)
    fresh = level_map(examples.fresh[:, used], zero_if_missing(scaling(examples.fresh_conditions)))
    return Preprocessor(
        used=used,
        conditions=scaling,
        condition_range=np.array([conditions.min(axis=0), conditions.max(axis=0)]),
        varies_within_tools=np.count_nonzero(_within_tools(conditions, examples.tool_starts), axis=0) > 0,
        levels=level_map,
        level_scaling=_standardising(levels),
        usual_fresh=zero_if_missing(column_medians(fresh)),
        correlations=correlations,
        weights=_feature_weights(correlations, examples),
        longest=longest,
        horizon=(_HORIZON_WITH_SENSORS if len(used) else _HORIZON) * longest,
        times=_standardising(_time_terms(examples.equivalent_ages, longest, longest)),
    )


def fit_input_map(inputs: Preprocessor, covariates: Covariates, shares: np.ndarray) -> InputMap:
    view = InputMap(shares, _standardising(_rises(shares, inputs, covariates)), np.empty(0))
    signals = zero_if_missing(_signals(view, inputs, covariates))
    index = signals[:, : len(shares)] @ inputs.signed_importance
    return replace(view, loadings=index @ signals / (index @ index or 1.0))


def _rises(shares: np.ndarray, inputs: Preprocessor, covariates: Covariates) -> np.ndarray:
    if not np.count_nonzero(shares):
        return covariates.levels
    return covariates.levels - shares * np.where(covariates.lacks_fresh[:, None], inputs.usual_fresh, covariates.fresh)


def _signals(view: InputMap, inputs: Preprocessor, covariates: Covariates) -> np.ndarray:
    rises, levels = view.scaling(_rises(view.shares, inputs, covariates)), inputs.level_scaling(covariates.levels)
    return _clipped(_side_by_side(rises, levels), -_MOST_DEVIATIONS, _MOST_DEVIATIONS)


def _side_by_side(*parts: np.ndarray) -> np.ndarray:
    """The parts' columns in one array. If the first has a leading axis, the others are repeated along it."""
    joined, start = np.empty((*parts[0].shape[:-1], sum([part.shape[-1] for part in parts]))), 0
    for part in parts:
        joined[..., start : (start := start + part.shape[-1])] = part
    return joined


def _clipped(values: np.ndarray, lowest: np.ndarray | float, highest: np.ndarray | float) -> np.ndarray:
    """On a few rows, `np.clip` takes three times as long."""
    return np.minimum(np.maximum(values, lowest), highest)


def _time_terms(ages: np.ndarray, longest: float, horizon: float) -> np.ndarray:
    """The log, the age, its square and its square root. Past the training times, the parabola goes on as a line."""
    capped, trained = np.minimum(ages, horizon), np.minimum(ages, longest)
    logs = np.log(np.maximum(ages, _EARLIEST * longest or 1.0))
    return np.array([logs, capped, trained * (2 * capped - trained), np.sqrt(capped)]).T


def _standardising(rows: np.ndarray) -> Scaling:
    is_missing = np.isnan(rows)
    means = np.where(is_missing, 0, rows).sum(axis=0) / np.maximum(len(rows) - is_missing.sum(axis=0), 1)
    return fit_scaling(np.where(is_missing, means, rows), "standard")


def _within_tools(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each column less its tool's mean; 0 where a value is missing, or where a tool has one value only.

    A tool's rows are together, and `starts` has the first row of each tool.
    """
    is_present, tools = ~np.isnan(values), np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values)))
    means = np.add.reduceat(np.where(is_present, values, 0), starts) / np.add.reduceat(is_present, starts).clip(1)
    varies = np.fmax.reduceat(values, starts) > np.fmin.reduceat(values, starts)
    return np.where(is_present & varies[tools], values - means[tools], 0.0)


def wear_correlations(values: np.ndarray, wear: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each column's correlation with wear within a tool, averaged over the tools that show a change of wear.

    `wear` is centred.
    """
    changes, growth = _within_tools(values, starts), _within_tools(wear[:, None], starts)
    if not growth.any():  # a row for each tool
        changes, growth, starts = np.nan_to_num(values - column_medians(values)), wear[:, None], starts[:1]
    growth_sizes = np.add.reduceat(growth**2, starts)
    sizes = np.sqrt(np.add.reduceat(changes**2, starts) * growth_sizes)
    correlations = np.add.reduceat(changes * growth, starts) / np.where(sizes > 0, sizes, np.inf)
    return correlations.sum(axis=0) / max(np.count_nonzero(growth_sizes), 1)
