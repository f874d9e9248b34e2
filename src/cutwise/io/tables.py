"""Reading tables: delimited text, workbooks and Parquet."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io import formats, limits
from cutwise.io.blocks import joined_blocks
from cutwise.io.columns import as_text, parse_numbers, unnamed
from cutwise.io.formats import Dialect
from cutwise.io.header import Header
from cutwise.io.paths import PathLike
from cutwise.io.rows import select_rows
from cutwise.io.text.ansys import ansys_separator, read_design_points
from cutwise.io.text.cells import split_cells, without_totals
from cutwise.io.text.file import TextFile
from cutwise.io.text.layout import find_layout
from cutwise.io.typed_numbers import NumberStyle, with_units_in_headers

_HEAD_BYTES = 2**24  # a table's first accent may come late


def read_table(
    path: PathLike,
    *,
    where: Sequence[str] | str = (),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> pl.DataFrame:
    """A table in text, a workbook or Parquet, without its empty rows.

    `where` keeps rows, as in `"Status==ok"`. `decimal`, "point" or "comma", settles `1,234` where the file does not.
    """
    table, _ = select_rows(read_cells(path, Dialect(sheet, encoding, decimal)), where, source=str(path))
    return pl.DataFrame([typed(column) for column in table])


def read_cells(path: PathLike, dialect: Dialect) -> pl.DataFrame:
    """A table's cells: as stored in Parquet, else as text in which numbers have a point and no other mark."""
    kind = formats.format_of(path)
    if kind not in formats.TABLE_FORMATS:
        raise CutwiseError(f"{path}: this is a recording in {kind}, and a table is needed. Give CSV, xlsx or Parquet.")
    limits.check_limit(Path(path).stat().st_size, limits.UNPACKED_BYTES, "bytes", path, "Split the table.")
    if kind == formats.PARQUET:
        return _read_parquet(path)
    if kind == formats.WORKBOOK:
        from cutwise.io.workbook import read_sheet

        header, cells = read_sheet(path, dialect)
        return _tidy(_named(*_under(header, cells, path), path), NumberStyle("", ".", "."), path)
    file = TextFile(path, dialect.encoding, head_bytes=_HEAD_BYTES)
    if separator := ansys_separator(file.head):
        headers, cells = read_design_points(file.decode(b"".join(file.pieces())), separator, path)
    else:
        layout = find_layout(file)
        separator, text = layout.separator, layout.separated(file.decode(b"".join(file.pieces(layout.first_line))))
        cells, _ = split_cells(text, layout, layout.first_line, path, keeps_repeats=True)
        cells, headers = _under(layout.header, cells, path)
    return _tidy(_named(cells, headers, path), NumberStyle(separator, dialect.decimal_mark), path)


def _under(header: Header, cells: pl.DataFrame, path: PathLike) -> tuple[pl.DataFrame, list[str]]:
    if not header.is_named:
        raise CutwiseError(f"{path}: no row above the numbers names its {len(header.names)} columns. Add a header.")
    return joined_blocks(cells, header, path)


def _named(cells: pl.DataFrame, headers: list[str], path: PathLike) -> pl.DataFrame:
    name, count = Counter(headers).most_common(1)[0] if headers else ("", 0)
    if count > 1:
        raise CutwiseError(f"{path}: {count} columns are named '{name}'. Give each its own name.")
    columns = [column.alias(header) for column, header in zip(cells, headers, strict=True)]
    return pl.DataFrame([column for k, column in enumerate(columns) if column.name != unnamed(k) or column.count()])


def _tidy(cells: pl.DataFrame, style: NumberStyle, path: PathLike) -> pl.DataFrame:
    if cells.is_empty():
        return cells
    # By position, since polars would take a name such as `^a$` or `*` for a pattern.
    headers, cells = cells.columns, pl.DataFrame([column.alias(str(k)) for k, column in enumerate(cells)])
    cells, headers, factors = with_units_in_headers(without_totals(cells, path), headers)
    cells = style.plain(cells, lambda row: f"{path}, data row {row + 1}")
    converted = (
        (parse_numbers(cells[name])[0] * sizes).round_sig_figs(15).cast(pl.String) for name, sizes in factors.items()
    )
    return _named(cells.with_columns(converted), headers, path)


def _read_parquet(path: PathLike) -> pl.DataFrame:
    with formats.parsing(path, formats.PARQUET):
        table = pl.read_parquet(Path(path), glob=False)
    limits.check_limit(table.width, limits.COLUMNS, "columns", path)
    for name, dtype in table.schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise CutwiseError(f"{path}, column '{name}': its cells hold {dtype}. Save it as numbers or text.")
    return table


def typed(column: pl.Series) -> pl.Series:
    """Text cells as integers or floats, if they all are."""
    if column.dtype != pl.String:
        return column
    values, is_text = parse_numbers(column)
    if is_text.any():
        return as_text(column)
    if (np.modf(values.to_numpy())[0] > 0).any():
        return values
    whole = as_text(column).cast(pl.Int64, strict=False)
    return whole if whole.null_count() == values.null_count() < len(values) else values
