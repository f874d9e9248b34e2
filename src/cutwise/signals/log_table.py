"""A control's log as a table with a row for each use of a tool, for `inspect`, `features` and Python."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import polars as pl

from cutwise.io.log_columns import LogRoles
from cutwise.io.logs import LogReading
from cutwise.io.paths import PathLike
from cutwise.io.recordings import Reading
from cutwise.signals.uses import Use, UseMeter
from cutwise.units import join_header


def read_log(
    path: PathLike,
    *,
    roles: Mapping[str, str] | None = None,
    devices: PathLike | None = None,
    device: str | None = None,
    reading: Reading | None = None,
) -> pl.DataFrame:
    """Split a control's log into its uses: one tool in one operation on one part. Nothing is judged.

    Parameters
    ----------
    path : str or path-like
        A table of samples, the log of an MTConnect adapter, or a SINUMERIK Edge capture.
    roles : mapping, optional
        The column that has each role, such as `{"tool": "T_act"}`, where its name does not show it.
    devices : str or path-like, optional
        For an adapter's log: the agent's Devices.xml, from which the roles are taken.
    device : str, optional
        The name of the device in `devices`.
    reading : Reading, optional
        The load's channels, and the rate if the log has no times.

    Returns
    -------
    polars.DataFrame
        `tool`, `operation`, `part`, `start`, `cutting [s]`, the `idle` load, and the mean `load` and the `peak_load`
        over idle. The `warning` is "gap" if samples were lost.

    Examples
    --------
    >>> import pathlib, cutwise
    >>> rows = [f"{k / 10},{1 + k // 100},{25 if 20 <= k % 100 < 80 else 5}\\n" for k in range(200)]
    >>> _ = pathlib.Path("log.csv").write_text("time [s],tool,load [%]\\n" + "".join(rows))
    >>> cutwise.read_log("log.csv").select("tool", "start", "cutting [s]", "load [%]").rows()
    [('1', 2.0, 6.0, 20.0), ('2', 12.0, 6.0, 20.0)]
    """
    return uses_table(path, LogReading(reading or Reading(), roles or {}, devices, device))[1]


def uses_table(path: PathLike, options: LogReading) -> tuple[LogRoles, pl.DataFrame]:
    """The roles that were used, and the table of `read_log`."""
    rows = []
    with options.open(path) as (columns, blocks):
        meter = UseMeter(columns)
        for block in chain(blocks, [None]):
            for use in meter.close() if block is None else meter.push(block):
                if isinstance(use, Use):
                    loads = (
                        round(load, 4) for load in (use.idle, use.figures.load - use.idle, use.figures.peak - use.idle)
                    )
                    start = columns.moment(use.figures.start)
                    rows.append((*use.context[:3], start, round(use.cutting, 2), *loads, "gap" * use.has_gap))
    schema = dict.fromkeys(("tool", "operation", "part"), pl.String) | {
        "start": pl.String if columns.has_dates else pl.Float64
    }
    schema |= dict.fromkeys(
        ["cutting [s]", *(join_header(name, columns.unit) for name in ("idle", "load", "peak_load"))], pl.Float64
    )
    return columns.roles, pl.DataFrame(rows, schema | {"warning": pl.String}, orient="row")


def log_feature_table(files: Sequence[Path], options: LogReading) -> pl.DataFrame:
    """The uses in all these logs, numbered within each file."""
    tables = (
        uses_table(file, options)[1].with_row_index("cut", 1).select(pl.lit(str(file)).alias("file"), pl.all())
        for file in files
    )
    return pl.concat(tables, how="diagonal_relaxed")
