"""What every recording format is read into: tracks, and their values in blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

Block = Sequence[np.ndarray]  # an equally long array of floats for each track

BLOCK_VALUES = 2**20
PLACEHOLDER_STEP = 1.0  # what LabVIEW writes for plain arrays
STEPS = "steps"  # the unit of a clock that has none, and so gives no rate
FULL_SCALE = "full scale"  # the unit of sound
# No sample at all, as in an empty cell: a NaN told from a recorded one by its last bit.
ABSENT = float(np.uint64(0x7FF8_0000_0000_0001).view(np.float64))


class Role(Enum):
    """What a column is, by its name and first values. `--channels` may name a counter all the same."""

    SIGNAL = auto()
    RAMP = auto()  # a signal that rises in even steps, as a time would
    LIKELY_COUNTER = auto()  # by its values alone
    COUNTER = auto()
    TIME = auto()


@dataclass(frozen=True)
class Track:
    """A column or array of numbers: a channel, or the times of some."""

    name: str
    unit: str | None = None
    rate: float | None = None  # Hz, if the file states it
    length: int | None = None  # None for a column of text, which all others match
    group: str = ""
    clock: int | None = None  # the track that holds this one's times
    is_channel: bool = True
    role: Role = Role.SIGNAL

    @property
    def is_signal(self) -> bool:
        """It is neither a time nor a counter."""
        return self.role in (Role.SIGNAL, Role.RAMP)


@dataclass(frozen=True)
class Source:
    tracks: Sequence[Track]
    read: Callable[[Sequence[int]], Iterator[Block]]  # the chosen tracks; the shorter end in ABSENT
    rate_tolerance: float = 0.0  # how far a stated rate may be off, having been rounded
    is_cut_short: bool = False


def is_absent(values: np.ndarray) -> np.ndarray:
    return values.view(np.uint64) == np.float64(ABSENT).view(np.uint64)


def read_slices(slicers: Sequence[Callable[[slice], Any]], lengths: Sequence[int]) -> Iterator[Block]:
    """Blocks from arrays that may be on disk."""
    longest, rows = max(lengths), max(4096, BLOCK_VALUES // len(lengths))
    for first in range(0, longest, rows):
        block = np.full((len(lengths), min(rows, longest - first)), ABSENT)
        for values, slicer, length in zip(block, slicers, lengths, strict=True):
            if length > first:
                values[: length - first] = slicer(slice(first, min(first + rows, length)))
        yield list(block)
