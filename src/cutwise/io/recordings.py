"""Reading a recording: channels sampled at one rate, either into memory or as a stream of blocks."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cutwise.errors import CutwiseError, listing, warn
from cutwise.io import limits
from cutwise.io.columns import find_column, require_column
from cutwise.io.formats import Dialect
from cutwise.io.paths import AnchoredPath, PathLike
from cutwise.io.readers import open_recording, with_channel_names
from cutwise.io.recording_file import (
    ABSENT,
    FULL_SCALE,
    NO_SAMPLES,
    Block,
    RecordingFile,
    Role,
    Track,
    is_absent,
    read_slices,
)
from cutwise.io.table_recordings import open_frame
from cutwise.io.tables import as_polars
from cutwise.io.timebase import GIVEN, check_rate, evenly_spaced, find_time_step, resolve_rate
from cutwise.runtime.display import Reported
from cutwise.units import join_header, unit_factor

AUTO, NONE = "auto", "none"  # the values of --zero
_IN_MEMORY = "the samples"
_LONGEST_CLOCK = 1e7  # s; a larger time is a date
_METADATA_FRACTION = 0.01  # an array this much shorter than the longest is metadata, not a channel
_NO_RATE = (
    "the sampling rate is not known. Give --rate, a 'time [s]' column in the recording, "
    "or a 'rate [Hz]' column in the study."
)


@dataclass(frozen=True, kw_only=True)
class RecordingInfo:
    """A recording's description without its samples. See `Recording` for the fields."""

    channels: list[str]
    units: list[str | None]
    rate: float | None
    start: float = 0.0  # the time of the first sample, in seconds from the start of the file
    source: str = "the recording"
    rate_origin: str = GIVEN  # where the rate came from, as shown to the user
    fault: str = ""  # why the channels have no common, even time base; empty if they have one
    held: tuple[str, ...] = ()  # channels that are sent only when they change, and so may be constant during a cut

    def known_rate(self) -> float:
        """Return the sampling rate in Hz, or raise a `CutwiseError` that says why it is not known.

        Examples
        --------
        >>> import cutwise
        >>> import numpy as np
        >>> cutwise.Recording(samples=np.zeros((4, 1)), channels=["Fx"], units=["N"], rate=1000.0).known_rate()
        1000.0
        """
        if self.rate is None:
            raise CutwiseError(f"{self.source}: {self.fault or _NO_RATE}")
        return self.rate


@dataclass(frozen=True, kw_only=True)
class Recording(RecordingInfo, Reported):
    """A recording in memory, as `read_recording` returns it.

    Attributes
    ----------
    samples : numpy.ndarray of shape (n_samples, n_channels)
        The values in each channel's unit, with NaN for a missing sample.
    channels : list of str
        The channel names.
    units : list of str or None
        Each channel's unit, or None if the file states none.
    rate : float or None
        The sampling rate in Hz, or None if it is not known.
    start : float
        The time of the first sample, in seconds from the start of the file.
    source : str
        The file's name, for messages.

    Examples
    --------
    >>> import cutwise
    >>> import numpy as np
    >>> recording = cutwise.Recording(samples=np.zeros((500, 1)), channels=["Fx"], units=["N"], rate=1000.0)
    >>> len(recording.samples) / recording.rate
    0.5
    """

    samples: np.ndarray

    def __str__(self) -> str:
        return self.source


