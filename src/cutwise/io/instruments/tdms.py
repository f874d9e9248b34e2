"""NI's TDMS files."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager

from cutwise.io.instruments.arrays import with_clocks
from cutwise.io.paths import PathLike, open_input
from cutwise.io.source import PLACEHOLDER_STEP, Block, Source, Track, read_slices


@contextmanager
def tdms_source(path: PathLike) -> Iterator[Source]:
    log_manager.set_level(logging.ERROR)  # a file that is cut short gets our own warning
    with open_input(path) as stream, TdmsFile.open(stream) as file:
        channels = [channel for group in file.groups() for channel in group.channels() if channel.dtype.kind in "fiubM"]
        tracks = with_clocks([_track(channel) for channel in channels])

        def read(chosen: Sequence[int]) -> Iterator[Block]:
            return read_slices([_Chunks(channels[k]).take for k in chosen], [len(channels[k]) for k in chosen])

        yield Source(tracks, read, is_cut_short=file.file_status.incomplete_final_segment)


def _track(channel: Any) -> Track:
    facts = channel.properties
    if channel.dtype.kind == "M":
        return Track("time", "s", None, len(channel), channel.group_name)
    step = facts.get("wf_increment")
    is_timed = (
        isinstance(step, float) and 0 < step != PLACEHOLDER_STEP and facts.get("wf_xunit_string", "s") in ("s", "")
    )
    unit = str(facts.get("unit_string") or facts.get("NI_UnitDescription") or "").strip() or None
    return Track(channel.name, unit, 1 / step if is_timed else None, len(channel), channel.group_name)


class _Chunks:
    """A channel read forwards. Slicing it would read a large chunk again for every slice."""

    def __init__(self, channel: Any) -> None:
        self._chunks = (chunk[:] for chunk in channel.data_chunks())
        self._left = np.empty(0)
        self._origin: Any = None

    def take(self, rows: slice) -> np.ndarray:
        parts, wanted = [], rows.stop - rows.start
        while wanted:
            if not len(self._left):
                self._left = next(self._chunks)
            parts.append(self._left[:wanted])
            self._left, wanted = self._left[wanted:], wanted - len(parts[-1])
        values = np.concatenate(parts)
        if values.dtype.kind != "M":
            return values
        self._origin = values[0] if self._origin is None else self._origin
        return (values - self._origin) / np.timedelta64(1, "s")
