"""Finding the header among a table's first rows: under titles and notes, over a row of units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, mode

from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.clocks import is_time
from cutwise.io.columns import EMPTY_WORDS, FORMULA_START, unnamed
from cutwise.io.header_rows import Label, is_units, joined_labels, label_of, names_each_once
from cutwise.io.notes import Row, settings_beside
from cutwise.io.typed_numbers import has_number_first
from cutwise.units import split_header

SAMPLE_ROWS = 400
RULE = r"^([-=_*~|+: ]{3,}|```\w*)$"  # an underline, or the fence of a pasted block
_MOST_JOINED = 4  # rows of one header
# First cells that say what their row holds.
_NAMES_ROW = re.compile(r"(trace|channel|signal|long|tag|variable)?[ _]?names?:?|channel:?", re.IGNORECASE)
_UNITS_ROW = re.compile(r"(v|y|vertical)?[ _]?units?:?|einheit:?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    labels: list[str]  # names with their units, as the user wrote them
    names: list[str]
    units: list[str | None]
    is_numeric: list[bool]
    is_named: bool  # by the file
    first_row: int  # of the data
    above: Sequence[Row]  # every row before the data, and any settings beside it
    settings: frozenset[int] = frozenset()  # the columns that hold those


def find_header(rows: Sequence[Row], source: object, *, is_spaced: bool = False) -> Header:
    """`rows` have stripped cells. With `is_spaced` any sentence splits into cells, so a header must fit exactly."""
    if not any(map(any, rows)):
        raise CutwiseError(f"{source}: the file is empty. Check that it was saved.")
    limits.check_limit(max(map(_extent, rows)), limits.COLUMNS, "columns", source)
    beside = settings_beside(rows)
    grid = _Grid(beside.rows, is_spaced)
    top = grid.names_row()
    found = grid.joined(top) or (None if top is None else grid.single(top, source))
    labels, first = found or ([], grid.first_numbers())
    if not found:
        width = max(map(_extent, rows[first:]), default=grid.width)
        labels = [label_of(beside.labels.get(k, ""), "", source) for k in range(width)]
    labels = [own if own[1] else label_of(unnamed(k), own[2] or "", source) for k, own in enumerate(labels)]
    return Header(
        [label for label, _, _ in labels],
        [name for _, name, _ in labels],
        [unit for _, _, unit in labels],
        [column in grid.numeric for column in range(len(labels))],
        found is not None,
        first,
        [*beside.notes, *rows[:first]],
        frozenset(beside.columns),
    )


class _Grid:
    """A table's first rows: which columns hold numbers, where the numbers start, and what stands above them."""

    def __init__(self, rows: Sequence[Row], is_spaced: bool) -> None:
        self._rows, self._is_spaced = rows, is_spaced
        self._kinds = kinds = [[_kind(cell) for cell in row] for row in rows]
        self._counts = counts = [
            0 if _is_note(row) else kind.count("number") for row, kind in zip(rows, kinds, strict=True)
        ]
        most = max(counts)
        body = [k for k, count in enumerate(counts) if count and 2 * count >= most]
        if is_spaced and body:  # a title with a number in it splits into cells too, but seldom into as many as the data
            usual = mode(_extent(rows[k]) for k in reversed(body))
            body = body[next(place for place, k in enumerate(body) if _extent(rows[k]) == usual) :]
        tally = Counter((column, kind) for k in body for column, kind in enumerate(kinds[k]))
        self.numeric = {column for column, _ in tally if tally[column, "number"] > tally[column, "word"]}
        self._filled = {
            column for column, _ in tally if 2 * (tally[column, "number"] + tally[column, "word"]) > len(body)
        }
        self.width = int(median(_extent(rows[k]) for k in body)) if body else max(map(_extent, rows))
        self._has_body = bool(body)
        data = [k for k in body if not self._among_numbers(k, "word") and _extent(rows[k]) >= min(self.width, 3)]
        self._start = self._past_preamble(data) if data else body[0] if body else len(rows)

    def _among_numbers(self, k: int, kind: str) -> int:
        return sum(own == kind for column, own in enumerate(self._kinds[k]) if column in self.numeric)

    def _is_words(self, k: int) -> bool:
        return bool(self._among_numbers(k, "word")) and not self._among_numbers(k, "number")

    def _past_preamble(self, data: list[int]) -> int:
        """The first row of numbers that are not settings."""
        rows = self._rows
        bare = next((k for k in data if not rows[k][0]), data[0])
        # Each setting is named in a first column that the data leaves empty, and some are words.
        is_named = 0 not in self._filled and any(map(self._is_words, range(data[0], bare)))
        if is_named and 2 * bare < len(rows) and not any(row[0] for row in rows[bare:] if row):
            return bare
        # One row of settings under names of its own, and a blank row before the table.
        if len(data) > 3 and not any(rows[data[0] + 1]):
            between = [rows[k] for k in range(data[0], data[1]) if self._is_words(k)]
            if any(names_each_once(row, self._filled) and row not in rows[: data[0]] for row in between):
                return data[1]
        return data[0]

    def first_numbers(self) -> int:
        """Where the data starts if no row names it."""
        is_data = (k for k in range(self._start) if self._counts[k] and not self._among_numbers(k, "word"))
        return next((k for k in is_data if not any(map(self._is_words, range(k, self._start)))), self._start)

    def names_row(self) -> int | None:
        """The one row that best names the columns."""
        rows = self._rows
        # Text above the first numbers; or, failing that, names such as `time,1,2,3`.
        wordy = [k for k in range(self._start) if "word" in self._kinds[k] and not re.match(RULE, "".join(rows[k]))]
        worded = [k for k in wordy if not self._among_numbers(k, "number")]
        names = [k for k in worded if not self._is_under_names(k)]
        names += [k for k in wordy[-1:] if not _is_note(rows[k])] + [k for k in wordy if self._units_under(k)]
        top = min(names, key=lambda k: (self._misfit(k), k not in worded, -k if self._has_body else k), default=None)
        if top is None:
            return None
        # Comments on each column may follow its name and unit.
        if not any(unit or is_time(name, None) for name, unit in map(split_header, rows[top])):
            top = next((k for k in reversed(wordy) if self._is_surely_names(k)), top)
        if not _names_the_columns(self._cells(top), self.width, rows[self._start :], self._is_spaced):
            return None
        return rows.index(rows[top])  # a header that comes again later

    def single(self, top: int, source: object) -> tuple[list[Label], int]:
        """The labels from one row of names and any row of units, and the first row of data."""
        rows, cells, below = self._rows, self._cells(top), self._units_under(top)
        later, under = range(top + 1, self._start), [*rows[below]] if below else []
        if self._is_labelled(top):
            cells, last = _without_label(cells), self._start - 1
            under = next(
                (_without_label(rows[k]) for k in later if rows[k] and _UNITS_ROW.fullmatch(rows[k][0])), under
            )
        else:
            last = max(filter(self._is_comments, later), default=top) if below else top
        under += [""] * len(cells)
        return [label_of(cell, under[k], source) for k, cell in enumerate(cells)], max(last, below or top) + 1

    def joined(self, top: int | None) -> tuple[list[Label], int] | None:
        """Where the row over the data leaves columns with no name or with the same one, the rows above it help."""
        rows, filled = self._rows, self._filled
        if self._is_spaced or not filled or (top is not None and self._is_surely_names(top)):
            return None
        has_numbers = top is not None and any(self._counts[top + 1 : self._start])
        if top is not None and has_numbers and names_each_once(rows[top], filled):
            return None  # they are in rows of data with gaps or remarks
        end = self._start + self._numbers_a_group(self._start)
        last = next((k for k in reversed(range(end)) if any(rows[k])), -1)
        for first in range(last, max(-1, last - _MOST_JOINED), -1):
            row, lower = rows[first], range(first + 1, last + 1)
            is_title = bool(lower) and (len(row) < self.width or not any(row[1:]))
            if not any(row) or is_title or _is_note(row) or re.match(RULE, "".join(row)):
                return None
            if names_each_once(row, filled) and not self._is_under_names(first):
                if not lower:
                    return None
                if not all(map(self._is_comments, lower)):  # it may be a row of data with remarks
                    return self.single(first, "") if self._units_under(first) is None else None
            labels = joined_labels(rows[first : last + 1])
            if lower and names_each_once([name for _, name, _ in labels], filled):
                return labels, last + 1
        return None

    def _numbers_a_group(self, k: int) -> bool:
        """Whether a row is the `,,1,2,3` under `run,f,Ra,,`: nothing first, then whole numbers under merged cells."""
        if not 0 < k < len(self._rows) - 1 or self._rows[k][0] or not any(self._rows[k + 1][:1]):
            return False
        row, above = self._rows[k], [*self._rows[k - 1], *[""] * len(self._rows[k]), ""]
        merged = {c for c in range(1, len(row)) if row[c] and above[c] in ("", above[c - 1])}
        return all(re.fullmatch(r"\d+([.,]0+)?", cell) and {c, c + 1} & merged for c, cell in enumerate(row) if cell)

    def _is_comments(self, k: int) -> bool:
        """Words over the numbers, and none where the data has text of its own."""
        return self._is_words(k) and all(
            own != "word" for c, own in enumerate(self._kinds[k]) if c in self._filled - self.numeric
        )

    def _is_labelled(self, k: int) -> bool:
        """Whether this and the later rows above the data each start by saying what they hold."""
        later = [own for own in range(k + 1, self._start) if any(self._rows[own])]
        if not _NAMES_ROW.fullmatch(self._rows[k][0]) or 0 in self._filled - self.numeric:
            return False
        return any(map(self._is_words, later)) and all(self._kinds[own][0] == "word" for own in later)

    def _is_surely_names(self, k: int) -> bool:
        is_whole = self._is_labelled(k) or (self._units_under(k) and names_each_once(self._cells(k), self._filled))
        return bool(is_whole) and not self._misfit(k)

    def _units_under(self, k: int) -> int | None:
        rows = self._rows
        below = next((own for own in range(k + 1, len(rows)) if any(rows[own])), None)
        return below if below and is_units(rows[below], rows[k]) else None

    def _is_under_names(self, k: int) -> bool:
        """`s,N` under a full row is units. Under a title, `A,V` is the header."""
        above = next((row for row in reversed(self._rows[:k]) if any(row)), ())
        return is_units(self._rows[k], above) and _extent(above) >= _extent(self._rows[k])

    def _misfit(self, k: int) -> int:
        """How badly a row would name the columns. It may name more, since the last columns may be empty."""
        if self._is_under_names(k):
            return self.width
        cells = self._cells(k)
        return abs(len(cells) - self.width) if self._is_spaced else max(0, self.width - sum(map(bool, cells)))

    def _cells(self, k: int) -> list[str]:
        cells = [" ".join(cell.split()) for cell in self._rows[k]]
        if self._is_spaced:
            joined = re.sub(r"\0(?=[\[(/])|(?<=\0/)\0", " ", "\0".join(cells))  # `Fx [N]` and `Fx / N` are one name
            cells = re.sub(r"^[#%]\0", "", joined).split("\0")
        cells[0] = re.sub(r"^[#%] ", "", cells[0])
        return [re.sub(f"^'(?={FORMULA_START})", "", cell) for cell in cells]


def _without_label(row: Row) -> list[str]:
    """The first cell may come again before each channel's."""
    return ["" if cell == row[0] else cell for cell in row]


def _kind(cell: str) -> str:
    return "number" if has_number_first(cell) else "empty" if cell.lower() in EMPTY_WORDS else "word"


def _extent(row: Row) -> int:
    return next((k + 1 for k in reversed(range(len(row))) if row[k]), 0)


def _is_note(row: Row) -> bool:
    return bool(row) and (row[0].endswith((":", "=")) or re.match(r"[#%]( |$)", row[0]) is not None)


def _names_the_columns(cells: Row, width: int, data: Sequence[Row], is_spaced: bool) -> bool:
    if is_spaced:
        return len(cells) == width
    # Over whole numbers alone, a short header may mean that commas have split them. Reading will say so.
    is_split = len(cells) > 1 and all(cell.lstrip("-").isdigit() for row in data[:20] for cell in row if cell)
    return 2 * sum(map(bool, cells)) > width or (len(cells) == width and not cells[0]) or (is_split and all(cells))
