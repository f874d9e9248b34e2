"""Cuts as the wear model sees them. Every array has a row for each cut."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class _Rows:
    ages: np.ndarray  # at the end of the cut, in the model's unit of time
    features: np.ndarray  # NaN where missing
    conditions: np.ndarray

    def __len__(self) -> int:
        return len(self.ages)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


@dataclass(frozen=True)
class Cuts(_Rows):
    """As they arrive."""

    pinned: np.ndarray  # for each feature, the share of its channel's samples at a window's extremes
    wear: np.ndarray  # mm, measured after the cut; else NaN
    warnings: np.ndarray  # a tuple of codes, from reading

    def unmeasured(self) -> "Cuts":
        return replace(self, wear=np.full(len(self), np.nan))


@dataclass(frozen=True)
class InContext(_Rows):
    """With their tool's fresh level."""

    fresh: np.ndarray  # NaN where the tool was not seen fresh
    fresh_conditions: np.ndarray  # under which that level was taken


@dataclass(frozen=True)
class Examples(InContext):
    """The cuts that train, each tool's together and in order."""

    tools: np.ndarray
    wear: np.ndarray  # mm; between measurements, a straight line in time
    is_measured: np.ndarray

    @property
    def has_fresh(self) -> np.ndarray:
        return ~np.isnan(self.fresh).all(axis=1) | (self.fresh.shape[1] == 0)

    @cached_property
    def is_taught(self) -> np.ndarray:
        """A new tool has no wear, so its first cut counts even where nobody measured it."""
        return self.is_measured | (self.has_fresh & (np.diff(self.tools, prepend=-1) != 0))

    @cached_property
    def tool_starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.tools, prepend=-1))

    @cached_property
    def tool_numbers(self) -> np.ndarray:
        """From 0, with no holes."""
        return np.cumsum(np.diff(self.tools, prepend=-1) != 0) - 1

    @cached_property
    def tool_rows(self) -> list[np.ndarray]:
        return np.split(np.arange(len(self)), self.tool_starts[1:])
