"""The time base of a recording: recognizing time and counter columns, finding the sampling rate, and filling gaps."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io.recording_file import ABSENT, BLOCK_VALUES, Block, Role, Slicer, Track
from cutwise.units import unit_factor

GIVEN = "given"  # the origin of a rate that came from the user
FIRST_VALUES = 1000  # the number of values that are read to recognize a time or a counter
_RATE_TOLERANCE = 1e-3
SLOWEST_ASSUMED = 10.0  # Hz; times without a unit are taken as seconds if that gives at least this rate
_DAY = 86_400.0  # s
_MOST_BREAKS = 0.25  # as a fraction of all steps; with more breaks, the times count as uneven
_CLOCK_DRIFT = 1e-3  # the relative difference between a computer's clock and the sampling clock
_EVEN_STEPS, _JITTERED_STEPS = (0.49, 1.51), (-1.0, 5.0)  # the range of usual steps, in multiples of the median
_FEWEST_FOR_JITTER = 50  # steps
_LONGEST_FILL = 20_000_000  # samples

TIME_OF_DAY = r"(\d{1,2}):(\d\d?):(\d\d(?:[.,]\d+|:\d{3,})?)(?:[ _]?([AaPp])[Mm]\b)?"
_MINUTES = r"^(\d{1,2}):(\d\d[.,]\d+)$"  # Excel shortens a time of day to `mm:ss.0`

_TIME_NAMES = ("time", "zeit", "timestamp", "tiempo", "temps", "tempo", "time_s", "datetime", "\u65f6\u95f4")
_STAMP_WORDS = ("timestamps", "stamp", "ts", "zeitstempel")
_TIME_WORDS = {*_TIME_NAMES, *_STAMP_WORDS, "times", "clock", "elapsed", "epoch", "unix", "ticks"}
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
# Each unit's length in seconds, and its count at the start of 1970. Spreadsheets count days from 1900.
_EPOCHS = {"s": (1.0, 0), "ms": (1e-3, 0), "us": (1e-6, 0), "ns": (1e-9, 0), "day": (86_400.0, 25_569)}
_RECENT = (1.2e9, 2.3e9)  # s since 1970: the years 2008 to 2042
_FEWEST_UNNAMED = 50  # evenly rising values that make a column a likely counter or time, whatever its name


def is_time(name: str, unit: str | None, *, is_first: bool = False) -> bool:
    """Whether a column is a time whatever its values: it is named so, or it is first and has a unit of time."""
    has_time_unit = _is_time_unit(unit)
    is_short = (name == "t" and (has_time_unit or unit is None)) or (name == "T" and has_time_unit)
    return name.casefold() in _TIME_NAMES or is_short or (is_first and has_time_unit)


def is_named_as_clock(track: Track) -> bool:
    """Whether a track's name or unit suggests a time or a counter."""
    name = track.name.rpartition("/")[2]
    is_named = is_time(name, track.unit) or _is_named_for_time(name) or is_named_for_counter(name)
    return is_named or _is_time_unit(track.unit) or bool(_ENDS_IN_COUNTER.search(name))


def with_role(track: Track, values: np.ndarray, *, is_first: bool = False) -> Track:
    """Set a track's role from its name and first values. A time also gets the unit that its name or size implies."""
    name, values = track.name.rpartition("/")[2], values[np.isfinite(values)]
    steps = values[1:] - values[:-1]
    # A clock or a counter may start again: at midnight, or after 255.
    rises = np.count_nonzero(steps < 0) < 0.02 * len(steps) and steps.max() > 0
    epoch = _epoch_unit(values) if rises and not track.unit else None
    is_rising_time = rises and (epoch or _is_time_unit(track.unit) or _is_named_for_time(name))
    if is_rising_time or is_time(name, track.unit, is_first=is_first):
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
    """Whether a name is like `RawTime`, `t_ms` or `millis`. Alone, `s` is a distance and `min` a minimum."""
    words = set(_words(name))
    if len(words) > 1 and re.match(r"t[\W_]", name):
        words = words - {"t"} | {"time"}
    clear_words = words & {*_TIME_WORDS, *_UNIT_WORDS} - (set() if "in" in words else {"s", "min", "h"})
    return bool(clear_words) and words <= {*_TIME_WORDS, *_UNIT_WORDS, *_QUALIFIERS, "sample"}


