"""Opening a recording with the reader for its format. A format's library is imported only when it is needed."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from cutwise.errors import CutwiseError, collecting_warnings
from cutwise.io import formats, limits
from cutwise.io.delimited import TextFile
from cutwise.io.formats import Dialect
from cutwise.io.instruments.lvm import is_lvm, open_lvm
from cutwise.io.paths import PathLike
from cutwise.io.recording_file import STEPS, Block, RecordingFile, Role
from cutwise.io.table_recordings import open_parquet, open_text, open_workbook
from cutwise.io.timebase import is_time
from cutwise.runtime.parallel import read_ahead
from cutwise.units import split_header

# The function in `instruments` that opens each format. It takes the path, and an ExitStack for what must be closed.
_OPENERS = {
    formats.TDMS: "tdms:open_tdms",
    formats.MATLAB: "matlab_hdf5:open_matlab",
    formats.HDF5: "matlab_hdf5:open_hdf5",
    formats.WAV: "wav:open_wav",
    formats.UFF: "uff:open_uff",
    formats.SHDR: "shdr:open_shdr",
    formats.SINUMERIK: "sinumerik:open_sinumerik",
}
_BLOCKS_AHEAD = 10  # enough to keep reading while the compiled code loads
_FEWEST_BYTES_AHEAD = 2**22  # a smaller file is one block, and a thread would only cost time
_FEWEST_TIMED_SAMPLES, _FEWEST_UNTIMED_SAMPLES = 100, 1000


@contextmanager
def open_recording(path: PathLike, names: Sequence[str], dialect: Dialect) -> Iterator[RecordingFile]:
    """Open a recording of any format. `names` are the column or channel names from --names, if any."""
    kind = formats.detect_format(path)
    with ExitStack() as stack:
        with formats.parsing(path, kind):
            source = _open(path, kind, names, dialect, stack)
        limits.check_limit(sum(track.is_channel for track in source.tracks), limits.CHANNELS, "channels", path)

        def read(chosen: Sequence[int]) -> Generator[Block, None, None]:
            with formats.parsing(path, kind):
                yield from source.read(chosen)

        def read_in_background(chosen: Sequence[int]) -> Iterator[Block]:
            is_long = Path(path).stat().st_size > _FEWEST_BYTES_AHEAD
            return stack.enter_context(closing(read_ahead(read(chosen), _BLOCKS_AHEAD) if is_long else read(chosen)))

        yield replace(source, read=read_in_background)


def is_recording(path: PathLike, dialect: Dialect) -> bool:
    """Whether a file looks like samples rather than a table of cuts or trials. Only its start is read."""
    if formats.detect_format(path) not in formats.TABLE_FORMATS:
        return True
    try:
        with collecting_warnings(), open_recording(path, (), dialect) as file:
            return _holds_samples(file)
    except CutwiseError:
        return False  # reading it as a table will report the cause


def column_names(path: PathLike, dialect: Dialect) -> set[str]:
    """The column names of a file in a table format, from its first rows. Empty for other formats."""
    if formats.detect_format(path) not in formats.TABLE_FORMATS:
        return set()
    with collecting_warnings(), open_recording(path, (), dialect) as file:
        return {track.name for track in file.tracks}


def _holds_samples(file: RecordingFile) -> bool:
    channels = [k for k, track in enumerate(file.tracks) if track.is_channel]
    if not channels or {track.name.casefold() for track in file.tracks} & {"tool", "file", "run"}:
        return False
    first = file.tracks[channels[0]]
    clock = None if first.clock is None else file.tracks[first.clock]
    if first.rate or first.name == "channel 1" or (clock and clock.name == "X_Value"):
        return True
    try:
        values = next(file.read([channels[0] if first.clock is None else first.clock]), [np.empty(0)])[0]
    except CutwiseError:
        return clock is not None
    if clock and clock.unit != STEPS:
        # A short table of trials may have a column of dates, or of cutting times.
        if len(values) < _FEWEST_TIMED_SAMPLES and not is_time(clock.name, clock.unit, is_first=first.clock == 0):
            return False
        return bool(np.mean(np.diff(values) < 0) < 0.02 if len(values) > 1 else True)
    texts = sum(not track.is_channel and track.role == Role.SIGNAL for track in file.tracks)
    return len(values) >= _FEWEST_UNTIMED_SAMPLES and texts <= 1


def _open(path: PathLike, kind: str, names: Sequence[str], dialect: Dialect, stack: ExitStack) -> RecordingFile:
    if kind == formats.PARQUET:
        return open_parquet(path, names)
    if kind == formats.WORKBOOK:
        return open_workbook(path, names, dialect)
    if kind == formats.TEXT:
        file = TextFile(path, dialect.encoding)
        return with_channel_names(open_lvm(file), names, path) if is_lvm(file) else open_text(file, names, dialect)
    opener = resolve_name(f"cutwise.io.instruments.{_OPENERS[kind]}")
    return with_channel_names(opener(path, stack), names, path)


def with_channel_names(source: RecordingFile, names: Sequence[str], path: PathLike) -> RecordingFile:
    """Give the channels the names from --names. Counters may be left out of the list."""
    tracks = list(source.tracks)
    channels = [k for k, track in enumerate(tracks) if track.is_channel]
    if len(names) != len(channels):
        channels = [k for k in channels if tracks[k].is_signal]
    if names and len(names) != len(channels):
        raise CutwiseError(f"{path}: it has {len(channels)} channels, but --names gives {len(names)}. Name each one.")
    for k, (name, unit) in zip(channels, map(split_header, names), strict=False):
        tracks[k] = replace(tracks[k], name=name, unit=unit or tracks[k].unit)
    return replace(source, tracks=tracks)