@dataclass(frozen=True, kw_only=True)
class RecordingStream(RecordingInfo):
    """A recording that is read in blocks. `blocks` can be iterated only once, and its arrays must not be changed."""

    blocks: Iterator[Block]
    tracks: list[int]  # each channel's index in `file.tracks`
    file: RecordingFile
    first_time: float = 0.0  # s; what the file's own time column gives for its first sample

    def collect(self) -> Recording:
        """Read all blocks into memory."""
        blocks = list(self.blocks)
        samples = np.empty((sum(len(block[0]) for block in blocks), len(self.channels)), order="F")
        for k, column in enumerate(samples.T):
            np.concatenate([block[k] for block in blocks], out=column)
        return Recording(samples=samples, **vars(self.signals))

    @property
    def signals(self) -> RecordingInfo:
        """The description alone, which keeps no reference to the file."""
        return RecordingInfo(**{name: getattr(self, name) for name in RecordingInfo.__dataclass_fields__})

    def scaled(self, gains: Sequence[float], units: Sequence[str | None]) -> "RecordingStream":
        """Multiply each channel by its gain, and give it a new unit."""
        blocks = (
            [values if gain == 1 else values * gain for values, gain in zip(block, gains, strict=True)]
            for block in self.blocks
        )
        return replace(self, blocks=blocks, units=list(units))

    def trimmed(self, start: float | None, stop: float | None) -> "RecordingStream":
        """Keep the part from `start` to `stop`, in seconds from the first sample."""
        if start is None and stop is None:
            return self
        rate = self.known_rate()
        first, last = round(min((start or 0) * rate, 2**62)), 2**62 if stop is None else round(min(stop * rate, 2**62))

        def blocks() -> Iterator[Block]:
            done = 0
            for block in self.blocks:
                if len(block[0][part := slice(max(0, first - done), last - done)]):
                    yield [values[part] for values in block]
                if (done := done + len(block[0])) >= last:
                    break
            if first >= min(done, last):
                raise CutwiseError(f"{self.source}: it lasts {done / rate:g} s, so --from and --to keep nothing.")

        return replace(self, blocks=blocks(), start=first / rate)


Signals = PathLike | Recording | pl.DataFrame | np.ndarray  # or a pandas frame


def anchored(signals: PathLike | Recording) -> AnchoredPath | Recording:
    """The signals in a form that another process can open too."""
    return signals if isinstance(signals, Recording) else AnchoredPath(Path(signals))


def as_samples(values: ArrayLike) -> np.ndarray:
    """An array of shape (samples, channels), from one channel's values or from such an array."""
    samples = np.asarray(values)
    if samples.dtype.kind not in "fiub" or samples.ndim not in (1, 2) or len(samples) ** 2 < max(samples.size, 1):
        raise CutwiseError(
            "Give samples as an array of numbers, with a row for each sample and a column for each channel."
        )
    return samples.reshape(len(samples), -1)


def _open_samples(samples: np.ndarray, tracks: list[Track], names: Sequence[str], source: str) -> RecordingFile:
    if samples.shape[1:] != (len(tracks),):
        raise CutwiseError(f"{source}: the samples need a column for each of its {len(tracks)} channels.")
    limits.check_limit(len(tracks), limits.CHANNELS, "channels", source)
    file = RecordingFile(tracks, partial(read_slices, tracks, [column.__getitem__ for column in samples.T]))
    return with_channel_names(file, names, source)


