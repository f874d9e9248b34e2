"""The rows under a header, as text cells."""

import csv

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io.columns import FORMULA_START
from cutwise.io.header import RULE
from cutwise.io.text.layout import SPACES, Layout, split_lines
from cutwise.io.variables import DITTO_FAULT

_TOTALS = r"(?i)^(grand )?(totals?|sum|summe|gesamt|mean|average|avg|mittelwert|std\.? ?dev\.?)\s*:?$"
_COMMENT = r"^[#%]( |$)"


def split_cells(
    text: str, layout: Layout, first_line: int, source: object, *, keeps_repeats: bool = False
) -> tuple[pl.DataFrame, np.ndarray]:
    """Stripped cells, null where empty, in columns named "0", "1", ...; and each row's line, from 1.

    Comments and underlines are left out. So are repeats of the header, unless `keeps_repeats` and they fit its width.
    """
    rows, lines = _rows(text.removesuffix("\n").split("\n"), layout, first_line, source)
    row, first = pl.col("row"), pl.col("row").list.first().str.strip_chars()
    repeats = [" ".join(filter(None, cells)) for cells in layout.header.above if any(cells)]
    starts = [cells[0] for cells in layout.header.above if any(cells)]
    # Only a few rows are worth a closer look.
    doubtful = rows.with_row_index().filter(
        first.is_in([*layout.labels, *starts]) | first.str.contains("^[-#%=_*~`]\\D|^([#%]|EOF)$")
    )
    joined = row.list.eval(pl.element().str.strip_chars().replace("", None)).list.join(" ")
    is_lone = row.list.len() == 1
    dropped = doubtful.filter(
        first.is_in(list(layout.labels))
        | joined.is_in(repeats) & (row.list.len() > len(layout.header.names) * keeps_repeats)
        | joined.str.contains(RULE) & ~joined.str.contains(r"^([-*] )+[-*]$")
        | first.str.contains(_COMMENT)
        | is_lone & first.str.contains("^#[^N]|^EOF$")
    )["index"]
    # In a lone column a blank line is an empty cell.
    is_blank = (row.list.len() <= 1) & (first.fill_null("") == "") & (len(layout.header.names) > 1)
    keep = rows.select(~is_blank).to_series().to_numpy(writable=True)
    keep[dropped.to_numpy()] = False
    rows, lines, width = rows.filter(keep), lines[keep], len(layout.header.names)

    extra = rows.select(row.list.slice(width).list.join("").str.strip_chars() != "").to_series().arg_true()
    if len(extra):
        cause = (
            "If the comma is both separator and decimal mark, export the file with semicolons or with points."
            if layout.separator == ","
            else "Give every column a name."
        )
        raise CutwiseError(f"{source}, line {lines[extra[0]]}: it has more cells than the header's {width}. {cause}")
    cells = rows.select(row.list.get(k, null_on_oob=True).str.strip_chars().alias(str(k)) for k in range(width))
    if "'" in text:
        cells = cells.with_columns(pl.all().str.replace(f"^'({FORMULA_START})", "$1"))
    return cells.with_columns(pl.when(pl.all() != "").then(pl.all()).name.keep()), lines


def _rows(lines: list[str], layout: Layout, first_line: int, source: object) -> tuple[pl.DataFrame, np.ndarray]:
    if layout.has_quotes and any('"' in line for line in lines):
        ends, rows = [0], []
        try:
            for end, cells in split_lines(lines, layout.separator, strict=True):
                if end > ends[-1] + 1 and _has_lone_quote(lines[end - 1], layout):
                    _refuse_ditto(lines, ends[-1], layout, first_line, source)
                ends.append(end)
                rows.append(cells)
        except csv.Error:
            _refuse_ditto(lines, ends[-1], layout, first_line, source)
            raise CutwiseError(
                f"{source}, line {first_line + ends[-1] + 1}: a quoted cell does not end with its quote. Correct it."
            ) from None
        return pl.DataFrame({"row": pl.Series(rows, dtype=pl.List(pl.String))}), first_line + 1 + np.array(ends[:-1])
    text = pl.Series("row", lines).str
    split = text.extract_all(r"[^ \t]+") if layout.separator == SPACES else text.split(layout.separator)
    return split.to_frame(), first_line + 1 + np.arange(len(lines))


def _has_lone_quote(line: str, layout: Layout) -> bool:
    return '"' in map(str.strip, line.split(layout.separator))


def _refuse_ditto(lines: list[str], k: int, layout: Layout, first_line: int, source: object) -> None:
    """To a CSV reader, two ditto marks are the quotes around one long cell."""
    if _has_lone_quote(lines[k], layout):
        raise CutwiseError(f"{source}, line {first_line + k + 1}: {DITTO_FAULT.format(chr(34))}")


def without_totals(cells: pl.DataFrame, source: object) -> pl.DataFrame:
    """Sums and means under a table are not more of its rows."""
    labels = cells.tail(1000).select(pl.coalesce(pl.all())).to_series()
    is_total = labels.str.contains(_TOTALS)
    data = (~is_total).fill_null(False).arg_true()
    footer = labels[data[-1] + 1 :] if len(data) else labels.clear()
    if not footer.count():
        return cells
    warn(f"{source}: the rows from '{footer.drop_nulls()[0]}' on sum up the table, and are left out.")
    return cells[: -len(footer)]
