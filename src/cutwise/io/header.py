"""Finding the header in a table's first rows.

The header may be below titles and notes, may span several rows, and may have a row of units. Instruments also write
metadata, such as the sampling rate, above the samples or in columns next to them.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, groupby, pairwise
from statistics import median, mode
from typing import NamedTuple

from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.columns import (
    EMPTY_WORDS,
    FORMULA_START,
    are_numbers,
    decimal_number,
    has_number_first,
    is_number,
    unnamed,
)
from cutwise.io.timebase import SLOWEST_ASSUMED, is_time
from cutwise.units import is_unit, join_header, split_header, unit_factor

Row = Sequence[str]

SAMPLE_ROWS = 400
RULE = r"^([-=_*~|+: ]{3,}|```\w*)$"  # an underline, or the fence of a pasted block
COMMENT = r"^[#%]( |$)"
_COMMENT = re.compile(COMMENT)
_ESCAPE = re.compile(f"^'(?={FORMULA_START})")
_MOST_JOINED = 4  # rows of one header
# First cells that say what their row holds.
_NAMES_ROW = re.compile(r"(trace|channel|signal|long|tag|variable)?[ _]?names?:?|channel:?", re.IGNORECASE)
_UNITS_ROW = re.compile(r"(v|y|vertical)?[ _]?units?:?|einheit:?", re.IGNORECASE)
_NO_UNIT = re.compile(r"-?|none|units?|einheit|(.*[ T])?h+:mm.*", re.IGNORECASE)
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)")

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
_METADATA_KEYS = ("source|channel|name", "(vertical |y ?)?units?", "(horizontal |x ?)units?")
_FEWEST_ROWS = 24  # needed to distinguish a column that has ended from a sparse column


class Label(NamedTuple):
    text: str  # the name with its unit, as the user wrote them
    name: str
    unit: str | None


@dataclass(frozen=True)
class Header:
    """A table's column names and units, and where its data starts."""

    labels: list[Label]
    is_numeric: list[bool]
    first_row: int = 0  # the index of the first row of data
    above: Sequence[Row] = ()  # the rows before the data, and any metadata next to the data
    is_named: bool = True  # whether the file names the columns
    metadata_columns: frozenset[int] = frozenset()

    @property
    def width(self) -> int:
        return len(self.labels)


def find_header(rows: Sequence[Row], source: object, *, is_spaced: bool = False) -> Header:
    """Find the header in rows of stripped cells.

    `is_spaced` means that spaces separate the cells. Any sentence then splits into cells, so a header must fit exactly.
    """
    if not any(map(any, rows)):
        raise CutwiseError(f"{source}: the file is empty. Check that it was saved correctly.")
    limits.check_limit(max(map(_used_width, rows)), limits.COLUMNS, "columns", source)
    side = _find_side_metadata(rows)
    grid = _Grid(side.rows, is_spaced, source)
    top = grid.names_row()
    found = grid.from_several_rows(top) or (None if top is None else grid.from_one_row(top))
    labels, first = found or ([], grid.first_numbers())
    if not found:
        width = max(map(_used_width, rows[first:]), default=grid.width)
        labels = [_label(side.labels.get(k, ""), "", source) for k in range(width)]
    labels = [label if label.name else _label(unnamed(k), label.unit or "", source) for k, label in enumerate(labels)]
    is_numeric = [column in grid.numeric for column in range(len(labels))]
    return Header(labels, is_numeric, first, [*side.notes, *rows[:first]], bool(found), frozenset(side.columns))


def stated_rate(notes: Sequence[Row], *, has_times: bool) -> float | None:
    """The rate in Hz from a line such as `Sampling rate [Hz]:,10000` or `dt = 5 ms`. A rate must state its unit."""
    lines = [" ".join(row)[:200] for row in notes]
    for match in filter(None, map(_STATED_RATE.search, lines)):
        if size := unit_factor(match["before"] or match["after"], "Hz"):
            return (decimal_number(match["number"]) or 0) * size or None
    rates = set()
    for match in (match for line in lines for match in _STATED_STEP.finditer(line)):
        unit, step = match["before"] or match["after"], decimal_number(match["number"])
        if step and (size := unit_factor(unit, "s")):
            rates.add(1 / (step * size))
        elif step and not unit and match["plain"] and not has_times and step <= 1 / SLOWEST_ASSUMED:
            rates.add(1 / step)  # a step without a unit is assumed to be in seconds
    return rates.pop() if len(rates) == 1 else None


