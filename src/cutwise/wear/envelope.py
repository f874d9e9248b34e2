"""Novelty detection: the ranges that training saw, so that a cut outside them is flagged rather than trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutwise.learn.validation import t_quantile
from cutwise.wear.cut import CheckedCuts
from cutwise.wear.fresh_check import FreshCheck, learn_fresh_check
from cutwise.wear.health import SensorChecks
from cutwise.wear.regression_inputs import Covariates, Preprocessor

_FAR, _NEAR = 1.0, 0.35  # beyond a training range, in that range's width: for a level, and for its rise since fresh
_OF_WEIGHT, _OF_FEATURES = 0.25, 0.5  # a cut is flagged by features with this share of the weight, or of the count
_OLDEST = 1.2  # of the longest training time
_STEP_FACTOR, _USUAL_JUMPS, _LEAST_STEP = 1.5, 0.98, 0.06  # a factor, a quantile, a share of the range of rises
_LEAP, _OF_WEIGHT_IN_A_LEAP = 3.0, 0.08  # a jump of several steps needs less support
_WORN_START, _ODD_START = 0.35, 0.99  # of the rise over a life; and as a quantile of the fresh levels
_ONE_SIDED, _FLIPPED = 0.1, 0.25  # of a feature's largest size, on the other side of 0: in training, and now
_OF_WEIGHT_IN_A_SIGN, _NEVER_ZERO = 0.05, 10  # a feature that never reached 0 in training counts this many times

_Limits = tuple[np.ndarray, np.ndarray]  # the lowest and the highest of each column


@dataclass(frozen=True)
class Envelope:
    """Ranges are (2, columns): the lowest and the highest. A test of many cuts gives a flag for each."""

    features: np.ndarray  # as recorded, for showing
    conditions: np.ndarray
    is_needed: np.ndarray  # for each condition: it varied, and was always given
    levels: np.ndarray
    rises: np.ndarray
    steps: np.ndarray  # the least jump of each level that is sudden: later in life, and while running in
    usual_step: float  # of time, between cuts
    oldest: float
    oldest_equivalent: float
    most_wear: float
    highest_start: np.ndarray  # one number, which may be infinite
    fresh: FreshCheck

    def has_novel_conditions(self, cuts: CheckedCuts) -> np.ndarray:
        is_outside = _beyond(cuts.conditions, self._condition_limits)
        return (is_outside | np.isnan(cuts.conditions) & self.is_needed).any(axis=1)

    def has_novel_signals(self, inputs: Preprocessor, covariates: Covariates) -> np.ndarray:
        (near, far, of_rises), levels = self._signal_limits, covariates.levels
        is_far = _beyond(levels, far) | _beyond(levels - covariates.fresh, of_rises)
        if np.count_nonzero(lacks_fresh := np.isnan(covariates.fresh)):
            is_far |= lacks_fresh & _beyond(levels, near)
        return _agree(is_far, inputs)

    def is_flipped(self, cuts: CheckedCuts, inputs: Preprocessor) -> np.ndarray:
        """Whether features that matter, and that kept to one side of 0 in training, are far on the other side."""
        largest, limit, counts = self._signs
        return (cuts.features * largest < limit).dot(counts * inputs.importance) >= _OF_WEIGHT_IN_A_SIGN

    def sudden_jumps(self, cuts: CheckedCuts, inputs: Preprocessor, covariates: Covariates) -> dict[int, np.ndarray]:
        """For each cut that is a step, by its row: each level's change since the cut before, in least steps."""
        pauses = np.sqrt(np.fmax(cuts.steps / self.usual_step, 1))
        jumps = covariates.jumps / (self.steps.take(cuts.is_running_in, axis=0) * pauses[:, None])
        if not np.count_nonzero(is_sudden := np.abs(jumps) > 1):
            return {}
        is_step = _agree(is_sudden, inputs) | is_leap(jumps, inputs, _OF_WEIGHT_IN_A_LEAP)
        return {cut: np.where(np.isnan(jumps[cut]), 0.0, jumps[cut]) for cut in is_step.nonzero()[0].tolist()}

    def starts_worn(self, inputs: Preprocessor, covariates: Covariates) -> np.ndarray:
        """Whether the tool's first cuts look nothing like a fresh tool's."""
        return _wear_index(covariates.fresh, inputs) > self.highest_start

    def is_old(self, equivalent_age: float) -> bool:
        return equivalent_age > _OLDEST * self.oldest_equivalent

    @cached_property
    def _condition_limits(self) -> _Limits:
        margin = 1e-6 * np.abs(self.conditions).max(axis=0)
        return self.conditions[0] - margin, self.conditions[1] + margin

    @cached_property
    def _signal_limits(self) -> tuple[_Limits, _Limits, _Limits]:
        """Of a level with no fresh level, of one that has it, and of a rise."""
        return _widened(self.levels, _NEAR), _widened(self.levels, _FAR), _widened(self.rises, _NEAR)

    @cached_property
    def _signs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each feature's largest value, the limit on its product with a new value, and how many times it counts."""
        lowest, highest = self.features[0], self.features[1]
        largest = np.where(np.abs(highest) > np.abs(lowest), highest, lowest)
        counts = np.where(lowest * highest > 0, _NEVER_ZERO, lowest * highest > -_ONE_SIDED * largest**2)
        return largest, -_FLIPPED * largest**2, counts


