"""Reading a control's log from a file: a table of samples, an MTConnect adapter's lines, or a SINUMERIK capture."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, collecting_warnings, listing
from cutwise.io import formats, limits, mtconnect
from cutwise.io.columns import require_column
from cutwise.io.instruments.shdr import read_changes, survey_keys
from cutwise.io.instruments.sinumerik import read_capture
from cutwise.io.log_columns import TIME, LogColumns, LogRoles, is_drive_signal, plain_name, roles_by_name
from cutwise.io.paths import PathLike, open_input
from cutwise.io.readers import open_recording
from cutwise.io.recording_file import RecordingFile, Role
from cutwise.io.recordings import Reading
from cutwise.io.timebase import has_dates, holds_stamps, seconds_of, seconds_since_1970
from cutwise.runtime.parallel import read_ahead
from cutwise.units import join_header, split_header, unit_factor

_SURE_STEP, _SLOWEST_STEP = 0.9, 5.0  # s; a table whose rows are further apart may have, or has, a row for each cut
_STUDY_COLUMNS, _STATISTICS = (
    r"(file|cut)$|vb(_|$)|(flank_)?wear",
    r"(^|_)(rms|mean|std|var|variance|max|min|peak)(_|$)",
)
_FASTEST_DRIVE = 50.0  # Hz; a faster current or power with no context is a sensor's recording
_DAY, _YEAR_2000 = 86_400.0, 946_684_800.0  # s
_BLOCKS_AHEAD = 3

Log = tuple[LogColumns, Iterator[np.ndarray]]


@dataclass(frozen=True)
class LogReading:
    """The options for reading a log."""

    reading: Reading = field(default_factory=Reading)
    roles: Mapping[str, str] = field(default_factory=dict)
    devices: PathLike | None = None
    device: str | None = None

    def is_log(self, path: PathLike, *, needs_context: bool = False) -> bool:
        """Whether a file is a control's log, and neither a study nor a sensor's recording. Only its start is read."""
        kind = formats.detect_format(path)
        if kind in (formats.SHDR, formats.SINUMERIK) or self.roles or self.devices:
            return True
        if kind not in formats.TABLE_FORMATS:
            return False
        try:
            with collecting_warnings(), open_recording(path, self.reading.names, self.reading.dialect) as file:
                table = _Table(file, self, str(path))
                names = set(map(plain_name, table.headers))
                if file.read_cells is None or any(re.match(_STUDY_COLUMNS, name) for name in names):
                    return False
                step, roles = table.first_step(), table.roles
        except CutwiseError:
            return False  # another reader will report the cause
        if roles.says_what_is_cut:
            has_features = not roles.loads or any(re.search(_STATISTICS, plain_name(name)) for name in roles.loads)
            if np.isnan(step):
                return not has_features and table.has_many_rows
            return step < _SURE_STEP or (step <= _SLOWEST_STEP and not has_features and table.has_running_clock)
        return not needs_context and step <= _SLOWEST_STEP and is_spindle_log(table.signals, roles, 1 / step)

    def is_slow(self, path: PathLike) -> bool:
        """Whether a log's rate is too low for the features of a sensor's signal."""
        if (kind := formats.detect_format(path)) not in formats.TABLE_FORMATS:
            return kind == formats.SHDR
        with collecting_warnings(), open_recording(path, self.reading.names, self.reading.dialect) as file:
            return _Table(file, self, str(path)).first_step() >= 1 / _FASTEST_DRIVE

    @contextmanager
    def open(self, path: PathLike) -> Iterator[Log]:
        """The log's columns, and its blocks. A long file is read as the blocks are taken."""
        kind = formats.detect_format(path)
        if self.devices and kind != formats.SHDR:
            raise CutwiseError(
                f"{path}: --devices is for the log of an MTConnect adapter, which this is not. Leave it out."
            )
        if kind == formats.SHDR:
            yield self._shdr(path)
        elif kind == formats.SINUMERIK:
            with formats.parsing(path, kind):
                log = self._sinumerik(path)
            yield log
        else:
            with open_recording(path, self.reading.names, self.reading.dialect) as file:
                columns, blocks = _Table(file, self, str(path)).read()
                with closing(read_ahead(blocks, _BLOCKS_AHEAD)) as ahead:
                    yield columns, ahead

    def checked(self, roles: LogRoles, headers: Sequence[str], source: str) -> LogRoles:
        """`roles` with the user's choices."""
        roles = roles.overruled(headers, self.roles, self.reading.channels, source)
        if not roles.loads:
            raise CutwiseError(
                f"{source}: no column is named as the spindle's load. "
                f"Choose it with --channels, from: {listing(headers, 12)}."
            )
        return roles

    def _shdr(self, path: PathLike) -> Log:
        encoding = self.reading.dialect.encoding
        if self.devices:
            with open_input(self.devices) as file:
                document = mtconnect.parse_xml(file.read(limits.XML_BYTES + 1), str(self.devices))
            items = mtconnect.data_items(mtconnect.find_device(document, self.device, str(self.devices)))
            columns = mtconnect.columns_of(items, self.roles, self.reading.channels, str(self.devices))
            headers = {key: item.header for item in items for key in item.keys if item.header in columns.roles.headers}
        else:
            keys, numeric, _ = survey_keys(path, encoding)
            roles = self.checked(roles_by_name(keys, numeric), keys, str(path))
            columns, headers = LogColumns(roles, str(path), has_dates=True, is_held=True), {key: key for key in keys}
        if self.device:  # an adapter that serves several devices puts a device's name before the key
            headers |= {f"{self.device}:{key}": header for key, header in headers.items()}

        def blocks() -> Iterator[np.ndarray]:
            needed = {*columns.roles.loads} or {columns.roles.context["execution"]}
            is_found = False
            for changes in read_changes(path, encoding):
                changes = changes.with_columns(
                    header=pl.col("key").replace_strict(headers, default=None, return_dtype=pl.String)
                )
                is_found |= bool(changes["header"].is_in(list(needed)).any())
                yield columns.block(*mtconnect.moments(changes, columns.roles.headers))
            if not is_found:
                raise CutwiseError(f"{path}: no line has a value of {listing(needed)}. Check --device.")

        return columns, blocks()

    def _sinumerik(self, path: PathLike) -> Log:
        capture = read_capture(path)
        signals = zip(capture.tracks, capture.samples, strict=True)
        cells = {
            join_header(track.name, track.unit): pl.Series(values) for track, values in signals
        } | capture.context()
        columns = LogColumns(self.checked(capture.roles(), list(cells), str(path)), str(path), has_dates=True)
        return columns, iter([columns.block(capture.times, np.arange(len(capture.times)), cells)])