def _is_time_unit(unit: str | None) -> bool:
    return unit_factor(unit, "s") is not None


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _epoch_unit(values: np.ndarray) -> str | None:
    """The unit in which the values are recent dates, if any. Below 1 Hz they could also be a machine's uptime."""
    for unit, (size, origin) in _EPOCHS.items():
        is_recent = _RECENT[0] < (values[0] - origin) * size < _RECENT[1]
        if is_recent and (step := find_time_step(values)) and step.size * size < 1.01:
            return unit
    return None


def with_clocks(tracks: list[Track], slicers: Sequence[Slicer]) -> list[Track]:
    """Find the time tracks among named arrays, and link each array to one of equal length, from its group if any."""
    tracks = list(tracks)
    for k, track in enumerate(tracks):
        if is_named_as_clock(track):
            first_values = slicers[k](slice(0, min(FIRST_VALUES, track.length))) if track.length else []
            tracks[k] = with_role(track, np.asarray(first_values, float))
    clocks = [k for k, track in enumerate(tracks) if track.role == Role.TIME]
    groups = [(track.group, track.name.rpartition("/")[0]) for track in tracks]
    for k, track in enumerate(tracks):
        matching = [clock for clock in clocks if tracks[clock].length == track.length]
        nearest = next((clock for clock in matching if groups[clock] == groups[k]), next(iter(matching), track.clock))
        tracks[k] = replace(track, clock=nearest, is_channel=track.is_channel and k not in clocks)
    return tracks


def holds_stamps(column: pl.Series) -> bool:
    """Whether a column holds times of day, with or without a date."""
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    return bool(2 * column.str.contains(f"{TIME_OF_DAY}|{_MINUTES}").sum() > column.count())


def seconds_of(stamps: pl.Series) -> pl.Series:
    """Convert times of day to seconds since midnight, with null where a cell holds no time."""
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


def has_dates(stamps: pl.Series) -> bool:
    """Whether time stamps have a date that cannot be misread: year first, or day first with points."""
    if stamps.dtype != pl.String:
        return stamps.dtype == pl.Datetime
    return bool(stamps[:100].str.contains(r"^\s*(\d{4}[-/]\d\d[-/]\d\d|\d\d\.\d\d\.\d{4})").any())


def seconds_since_1970(stamps: pl.Series) -> np.ndarray:
    """Convert dates with times, with NaN where a cell holds none. A time with an offset becomes UTC."""
    if stamps.dtype != pl.String:
        return (stamps.dt.epoch("us") / 1e6).to_numpy()
    seconds = stamps.str.strip_suffix("Z").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
    if seconds.null_count() == stamps.null_count():
        return (seconds.dt.epoch("us") / 1e6).to_numpy()
    dates = stamps.str.strip_chars().str.replace(r"^(\d\d)\.(\d\d)\.(\d{4})", "$3-$2-$1").str.replace_all("/", "-")
    days = dates.str.head(10).str.to_date("%Y-%m-%d", strict=False).dt.epoch("s")
    sign, hours, minutes = stamps.str.extract_groups(r":\d\d(?:[.,]\d+)? ?([+-])(\d\d):?(\d\d)$").struct.unnest()
    offsets = (sign + "1").cast(pl.Int64) * (3600 * hours.cast(pl.Int64) + 60 * minutes.cast(pl.Int64))
    return (days + seconds_of(stamps) - offsets.fill_null(0)).to_numpy()


@dataclass(frozen=True)
class TimeStep:
    """The usual step of a time column, in the column's own unit."""

    size: float
    tolerance: float  # the relative uncertainty of `size`
    shortest: float  # a step shorter than this, or longer than `longest`, is a break in time
    longest: float
    deviation: float  # how far a time may be from an evenly spaced grid


