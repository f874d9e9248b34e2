"""`cutwise wear`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from cutwise.cli import live
from cutwise.cli import options as o
from cutwise.cli.terminal import show, write

if TYPE_CHECKING:
    from cutwise.io.recordings import Reading
    from cutwise.wear.model import WearModel

app = Typer(no_args_is_help=True, help="Learn tool wear from a study, and judge new cuts.", rich_markup_mode=None)


@app.command()
@o.grouped(settings=o.wear_settings, reading=o.reading)
def fit(
    study: Annotated[Path, Argument(help="A table with a row for each cut.")],
    out: o.ModelOut,
    method: Annotated[
        str, Option(metavar="auto|paper", help="Wear in mm and life left, or the paper's states.")
    ] = "auto",
    *,
    settings: "WearModel",
    where: o.Where = None,
    windows_per_cut: Annotated[
        int | None,
        Option(metavar="N", help="For the classifier: windows from each cut.  [default: 400 in all]"),
    ] = None,
    reading: "Reading",
    report: o.Report = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Train on a study, and validate on tools held out."""
    from cutwise.io.columns import as_tuple
    from cutwise.io.output import check_outputs
    from cutwise.report.wear_pages import fit_page
    from cutwise.report.wear_summary import model_document, model_summary
    from cutwise.runtime.cluster import use_cluster
    from cutwise.store.models import model_bytes
    from cutwise.wear.study import read_study

    model = replace(
        settings, method=method, reading=reading, windows_per_cut=windows_per_cut, n_jobs=jobs, random_state=seed
    )
    cuts = read_study(study, tool=model.tool, wear=as_tuple(model.wear), where=where or (), dialect=reading.dialect)
    check_outputs(others=[out, report], inputs=[study, *cuts.named_files])
    with use_cluster(cluster):
        measured = model.measure(cuts)
        fitted = model.fit_measured(measured).fitted_
    write({out: model_bytes(model)} | ({report: fit_page(model, measured)} if report else {}))
    show(model_summary(fitted), model_document(fitted), as_json=as_json)


@app.command()
@o.grouped(reading=o.reading)
def predict(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="From `cutwise wear fit`.")],
    files: Annotated[
        list[Path], Argument(metavar="STUDY | RECORDING...", help="A study, or one tool's cuts in order.")
    ],
    out: o.Out = None,
    new_tool: o.NewTool = False,
    already_cut: o.AlreadyCut = None,
    at: o.At = None,
    use_measured: o.UseMeasured = False,
    tool: o.Tool = None,
    where: o.Where = None,
    *,
    reading: "Reading",
    report: o.Report = None,
    jobs: o.Jobs = -1,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Give each cut its tool's wear, life left and an action."""
    from cutwise.io.output import check_outputs
    from cutwise.io.table_formats import table_bytes
    from cutwise.report.text import render_table
    from cutwise.report.wear_summary import prediction_summary, prediction_table
    from cutwise.runtime.cluster import use_cluster
    from cutwise.store.models import load_wear_model

    model = load_wear_model(model_file)
    model.n_jobs = jobs
    study = model.read(files, tool=tool, where=where or (), dialect=reading.dialect)
    check_outputs(tables=[out], others=[report], inputs=[model_file, Path(study.source), *study.named_files])
    with use_cluster(cluster):
        predictions = model.predict(
            study,
            new_tool=new_tool,
            already_cut=already_cut,
            at=o.settings_of(at),
            use_measured=use_measured,
            reading=reading,
        )
    summary = prediction_summary(model.fitted_, study, predictions)
    contents = {out: table_bytes(predictions, out)} if out else {}
    if report:
        from cutwise.report.wear_pages import prediction_page

        contents[report] = prediction_page(summary, model.fitted_, study, predictions)
    write(contents)
    if as_json:
        print(predictions.write_json())
    else:
        print(render_table(summary.sections[0].tables[0] if out else prediction_table(predictions)))


app.command()(live.monitor)
app.command()(live.export)