class _Grid:
    """A table's first rows, with each cell classified as number, word or empty. `k` is a row's index throughout."""

    def __init__(self, rows: Sequence[Row], is_spaced: bool, source: object) -> None:
        self._rows, self._is_spaced, self._source = rows, is_spaced, source
        self._units_rows: dict[int, int | None] = {}  # the answers of `_units_under`
        self._kinds = kinds = list(map(_kinds, rows))
        first = next((k for k, row in enumerate(kinds[:-1]) if "number" in row), None)
        if first is not None and _is_group_titles(rows[first]) and "number" not in kinds[first + 1]:
            kinds[first] = ["word" if cell else "empty" for cell in rows[first]]
        self._counts = counts = [0 if _is_note(row) else kinds[k].count("number") for k, row in enumerate(rows)]
        most = max(counts)
        body = [k for k, count in enumerate(counts) if count and 2 * count >= most]
        if is_spaced and body:  # a title with a number also splits into cells, but rarely into as many as the data
            usual = mode(_used_width(rows[k]) for k in reversed(body))
            body = body[next(place for place, k in enumerate(body) if _used_width(rows[k]) == usual) :]
        tally = Counter(chain.from_iterable(enumerate(kinds[k]) for k in body))
        self.numeric = {c for c, _ in tally if tally[c, "number"] > tally[c, "word"]}
        self._is_numeric = [column in self.numeric for column in range(max(map(len, rows)))]
        self._filled = {c for c, _ in tally if 2 * (tally[c, "number"] + tally[c, "word"]) > len(body)}
        self.width = int(median(_used_width(rows[k]) for k in body)) if body else max(map(_used_width, rows))
        self._has_body = bool(body)
        data = [k for k in body if not self._count_in_numeric(k, "word") and _used_width(rows[k]) >= min(self.width, 3)]
        worded = [k for k in data if "word" in kinds[k]]
        self._categories = {(c, cell) for k in worded for c, cell in enumerate(rows[k]) if kinds[k][c] == "word"}
        self._start = self._skip_preamble(data) if data else body[0] if body else len(rows)

    def _count_in_numeric(self, k: int, kind: str) -> int:
        """How many of a row's cells in numeric columns are of this kind."""
        return list(compress(self._kinds[k], self._is_numeric)).count(kind)

    def _is_text_row(self, k: int) -> bool:
        """Whether a row has words, and no numbers, in the numeric columns."""
        return bool(self._count_in_numeric(k, "word")) and not self._count_in_numeric(k, "number")

    def _is_like_data(self, k: int) -> bool:
        """A row that shares a category with the data is data too, even with a remark in place of its number."""
        return not self._categories.isdisjoint(enumerate(self._rows[k]))

    def _skip_preamble(self, data: list[int]) -> int:
        """The first row of numbers that are data and not metadata."""
        rows = self._rows
        bare = next((k for k in data if not rows[k][0]), data[0])
        # Metadata has its names in a first column that the data leaves empty, and some of its values are words.
        is_named = 0 not in self._filled and any(map(self._is_text_row, range(data[0], bare)))
        if is_named and 2 * bare < len(rows) and not any(row[0] for row in rows[bare:] if row):
            return bare
        # Or it is one row of values under its own header, followed by a blank row.
        if len(data) > 3 and not any(rows[data[0] + 1]):
            between = [rows[k] for k in range(data[0], data[1]) if self._is_text_row(k)]
            if any(_has_unique_names(row, self._filled) and row not in rows[: data[0]] for row in between):
                return data[1]
        return data[0]

    def first_numbers(self) -> int:
        """The first row of data in a table that has no header."""
        is_data = (k for k in range(self._start) if self._counts[k] and not self._count_in_numeric(k, "word"))
        return next((k for k in is_data if not any(map(self._is_text_row, range(k, self._start)))), self._start)

    def names_row(self) -> int | None:
        """The row that best names the columns, or None if no row does."""
        rows = self._rows
        # Prefer a row of text above the first numbers. Otherwise accept names such as `time,1,2,3`.
        texts = [k for k in range(self._start) if "word" in self._kinds[k] and not re.match(RULE, "".join(rows[k]))]
        pure = [k for k in texts if not self._count_in_numeric(k, "number")]
        names = [k for k in pure if not self._is_units_under_names(k)]
        names += [k for k in texts[-1:] if not _is_note(rows[k])] + [k for k in texts if self._units_under(k)]
        names = [k for k in names if k not in pure or not self._is_like_data(k)] or names
        top = min(names, key=lambda k: (self._mismatch(k), k not in pure, -k if self._has_body else k), default=None)
        if top is None:
            return None
        # Comments on each column may follow its name and unit.
        if not any(unit or is_time(name, None) for name, unit in map(split_header, rows[top])):
            top = next((k for k in reversed(texts) if self._is_clearly_names(k)), top)
        # If the header is repeated, take its first occurrence.
        return rows.index(rows[top]) if self._has_enough_names(self._cells(top)) else None

    def _has_enough_names(self, cells: Row) -> bool:
        if self._is_spaced:
            return len(cells) == self.width
        # A short header above whole numbers may mean that decimal commas were split. `split_cells` reports that.
        data = [cell for row in self._rows[self._start :][:20] for cell in row if cell]
        is_split = len(cells) > 1 and all(cells) and all(cell.lstrip("-").isdigit() for cell in data)
        return 2 * sum(map(bool, cells)) > self.width or (len(cells) == self.width and not cells[0]) or is_split

    def from_one_row(self, top: int) -> tuple[list[Label], int]:
        """The labels from one row of names and any row of units, and the first row of data."""
        rows, cells, below = self._rows, self._cells(top), self._units_under(top)
        later, under = range(top + 1, self._start), [*rows[below]] if below else []
        if self._is_labelled(top):
            cells, last = _without_label(cells), self._start - 1
            units_rows = (rows[k] for k in later if rows[k] and _UNITS_ROW.fullmatch(rows[k][0]))
            under = next(map(_without_label, units_rows), under)
        else:
            last = max(filter(self._is_comments, later), default=top) if below else top
        under += [""] * len(cells)
        return [_label(cell, under[k], self._source) for k, cell in enumerate(cells)], max(last, below or top) + 1

    def from_several_rows(self, top: int | None) -> tuple[list[Label], int] | None:
        """The labels and the first row of data, if the lowest header row alone leaves names missing or repeated."""
        rows, filled = self._rows, self._filled
        if self._is_spaced or not filled or (top is not None and self._is_clearly_names(top)):
            return None
        has_numbers = top is not None and any(self._counts[top + 1 : self._start])
        if top is not None and has_numbers and _has_unique_names(rows[top], filled):
            return None  # those numbers are in data rows with gaps or remarks
        end = self._start + self._is_numbering_row(self._start)
        last = next((k for k in reversed(range(end)) if any(rows[k])), -1)
        for first in range(last, max(-1, last - _MOST_JOINED), -1):
            row, lower = rows[first], range(first + 1, last + 1)
            is_title = bool(lower) and (len(row) < self.width or not any(row[1:]))
            if not any(row) or is_title or _is_note(row) or re.match(RULE, "".join(row)):
                return None
            if _has_unique_names(row, filled) and not self._is_units_under_names(first):
                if not lower:
                    return None
                if not all(map(self._is_comments, lower)):  # it may be a row of data with remarks
                    return self.from_one_row(first) if self._units_under(first) is None else None
            labels = _join_labels(rows[first : last + 1])
            if lower and _has_unique_names([label.name for label in labels], filled):
                return labels, last + 1
        return None

    def _is_numbering_row(self, k: int) -> bool:
        """Whether a row is like `,,1,2,3` under `run,f,Ra,,`: it starts empty and numbers the cells of a group."""
        if not 0 < k < len(self._rows) - 1 or self._rows[k][0] or not any(self._rows[k + 1][:1]):
            return False
        row, above = self._rows[k], [*self._rows[k - 1], *[""] * len(self._rows[k]), ""]
        merged = {c for c in range(1, len(row)) if row[c] and above[c] in ("", above[c - 1])}
        return all(re.fullmatch(r"\d+([.,]0+)?", cell) and {c, c + 1} & merged for c, cell in enumerate(row) if cell)

    def _is_comments(self, k: int) -> bool:
        """Whether a row has words in numeric columns, and none in the columns of text."""
        words = {column for column, kind in enumerate(self._kinds[k]) if kind == "word"}
        return self._is_text_row(k) and not words & (self._filled - self.numeric)

    def _is_labelled(self, k: int) -> bool:
        """Whether this row and the later header rows each start with a label such as `Name` or `Unit`."""
        later = [j for j in range(k + 1, self._start) if any(self._rows[j])]
        if not _NAMES_ROW.fullmatch(self._rows[k][0]) or 0 in self._filled - self.numeric:
            return False
        return any(map(self._is_text_row, later)) and all(self._kinds[j][0] == "word" for j in later)

    def _is_clearly_names(self, k: int) -> bool:
        """Whether a row names every column, and has a label such as `Name` or a row of units under it."""
        is_whole = self._is_labelled(k) or (self._units_under(k) and _has_unique_names(self._cells(k), self._filled))
        return bool(is_whole) and not self._mismatch(k)

    def _units_under(self, k: int) -> int | None:
        """The index of the next row that is not empty, if it is a row of units."""
        if k not in self._units_rows:
            rows = self._rows
            below = next((j for j in range(k + 1, len(rows)) if any(rows[j])), None)
            is_units = below and _is_units_row(rows[below], rows[k]) and not self._is_like_data(below)
            self._units_rows[k] = below if is_units else None
        return self._units_rows[k]

    def _is_units_under_names(self, k: int) -> bool:
        """Whether a row holds units. `s,N` under a full row does, but `A,V` under a title is the header."""
        above = next((row for row in reversed(self._rows[:k]) if any(row)), ())
        return _is_units_row(self._rows[k], above) and _used_width(above) >= _used_width(self._rows[k])

    def _mismatch(self, k: int) -> int:
        """How many columns a row would fail to name. Extra names are fine, because the last columns may be empty."""
        if self._is_units_under_names(k):
            return self.width
        cells = self._cells(k)
        return abs(len(cells) - self.width) if self._is_spaced else max(0, self.width - sum(map(bool, cells)))

    def _cells(self, k: int) -> list[str]:
        """A row's cells as column names, without a comment sign or the apostrophe that escapes a formula."""
        cells = [" ".join(cell.split()) for cell in self._rows[k]]
        if self._is_spaced:
            joined = re.sub(r"\0(?=[\[(/])|(?<=\0/)\0", " ", "\0".join(cells))  # `Fx [N]` and `Fx / N` are one name
            cells = re.sub(r"^[#%]\0", "", joined).split("\0")
        cells[0] = re.sub(r"^[#%] ", "", cells[0])
        return [_ESCAPE.sub("", cell) for cell in cells]