@dataclass(frozen=True)
class Reading:
    """Options for reading recordings. A model stores them, and reads later recordings in the same way.

    Parameters
    ----------
    rate : float, optional
        The sampling rate in Hz, for files that do not state it.
    channels : tuple of str, optional
        The channels to read. By default, all but times and counters.
    names : tuple of str, optional
        Names such as "Fx [N]" for the columns of a file without a header, or new names for a file's channels.
    scale : dict of str to float, optional
        A factor for each of these channels, such as {"Fx": 200} for 200 N/V. Volts, full scale and values without a
        unit become newtons. The factor is per volt, also if the file is in mV or kV.
    start, stop : float, optional
        The part to keep, in seconds from the first sample.
    zero : {"auto", "none"}, default "auto"
        Whether offset and drift, measured in the air around each cut, are subtracted when features are computed.
    dialect : Dialect, optional
        The sheet, encoding and decimal mark, if they cannot be detected.

    Examples
    --------
    >>> import cutwise
    >>> reading = cutwise.Reading(channels=("Fx", "Fy"), scale={"Fx": 200, "Fy": 200})
    >>> reading.channels
    ('Fx', 'Fy')
    """

    rate: float | None = None
    channels: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    scale: dict[str, float] = field(default_factory=dict)
    start: float | None = None
    stop: float | None = None
    zero: str = AUTO
    dialect: Dialect = field(default_factory=Dialect)

    def __post_init__(self) -> None:
        check_rate(self.rate)
        if not 0 <= (self.start or 0) < (math.inf if self.stop is None else self.stop) or self.stop == math.inf:
            raise CutwiseError("--from and --to must be times in seconds, at least 0, and --from must be the smaller.")
        if not all(0 < abs(value) < math.inf for value in self.scale.values()):
            raise CutwiseError("--scale needs a number other than 0 for each channel, as in Fx=200.")
        if self.zero not in (AUTO, NONE):
            raise CutwiseError(f"--zero must be '{AUTO}' or '{NONE}', not '{self.zero}'.")

    def read(self, path: Signals) -> Recording:
        """Read a recording into memory with these options.

        Parameters
        ----------
        path : str, path-like, Recording, DataFrame or array
            The file, or samples in memory as for `read_recording`.

        Returns
        -------
        Recording

        Examples
        --------
        >>> cutwise.Reading(channels=("Fx",)).read("cut.csv").channels  # doctest: +SKIP
        ['Fx']
        """
        with self.open(path) as stream:
            return stream.collect()

    @contextmanager
    def open(self, path: Signals, *, with_metadata: bool = False) -> Iterator[RecordingStream]:
        """Open a recording to read it in blocks, so that it need not fit in memory.

        Parameters
        ----------
        path : str, path-like, Recording, DataFrame or array
            As for `read`.
        with_metadata : bool, default False
            Whether to include arrays that are far too short to be channels.

        Yields
        ------
        RecordingStream
            It has the attributes of a `Recording`, with `blocks` in place of `samples`. A block is a list with one
            array for each channel.

        Examples
        --------
        >>> with cutwise.Reading().open("cut.tdms") as stream:  # doctest: +SKIP
        ...     peak = max(block[0].max() for block in stream.blocks)
        """
        if isinstance(path, str | os.PathLike):
            with open_recording(path, self.names, self.dialect) as file:
                yield self.stream(file, str(path), with_metadata=with_metadata)
        elif isinstance(path, Recording):
            tracks = [Track(*own, path.rate, len(path.samples)) for own in zip(path.channels, path.units, strict=True)]
            stream = self.stream(_open_samples(path.samples, tracks, self.names, path.source), path.source)
            yield replace(stream, start=path.start + stream.start)
        elif hasattr(path, "columns"):
            yield self.stream(open_frame(as_polars(path).lazy(), self.names, _IN_MEMORY), _IN_MEMORY)
        else:
            samples = as_samples(path)
            tracks = [Track(f"channel {k + 1}", length=len(samples)) for k in range(samples.shape[1])]
            yield self.stream(_open_samples(samples, tracks, self.names, _IN_MEMORY), _IN_MEMORY)

    def stream(self, file: RecordingFile, source: str, *, with_metadata: bool = False) -> RecordingStream:
        """Apply these options to samples from an open file or a live source.

        Parameters
        ----------
        file : RecordingFile
            The tracks, and a function that reads their samples.
        source : str
            The name to use in messages.
        with_metadata : bool, default False
            As for `open`.

        Returns
        -------
        RecordingStream
        """
        stream = self._stream(file, choose_channels(file, self.channels, source, with_metadata), source)
        gains = channel_gains(file, stream.tracks, self.scale, source)
        units = [unit if gains[k] is None else unit_after_scaling(unit) for k, unit in enumerate(stream.units)]
        return stream.scaled([gain or 1.0 for gain in gains], units).trimmed(self.start, self.stop)

    def _stream(self, file: RecordingFile, chosen: list[int], source: str) -> RecordingStream:
        """The chosen channels as stored, on an even time base if the file has one."""
        tracks, fault = [file.tracks[k] for k in chosen], _mismatch(file, chosen, source)
        lead = max(tracks, key=lambda track: (track.rate is not None, track.length or 0))
        times = [] if lead.clock is None or fault else [lead.clock]
        clock = file.tracks[times[0]] if times else None
        blocks = _without_empty_lines(file.read([*times, *chosen]), is_timed=bool(clock))
        if (first := next(blocks, None)) is None:
            raise CutwiseError(f"{source}: {NO_SAMPLES}")
        blocks, step, stated = chain([first], blocks), None, lead.rate
        if clock:
            step = find_time_step(first[0])
            blocks = evenly_spaced(blocks, step, clock.name, source) if step else (block[1:] for block in blocks)
            if step is None and np.isfinite(first[0]).sum() > 1:
                stated, uneven = None, f"'{clock.name}' does not rise in even steps."
                if self.rate:
                    warn(f"{source}: {uneven} The samples are taken as evenly spaced, at the rate given.")
                else:
                    fault = f"{uneven} Resample the recording, or give --rate to take the samples as evenly spaced."
        rate, origin = (
            (None, "") if fault else resolve_rate(stated, file.rate_tolerance, clock, step, self.rate, source)
        )
        first_time = float(first[0][0]) / step.size / rate if step and rate else 0.0
        return RecordingStream(
            channels=[file.channel_names[k] for k in chosen],
            units=[track.unit for track in tracks],
            rate=rate,
            source=source,
            rate_origin=origin or "not in the file",
            fault=fault,
            held=tuple(file.channel_names[k] for k in chosen if file.tracks[k].is_held),
            blocks=_without_infinities(blocks, source),
            tracks=chosen,
            file=file,
            first_time=first_time if abs(first_time) < _LONGEST_CLOCK else 0.0,
        )


