"""The record of one cut, which goes from every reader to every judge, in batch and live alike.

The wear regression computes on many cuts at once, so it stacks them into `CheckedCuts`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any, NamedTuple, Self

import numpy as np

Row = dict[str, Any]  # cells by their headers


class Cut(NamedTuple):
    """One cut of one tool. The arrays are in the order of the model's own inputs, with NaN for a missing value."""

    # What the signals showed.
    features: np.ndarray = np.empty(0)  # of a recording, each feature's median over the windows
    pinned: np.ndarray = np.empty(0)  # for each feature, the share of its channel's samples at a window's extremes
    windows: np.ndarray = np.empty((1, 0))  # (windows, features), for the classifier's vote; else `features` as one row
    warnings: tuple[str, ...] = ()
    is_trusted: bool = True
    middle: float = 0.0  # of the steady cutting, in seconds from the start of the recording
    seconds: float = nan  # of cutting in the recording

    # What the study, the control or the operator said.
    conditions: np.ndarray = np.empty(0)
    number: float = nan  # on its tool
    time: float = nan  # the tool's cutting time at the end of the cut
    time_header: str | None = None  # which gives the unit of `time`
    wear: float = nan  # mm, measured after the cut
    age: float = nan  # the tool's, at the end of the cut, in the unit of the judge's clock; `ToolAge` fills it in

    # A live cut also has its values by name, as the journal keeps them for any later model.
    named_conditions: Mapping[str, Any] = {}  # with `cut` and `time`, if they were given
    named_features: Mapping[str, Any] = {}


@dataclass
class CheckedCuts:
    """Cuts after the sensor checks, with what is remembered of their tool. Each array has a row for each cut."""

    ages: np.ndarray
    equivalent_ages: np.ndarray  # in which the tool would have worn as much at average conditions
    rates: np.ndarray  # of wear, as a multiple of that at average conditions
    wear: np.ndarray  # mm, or NaN
    features: np.ndarray  # NaN where missing or not to be trusted
    conditions: np.ndarray
    fresh: np.ndarray  # the tool's fresh level; NaN where the tool was not seen fresh
    fresh_conditions: np.ndarray  # under which that level was taken
    steps: np.ndarray  # time since the cut before; NaN for the first
    earlier_features: np.ndarray  # of the cut before
    earlier_conditions: np.ndarray
    is_running_in: np.ndarray  # it is one of a new tool's first cuts
    is_dead: np.ndarray  # for each feature
    is_clipped: np.ndarray  # for each feature
    is_idle: np.ndarray

    def __len__(self) -> int:
        return len(self.ages)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*[getattr(self, name)[rows] for name in self.__match_args__])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*[np.concatenate([getattr(part, name) for part in parts]) for name in cls.__match_args__])


@dataclass
class TrainingSet(CheckedCuts):
    """The cuts that the regression is trained on, each tool's together and in order.

    Between measurements, `wear` is a straight line in time.
    """

    tools: np.ndarray
    is_measured: np.ndarray

    @property
    def has_fresh(self) -> np.ndarray:
        return ~np.isnan(self.fresh).all(axis=1) | (self.fresh.shape[1] == 0)

    @cached_property
    def is_target(self) -> np.ndarray:
        """A new tool has no wear, so its first cut counts even where nobody measured it."""
        return self.is_measured | (self.has_fresh & (np.diff(self.tools, prepend=-1) != 0))

    @cached_property
    def tool_starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.tools, prepend=-1))

    @cached_property
    def tool_rows(self) -> list[np.ndarray]:
        return np.split(np.arange(len(self)), self.tool_starts[1:])


def evenly(count: int, total: int) -> np.ndarray:
    """At most `count` indices below `total`, at the middles of equal stretches."""
    count = min(count, total)
    return (2 * np.arange(count) + 1) * total // (2 * count)