def _without_label(row: Row) -> list[str]:
    """Blank out a row's label, which may be repeated before each channel."""
    return ["" if cell == row[0] else cell for cell in row]


def _kinds(row: Row) -> list[str]:
    return ["number" if is_plain else _kind(cell) for cell, is_plain in zip(row, are_numbers(row), strict=True)]


def _kind(cell: str) -> str:
    return "number" if has_number_first(cell) else "empty" if cell.lower() in EMPTY_WORDS else "word"


def _is_group_titles(row: Row) -> bool:
    """Whether a row is like `100 m/min,,150 m/min,`: it has no plain number, and an empty cell after each title."""
    return sum(map(bool, row)) > 1 and not any(map(is_number, row)) and not any(map(all, pairwise(row)))


def _used_width(row: Row) -> int:
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def _is_note(row: Row) -> bool:
    return bool(row) and (row[0].endswith((":", "=")) or _COMMENT.match(row[0]) is not None)


def _is_units_row(row: Row, names: Row) -> bool:
    """Whether a row holds the units of `names`: most of its cells are units, or the cell under the time is one."""
    if 2 * sum(map(bool, names)) < sum(map(bool, row)) == len(set(row) - {""}):
        return False  # different cells such as `A,V,N` under a few group titles are names
    cells = [cell for cell in row if not _NO_UNIT.fullmatch(cell)]
    known = sum(bool(_BRACKETED.fullmatch(cell)) or is_unit(cell) for cell in cells)
    is_under_time = any(
        is_time(name, None) and (":mm" in cell.lower() or (is_unit(cell) and unit_factor(cell, "s")))
        for name, cell in zip(names, row, strict=False)
    )
    numbers = set(filter(has_number_first, cells))
    return numbers <= {"1"} if is_under_time else not numbers and 2 * known > len(cells) - (known > 1)


