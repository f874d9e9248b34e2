"""Reading a recording: named channels sampled at one rate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io.columns import find_column, numbers, parse_numbers, require_column
from cutwise.io.tables import PathLike, ends_inside_a_line, read_cells, unnamed
from cutwise.units import factor, split_header

GIVEN = "given"
TIME_NAMES = ("time", "t", "zeit", "timestamp")
_MISSING_CHANNEL = "Record that channel, or correct its name."
_FEWEST_UNTIMED_SAMPLES = 1000
_RATE_TOLERANCE = 1e-3
_SLOWEST_ASSUMED_RATE = 10.0  # Hz


@dataclass(frozen=True)
class Recording:
    """`samples` is (samples, channels), NaN where one is missing. `rate` is in Hz, or None if unknown."""

    samples: np.ndarray
    channels: list[str]
    units: list[str | None]
    rate: float | None
    start: float = 0.0  # of the first sample, in seconds into the file
    source: str = "the recording"
    rate_origin: str = GIVEN  # for showing: where the rate came from

    def known_rate(self) -> float:
        if self.rate is None:
            raise CutwiseError(
                f"{self.source}: the sampling rate is not known. Give --rate, a 'time [s]' column in the "
                "recording, or a 'rate [Hz]' column in the study."
            )
        return self.rate


@dataclass(frozen=True)
class Reading:
    """How to read recordings. A model keeps this, and reads later recordings the same way."""

    rate: float | None = None
    channels: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    scale: dict[str, float] = field(default_factory=dict)
    start: float | None = None
    stop: float | None = None

    def __post_init__(self) -> None:
        check_rate(self.rate)
        if not 0 <= (self.start or 0) < (math.inf if self.stop is None else self.stop) or self.stop == math.inf:
            raise CutwiseError("--from and --to are seconds into the recording, with --from the smaller.")
        if not all(0 < abs(value) < math.inf for value in self.scale.values()):
            raise CutwiseError("--scale needs a number other than 0 for each channel, as in Fx=200.")

    def read(self, path: PathLike) -> Recording:
        source = str(path)
        table = read_cells(path, names=self.names, as_numbers=True)
        if table.height and ends_inside_a_line(path):
            warn(f"{source}: the last line has no line end, so it may be cut short, and is left out.")
            table = table[:-1]
        time = _time_column(table, source)
        available = [name for k, name in enumerate(table.columns) if name not in (time, unnamed(k))]
        chosen = [require_column(available, name, source=source, fix=_MISSING_CHANNEL) for name in self.channels]
        headers = list(dict.fromkeys(chosen)) or available
        table = _without_empty_lines(table, time)
        if not headers or not table.height:
            raise CutwiseError(f"{source}: it holds no samples. Check that the file was saved whole.")
        channels, units = _names_and_units(headers, source)

        rate, origin = self._rate(table[time] if time else None, source)
        samples = np.empty((table.height, len(headers)), order="F")
        for k, header in enumerate(headers):
            samples[:, k] = numbers(table[header], source=source)
        for name, value in self.scale.items():
            if (scaled := require_column(available, name, source=source, fix="Correct --scale.")) in headers:
                samples[:, headers.index(scaled)] *= value
                units[headers.index(scaled)] = unit_after_scaling(split_header(scaled)[1])
        return self.trim(Recording(samples, channels, units, rate, 0.0, source, origin))

    def _rate(self, times: pl.Series | None, source: str) -> tuple[float | None, str]:
        stated, origin = (None, "") if times is None else _rate_of(times, source)
        if stated is None:
            return self.rate, GIVEN if self.rate else "not in the file"
        if self.rate is not None and not same_rate(stated, self.rate):
            raise CutwiseError(
                f"{source}: its time column gives a rate of {stated:g} Hz, not the {self.rate:g} Hz given. "
                "Correct the rate, or leave it out."
            )
        return stated, origin

    def trim(self, whole: Recording) -> Recording:
        if self.start is None and self.stop is None:
            return whole
        rate, length = whole.known_rate(), len(whole.samples)
        first = round(min((self.start or 0) * rate, length))
        last = length if self.stop is None else round(min(self.stop * rate, length))
        if first >= last:
            raise CutwiseError(f"{whole.source}: it lasts {length / rate:g} s, so --from and --to keep nothing.")
        return replace(whole, samples=whole.samples[first:last], start=first / rate)


def read_recording(
    path: PathLike,
    *,
    rate: float | None = None,
    channels: Sequence[str] = (),
    names: Sequence[str] = (),
    scale: Mapping[str, float] | None = None,
    start: float | None = None,
    stop: float | None = None,
) -> Recording:
    """Read a CSV or Parquet recording. The time column gives the rate, and is not a channel.

    `rate` (Hz) is for a file that does not say; `names` for one with no header. `scale` multiplies
    channels, turning volts into newtons. `start` and `stop` are seconds from the first sample.
    """
    return Reading(rate, tuple(channels), tuple(names), dict(scale or {}), start, stop).read(path)


def is_recording(path: PathLike) -> bool:
    """Whether a file looks like samples rather than a table of cuts or trials."""
    table, source = read_cells(path, as_numbers=True), str(path)
    if find_column(table.columns, "tool", "file", "run", source=source):
        return False
    time = _time_column(table, source)
    if time and parse_numbers(table[time])[0].drop_nulls().is_sorted():
        return True
    return table.height >= _FEWEST_UNTIMED_SAMPLES and all(dtype.is_numeric() for dtype in table.dtypes)


def unit_after_scaling(unit: str | None) -> str:
    """A scale turns volts, or bare numbers, into newtons. Any other unit it only corrects."""
    return "N" if unit is None or factor(unit, "V") else unit


def check_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < math.inf:
        raise CutwiseError(f"The rate must be a positive number of Hz, not {rate:g}.")


def same_rate(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_RATE_TOLERANCE)


def _time_column(table: pl.DataFrame, source: str) -> str | None:
    """A column named for time, or a first column in a unit of time. `T [C]` is neither."""
    for name in TIME_NAMES:
        header = find_column([header for header in table.columns if header != "T"], name, source=source)
        if header and (name != "t" or factor(split_header(header)[1] or "s", "s")):
            return header
    return next((header for header in table.columns[:1] if factor(split_header(header)[1], "s")), None)


def _without_empty_lines(table: pl.DataFrame, time: str | None) -> pl.DataFrame:
    """An empty line between timed rows is no sample. Without times it may be one, unless it is at the end."""
    if not all(column.has_nulls() for column in table):
        return table
    filled = table.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    return table.filter(filled if time else filled.cum_max(reverse=True))


def _names_and_units(headers: Sequence[str], source: str) -> tuple[list[str], list[str | None]]:
    channels, units = (
        [split_header(header)[0] for header in headers],
        [split_header(header)[1] for header in headers],
    )
    for channel in channels:
        if channels.count(channel) > 1:
            raise CutwiseError(f"{source}: two channels are named '{channel}'. Rename one, or choose with --channels.")
    return channels, units


def _rate_of(column: pl.Series, source: str) -> tuple[float | None, str]:
    unit = split_header(column.name)[1]
    times, seconds = numbers(column, source=source), factor(unit or "s", "s")
    if len(times) < 2:
        return None, ""
    step = (times[-1] - times[0]) / (len(times) - 1)
    # Times rounded on saving stray by under a step; a lost sample makes one step twice the usual.
    steps, stray = np.diff(times), np.abs(times - times[0] - step * np.arange(len(times)))
    uneven = ~(np.abs(steps - step) <= 0.75 * step)
    if not step > 0 or uneven.any() or stray.max() > step:
        row = np.argmax(~(np.abs(steps - np.median(steps)) <= 0.75 * abs(step)) if uneven.any() else stray) + 2
        raise CutwiseError(
            f"{source}, near data row {row}: '{column.name}' does not rise in even steps. "
            "Split the file at its gaps, or resample it."
        )
    if seconds is None or (unit is None and 1 / step < _SLOWEST_ASSUMED_RATE):
        return None, ""
    origin = f"from '{column.name}'" + ("" if unit else ", taken as seconds")
    return float(f"{1 / (step * seconds):.9g}"), origin
