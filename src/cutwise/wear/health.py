"""Sensor checks: telling a dead or clipped channel from a sharp tool, which also gives small signals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_, or_

import numpy as np

from cutwise.signals.features import column_medians
from cutwise.wear.decision import DEAD_CHANNEL, NO_CUTTING

_OF_USUAL = 1 / 50  # a live signal's size is never so far under its median in training,
_OF_LOWEST = 1 / 20  # nor so far under its lowest
_GAP = 5  # the least ratio of a training column's live values to its dead ones
_LEAST_PINNED = 0.01
_COARSE_RANGE = 10  # of the lower quartile; a coarse converter alone never pins more samples
_IDLE_SHARE = 1 / 3  # of the lightest training cut
_WILD = 1000  # times the highest level in training; no cut gives such a signal
_ODD_CUTS = 0.1  # the largest share of a study's recordings that may hold only air


@dataclass(frozen=True)
class Load:
    """A weighted sum of squared signal sizes, and the lightest that it was in training."""

    weights: np.ndarray  # for each feature
    power: int  # that makes a feature a square
    lowest: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(features), self.lowest, features) ** self.power @ self.weights

    def is_idle(self, features: np.ndarray) -> np.ndarray:
        return self(features) < _IDLE_SHARE**2 * self._lightest

    @cached_property
    def _lightest(self) -> np.ndarray:
        return self(self.lowest)


@dataclass(frozen=True)
class SensorChecks:
    """What healthy signals were like in training. The arrays have an entry for each feature."""

    channels: tuple[str, ...]
    dead_level: np.ndarray  # of its size; 0 where a small value means nothing
    pinned_level: np.ndarray  # the share of samples at a window's extremes above which its channel is clipped
    never_repeats: np.ndarray  # a peak that is the same in three cuts running is then the range's end
    is_force: np.ndarray
    loads: tuple[Load, ...] = ()
    highest: np.ndarray | None = None  # a recorded channel's highest RMS; 0 for its other features

    def __post_init__(self) -> None:
        arrays = self.dead_level, self.pinned_level, self.never_repeats, self.is_force
        if any(array.shape != (len(self.channels),) for array in (*arrays, self.highest) if array is not None):
            raise ValueError("the sensor checks do not fit the features")

    @cached_property
    def _siblings(self) -> np.ndarray:
        channels = np.array(self.channels)
        return (channels[:, None] == channels).astype(np.float32)

    @cached_property
    def _is_vital(self) -> np.ndarray:
        """The features of forces or, if there are none, all features."""
        return self.is_force if self.is_force.any() else ~self.is_force

    def _count(self, flags: np.ndarray) -> np.ndarray:
        """For each feature, how many of its channel's are flagged."""
        return flags @ self._siblings

    def dead(self, features: np.ndarray) -> np.ndarray:
        """Which of (cuts, features) belong to a channel with at least half its sizes at a dead level."""
        is_flat = self._flat(features)
        return is_flat & ~self._above(features, 1) if np.count_nonzero(is_flat) else is_flat

    def wild(self, features: np.ndarray) -> np.ndarray:
        """Which belong to a channel that is far beyond any range that its sensor can have."""
        return self._above(features, _WILD)

    def _above(self, features: np.ndarray, factor: float) -> np.ndarray:
        if self.highest is None:
            return np.zeros(features.shape, bool)
        return self._count((features > factor * self.highest) & (self.highest > 0)) > 0

    def _flat(self, features: np.ndarray) -> np.ndarray:
        is_low = np.abs(features) < self.dead_level
        if not np.count_nonzero(is_low):
            return is_low
        low = self._count(is_low)
        return (low > 0) & (2 * low >= self._count((self.dead_level > 0) & ~np.isnan(features)))

    def clipped(self, features: np.ndarray, pinned: np.ndarray, earlier: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Which belong to a clipped channel. `earlier` has the features of the cuts just before each."""
        is_clipped = pinned > self.pinned_level
        # Flat above every training level is saturated, not dead.
        if np.count_nonzero(is_high := self._above(features, 1)):
            is_clipped = is_clipped | (is_high & self._flat(features)) | self.wild(features)
        is_stuck = reduce(and_, [features == own for own in earlier], self.never_repeats)
        if earlier and np.count_nonzero(is_stuck):
            is_clipped |= (self._count(is_stuck) > 0) & (self._count(np.abs(features - earlier[0]) > 0) > 0)
        return is_clipped

    def idle(self, features: np.ndarray) -> np.ndarray:
        """Which cuts are so far under the lightest in training that the tool cannot have been cutting."""
        if not self.loads:
            return np.zeros(len(features), bool)
        features = np.where(self._above(features, 1), np.nan, features)  # a saturated channel is flat, but not idle
        return reduce(or_, [load.is_idle(features) for load in self.loads])

    def is_unusable(self, is_lost: np.ndarray) -> np.ndarray:
        """Which cuts have lost every signal, or every force: a broken tool looks the same."""
        return ~(~is_lost).dot(self._is_vital) if self.channels else np.zeros(len(is_lost), bool)

    def faults(self, dead: np.ndarray, clipped: np.ndarray, missing: np.ndarray, is_idle: bool) -> list[str]:
        """The warnings for one cut's flags."""
        flags = {DEAD_CHANNEL: dead, "clipped": clipped & ~dead, "missing": missing}
        codes = (f"{code}:{self.channels[k]}" for code, flagged in flags.items() for k in np.flatnonzero(flagged))
        return [*dict.fromkeys(codes), *[NO_CUTTING] * is_idle]


def pinned_levels(pinned: np.ndarray) -> np.ndarray:
    """Coarse converters put many samples on a window's extremes, so each channel gets its own threshold."""
    quartile = np.quantile(pinned, 0.25, axis=0)
    unclipped = np.where(pinned <= _COARSE_RANGE * quartile, pinned, 0)
    return _LEAST_PINNED + np.where(quartile > _LEAST_PINNED / 5, 1.5 * unclipped.max(axis=0), 0)


def highest_levels(levels: np.ndarray) -> np.ndarray:
    """Each column's highest value, from (cuts, features), without those that are wild."""
    return np.where(levels <= _WILD * column_medians(levels), levels, 0).max(axis=0)


def lone_light_cuts(loads: np.ndarray, tools: np.ndarray) -> np.ndarray:
    """Which training cuts hold only air: a few that are far lighter than all the others, their own tools' included."""
    ordered = np.sort(loads)[: int(_ODD_CUTS * len(loads)) + 1]
    gaps = np.flatnonzero(ordered[:-1] < _IDLE_SHARE**2 * ordered[1:])
    is_light = loads <= ordered[gaps].max(initial=-1)
    return is_light & (2 * np.bincount(tools, is_light) < np.bincount(tools))[tools]


def dead_deviations(deviations: np.ndarray) -> np.ndarray:
    """The level under which a recorded channel is dead, from its standard deviations, (cuts, channels)."""
    return np.nan_to_num(column_medians(deviations)) * _OF_USUAL


def dead_level(values: np.ndarray, tools: np.ndarray) -> float:
    """The level under which a ready-made feature is dead. Its training values may hold dead cuts, or be near zero."""
    values, tools = values[~np.isnan(values)], tools[~np.isnan(values)]
    if not len(values):
        return 0.0
    sizes = np.abs(values)
    usual = float(np.median(sizes))
    is_low = sizes < usual * _OF_USUAL
    lowest = float(sizes[~is_low].min())
    is_apart = lowest > max(usual * _OF_LOWEST, _GAP * sizes[is_low].max(initial=0))
    if not is_apart or len(np.unique(tools[is_low])) > max(1, len(np.unique(tools)) / 3):
        is_low, lowest = np.zeros_like(is_low), float(sizes.min())
    if np.ptp(np.sign(values[~is_low])):
        return 0.0
    return max(lowest * _OF_LOWEST, min(usual * _OF_USUAL, lowest / 2))