def is_spindle_log(signals: Sequence[str], roles: LogRoles, rate: float) -> bool:
    """Whether signals with no context are a control's: a load in percent, or a drive's slow power or current."""
    units = [split_header(header)[1] for header in signals]
    if not roles.loads or any(unit_factor(unit, "N") or unit_factor(unit, "Nm") for unit in units):
        return False
    load, is_alone = roles.loads[0], set(signals) <= set(roles.headers)
    return split_header(load)[1] == "%" or (is_alone and is_drive_signal(load) and rate <= _FASTEST_DRIVE)


class _Table:
    """A log in delimited text, a workbook or Parquet."""

    def __init__(self, file: RecordingFile, options: LogReading, source: str) -> None:
        self._file, self._options, self._source = file, options, source
        self.headers = [join_header(track.name, track.unit) for track in file.tracks]
        self.signals = [self.headers[k] for k, track in enumerate(file.tracks) if track.is_channel and track.is_signal]
        counters = [self.headers[k] for k, track in enumerate(file.tracks) if not track.is_signal]  # such as `line`
        self.roles = roles_by_name([header for header in self.headers if header not in counters], self.signals)
        if options.reading.channels and not options.roles:
            self.roles = self.roles.overruled(self.headers, {}, options.reading.channels, source)
            self.signals = [require_column(self.headers, name, source=source) for name in options.reading.channels]
        times = [k for k, track in enumerate(file.tracks) if track.role == Role.TIME]
        times.sort(key=lambda k: all(track.clock != k for track in file.tracks))
        if named := next((name for role, name in options.roles.items() if plain_name(role) == "time"), None):
            times = [self.headers.index(require_column(self.headers, named, source=source, fix="Correct --role."))]
        self._clock = times[:1]
        self._rate = options.reading.rate or next((track.rate for track in file.tracks if track.rate), None)

    @property
    def has_many_rows(self) -> bool:
        return len(self._file.first_cells) >= 100 and not self._clock

    @property
    def has_running_clock(self) -> bool:
        """Whether the times have a unit and never start again, as a study's do for each tool."""
        if not self._clock:
            return True
        times = self._file.first_cells.to_series(self._clock[0])
        return bool(self._scale(times)) and not (np.diff(self._seconds(times)) < 0).any()

    def first_step(self) -> float:
        """Seconds between the first rows, or NaN if that is not known."""
        if not self._clock:
            return 1 / self._rate if self._rate else np.nan
        times = self._file.first_cells.to_series(self._clock[0])
        return _short_step(self._seconds(times) * (self._scale(times) or 1.0))

    def read(self) -> Log:
        read_cells, source = self._file.read_cells, self._source
        if read_cells is None:
            raise CutwiseError(
                f"{source}: --role needs a table of samples, as text, a workbook or Parquet. Export it as one."
            )
        roles = self._options.checked(self.roles, self.headers, source)
        parts = read_cells([*self._clock, *map(self.headers.index, roles.headers)])
        if (first := next(parts, None)) is None or not first.height:
            raise CutwiseError(f"{source}: it has no rows. Check that the file is complete.")
        scale = self._scale(first.to_series(0)) if self._clock else None
        if not scale and not self._rate:
            fix = "Give its time column a unit, as in 'time [s]'" if self._clock else "Add a column 'time [s]'"
            raise CutwiseError(f"{source}: the times of its rows are not known. {fix}, or give --rate.")
        columns = LogColumns(roles, source)
        if scale:
            times = scale * self._seconds(first.to_series(0)[:5000])
            columns.has_dates = has_dates(first.to_series(0)) and bool(np.nanmax(times, initial=0) > _YEAR_2000)
            columns.is_held = bool(np.sum(np.diff(times) > 1.8 * _short_step(times)) > 0.02 * len(times))
        is_time_of_day = bool(scale) and holds_stamps(first.to_series(0)[:100]) and not columns.has_dates

        def blocks() -> Iterator[np.ndarray]:
            count, latest = 0, np.nan
            for part in chain([first], parts):
                positions = np.arange(count, count := count + part.height)
                times = scale * self._seconds(part.to_series(0)) if scale else positions / (self._rate or 1.0)
                if is_time_of_day and len(times):
                    times = np.unwrap(
                        np.r_[latest if latest == latest else times[0], pl.Series(times).fill_nan(None).forward_fill()],
                        period=_DAY,
                    )[1:]
                    latest = times[-1]
                cells = dict(zip(roles.headers, part.get_columns()[len(self._clock) :], strict=True))
                block = columns.block(times, positions, cells)
                yield block[:, ~np.isnan(block[TIME])] if np.isnan(times.sum()) else block

        return columns, blocks()

    def _seconds(self, times: pl.Series) -> np.ndarray:
        if holds_stamps(times[:100]):
            return seconds_since_1970(times) if has_dates(times) else seconds_of(times).to_numpy()
        if times.dtype == pl.String:
            times = times.str.replace(",", ".", literal=True)
        return times.cast(pl.Float64, strict=False).to_numpy()

    def _scale(self, times: pl.Series) -> float | None:
        """The seconds in one unit of the time column. With no unit, only steps with a fraction are surely seconds."""
        if holds_stamps(times[:100]):
            return 1.0
        if unit := self._file.tracks[self._clock[0]].unit:
            return unit_factor(unit, "s")
        return 1.0 if not self._rate and 1e-4 < _short_step(self._seconds(times[:1000])) < 1 else None


def _short_step(times: np.ndarray) -> float:
    """The usual step, which in a log of changes is one of the shorter ones."""
    steps = np.diff(times)
    return float(np.quantile(steps[steps > 0], 0.2)) if (steps > 0).any() else np.inf