def _label(cell: str, unit_cell: str, source: object) -> Label:
    """A column's label from its header cell and its cell in the row of units."""
    (name, header_unit), unit = split_header(cell), _unit(unit_cell)
    if unit is None or unit_factor(header_unit, unit) == 1:
        return Label(cell, name, header_unit)
    if header_unit and is_unit(header_unit):
        raise CutwiseError(f"{source}: '{cell}' has '{unit}' under it in the row of units. Correct one of them.")
    return Label(join_header(cell, unit), cell, unit)


def _unit(cell: str) -> str | None:
    unit = cell[1:-1].strip() if _BRACKETED.fullmatch(cell) else cell
    return None if cell == "1" or _NO_UNIT.fullmatch(unit) else unit


def _has_unique_names(names: Row, columns: Collection[int]) -> bool:
    return len({names[k] for k in columns if k < len(names)} - {"", "-"}) == len(columns)


def _join_labels(rows: Sequence[Row]) -> list[Label]:
    """Join each column's header cells from the top down. An empty cell is merged with the cell to its left."""
    width = max(map(len, rows))
    grid = [[*(" ".join(cell.split()) for cell in row), *[""] * (width - len(row))] for row in rows]
    names: list[list[str]] = [[] for _ in range(width)]
    units: list[str | None] = [None] * width
    for depth, row in enumerate(grid):
        has_units, paths = depth > 0 and _is_units_row(row, grid[depth - 1]), list(map(tuple, names))
        # A group has names under it, and ends where the group above it does.
        has_more = [any(lower[k] not in ("", row[k]) for lower in grid[depth + 1 :]) for k in range(width)]
        for k in range(1, width):
            if not row[k] and has_more[k] and has_more[k - 1] and paths[k] == paths[k - 1]:
                row[k] = row[k - 1]
        for k, cell in enumerate(row):
            if cell in ("", "-") or (depth and cell == grid[depth - 1][k]):
                continue
            if has_units or _BRACKETED.fullmatch(cell) or (paths[k] and paths.count(paths[k]) == 1 and is_unit(cell)):
                units[k] = _unit(cell) or units[k]
            elif not is_time(" ".join(paths[k]), None) or paths.count(paths[k]) > 1:  # keep a time's name
                name, unit = split_header(cell)
                names[k].append(name)
                units[k] = unit or units[k]
    joined = map(" ".join, names)
    return [Label(name and join_header(name, unit), name, unit) for name, unit in zip(joined, units, strict=True)]


