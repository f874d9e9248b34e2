"""What `inspect` shows of a recording or a table."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cutwise.io.recordings import Recording
from cutwise.report.blocks import Section, Summary, Table
from cutwise.units import split_header

Contents = tuple[dict[str, Any], Summary]  # for `--json`, and for people


def recording_contents(recording: Recording) -> Contents:
    channels = []
    for name, unit, samples in zip(recording.channels, recording.units, recording.samples.T, strict=True):
        present = samples[~np.isnan(samples)]
        values = (present[0], present.mean(), present.min(), present.max()) if len(present) else (None,) * 4
        figures = dict(zip(("first", "mean", "min", "max"), values, strict=True))
        channels.append(
            {
                "name": name,
                "unit": unit,
                "samples": len(present),
                "missing": len(samples) - len(present),
                **figures,
            }
        )
    rate, length = recording.rate, len(recording.samples)
    timing = (
        f"{length / rate:g} s at {rate:g} Hz ({recording.rate_origin})"
        if rate
        else "its rate is not in the file, so give --rate"
    )
    document = {
        "kind": "recording",
        "rate_hz": rate,
        "rate_origin": recording.rate_origin,
        "channels": channels,
    }
    return document, _summary(recording.source, f"A recording of {length} samples; {timing}.", channels)


def table_contents(table: pl.DataFrame, path: Path) -> Contents:
    columns = []
    for column in table:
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
    return document, _summary(str(path), f"A table of {table.height} rows and {table.width} columns.", columns)


def _summary(source: str, conclusion: str, rows: list[dict[str, Any]]) -> Summary:
    table = Table(list(rows[0]), [list(row.values()) for row in rows])
    return Summary(Path(source).name, conclusion, sections=[Section("Columns", tables=[table])])
