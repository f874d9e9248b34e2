"""What `inspect` shows of a table."""

from pathlib import Path
from typing import Any

import polars as pl

from cutwise.errors import warn
from cutwise.io.variables import spelling_fault
from cutwise.report.blocks import Section, Summary, Table
from cutwise.units import split_header

Contents = tuple[dict[str, Any], Summary]  # for `--json`, and for people


def table_contents(table: pl.DataFrame, path: Path) -> Contents:
    columns = []
    for column in table:
        if fault := spelling_fault(column):
            warn(f"{path}, {fault}")
        (name, unit), is_number = split_header(column.name), column.dtype.is_numeric()
        columns.append({
            "name": name,
            "unit": unit,
            "type": "number" if is_number else "text",
            "missing": column.null_count(),
            "distinct": column.drop_nulls().n_unique(),
            "min": column.min() if is_number else None,
            "max": column.max() if is_number else None,
        })  # fmt: skip
    document = {"kind": "table", "rows": table.height, "columns": columns}
    section = Section("Columns", tables=[Table.of(columns)])
    return document, Summary(
        path.name, f"A table of {table.height} rows and {table.width} columns.", sections=[section]
    )
