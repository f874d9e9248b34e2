"""An open recording file, as every format's reader returns it: a list of tracks, and their samples in blocks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

Block = Sequence[np.ndarray]  # one array of floats for each track, all of the same length
Slicer = Callable[[slice], Any]  # returns a range of one track's samples

BLOCK_VALUES = 2**20
PLACEHOLDER_STEP = 1.0  # the time step that LabVIEW writes for data without timing
STEPS = "steps"  # the unit of a sample counter, which orders the samples but gives no rate
FULL_SCALE = "full scale"  # the unit of audio samples
NO_SAMPLES = "it contains no samples. Check that the file is complete."
# Marks a sample that does not exist, such as an empty cell. Its last bit distinguishes it from a recorded NaN.
ABSENT = float(np.uint64(0x7FF8_0000_0000_0001).view(np.float64))


class Role(Enum):
    """What a column holds, judged by its name and first values. `--channels` can still select a counter."""

    SIGNAL = auto()
    RAMP = auto()  # a signal that rises in even steps, as a time would
    LIKELY_COUNTER = auto()  # judged by its values only, not by its name
    COUNTER = auto()
    TIME = auto()


@dataclass(frozen=True)
class Track:
    """One column or array in a file: a channel, the times of some channels, or a column of text."""

    name: str
    unit: str | None = None
    rate: float | None = None  # Hz, if the file states it
    length: int | None = None  # in samples; None for a table's columns, which all have the same length
    group: str = ""
    clock: int | None = None  # the index of the track that holds this track's times
    is_channel: bool = True
    role: Role = Role.SIGNAL
    is_held: bool = False  # it was recorded only when it changed

    @property
    def is_signal(self) -> bool:
        """Whether the track is neither a time nor a counter."""
        return self.role in (Role.SIGNAL, Role.RAMP)


@dataclass(frozen=True)
class RecordingFile:
    """An open recording file."""

    tracks: Sequence[Track]
    read: Callable[[Sequence[int]], Iterator[Block]]  # reads the tracks at these indices, padded with ABSENT
    rate_tolerance: float = 0.0  # the relative error that rounding may have caused in a stated rate
    is_cut_short: bool = False
    # A table also gives its cells as they are, for the columns of text and dates in a control's log.
    read_cells: Callable[[Sequence[int]], Iterator[pl.DataFrame]] | None = None
    first_cells: pl.DataFrame = field(default_factory=pl.DataFrame)

    @cached_property
    def channel_names(self) -> dict[int, str]:
        """Each channel's name by track index. A repeated name is made unique by its group, or else by a number."""
        channels = {k: track for k, track in enumerate(self.tracks) if track.is_channel}
        counts, seen, names = Counter(track.name for track in channels.values()), Counter[str](), {}
        for k, track in channels.items():
            name = f"{track.group}/{track.name}" if counts[track.name] > 1 and track.group else track.name
            seen[name] += 1
            names[k] = name if seen[name] == 1 else f"{name} {seen[name]}"
        return names


def is_absent(values: np.ndarray) -> np.ndarray:
    return values.view(np.uint64) == np.float64(ABSENT).view(np.uint64)


def read_slices(tracks: Sequence[Track], slicers: Sequence[Slicer], chosen: Sequence[int]) -> Iterator[Block]:
    """Read the chosen tracks in blocks, from arrays that may be on disk. There is one slicer for each track."""
    lengths = [tracks[k].length or 0 for k in chosen]
    longest, rows = max(lengths), max(4096, BLOCK_VALUES // len(lengths))
    for first in range(0, longest, rows):
        block = np.full((len(lengths), min(rows, longest - first)), ABSENT)
        for values, k, length in zip(block, chosen, lengths, strict=True):
            if length > first:
                values[: length - first] = slicers[k](slice(first, min(first + rows, length)))
        yield list(block)