def read_recording(
    path: Signals,
    *,
    rate: float | None = None,
    channels: Sequence[str] = (),
    names: Sequence[str] = (),
    scale: Mapping[str, float] | None = None,
    start: float | None = None,
    stop: float | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Recording:
    """Read a recording into memory. Offset and drift are not removed.

    The formats are delimited text, workbooks, Parquet, LVM, TDMS, MATLAB, HDF5, WAV and UFF. A time column gives the
    sampling rate, and is not a channel. Samples that are lost where the time jumps are NaN.

    Parameters
    ----------
    path : str, path-like, DataFrame or array
        The file, whose format is detected from its content. Samples in memory are read in the same way: a pandas or
        polars frame with headers such as "Fx [N]", or an array of shape (samples, channels) with `rate` and `names`.
    rate : float, optional
        The sampling rate in Hz, for a file that does not state it.
    channels : sequence of str, optional
        The channels to read. By default, all but times and counters.
    names : sequence of str, optional
        Names such as "Fx [N]" for the columns of a file without a header, or new names for its channels.
    scale : mapping of str to float, optional
        A factor for each of these channels, such as {"Fx": 200} for 200 N/V. See `Reading`.
    start, stop : float, optional
        The part to keep, in seconds from the first sample.
    sheet, encoding, decimal : str, optional
        See `Dialect`.

    Returns
    -------
    Recording
        Its `samples` have the shape (n_samples, n_channels).

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import cutwise
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "cut.csv")
    ...     _ = path.write_text("time [ms],Fx [V]\\n0,0.5\\n1,1.0\\n2,1.5\\n")
    ...     recording = cutwise.read_recording(path, scale={"Fx": 200})
    >>> recording.rate, recording.channels, recording.units
    (1000.0, ['Fx'], ['N'])
    >>> recording.samples[:, 0].tolist()
    [100.0, 200.0, 300.0]
    """
    dialect = Dialect(sheet, encoding, decimal)
    recording = Reading(rate, tuple(channels), tuple(names), dict(scale or {}), start, stop, dialect=dialect).read(path)
    if recording.fault:
        warn(f"{recording.source}: {recording.fault}")
    return recording


def choose_channels(file: RecordingFile, wanted: Sequence[str], source: str, with_metadata: bool) -> list[int]:
    """The track indices of the wanted channels, or of all signals if `wanted` is empty."""
    if not (chosen := list(file.channel_names)):
        raise CutwiseError(f"{source}: {NO_SAMPLES}")
    if wanted:
        fix = "Record that channel, or correct its name."
        return list(dict.fromkeys(_find_channel(file, name, source, fix) for name in wanted))
    lengths = {k: file.tracks[k].length or 0 for k in chosen}
    shortest = 0 if with_metadata else _METADATA_FRACTION * max(lengths.values())
    if metadata := {k: file.tracks[k].name for k in chosen if not file.tracks[k].rate and lengths[k] < shortest}:
        warn(f"{source}: these arrays are too short to be channels, and are left out: {listing(metadata.values())}.")
    return _without_counters(file, [k for k in chosen if k not in metadata], source)


def _without_counters(file: RecordingFile, chosen: list[int], source: str) -> list[int]:
    names, roles = file.channel_names, {k: file.tracks[k].role for k in chosen}
    signals = [k for k in chosen if file.tracks[k].is_signal]
    if not signals:
        return [k for k in chosen if roles[k] == Role.LIKELY_COUNTER] or chosen
    if doubtful := [names[k] for k in chosen if roles[k] == Role.LIKELY_COUNTER]:
        warn(
            f"{source}: these columns rise like a time or a counter, and are left out: {listing(doubtful)}. "
            "To keep one, name it with --channels."
        )
    for k in (k for k in signals if roles[k] == Role.RAMP and len(signals) > 1):
        clock = file.tracks[k].clock
        if clock is None or file.tracks[clock].role != Role.TIME:
            warn(
                f"{source}: '{names[k]}' rises in even steps, and is kept as a channel. If it is the time, name it "
                "'time [s]' in the header or with --names."
            )
    return signals


def channel_gains(
    file: RecordingFile, chosen: Sequence[int], scale: Mapping[str, float], source: str
) -> list[float | None]:
    """Each channel's factor from --scale, or None. --scale is per volt, so it is adjusted for a file in mV or kV."""
    gains = {_find_channel(file, name, source, "Correct --scale."): gain for name, gain in scale.items()}
    return [gains[k] * (unit_factor(file.tracks[k].unit, "V") or 1.0) if k in gains else None for k in chosen]


def _find_channel(file: RecordingFile, name: str, source: str, fix: str) -> int:
    """A channel's track index, by its full name or by the last part of a path such as `run1/Fx`."""
    headers = {join_header(label, file.tracks[k].unit): k for k, label in file.channel_names.items()}
    if find_column(headers, name, source=source) is None:
        leaves = [header for header in headers if find_column([header.partition("/")[2]], name, source=source)]
        if len(leaves) == 1:
            return headers[leaves[0]]
    return headers[require_column(list(headers), name, source=source, fix=fix)]


def _mismatch(file: RecordingFile, chosen: Sequence[int], source: str) -> str:
    """Why these channels cannot share one time base, or "" if they can. Unequal lengths may only cause a warning."""
    names, tracks = file.channel_names, [file.tracks[k] for k in chosen]
    rates = {f"{track.rate:.4g}" for track in tracks if track.rate}
    lengths = [track.length or 0 for track in tracks]
    if file.is_cut_short:
        counts = listing(f"{length:,}" for length in lengths)
        warn(f"{source}: the file is cut short. Its channels hold {counts} samples.")
    is_ragged = len(set(lengths)) > 1 and not file.is_cut_short
    if len(rates) > 1 or (is_ragged and not all(track.rate for track in tracks)):
        kinds = defaultdict(list)
        for k, track in zip(chosen, tracks, strict=True):
            kinds[f"{track.rate:g} Hz" if track.rate else f"{track.length} samples"].append(names[k])
        groups = listing((f"{kind} ({listing(group, 3)})" for kind, group in kinds.items()), 4)
        return f"its channels differ in rate or length: {groups}. Use --channels to choose channels that match."
    if is_ragged:
        warn(f"{source}: its channels end at different times, after {listing(sorted(set(lengths)))} samples.")
    return ""


def unit_after_scaling(unit: str | None) -> str:
    """--scale converts volts, full scale and values without a unit to newtons. Any other unit stays."""
    return "N" if unit is None or unit == FULL_SCALE or unit_factor(unit, "V") else unit


def _without_empty_lines(blocks: Iterator[Block], *, is_timed: bool) -> Iterator[Block]:
    """Drop empty rows. Without a time column they are missing samples, so only those at the end are dropped."""
    pending = 0  # empty rows that are missing samples only if more samples follow
    for block in blocks:
        dropped = 0
        if np.isnan(block[0].sum()):
            is_empty = np.all([is_absent(values) for values in block], axis=0)
            if not is_timed:
                is_empty = np.logical_and.accumulate(is_empty[::-1])[::-1]
                dropped = int(is_empty.sum())
            block = [values[~is_empty] for values in block]
        if len(block[0]):
            yield [np.concatenate([np.full(pending, ABSENT), values]) for values in block] if pending else block
            pending = 0
        pending += dropped


def _without_infinities(blocks: Iterator[Block], source: str) -> Iterator[Block]:
    count = 0
    for block in blocks:
        with np.errstate(all="ignore"):
            is_finite = all(np.isfinite(values.sum()) for values in block)
        if not is_finite:
            count += sum(int(np.isinf(values).sum()) for values in block)
            block = [np.where(np.isinf(values), np.nan, values) for values in block]
        if len(block[0]):
            yield block
    if count:
        warn(f"{source}: {count:,} samples are infinite (over the instrument's range). They count as missing.")
