"""Telling times and counters from signals, by a column's name and its first values."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl

from cutwise.io.source import Role, Track
from cutwise.io.timebase import find_pace
from cutwise.units import factor

TIME_OF_DAY = r"(\d{1,2}):(\d\d?):(\d\d(?:[.,]\d+|:\d{3,})?)(?:[ _]?([AaPp])[Mm]\b)?"
_MINUTES = r"^(\d{1,2}):(\d\d[.,]\d+)$"  # what Excel leaves of a time of day

_TIME_NAMES = ("time", "zeit", "timestamp", "tiempo", "temps", "tempo", "time_s", "datetime", "\u65f6\u95f4")
_TIME_WORDS = {
    *_TIME_NAMES,
    "times",
    "timestamps",
    "stamp",
    "ts",
    "zeitstempel",
    "clock",
    "elapsed",
    "epoch",
    "unix",
    "ticks",
}
_UNIT_WORDS = {
    word: unit
    for unit, words in {
        "s": "s sec secs second seconds",
        "ms": "ms msec millis millisecond milliseconds",
        "us": "us usec \u03bcs micros microsecond microseconds",
        "ns": "ns nsec nanos nanosecond nanoseconds",
        "min": "min minutes",
        "h": "h hours",
    }.items()
    for word in words.split()
}
_QUALIFIERS = {"raw", "rel", "relative", "abs", "absolute", "utc", "local", "system", "date", "in", "since", "start"}
_COUNTER_WORDS = {
    "sample", "samples", "index", "idx", "no", "nr", "num", "number", "counter", "seq", "sequence", "record", "row",
    "line", "scan", "frame", "packet", "point", "id", "count",
}  # fmt: skip
_CALENDAR = {"date", "datum", "year", "month", "day", "hour", "minute", "second", "millisecond"}
_ENDS_IN_TIME = re.compile(r"(timer?|zeit|stamp)[\W\d_]*$", re.IGNORECASE)
_ENDS_IN_COUNTER = re.compile(r"(sample|seq|sequence|counter|index)[\W\d_]*$", re.IGNORECASE)
# Each unit's seconds, and its count at the start of 1970. Spreadsheets count days from 1900.
_EPOCHS = {"s": (1.0, 0), "ms": (1e-3, 0), "us": (1e-6, 0), "ns": (1e-9, 0), "day": (86_400.0, 25_569)}
_RECENT = (1.2e9, 2.3e9)  # s since 1970: the years 2008 to 2042
_FEWEST_UNNAMED = 50  # values that must rise evenly before a column is doubted whatever its name


def is_time(name: str, unit: str | None, *, is_first: bool = False) -> bool:
    """A column that is time whatever it holds: named so, or first and in a unit of time. `T [C]` is neither."""
    is_in_time = _is_in_time(unit)
    is_short = (name == "t" and (is_in_time or unit is None)) or (name == "T" and is_in_time)
    return name.casefold() in _TIME_NAMES or is_short or (is_first and is_in_time)


def is_named_as_clock(track: Track) -> bool:
    """Whether its name or its unit is that of a time or a counter."""
    name = track.name.rpartition("/")[2]
    is_named = is_time(name, track.unit) or _is_named_for_time(name) or is_named_for_counter(name)
    return is_named or _is_in_time(track.unit) or bool(_ENDS_IN_COUNTER.search(name))


def with_role(track: Track, values: np.ndarray, *, is_first: bool = False) -> Track:
    """A time also gets the unit that its name or its size gives."""
    name, values = track.name.rpartition("/")[2], values[np.isfinite(values)]
    steps = values[1:] - values[:-1]
    # A clock or a counter may start again: at midnight, or after 255.
    rises = np.count_nonzero(steps < 0) < 0.02 * len(steps) and steps.max() > 0
    epoch = _epoch_unit(values) if rises and not track.unit else None
    is_own_time = rises and (epoch or _is_in_time(track.unit) or _is_named_for_time(name))
    if is_own_time or is_time(name, track.unit, is_first=is_first):
        named_unit = next((_UNIT_WORDS[word] for word in reversed(_words(name)) if word in _UNIT_WORDS), None)
        return replace(track, unit=track.unit or named_unit or epoch, role=Role.TIME)
    if name.casefold() in _CALENDAR:
        return replace(track, role=Role.COUNTER)
    if not rises or len(steps) < 3:
        return track
    step = np.median(steps)
    is_steady = step > 0 and np.mean(steps == step) > 0.9
    if is_steady and (is_named_for_counter(name) or (step == 1 and _ENDS_IN_COUNTER.search(name))):
        return replace(track, role=Role.COUNTER)
    if track.unit is None and len(values) >= _FEWEST_UNNAMED:
        if (is_steady and step == 1 and not (values % 1).any()) or _ENDS_IN_TIME.search(name):
            return replace(track, role=Role.LIKELY_COUNTER)
        if np.ptp(steps) < 0.02 * step:
            return replace(track, role=Role.RAMP)
    return track


@lru_cache(maxsize=4096)
def is_named_for_counter(name: str) -> bool:
    return name in ("#", "__index_level_0__") or set() < set(_words(name)) <= _COUNTER_WORDS


@lru_cache(maxsize=4096)
def _is_named_for_time(name: str) -> bool:
    """`RawTime`, `t_ms` or `millis`. Alone, `s` is a distance and `min` a minimum."""
    words = set(_words(name))
    if len(words) > 1 and re.match(r"t[\W_]", name):
        words = words - {"t"} | {"time"}
    is_telling = words & {*_TIME_WORDS, *_UNIT_WORDS} - (set() if "in" in words else {"s", "min", "h"})
    return bool(is_telling) and words <= {*_TIME_WORDS, *_UNIT_WORDS, *_QUALIFIERS, "sample"}


def _is_in_time(unit: str | None) -> bool:
    return factor(unit, "s") is not None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _epoch_unit(values: np.ndarray) -> str | None:
    """The unit in which these are dates. Under 1 Hz they may as well count from a machine's start."""
    for unit, (size, origin) in _EPOCHS.items():
        is_recent = _RECENT[0] < (values[0] - origin) * size < _RECENT[1]
        if is_recent and (pace := find_pace(values)) and pace.step * size < 1.01:
            return unit
    return None


def holds_stamps(column: pl.Series) -> bool:
    """Times of day, with or without a date."""
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    return bool(2 * column.str.contains(f"{TIME_OF_DAY}|{_MINUTES}").sum() > column.count())


def seconds_of(stamps: pl.Series) -> pl.Series:
    """Seconds since midnight; null where a cell holds no time."""
    if stamps.dtype == pl.Duration:
        return stamps.dt.total_nanoseconds() / 1e9
    if stamps.dtype.is_temporal():
        return (stamps.cast(pl.Datetime) if stamps.dtype == pl.Date else stamps).cast(pl.Time).cast(pl.Int64) / 1e9
    parts = stamps.str.replace(_MINUTES, "0:$1:$2").str.extract_groups(TIME_OF_DAY)
    *numbers, half = parts.struct.unnest()
    hours, minutes, seconds = (part.str.replace("[,:]", ".").cast(pl.Float64, strict=False) for part in numbers)
    if half.count():
        hours = (hours % 12 + 12 * (half.str.to_lowercase() == "p").cast(pl.Float64)).fill_null(hours)
    return (hours * 3600 + minutes * 60 + seconds).alias(stamps.name)
