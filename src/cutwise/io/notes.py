"""What an instrument writes around its samples: settings above them or beside them, and the rate among those."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from cutwise.io.rates import SLOWEST_ASSUMED
from cutwise.io.typed_numbers import is_number
from cutwise.units import factor, is_unit, join_header

Row = Sequence[str]

_VALUE = (
    r"(?: is)?[\W_]*?(?P<before>{unit})?[\s\])=:]*"
    r"(?P<number>(?:0[.,]\d+|\d+(?:[.,](?!\d{{3}}(?![\de]))\d+)?)(?:e[+-]?\d+)?)(?![\d.,])\s*(?P<after>{unit})?"
)
_STATED_RATE = re.compile(
    r"(?:sampl\w*[ _]?(?:rate|freq\w*)|abtast(?:rate|frequenz)|\bfs\b)" + _VALUE.format(unit="[kM]?(?:Hz|S/s)"),
    re.IGNORECASE,
)
_STATED_STEP = re.compile(
    r"(?:(?P<plain>sampl\w*[ _]?(?:period|interval)|\b(?:x|time)[ _]?increment)"
    r"|sampletime|abtastintervall|\bdt|\bdelta[ _]?t)" + _VALUE.format(unit=r"[a-z\u00b5\u03bc]+\b"),
    re.IGNORECASE,
)
_LABELS = ("source|channel|name", "(vertical |y ?)?units?", "(horizontal |x ?)units?")
_FEWEST_ROWS = 24  # to tell a column that has ended from one that is only sparse


@dataclass
class Beside:
    """Settings that share rows with the samples or their header, as in an oscilloscope's file."""

    rows: list[Row]  # without them
    notes: list[Row] = field(default_factory=list)  # each one's name and value
    columns: set[int] = field(default_factory=set)  # those that they fill
    labels: dict[int, str] = field(default_factory=dict)  # that they give to columns of samples


def settings_beside(rows: Sequence[Row]) -> Beside:
    """They lie in columns that are empty further down."""
    beside, width = Beside(list(rows)), max(map(len, rows))
    if len(rows) < _FEWEST_ROWS:
        return beside
    filled = {column for row in rows[len(rows) // 2 :] for column, cell in enumerate(row) if cell}
    if len(filled) > width - 2 or not filled:
        return beside
    grid = [[*row, *[""] * (width - len(row))] for row in rows]
    start = next((k for k, row in enumerate(grid) if all(is_number(row[column]) for column in filled)), None)
    if start is None:
        return beside
    runs = [list(run) for _, run in groupby(range(width), filled.__contains__)]
    for run, samples in zip(runs, [*runs[1:], []], strict=True):
        used = [column for column in run if column not in filled and any(row[column] for row in grid)]
        if len(used) < 2 or any(row[column] for row in grid[:start] for column in run):
            continue
        if notes := _down_two_columns(grid, used[0]):
            beside.notes += notes
            beside.columns |= set(run)
            name, unit, time_unit = (_setting(notes, key) for key in _LABELS)
            if name and len(samples) == 2:
                beside.labels |= {samples[0]: join_header("time", time_unit), samples[1]: join_header(name, unit)}
    if beside.columns:
        beside.rows = [["" if k in beside.columns else cell for k, cell in enumerate(row)] for row in rows]
    end = max(filled) + 1
    if start >= 2 and not any(cell for row in grid[start:] for cell in row[end:]):
        # Names and values that go on to the right of the names and units. They are of the first column.
        names, values = grid[start - 2 : start]
        pairs = [(f"{names[0]} {name}", value) for name, value in zip(names[end:], values[end:], strict=True) if value]
        if pairs and all(is_number(value) for _, value in pairs) and is_unit(values[end - 1]):
            beside.notes += pairs
            beside.rows[start - 2 : start] = [row[:end] for row in beside.rows[start - 2 : start]]
    return beside


def _down_two_columns(grid: Sequence[Row], column: int) -> list[Row]:
    notes: list[Row] = [row[column : column + 2] for row in grid if row[column]]
    names = {name for name, _ in notes}
    return notes if len(names) == len(notes) > 1 and not any(map(is_number, names)) else []


def _setting(notes: Sequence[Row], key: str) -> str | None:
    return next((value for name, value in notes if re.fullmatch(key, name, re.IGNORECASE)), None)


def stated_rate(notes: Sequence[Row], *, has_times: bool) -> float | None:
    """From a line such as `Sampling rate [Hz]:,10000` or `dt = 5 ms`. A rate must name its unit."""
    lines = [" ".join(row)[:200] for row in notes]
    for match in filter(None, map(_STATED_RATE.search, lines)):
        if size := factor(match["before"] or match["after"], "Hz"):
            return _number(match) * size or None
    rates = set()
    for match in (match for line in lines for match in _STATED_STEP.finditer(line)):
        unit, step = match["before"] or match["after"], _number(match)
        if step and (size := factor(unit, "s")):
            rates.add(1 / (step * size))
        elif step and not unit and match["plain"] and not has_times and step <= 1 / SLOWEST_ASSUMED:
            rates.add(1 / step)  # the convention for a time with no unit
    return rates.pop() if len(rates) == 1 else None


def _number(match: re.Match[str]) -> float:
    return float(match["number"].replace(",", "."))
