"""ANSYS Workbench's design points: names and units in comments, and a new header when the parameters change."""

import re

import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io.text.layout import split_lines

_PARAMETER = re.compile(r"(P\d+) - (.+)")
_PARAMETER_LIST = re.compile(r'# ?([,;\t])"?P\d+ - ')


def ansys_separator(head: list[str]) -> str | None:
    """None if the file is not from ANSYS."""
    return next((match[1] for line in head[:40] if (match := _PARAMETER_LIST.match(line))), None)


def read_design_points(text: str, separator: str, source: object) -> tuple[list[str], pl.DataFrame]:
    """Headers, and the text cells of the results that still hold."""
    names: dict[str, str] = {}
    columns: list[str] = []
    rows: list[dict[str, str | None]] = []
    invalidated = 0
    for line, cells in split_lines(text.split("\n"), separator):
        if not any(cells):
            continue
        if cells[0].startswith("#"):
            names |= {match[1]: match[2] for cell in cells if (match := _PARAMETER.fullmatch(cell))}
            if "invalidated" in cells[0]:
                invalidated, rows = invalidated + len(rows), []
        elif any(cell in names for cell in cells):
            columns = [names.get(cell, cell) for cell in cells if cell]
            # Two parameters may share a name, never a number.
            columns = [f"{cells[k]} - {name}" if columns.count(name) > 1 else name for k, name in enumerate(columns)]
        elif any(cells[len(columns) :]):
            raise CutwiseError(f"{source}, line {line}: it has more cells than its header. Export the table again.")
        else:
            rows.append({column: cell or None for column, cell in zip(columns, cells, strict=False)})
    if invalidated:
        warn(f"{source}: {invalidated} rows are left out, because ANSYS says that a later change invalidated them.")
    headers = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    return headers, pl.DataFrame(rows, schema=dict.fromkeys(headers, pl.String))