def is_leap(jumps: np.ndarray, inputs: Preprocessor, share: float) -> np.ndarray:
    """Whether levels with this `share` of the weight have moved by several times the least step."""
    return (np.abs(jumps) > _LEAP).dot(inputs.importance) >= share


def learn_envelope(
    tools: Sequence[CheckedCuts], inputs: Preprocessor, checks: SensorChecks, most_wear: float
) -> Envelope:
    cuts = CheckedCuts.joined(tools)
    covariates = inputs(cuts)
    rises, jumps = _range(covariates.levels - covariates.fresh), np.abs(covariates.jumps)
    usual, early = _large_jumps(jumps), _large_jumps(np.where(cuts.is_running_in[:, None], jumps, np.nan))
    usual_jumps, steps = np.array([usual, np.fmax(usual, early)]), cuts.steps[cuts.steps > 0]
    last_cuts = np.cumsum(list(map(len, tools))) - 1
    return Envelope(
        features=_range(cuts.features),
        conditions=_range(cuts.conditions),
        is_needed=np.ptp(cuts.conditions, axis=0) > 0,
        levels=_range(covariates.levels),
        rises=rises,
        steps=np.maximum(_STEP_FACTOR * usual_jumps, _LEAST_STEP * np.fmax(rises[1] - rises[0], 1e-9)),
        usual_step=float(np.median(steps if len(steps) else cuts.ages)) or 1.0,
        oldest=float(cuts.ages.max()),
        oldest_equivalent=float(cuts.equivalent_ages.max()),
        most_wear=float(most_wear),
        highest_start=np.array([_highest_start(list(map(inputs, tools)), inputs)]),
        fresh=learn_fresh_check(covariates, last_cuts, inputs, checks.channels),
    )


def _large_jumps(jumps: np.ndarray) -> np.ndarray:
    places = np.ceil(_USUAL_JUMPS * ((~np.isnan(jumps)).sum(axis=0) - 1)).astype(int)
    return np.take_along_axis(np.sort(jumps, axis=0), places[None], axis=0)[0]


def _highest_start(tools: Sequence[Covariates], inputs: Preprocessor) -> float:
    seen_fresh = [tool for tool in tools if not tool.lacks_fresh[-1]]
    if len(seen_fresh) < 2:
        return np.inf
    starts = np.array([_wear_index(tool.fresh[-1:], inputs)[0] for tool in seen_fresh])
    rise = np.median([_wear_index(tool.levels, inputs).max() for tool in seen_fresh] - starts)
    spread = starts.std(ddof=1) * np.sqrt(1 + 1 / len(starts)) * t_quantile(len(starts), _ODD_START)
    return float(max(starts.mean() + spread, starts.max() + _WORN_START * rise))


def _wear_index(levels: np.ndarray, inputs: Preprocessor) -> np.ndarray:
    """It rises with wear. A missing level counts as the lowest that is usual."""
    signed = inputs.level_scaling(levels) * np.sign(inputs.weights)
    signed[np.isnan(signed)] = -1.0
    return signed.dot(inputs.importance)


def _range(rows: np.ndarray) -> np.ndarray:
    return np.array([np.fmin.reduce(rows, axis=0), np.fmax.reduce(rows, axis=0)])


def _widened(limits: np.ndarray, widths: float) -> _Limits:
    margin = widths * (limits[1] - limits[0]) + 1e-9
    return limits[0] - margin, limits[1] + margin


def _beyond(values: np.ndarray, limits: _Limits) -> np.ndarray:
    return (values < limits[0]) | (values > limits[1])


def _agree(flags: np.ndarray, inputs: Preprocessor) -> np.ndarray:
    if not (inputs.has_signals and np.count_nonzero(flags)):
        return np.zeros(len(flags), bool)
    return (flags @ inputs.importance >= _OF_WEIGHT) | (flags.sum(axis=1) > _OF_FEATURES * flags.shape[1])
