"""What the rows of a header say: names, units under them, and groups above them."""

import re
from collections.abc import Collection, Sequence

from cutwise.errors import CutwiseError
from cutwise.io.clocks import is_time
from cutwise.io.notes import Row
from cutwise.io.typed_numbers import has_number_first
from cutwise.units import factor, is_unit, join_header, split_header

Label = tuple[str, str, str | None]  # a column's whole label, its name and its unit

_NO_UNIT = re.compile(r"-?|none|units?|einheit|(.*[ T])?h+:mm.*", re.IGNORECASE)
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)")


def is_units(row: Row, names: Row) -> bool:
    """Most of its cells are units, or the one under the time is. Under a few groups, `A,V,N` are names."""
    if 2 * sum(map(bool, names)) < sum(map(bool, row)) == len(set(row) - {""}):
        return False
    cells = [cell for cell in row if not _NO_UNIT.fullmatch(cell)]
    known = sum(bool(_BRACKETED.fullmatch(cell)) or is_unit(cell) for cell in cells)
    is_under_time = any(
        is_time(name, None) and (":mm" in cell.lower() or (is_unit(cell) and factor(cell, "s")))
        for name, cell in zip(names, row, strict=False)
    )
    numbers = set(filter(has_number_first, cells))
    return numbers <= {"1"} if is_under_time else not numbers and 2 * known > len(cells) - (known > 1)


def label_of(cell: str, unit_cell: str, source: object) -> Label:
    (name, own), unit = split_header(cell), _unit(unit_cell)
    if unit is None or factor(own, unit) == 1:
        return cell, name, own
    if own and is_unit(own):
        raise CutwiseError(f"{source}: '{cell}' has '{unit}' under it in the row of units. Correct one of them.")
    return join_header(cell, unit), cell, unit


def _unit(cell: str) -> str | None:
    unit = cell[1:-1].strip() if _BRACKETED.fullmatch(cell) else cell
    return None if cell == "1" or _NO_UNIT.fullmatch(unit) else unit


def names_each_once(names: Row, columns: Collection[int]) -> bool:
    own = {names[k] for k in columns if k < len(names)} - {"", "-"}
    return len(own) == len(columns)


def joined_labels(rows: Sequence[Row]) -> list[Label]:
    """Each column's cells from the top down. An empty cell goes with the one to its left, as merged cells are saved."""
    width = max(map(len, rows))
    grid = [[*(" ".join(cell.split()) for cell in row), *[""] * (width - len(row))] for row in rows]
    names: list[list[str]] = [[] for _ in range(width)]
    units: list[str | None] = [None] * width
    for depth, row in enumerate(grid):
        has_units, paths = depth > 0 and is_units(row, grid[depth - 1]), [tuple(own) for own in names]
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
            elif not is_time(" ".join(paths[k]), None) or paths.count(paths[k]) > 1:  # a time stays known by its name
                name, unit = split_header(cell)
                names[k].append(name)
                units[k] = unit or units[k]
    return [
        (join_header(" ".join(own), unit) if own else "", " ".join(own), unit)
        for own, unit in zip(names, units, strict=True)
    ]
