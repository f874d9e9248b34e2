"""Recordings kept as tables: which columns are channels, which is time, and their cells as floats."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import parse_numbers, unnamed
from cutwise.io.header import Header
from cutwise.io.paths import PathLike
from cutwise.io.source import ABSENT, BLOCK_VALUES, STEPS, Block, Source, Track, is_counter, is_time
from cutwise.io.timebase import is_evenly_rising
from cutwise.units import factor, split_header

_CLOCK_TIME = r"(\d{1,2}):(\d\d):(\d\d(?:[.,]\d+)?)"
_STATED_RATE = re.compile(
    r"(?:sampl\w*[ _]?(?:rate|freq\w*)|abtast(?:rate|frequenz)|\bfs\b)[\W_]*?(?P<before>[kM]?Hz)?[\s\])=:]*"
    r"(?P<number>\d+(?:[.,](?!\d{3}\b)\d+)?)(?![\d.,])\s*(?P<after>[kM]?(?:Hz|S/s))?",
    re.IGNORECASE,
)
_PARQUET_ROWS = 2**19  # a row group is decoded whole, and seldom holds more than twice this


def tracks_of(header: Header, sample: pl.DataFrame, names: Sequence[str], source: object) -> list[Track]:
    """A track for each column. `sample` holds the first rows, and `names` are the user's."""
    rate = _stated_rate(header)
    tracks = [Track(name, unit, rate) for name, unit in zip(header.names, header.units, strict=True)]
    is_nameless = [track.name == unnamed(k) for k, track in enumerate(tracks)]
    used = [k for k, column in enumerate(sample) if not is_nameless[k] or column.count()]
    rises = len(used) > 1 and is_evenly_rising(parse_numbers(sample.to_series(used[0]))[0].drop_nulls().to_numpy())
    counter = used[0] if rises and (is_nameless[used[0]] or is_counter(tracks[used[0]].name)) else None
    if names:
        named = used[1:] if counter is not None and len(names) == len(used) - 1 else used
        if len(names) != len(named):
            raise CutwiseError(f"{source}: it has {len(used)} columns, but --names gives {len(names)}. Name each one.")
        for k, name in zip(named, names, strict=True):
            tracks[k] = Track(*split_header(name), rate)
        counter = None if counter in named and not is_counter(tracks[used[0]].name) else counter

    times = [k for k in used if is_time(tracks[k].name, tracks[k].unit, is_first=k == used[0])]
    clock = min(times, key=lambda k: not header.is_numeric[k], default=counter)
    channels = [
        k for k in used if k not in (*times, counter) and not _is_text(sample.to_series(k), header.is_numeric[k])
    ]
    for number, k in enumerate(channels, start=1):
        if tracks[k].name == unnamed(k):
            tracks[k] = replace(tracks[k], name=f"channel {number}")
    if clock is not None and (clock == counter or _holds_clock_times(sample.to_series(clock))):
        tracks[clock] = replace(tracks[clock], unit=STEPS if clock == counter else "s")
    return [replace(track, clock=clock, is_channel=k in channels) for k, track in enumerate(tracks)]


def _is_text(column: pl.Series, is_numeric: bool) -> bool:
    """Remarks, and not a channel with some wrong cells."""
    if is_numeric or column.dtype != pl.String:
        return not is_numeric
    values, is_word = parse_numbers(column)
    return bool(is_word.sum() > 4 * values.count())


def _holds_clock_times(column: pl.Series) -> bool:
    return column.dtype.is_temporal() or (column.dtype == pl.String and bool(column.str.contains(_CLOCK_TIME).any()))


def _stated_rate(header: Header) -> float | None:
    """From a line such as DynoWare's `Sampling rate [Hz]:,10000`. It must name its unit."""
    for match in filter(None, (_STATED_RATE.search(" ".join(row)[:200]) for row in header.above)):
        if size := factor(match["before"] or match["after"], "Hz"):
            return float(match["number"].replace(",", ".")) * size or None
    return None


def as_floats(column: pl.Series, name: str, place: Callable[[int], str]) -> np.ndarray:
    """ABSENT where a cell is empty. Times of day become seconds."""
    if column.dtype == pl.Duration:
        column = column.dt.total_nanoseconds() / 1e9
    elif column.dtype.is_temporal():
        column = column.cast(pl.Time).cast(pl.Int64) / 1e9
    elif column.dtype == pl.String:
        column = _parsed(column, name, place)
    column = column.cast(pl.Float64)
    return (column.fill_null(ABSENT) if column.has_nulls() else column).to_numpy()


def _parsed(cells: pl.Series, name: str, place: Callable[[int], str]) -> pl.Series:
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    hours, minutes, seconds = (
        cells.str.extract(_CLOCK_TIME, k).str.replace(",", ".").cast(pl.Float64) for k in (1, 2, 3)
    )
    # PicoScope writes a sample that is over its range as infinity.
    values = (
        cells.str.replace("\u221e", "inf")
        .cast(pl.Float64, strict=False)
        .fill_null(hours * 3600 + minutes * 60 + seconds)
    )
    if len(wrong := (values.is_null() & parse_numbers(cells)[1]).arg_true()):
        raise CutwiseError(
            f"{place(wrong[0])}, column '{name}': '{cells[wrong[0]][:40]}' is not a number. Correct the cell, or leave "
            "it empty. If a different header starts there, split the file."
        )
    return values


def frame_source(header: Header, cells: pl.DataFrame, names: Sequence[str], path: PathLike) -> Source:
    """A recording that is already in memory."""
    tracks = tracks_of(header, cells.head(1000), names, path)

    def read(chosen: Sequence[int]) -> Iterator[Block]:
        yield _floats(cells.select(pl.nth(list(chosen))), [tracks[k] for k in chosen], 0, path)

    return Source(tracks, read)


def parquet_source(path: PathLike, names: Sequence[str]) -> Source:
    table = pl.scan_parquet(Path(path), glob=False)
    sample, height = table.head(1000).collect(), table.select(pl.len()).collect().item()
    own_names, units = ([split_header(label)[part] for label in sample.columns] for part in (0, 1))
    is_numeric = [dtype.is_numeric() or dtype in (pl.Boolean, pl.Null) for dtype in sample.dtypes]
    header = Header(sample.columns, [name or "" for name in own_names], units, is_numeric, True, 0, ())
    tracks = tracks_of(header, sample, names, path)

    def read(chosen: Sequence[int]) -> Iterator[Block]:
        rows, step = min(_PARQUET_ROWS, 8 * _PARQUET_ROWS // len(chosen)), BLOCK_VALUES // len(chosen)
        for first in range(0, height, rows):
            part = table.select(pl.nth(list(chosen))).slice(first, rows).collect()
            for offset in range(0, part.height, step):
                yield _floats(part.slice(offset, step), [tracks[k] for k in chosen], first + offset, path)

    return Source(tracks, read)


def _floats(cells: pl.DataFrame, tracks: Sequence[Track], first_row: int, path: PathLike) -> Block:
    def place(row: int) -> str:
        return f"{path}, data row {first_row + row + 1}"

    return [as_floats(column, track.name, place) for track, column in zip(tracks, cells, strict=True)]
