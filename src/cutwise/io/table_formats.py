"""A table as the bytes of a CSV file, a workbook or Parquet."""

import codecs
import io
from pathlib import Path

import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import FORMULA_START

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


def table_bytes(table: pl.DataFrame, path: Path) -> bytes:
    """The table in the format of the path's extension. Text stays text in a spreadsheet."""
    buffer = io.BytesIO()
    if path.suffix.lower() == ".parquet":
        table.write_parquet(buffer)
    elif path.suffix.lower() == ".xlsx":
        if table.height > _SHEET_ROWS or table.width > _SHEET_COLUMNS:
            raise CutwiseError(
                f"{path}: {table.height:,} rows by {table.width:,} columns do not fit a sheet. Use .parquet."
            )
        _write_sheet(table, buffer)
    else:
        quoted = pl.DataFrame([_quoted(column) if column.dtype == pl.String else column for column in table])
        quoted.columns = _quoted(pl.Series(table.columns)).to_list()
        quoted.write_csv(buffer)
        if not buffer.getvalue().isascii():  # without the mark, Excel reads the file in Windows' own code page
            return codecs.BOM_UTF8 + buffer.getvalue()
    return buffer.getvalue()


def _quoted(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^({FORMULA_START})", "'$1").replace("", None)


def _write_sheet(table: pl.DataFrame, buffer: io.BytesIO) -> None:
    import xlsxwriter

    options = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "nan_inf_to_errors": True,
        "in_memory": True,
    }
    with xlsxwriter.Workbook(buffer, options) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        # `write` would take "{=...}" for a formula, whatever the options say.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else 0)
        for index, row in enumerate([table.columns, *table.iter_rows()]):
            sheet.write_row(index, 0, row)