@dataclass
class _SideMetadata:
    """Metadata in the same rows as the samples or their header, as in an oscilloscope's file."""

    rows: list[Row]  # the table's rows without the metadata
    notes: list[Row] = field(default_factory=list)  # the name and value of each entry
    columns: set[int] = field(default_factory=set)  # the columns that hold the metadata
    labels: dict[int, str] = field(default_factory=dict)  # the labels that the metadata gives to sample columns


def _find_side_metadata(rows: Sequence[Row]) -> _SideMetadata:
    """Find metadata next to the samples. It is in columns that are empty further down."""
    side, width = _SideMetadata(list(rows)), max(map(len, rows))
    if len(rows) < _FEWEST_ROWS:
        return side
    filled = {column for row in rows[len(rows) // 2 :] for column, cell in enumerate(row) if cell}
    if len(filled) > width - 2 or not filled:
        return side
    grid = [[*row, *[""] * (width - len(row))] for row in rows]
    start = next((k for k, row in enumerate(grid) if all(is_number(row[column]) for column in filled)), None)
    if start is None:
        return side
    runs = [list(run) for _, run in groupby(range(width), filled.__contains__)]
    for run, samples in zip(runs, [*runs[1:], []], strict=True):
        used = [column for column in run if column not in filled and any(row[column] for row in grid)]
        if len(used) < 2 or any(row[column] for row in grid[:start] for column in run):
            continue
        entries = [(row[used[0]], row[used[0] + 1]) for row in grid if row[used[0]]]  # names and their values
        by_name = dict(entries)
        if len(by_name) == len(entries) > 1 and not any(map(is_number, by_name)):
            side.notes += entries
            side.columns |= set(run)
            name, unit, time_unit = (_lookup(by_name, key) for key in _METADATA_KEYS)
            if name and len(samples) == 2:
                side.labels |= {samples[0]: join_header("time", time_unit), samples[1]: join_header(name, unit)}
    if side.columns:
        side.rows = [["" if k in side.columns else cell for k, cell in enumerate(row)] for row in rows]
    end = max(filled) + 1
    if start >= 2 and not any(cell for row in grid[start:] for cell in row[end:]):
        # The rows of names and units may go on to the right with metadata about the first column.
        names, values = grid[start - 2 : start]
        pairs = [(f"{names[0]} {name}", value) for name, value in zip(names[end:], values[end:], strict=True) if value]
        if pairs and all(is_number(value) for _, value in pairs) and is_unit(values[end - 1]):
            side.notes += pairs
            side.rows[start - 2 : start] = [row[:end] for row in side.rows[start - 2 : start]]
    return side


def _lookup(entries: dict[str, str], key: str) -> str | None:
    return next((value for name, value in entries.items() if re.fullmatch(key, name, re.IGNORECASE)), None)
