"""`cutwise inspect` and `cutwise features`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cutwise.cli import options as o
from cutwise.cli.terminal import show, write


def inspect(
    file: Annotated[Path, Argument(help="A recording, table or model.")],
    rate: o.Rate = None,
    channels: o.Channels = None,
    names: o.Names = None,
    scale: o.Scale = None,
    start: o.Start = None,
    stop: o.Stop = None,
    where: o.Where = None,
    report: o.Report = None,
    as_json: o.Json = False,
) -> None:
    """Show what is in a recording, table or model."""
    from cutwise.io.output import check_outputs
    from cutwise.io.recordings import Reading, is_recording
    from cutwise.io.tables import read_table
    from cutwise.report.contents import recording_contents, table_contents
    from cutwise.store.archive import is_model_file

    check_outputs(others=[report], inputs=[file])
    reading = o.reading_of(rate, channels, names, scale, start, stop)
    if is_model_file(file):
        from cutwise.report.model_contents import model_contents
        from cutwise.store.models import load

        document, summary = model_contents(load(file))
    elif not where and (reading != Reading() or is_recording(file)):
        document, summary = recording_contents(reading.read(file))
    else:
        document, summary = table_contents(read_table(file, where=where or ()), file)
    if report:
        from cutwise.report.page import render_page

        write({report: render_page(summary)})
    show(summary, document, as_json=as_json)


def features(
    files: Annotated[list[Path], Argument(help="Recordings.")],
    out: o.Out = None,
    window: o.Window = o.DEFAULT_WINDOW,
    hop: o.Hop = None,
    whole: Annotated[bool, Option("--whole", help="Keep every window, whether the tool is cutting or not.")] = False,
    rate: o.Rate = None,
    channels: o.Channels = None,
    names: o.Names = None,
    scale: o.Scale = None,
    start: o.Start = None,
    stop: o.Stop = None,
    jobs: o.Jobs = -1,
    as_json: o.Json = False,
) -> None:
    """Compute features for each channel and window.

    Without -o, the table is printed as CSV. Air is not told from cutting: leave it out with --from and --to.
    """
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.signals.feature_table import feature_table
    from cutwise.signals.windows import Windowing

    check_outputs(tables=[out], inputs=files)
    table = feature_table(
        files, o.reading_of(rate, channels, names, scale, start, stop), Windowing(window, hop), jobs=jobs
    )
    if out:
        write({out: table_bytes(table, out)})
    if as_json:
        print(table.write_json())
    elif not out:
        print(table_bytes(table, Path("features.csv")).decode(), end="")
