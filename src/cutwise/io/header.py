"""Finding the header among a table's first rows: under titles and notes, over a row of units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, mode

from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.columns import EMPTY_WORDS, FORMULA_START, unnamed
from cutwise.io.typed_numbers import has_number_first
from cutwise.units import factor, is_unit, join_header, split_header

Row = Sequence[str]

SAMPLE_ROWS = 400
RULE = r"^([-=_*~|+: ]{3,}|```\w*)$"  # an underline, or the fence of a pasted block
_NO_UNIT = ("", "-", "unit", "units", "einheit")
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)")


@dataclass(frozen=True)
class Header:
    labels: list[str]  # names with their units, as the user wrote them
    names: list[str]
    units: list[str | None]
    is_numeric: list[bool]
    is_named: bool  # by the file
    first_row: int  # of the data
    above: Sequence[Row]  # every row before the data


def find_header(rows: Sequence[Row], source: object, *, is_spaced: bool = False) -> Header:
    """`rows` have stripped cells. With `is_spaced` any sentence splits into cells, so a header must fit exactly."""
    if not any(map(any, rows)):
        raise CutwiseError(f"{source}: the file is empty. Check that it was saved.")
    limits.check_limit(max(map(_extent, rows)), limits.COLUMNS, "columns", source)
    kinds = [[_kind(cell) for cell in row] for row in rows]
    counts = [0 if _is_note(row) else kind.count("number") for row, kind in zip(rows, kinds, strict=True)]
    body = [k for k, count in enumerate(counts) if count and 2 * count >= max(counts)]
    if is_spaced and body:  # a title with a number in it splits into cells too, but seldom into as many as the data
        usual = mode(_extent(rows[k]) for k in reversed(body))
        body = body[next(place for place, k in enumerate(body) if _extent(rows[k]) == usual) :]
    tally = Counter((column, kind) for k in body for column, kind in enumerate(kinds[k]))
    numeric = {column for column, _ in tally if tally[column, "number"] > tally[column, "word"]}
    width = int(median(_extent(rows[k]) for k in body)) if body else max(map(_extent, rows))

    def among_numbers(k: int, kind: str) -> int:
        return sum(own == kind for column, own in enumerate(kinds[k]) if column in numeric)

    def is_data(k: int) -> bool:
        return not among_numbers(k, "word") and _extent(rows[k]) >= min(width, 3)

    start = next(filter(is_data, body), body[0] if body else len(rows))
    # Text above the first numbers; or, failing that, names such as `time,1,2,3`.
    wordy = [k for k in range(start) if "word" in kinds[k] and not re.match(RULE, "".join(rows[k]))]
    worded = [k for k in wordy if not among_numbers(k, "number")]
    names = [k for k in worded if not _is_under_names(rows, k)] + [k for k in wordy[-1:] if not _is_note(rows[k])]
    top = min(
        names, key=lambda k: (_misfit(rows, k, width, is_spaced), k not in worded, -k if body else k), default=None
    )

    if top is not None and not _names_the_columns(_header_cells(rows[top], is_spaced), width, rows[start:], is_spaced):
        top = None
    if top is None:
        first = next((k for k in range(start) if counts[k] and not among_numbers(k, "word")), start)
        width = max(map(_extent, rows[first:]), default=width)
        blank = list(map(unnamed, range(width)))
        return Header(blank, blank, [None] * width, _flags(numeric, width), False, first, rows[:first])

    top = rows.index(rows[top])  # a header that comes again later
    cells = _header_cells(rows[top], is_spaced)
    below = next((k for k in range(top + 1, len(rows)) if any(rows[k])), top)
    has_units = below > top and _is_units(rows[below])
    under = [*(rows[below] if has_units else ()), *[""] * len(cells)]
    labels, own_names, units = zip(
        *(_label(cell or unnamed(k), under[k], source) for k, cell in enumerate(cells)), strict=True
    )
    first = (below if has_units else top) + 1
    return Header(list(labels), list(own_names), list(units), _flags(numeric, len(cells)), True, first, rows[:first])


def _kind(cell: str) -> str:
    return "number" if has_number_first(cell) else "empty" if cell.lower() in EMPTY_WORDS else "word"


def _extent(row: Row) -> int:
    return next((k + 1 for k in reversed(range(len(row))) if row[k]), 0)


def _flags(columns: set[int], width: int) -> list[bool]:
    return [column in columns for column in range(width)]


def _is_note(row: Row) -> bool:
    return bool(row) and (row[0].endswith((":", "=")) or re.match(r"[#%]( |$)", row[0]) is not None)


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row if cell.lower() not in _NO_UNIT]
    known = sum(bool(_BRACKETED.fullmatch(cell)) or is_unit(cell) for cell in cells)
    return 2 * known > len(cells) - (known > 1) and not any(map(has_number_first, cells))


def _is_under_names(rows: Sequence[Row], k: int) -> bool:
    """`s,N` under a full row is units. Under a title, `A,V` is the header."""
    above = next((row for row in reversed(rows[:k]) if any(row)), ())
    return _is_units(rows[k]) and _extent(above) >= _extent(rows[k])


def _misfit(rows: Sequence[Row], k: int, width: int, is_spaced: bool) -> int:
    """How badly a row would name `width` columns. It may name more, since the last columns may be empty."""
    if _is_under_names(rows, k):
        return width
    cells = _header_cells(rows[k], is_spaced)
    return abs(len(cells) - width) if is_spaced else max(0, width - sum(map(bool, cells)))


def _names_the_columns(cells: Row, width: int, data: Sequence[Row], is_spaced: bool) -> bool:
    if is_spaced:
        return len(cells) == width
    # Over whole numbers alone, a short header may mean that commas have split them. Reading will say so.
    is_split = len(cells) > 1 and all(cell.lstrip("-").isdigit() for row in data[:20] for cell in row if cell)
    return 2 * sum(map(bool, cells)) > width or (len(cells) == width and not cells[0]) or (is_split and all(cells))


def _header_cells(row: Row, is_spaced: bool) -> list[str]:
    cells = [" ".join(cell.split()) for cell in row]
    if is_spaced:
        joined = re.sub(r"\0(?=[\[(])", " ", "\0".join(cells))  # `Fx [N]` is one name
        cells = re.sub(r"^[#%]\0", "", joined).split("\0")
    cells[0] = re.sub(r"^[#%] ", "", cells[0])
    return [re.sub(f"^'(?={FORMULA_START})", "", cell) for cell in cells]


def _label(cell: str, unit_cell: str, source: object) -> tuple[str, str, str | None]:
    name, own = split_header(cell)
    unit = unit_cell[1:-1].strip() if _BRACKETED.fullmatch(unit_cell) else unit_cell
    if unit.lower() in _NO_UNIT or factor(own, unit) == 1:
        return cell, name, own
    if own and is_unit(own):
        raise CutwiseError(f"{source}: '{cell}' has '{unit}' under it in the row of units. Correct one of them.")
    return join_header(cell, unit), cell, unit
