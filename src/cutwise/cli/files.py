"""`cutwise inspect` and `cutwise features`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cutwise.cli import options as o
from cutwise.cli.terminal import show, write
from cutwise.errors import CutwiseError, collecting_warnings, warn

if TYPE_CHECKING:
    import polars as pl

    from cutwise.io.log_columns import LogRoles
    from cutwise.io.logs import LogReading
    from cutwise.io.recordings import Reading
    from cutwise.report.contents import Contents


@o.option_groups(reading=o.reading)
def inspect(
    file: Annotated[Path, Argument(help="The recording, table or model file to describe.")],
    *,
    reading: "Reading",
    where: o.Where = None,
    role: o.Role = None,
    devices: o.Devices = None,
    device: o.Device = None,
    report: o.Report = None,
    as_json: o.Json = False,
) -> None:
    """Show what is in a recording, table or model.

    For a recording, this is its sampling rate, channels and cuts. For a table, it is its columns. For a model, it is
    its parameters and validation results. For a control's log, it is also the roles of its columns, and each tool's
    uses and cutting time.
    """
    from cutwise.io.logs import LogReading
    from cutwise.io.output import check_outputs
    from cutwise.report.contents import model_contents, with_uses, with_warnings
    from cutwise.store.archive import is_model_file

    check_outputs(others=[report], inputs=[file, *filter(None, [devices])])
    log = LogReading(reading, o.roles(role), devices, device)
    with collecting_warnings() as messages:
        if is_model_file(file):
            from cutwise.store.models import load

            document, summary = model_contents(load(file))
        else:
            uses = None if where else _uses(file, log)
            contents = _contents(file, reading, where or (), with_plots=bool(report), is_log=bool(uses))
            document, summary = with_uses(contents, *uses) if uses else contents
    for message in messages:
        warn(message)
    if report:
        from cutwise.report.render import render_page

        write({report: render_page(with_warnings(summary, messages))})
    show(summary, document, as_json=as_json)


def _contents(file: Path, reading: "Reading", where: Sequence[str], *, with_plots: bool, is_log: bool) -> "Contents":
    """What the file is as a recording or a table."""
    from cutwise.io.readers import is_recording
    from cutwise.io.recordings import Reading
    from cutwise.io.tables import read_table
    from cutwise.report.contents import recording_contents, table_contents

    if where or (reading == Reading(dialect=reading.dialect) and not is_recording(file, reading.dialect)):
        return table_contents(read_table(file, where=where, **asdict(reading.dialect)), file)
    from cutwise.signals.survey import Survey

    with reading.open(file, with_metadata=True) as stream:
        return recording_contents(Survey(stream, with_plots=with_plots), is_log=is_log)


def _uses(file: Path, log: "LogReading") -> "tuple[LogRoles, pl.DataFrame] | None":
    """What the monitor would find in the file, if it is a control's log."""
    if not log.is_log(file, needs_context=True):
        return None
    from cutwise.signals.log_table import uses_table

    try:
        return uses_table(file, log)
    except CutwiseError as failure:
        if log.roles or log.devices:
            raise
        warn(str(failure))
        return None


@o.option_groups(reading=o.reading)
def features(
    files: Annotated[list[Path], Argument(help="The recordings, as files, folders or patterns such as cut*.csv.")],
    out: o.Out = None,
    window: o.Window = o.DEFAULT_WINDOW,
    hop: o.Hop = None,
    whole: o.Whole = False,
    bands: o.Bands = None,
    orders: o.Orders = None,
    spindle: o.Spindle = None,
    per_cut: Annotated[bool, Option("--per-cut", help="Write one row for each cut instead of each window.")] = False,
    conditions: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Add this table's columns to the result, matching rows by its 'file' column."),
    ] = None,
    where: o.Where = None,
    role: o.Role = None,
    devices: o.Devices = None,
    device: o.Device = None,
    *,
    reading: "Reading",
    jobs: o.Jobs = -1,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Compute features, such as the mean and RMS, of recordings.

    Only the steady cutting is used. Without -o, the table is printed as CSV. A control's log that is too slow for
    spectra, or is given with --per-cut, gets a row for each use of a tool, with its cutting time and its load.
    """
    from cutwise.io.logs import LogReading
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.io.paths import expand_paths
    from cutwise.io.tables import ConditionsTable
    from cutwise.runtime.cluster import use_cluster
    from cutwise.signals.feature_table import cut_features
    from cutwise.signals.log_table import log_feature_table

    files = expand_paths(files)
    check_outputs(tables=[out], inputs=[*files, *filter(None, [devices])])
    conditions_table = None
    if conditions:
        conditions_table = ConditionsTable(conditions, files, reading.dialect, where or ())
        check_outputs(tables=[out], inputs=[conditions, *conditions_table.named_files])
        files = conditions_table.files
    elif where:
        raise CutwiseError("--where selects rows of the --conditions table. Give --conditions, or leave --where out.")
    log = LogReading(reading, o.roles(role), devices, device)
    if (
        not (bands or orders)
        and log.is_log(files[0], needs_context=True)
        and (per_cut or log.roles or log.is_slow(files[0]))
    ):
        table = log_feature_table(files, log)
    else:
        with use_cluster(cluster):
            table = cut_features(
                files,
                per_cut=per_cut,
                window=window,
                hop=hop,
                whole=whole,
                bands=bands or (),
                orders=orders or (),
                spindle=spindle,
                reading=reading,
                jobs=jobs,
            )
    table = conditions_table.join(table) if conditions_table else table
    if out:
        write({out: table_bytes(table, out)})
    if as_json:
        print(table.write_json())
    elif not out:
        print(table_bytes(table, Path("features.csv")).decode("utf-8-sig"), end="")