def find_time_step(times: np.ndarray) -> TimeStep | None:
    """Estimate the usual step between times. Returns None if they are not evenly spaced."""
    steps = np.diff(times)
    steps = steps[~np.isnan(steps)] if np.isnan(steps.sum()) else steps
    if len(steps) and steps.min() < 0:
        _unwrap_midnight(steps)
    if not len(rises := np.sort(steps[:20_000][steps[:20_000] > 0])):
        return None
    tick = float(rises[(len(rises) - 1) // 2] + rises[len(rises) // 2]) / 2  # `np.median` takes four times as long
    # Times that were rounded or taken by software have many irregular steps, but stay close to an even grid.
    has_jitter = np.count_nonzero(steps > 1.5 * tick) / len(steps) > 0.02 or np.count_nonzero(abs(steps) < tick / 2) > 2
    ranges = [_JITTERED_STEPS, _EVEN_STEPS] if has_jitter and len(steps) >= _FEWEST_FOR_JITTER else [_EVEN_STEPS]
    for shortest, longest in ranges:
        usual = steps[(steps > shortest * tick) & (steps < longest * tick)]
        if len(usual) >= (1 - _MOST_BREAKS) * len(steps) and usual.min() > -0.9 * tick and (span := usual.sum()) > 0:
            # If many samples share a time stamp, only the span from the first tick to the last shows the step.
            whole = usual
            if has_jitter and 1 < len(ticks := np.flatnonzero(usual > 0)) < len(usual) / 2:
                whole = usual[ticks[0] + 1 : ticks[-1] + 1]
            step = _round_within(float(whole.mean()), 2 * np.spacing(abs(times[0]) + span) / len(whole))
            deviation = float(np.ptp(np.cumsum(usual - step)))
            if deviation <= 2.5 * tick + (shortest > 0) * _CLOCK_DRIFT * step * len(usual):
                return TimeStep(step, deviation / (step * len(usual)), shortest * tick, longest * tick, 2.5 * tick)
    return None


def _unwrap_midnight(steps: np.ndarray) -> None:
    steps[np.abs(steps + _DAY) < 60] += _DAY


def _round_within(step: float, tolerance: float) -> float:
    """Round to the fewest digits within the tolerance. This removes the float error of times counted from 1970."""
    roundings = (float(f"{step:.{digits}e}") for digits in range(15))
    return next((rounded for rounded in roundings if abs(rounded - step) <= tolerance), step)


def is_evenly_rising(values: np.ndarray) -> bool:
    """Whether values rise in even steps, as those of a time column do."""
    values = values[~np.isnan(values)]
    return len(values) >= 4 and bool((np.diff(values) >= 0).all()) and find_time_step(values) is not None


def evenly_spaced(blocks: Iterator[Block], step: TimeStep, name: str, source: str) -> Iterator[Block]:
    """Drop each block's first track, which is the time. Where the time jumps ahead, insert absent samples."""
    previous, rows, filled = np.nan, 0, 0
    gaps: list[int] = []
    restarts: list[int] = []
    for times, *channels in blocks:
        steps = np.diff(times, prepend=previous)
        breaks = np.zeros(0, int)
        usual = steps[1:]
        known = steps if rows or not len(usual) else usual  # the first sample has no step before it
        if not step.shortest < known.min() <= known.max() < step.longest:
            times = _fill_missing_times(times, step.size)
            steps = np.diff(times, prepend=previous)
            _unwrap_midnight(steps)
            is_break = (steps <= step.shortest) | (steps >= step.longest)
            breaks, usual = np.flatnonzero(is_break), steps[~is_break & ~np.isnan(steps)]
        lost = np.maximum(0, np.rint(steps[breaks] / step.size) - 1)
        error = abs(usual.sum() - step.size * len(usual)) - step.deviation * (1 + len(breaks))
        allowed_error = (_CLOCK_DRIFT + step.tolerance) * step.size * len(usual)
        if error > allowed_error or len(breaks) > 2 + _MOST_BREAKS * len(times):
            raise CutwiseError(f"{source}, after sample {rows:,}: the step of '{name}' changes. Split the file there.")
        if filled + lost.sum() > _LONGEST_FILL + rows:
            jump = int(breaks[lost.argmax()])
            raise CutwiseError(
                f"{source}, sample {rows + jump + 1:,}: '{name}' jumps by {steps[jump]:g}. Split the file there."
            )
        gaps = gaps or (rows + breaks[lost > 0]).tolist()  # only the first is reported
        restarts = restarts or (rows + breaks[lost == 0]).tolist()
        yield from _with_gaps(channels, breaks, lost.astype(int))
        previous, rows, filled = times[-1], rows + len(times), filled + int(lost.sum())
    if gaps:
        warn(f"{source}: '{name}' has gaps, the first after sample {gaps[0]:,}. {filled:,} samples count as missing.")
    if restarts:
        warn(f"{source}: '{name}' stops or starts again, first after sample {restarts[0]:,}. The parts are joined.")


def _fill_missing_times(times: np.ndarray, step: float) -> np.ndarray:
    """Put each row without a time one step after the row before it."""
    places = np.arange(len(times))
    known = np.maximum.accumulate(np.where(np.isnan(times), 0, places))
    return times[known] + step * (places - known)


def _with_gaps(channels: Block, breaks: np.ndarray, lost: np.ndarray) -> Iterator[Block]:
    """Insert `lost[k]` absent samples before row `breaks[k]`. Long gaps are split into blocks of bounded size."""
    if lost.sum() <= BLOCK_VALUES // len(channels):
        places = np.repeat(breaks, lost)
        yield [np.insert(values, places, ABSENT) for values in channels] if len(places) else channels
        return
    first, most = 0, BLOCK_VALUES // len(channels)
    for place, count in zip(breaks, lost, strict=True):
        yield [values[first:place] for values in channels]
        yield from ([np.full(min(most, count - done), ABSENT)] * len(channels) for done in range(0, count, most))
        first = place
    yield [values[first:] for values in channels]


def check_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < math.inf:
        raise CutwiseError(f"The sampling rate must be a positive number of Hz, not {rate:g}.")


def same_rate(first: float, second: float, tolerance: float = 0.0) -> bool:
    return math.isclose(first, second, rel_tol=max(_RATE_TOLERANCE, tolerance))


def resolve_rate(
    stated: float | None, rounding: float, clock: Track | None, step: TimeStep | None, given: float | None, source: str
) -> tuple[float | None, str]:
    """The sampling rate in Hz and its origin: the time column, the file's header or the user. They must agree.

    `rounding` is the relative error that the rate stated in the header may have.
    """
    rate, origin, tolerance = stated, "stated in the file", rounding
    if clock and step and (seconds := unit_factor(clock.unit or "s", "s")):
        timed = 1 / (step.size * seconds)
        is_plausible = clock.unit or (timed >= SLOWEST_ASSUMED * (1 - 1e-9) and not stated)
        if is_plausible and not (stated and abs(timed / stated - 1) <= step.tolerance + 1e-9):
            if stated and not same_rate(stated, timed, rounding):  # an export of every nth sample
                warn(f"{source}: its header says {stated:g} Hz, but '{clock.name}' gives {timed:g} Hz, which is used.")
            rate, tolerance = timed, step.tolerance
            origin = f"from '{clock.name}'" + ("" if clock.unit else ", taken as seconds")
    if rate is None or not 0 < rate < math.inf:
        return given, GIVEN if given else ""
    if given is None or same_rate(rate, given):
        return float(f"{rate:.10g}"), origin
    if same_rate(rate, given, tolerance):
        return given, GIVEN
    raise CutwiseError(
        f"{source}: its sampling rate is {rate:g} Hz, not the {given:g} Hz given. Correct the rate, or leave it out."
    )
