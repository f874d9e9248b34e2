"""Recordings that are stored as tables: delimited text, workbooks and Parquet.

`classify_columns` decides which columns are channels and which hold their times.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io import timebase
from cutwise.io.columns import NumberStyle, parse_numbers, unnamed
from cutwise.io.delimited import CHUNK_BYTES, SPACES, TextFile, TextLayout, find_layout, split_cells, without_totals
from cutwise.io.formats import Dialect
from cutwise.io.header import SAMPLE_ROWS, Header, Label, stated_rate
from cutwise.io.paths import PathLike
from cutwise.io.recording_file import ABSENT, BLOCK_VALUES, STEPS, Block, RecordingFile, Role, Track
from cutwise.io.tables import is_repeated_header
from cutwise.units import split_header, unit_factor

_PARQUET_ROWS = 2**19  # a row group is decoded as a whole, and rarely has more than twice as many rows
_SUSPECT_ROLES = (Role.RAMP, Role.LIKELY_COUNTER)
_COUNTER_UNITS = ("sequence", "index", "sample", "samples")
_NUMBER_IN_TEXT = r"^(\S+ ?[:=])?\D*\d+[.,]\d+\D*$"  # as in `Fx:2.5` or `(2.5)`


def open_text(file: TextFile, names: Sequence[str], dialect: Dialect) -> RecordingFile:
    layout = find_layout(file)
    parser = TextParser(file, layout, NumberStyle(layout.separator, dialect.decimal_mark))
    tracks = classify_columns(layout.header, parser.sample, names, file.path)
    return RecordingFile(
        tracks,
        lambda chosen: (chunk.block for chunk in parser.chunks(tracks, chosen)),
        read_cells=parser.cells,
        first_cells=parser.sample,
    )


def open_workbook(path: PathLike, names: Sequence[str], dialect: Dialect) -> RecordingFile:
    from cutwise.io.workbook import read_sheet

    header, cells = read_sheet(path, dialect)
    cells = without_totals(cells.filter(~is_repeated_header(cells, header)), path)
    tracks = classify_columns(header, cells.head(timebase.FIRST_VALUES), names, path)
    return RecordingFile(
        tracks,
        lambda chosen: iter([_block(cells[:, list(chosen)], tracks, chosen, 0, path)]),
        read_cells=lambda chosen: iter([cells[:, list(chosen)]]),
        first_cells=cells.head(timebase.FIRST_VALUES),
    )


def open_parquet(path: PathLike, names: Sequence[str]) -> RecordingFile:
    return open_frame(pl.scan_parquet(Path(path), glob=False), names, path)


def open_frame(table: pl.LazyFrame, names: Sequence[str], path: PathLike) -> RecordingFile:
    most = max(timebase.FIRST_VALUES, BLOCK_VALUES // max(1, table.collect_schema().len()))
    head = table.head(most).collect()  # a short recording is decoded only this once
    sample, is_short = head.head(timebase.FIRST_VALUES), head.height < most
    height = head.height if is_short else table.select(pl.len()).collect().item()
    is_numeric = [dtype.is_numeric() or dtype in (pl.Boolean, pl.Null) for dtype in sample.dtypes]
    header = Header([Label(text, *split_header(text)) for text in sample.columns], is_numeric)
    tracks = classify_columns(header, sample, names, path)

    def read_cells(chosen: Sequence[int]) -> Iterator[pl.DataFrame]:
        rows, step = min(_PARQUET_ROWS, 8 * _PARQUET_ROWS // len(chosen)), BLOCK_VALUES // len(chosen)
        for first in range(0, height, rows):
            if is_short:
                part = head[:, list(chosen)].slice(first, rows)
            else:
                part = table.select(pl.nth(list(chosen))).slice(first, rows).collect()
            yield from part.iter_slices(step)

    def read(chosen: Sequence[int]) -> Iterator[Block]:
        first = 0
        for part in read_cells(chosen):
            yield _block(part, tracks, chosen, first, path)
            first += part.height

    return RecordingFile(tracks, read, read_cells=read_cells, first_cells=sample)


class ParsedChunk(NamedTuple):
    """A chunk of a text file, and the samples in it."""

    block: Block
    text: bytes
    first_line: int  # from 0
    line_count: int
    lines: np.ndarray | None  # each sample's line number, from 1; None if every line is a sample


class TextParser:
    """Parses a text recording in chunks. polars reads plain numbers; any other chunk is first split into cells."""

    def __init__(self, file: TextFile, layout: TextLayout, style: NumberStyle) -> None:
        self._file, self._layout, self._style = file, layout, style
        # Skip the head's last line, which may be incomplete or inside a quoted cell.
        lines = file.head[layout.first_line : -1][:SAMPLE_ROWS]
        self._width = max(map(str.count, lines, repeat(layout.separator)), default=0) + 1
        text, self._header_width = layout.separate_stamps("\n".join(lines).replace("\0", "")), layout.header.width
        self._text_columns: set[str] = set()
        # Starting polars' parser takes as long as parsing 5000 lines, so a short file of numbers is parsed only once.
        self._whole_text = (
            b"".join(file.chunks(layout.first_line)) if file.is_short and all(layout.header.is_numeric) else b""
        )
        self._whole = self._parse_with_polars(self._whole_text)
        sample = self._parse_with_polars(f"{text}\n".encode()) if self._whole is None else self._whole.head(len(lines))
        if sample is None:
            sample, _ = split_cells(text, layout, layout.first_line, file.path)
            self._text_columns = {column.name for column in sample if column.count()}
            with suppress(CutwiseError):  # later rows may show the decimal mark
                sample = style.normalize(sample, str)
        self.sample = pl.DataFrame(sample.get_columns()[: self._header_width])

    def chunks(self, tracks: Sequence[Track], chosen: Sequence[int]) -> Iterator[ParsedChunk]:
        line = self._layout.first_line
        for text, is_last in self._whole_lines():
            yield (chunk := self.parse(text, line, tracks, chosen, is_last=is_last))
            line += chunk.line_count

    def cells(self, chosen: Sequence[int]) -> Iterator[pl.DataFrame]:
        """The chosen columns in chunks, as numbers or as text whose numbers have a decimal point."""
        line = self._layout.first_line
        for text, is_last in self._whole_lines():
            table, chunk, _ = self._table(text, line, chosen, is_last=is_last)
            yield table
            line += chunk.line_count

    def _whole_lines(self) -> Iterator[tuple[bytes, bool]]:
        path = self._file.path
        for text in self._file.chunks(self._layout.first_line):
            is_last = len(text) < CHUNK_BYTES
            if not text.endswith(b"\n"):
                text, end, incomplete = text.rpartition(b"\n")
                text += end
                if incomplete.strip(b" \t\r\0\x1a`"):
                    warn(f"{path}: the last line has no line end, so it may be cut short, and is left out.")
            yield text, is_last

    def parse(
        self, text: bytes, line: int, tracks: Sequence[Track], chosen: Sequence[int], *, is_last: bool = False
    ) -> ParsedChunk:
        """Parse the samples in some complete lines. `line` is the index of the first of them in the file."""
        table, chunk, locate = self._table(text, line, chosen, is_last=is_last)
        block = [_as_floats(column, tracks[k].name, locate) for k, column in zip(chosen, table, strict=True)]
        return chunk._replace(block=block)

    def _table(
        self, text: bytes, line: int, chosen: Sequence[int], *, is_last: bool
    ) -> tuple[pl.DataFrame, ParsedChunk, Callable[[int], str]]:
        """The chosen columns' cells, their chunk without its samples, and a function that names a row's line."""
        path, lines = self._file.path, None
        text = self._layout.separate_stamps(self._file.decode(text)).encode() if self._layout.has_stamps else text
        if (table := self._whole if text == self._whole_text else self._parse_with_polars(text)) is not None:
            count = table.height
        else:
            (table, lines), count = split_cells(self._file.decode(text), self._layout, line, path), text.count(b"\n")
            table = without_totals(table, path) if is_last else table

        def locate(row: int) -> str:
            return f"{path}, line {line + row + 1 if lines is None else lines[row]}"

        table = pl.DataFrame([table.to_series(k) for k in chosen])
        table = table if lines is None else self._style.normalize(table, locate)
        return table, ParsedChunk([], text, line, count, lines), locate

    def _parse_with_polars(self, text: bytes) -> pl.DataFrame | None:
        """The chunk as polars reads it, or None if it has anything that polars could misread."""
        layout, mark = self._layout, self._style.mark
        # polars would read `1.234` with a decimal point, whatever the file's mark.
        is_point_doubtful = mark == "," or (mark is None and (layout.separator == ";" or self._style.given == ","))
        is_padded = layout.separator == SPACES and self._width != self._header_width
        if not text or is_padded or (is_point_doubtful and b"." in text):
            return None
        width = max(self._width, self._header_width)
        is_number = [*layout.header.is_numeric, *[False] * width]
        try:
            table = pl.read_csv(
                text,
                has_header=False,
                separator=layout.separator,
                quote_char='"' if layout.has_quotes else None,
                schema={str(k): pl.Float64 if is_number[k] else pl.String for k in range(width)},
                decimal_comma=mark == ",",
                missing_columns="insert",
            )
        except pl.exceptions.PolarsError:
            return None
        columns = table.get_columns()
        texts = (column for k, column in enumerate(columns) if not is_number[k])
        has_new_text = any(column.count() and column.name not in self._text_columns for column in texts)
        is_shifted = layout.separator == SPACES and any(column.has_nulls() for column in columns)
        # polars reads a blank line as a row of empty cells, which would count as a missing sample.
        has_blanks = all(column.has_nulls() for column in columns) and (
            b"\n\n" in text or b"\n\r" in text or text[0] in b"\r\n"
        )
        return None if has_new_text or is_shifted or has_blanks else table


def classify_columns(header: Header, sample: pl.DataFrame, names: Sequence[str], source: object) -> list[Track]:
    """Make a track for each column. `sample` holds the first rows, and `names` are the names from --names."""
    tracks = [Track(label.name, label.unit) for label in header.labels]
    unused = {k for k, column in enumerate(sample) if tracks[k].name == unnamed(k) and not column.count()}
    used = [k for k in range(sample.width) if k not in unused and k not in header.metadata_columns]
    if names and len(names) == len(used):
        tracks = _renamed(tracks, used, names)
    tracks = _with_roles(tracks, used, header, sample)
    for k in (k for k in used if not tracks[k].is_channel and tracks[k].role == Role.SIGNAL):
        cells = sample.to_series(k).drop_nulls()
        is_varied_text = cells.dtype == pl.String and cells.n_unique() > 2
        if is_varied_text and 2 * cells.str.contains(_NUMBER_IN_TEXT).sum() > len(cells):
            warn(f"{source}: '{tracks[k].name}' is left out, because its cells are text, such as '{cells[0]}'.")
    signals = [k for k in used if tracks[k].is_channel and tracks[k].is_signal]
    if names and len(names) != len(used):
        after_counter = used[1:] if used and tracks[used[0]].unit == STEPS else []
        if len(names) not in (len(after_counter), len(signals)):
            raise CutwiseError(f"{source}: it has {len(used)} columns, but --names gives {len(names)}. Name each one.")
        tracks = _renamed(tracks, after_counter if len(names) == len(after_counter) else signals, names)
        tracks = _with_roles(tracks, used, header, sample)
    if names:  # a column that the user has named is a signal, even if it rises like a counter
        return [
            replace(track, role=Role.SIGNAL) if track.role in _SUSPECT_ROLES and track.name != unnamed(k) else track
            for k, track in enumerate(tracks)
        ]
    for number, k in enumerate(signals, start=1):
        if tracks[k].name == unnamed(k):
            tracks[k] = replace(tracks[k], name=f"channel {number}")
    return tracks


def _renamed(tracks: list[Track], columns: list[int], names: Sequence[str]) -> list[Track]:
    named = {k: Track(*split_header(name)) for k, name in zip(columns, names, strict=True)}
    return [named.get(k, track) for k, track in enumerate(tracks)]


def _with_roles(tracks: list[Track], used: list[int], header: Header, sample: pl.DataFrame) -> list[Track]:
    """Decide which columns are channels, and which time column belongs to each."""
    tracks, values = [replace(track, is_channel=False) for track in tracks], {}
    is_scope = len(used) > 1 and all(unit_factor(tracks[k].unit, "V") for k in used[1:])
    for k in used:
        track, column = tracks[k], sample.to_series(k)
        if timebase.holds_stamps(column):
            values[k], tracks[k] = timebase.seconds_of(column).to_numpy(), replace(track, unit="s", role=Role.TIME)
            continue
        is_text = _is_text(column, header.is_numeric[k])
        if track.unit is None or timebase.is_named_as_clock(track):  # a column in N or mm is always a signal
            values[k] = np.empty(0) if is_text else parse_numbers(column)[0].to_numpy()
            track = timebase.with_role(track, values[k], is_first=k == used[0])
        if k == used[0] and track.role == Role.RAMP and is_scope and track.name.casefold() in ("x", "x-axis"):
            track = replace(track, role=Role.TIME)  # next to voltages only, X is an oscilloscope's time axis
        elif track.role == Role.RAMP and track.name == unnamed(k):
            track = replace(track, role=Role.LIKELY_COUNTER)
        tracks[k] = replace(track, is_channel=not is_text and track.role != Role.TIME)

    clocks = _clocks(tracks, values, used)
    rate, clock = stated_rate(header.above, has_times=bool(clocks)), next(iter(clocks), None)
    if len(used) > 1 and tracks[first := used[0]].role != Role.TIME:
        is_counter = tracks[first].name == unnamed(first) or timebase.is_named_for_counter(tracks[first].name)
        is_counter |= (tracks[first].unit or "").casefold() in _COUNTER_UNITS
        if is_counter and timebase.is_evenly_rising(counts := parse_numbers(sample.to_series(first))[0].to_numpy()):
            if np.median(np.diff(counts)) == 0:  # a coarse time, or a slowly rising temperature
                tracks[first] = replace(tracks[first], role=Role.LIKELY_COUNTER)
            else:
                tracks[first] = replace(tracks[first], unit=STEPS, is_channel=False, role=Role.COUNTER)
                clock = first if clock is None else clock
    return _with_own_clocks([replace(track, rate=rate, clock=clock) for track in tracks], clocks)


def _clocks(tracks: list[Track], values: dict[int, np.ndarray], used: list[int]) -> dict[int, float | None]:
    """The usable time columns, the best first, each with its rate in Hz if that is known."""
    times = [k for k in used if tracks[k].role == Role.TIME]
    named = [k for k in times if timebase.is_time(tracks[k].name, tracks[k].unit, is_first=k == used[0])]
    if len(times) == len(named) < 2:
        return dict.fromkeys(named)
    steps = {k: step for k in times if (step := timebase.find_time_step(values[k]))}
    sizes = {k: unit_factor(tracks[k].unit, "s") for k in times}
    best = sorted(steps, key=lambda k: (not sizes[k], round(steps[k].tolerance, 3), k not in named))
    # If no column is evenly spaced, keep the one that is named as a time, so that the message can name it.
    uneven = sorted(named, key=lambda k: not len(values[k]))[:1]
    return {k: 1 / (steps[k].size * size) if (size := sizes[k]) else None for k in best} or dict.fromkeys(uneven)


def _with_own_clocks(tracks: list[Track], clocks: dict[int, float | None]) -> list[Track]:
    """If the time columns have different rates, give each channel the time column next to it."""
    rates = {k: rate for k, rate in sorted(clocks.items()) if rate}
    channels = [k for k, track in enumerate(tracks) if track.is_channel]
    if len(rates) < 2 or not channels or timebase.same_rate(min(rates.values()), max(rates.values()), 0.05):
        return tracks
    side = 1 if min(rates) < channels[0] else -1  # whether the times are before or after their channels
    nearest = {k: min(rates, key=lambda clock: (side * (k - clock) < 0, abs(k - clock))) for k in channels}
    if len(set(nearest.values())) < 2:
        return tracks
    timed = {k: replace(tracks[k], clock=clock, rate=rates[clock]) for k, clock in nearest.items()}
    return [timed.get(k, track) for k, track in enumerate(tracks)]


def _is_text(column: pl.Series, is_numeric: bool) -> bool:
    """Whether a column holds remarks, as opposed to a channel with a few wrong cells."""
    if is_numeric or column.dtype != pl.String:
        return not is_numeric
    values, is_word = parse_numbers(column)
    return bool(is_word.sum() > 4 * values.count())


def _block(cells: pl.DataFrame, tracks: Sequence[Track], chosen: Sequence[int], first: int, path: PathLike) -> Block:
    """The chosen columns' cells as floats. `first` is the index of their first row in the file."""
    return [
        _as_floats(column, tracks[k].name, lambda row: f"{path}, data row {first + row + 1}")
        for k, column in zip(chosen, cells, strict=True)
    ]


def _as_floats(column: pl.Series, name: str, locate: Callable[[int], str]) -> np.ndarray:
    """A column as floats, with ABSENT for empty cells and seconds for times of day. `locate` names a row."""
    if column.dtype.is_temporal():
        column = timebase.seconds_of(column)
    elif column.dtype == pl.String:
        column = _parse_cells(column, name, locate)
    column = column.cast(pl.Float64)
    return (column.fill_null(ABSENT) if column.has_nulls() else column).to_numpy()


def _parse_cells(cells: pl.Series, name: str, locate: Callable[[int], str]) -> pl.Series:
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    # PicoScope writes a sample that is over its range as infinity.
    values = cells.str.replace("\u221e", "inf").cast(pl.Float64, strict=False).fill_null(timebase.seconds_of(cells))
    if len(wrong := (values.is_null() & parse_numbers(cells)[1]).arg_true()):
        raise CutwiseError(
            f"{locate(wrong[0])}, column '{name}': '{cells[wrong[0]][:40]}' is not a number. Correct the cell, or "
            "leave it empty. If a different header starts there, split the file."
        )
    return values
