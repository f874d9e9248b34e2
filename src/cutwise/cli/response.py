"""The commands `cutwise response fit`, `predict`, `optimize` and `export`.

They call the same functions as `ResponseModel`, and not that class, because scikit-learn takes a second to import.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from cutwise.cli import options as o
from cutwise.cli.terminal import say, show, write
from cutwise.errors import CutwiseError
from cutwise.report.render import render_page

if TYPE_CHECKING:
    from cutwise.io.formats import Dialect
    from cutwise.response.problem import OptimizationRequest

app = Typer(
    no_args_is_help=True, help="Fit a model to trials, predict new settings, and find the best.", rich_markup_mode=None
)

_ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file from `cutwise response fit`.")]
_Level = Annotated[float, Option(metavar="P", help="The level of the intervals, such as 0.95 or 95.")]
_BLOCK_HELP = "The column of each trial's block, such as its day or batch. The model predicts for the average block."
_METHOD_HELP = "The kind of model: auto (a Gaussian process), kriging, linear, quadratic, power, svr or network."
_SEARCH_HELP = (
    "The search that tunes svr (fish, de, pso, ga or grid) or trains network (pso, ga, backprop, de or fish). "
    "The first of each is the default."
)


@app.command()
@o.option_groups(dialect=o.dialect)
def fit(
    table: Annotated[Path, Argument(help="A table with a row for each trial.")],
    out: o.ModelOut,
    inputs: o.Inputs = None,
    outputs: o.Outputs = None,
    categorical: o.Categorical = None,
    as_repeats: Annotated[bool, Option("--as-repeats", help="The outputs are repeats of one measurement.")] = False,
    block: Annotated[str | None, Option(metavar="COLUMN", help=_BLOCK_HELP)] = None,
    method: Annotated[str, Option(metavar="NAME", help=_METHOD_HELP)] = "auto",
    search: Annotated[str | None, Option(metavar="NAME", help=_SEARCH_HELP)] = None,
    where: o.Where = None,
    *,
    dialect: "Dialect",
    report: o.Report = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Fit a model to a table of trials, and cross-validate it.

    Write >30 for a test that was stopped at 30, and <0.1 for a value below the range of the gauge.
    """
    from cutwise.io.output import check_outputs
    from cutwise.report.response import response_document, response_summary
    from cutwise.response.fitted import fit_response
    from cutwise.response.methods import FitOptions
    from cutwise.response.trials import parse_trials, read_rows, stack_repeats
    from cutwise.runtime.cluster import use_cluster
    from cutwise.store.response_schema import response_bytes

    options = FitOptions(method, search, seed)
    check_outputs(others=[out, report], inputs=[table])
    cells = read_rows(table, where=where or (), dialect=dialect)
    trials = parse_trials(
        cells,
        inputs=o.split_items(inputs),
        outputs=o.split_items(outputs),
        categorical=o.split_items(categorical),
        block=block,
        allows_censored=True,
    )
    trials = stack_repeats(trials) if as_repeats else trials
    with use_cluster(cluster):
        fitted = fit_response(trials, options, jobs=jobs).validated(options, jobs=jobs)
    summary, contents = response_summary(fitted), {out: response_bytes(fitted)}
    if report:
        from cutwise.report.response_page import response_page

        contents[report] = render_page(response_page(fitted, summary))
    write(contents)
    show(summary, response_document(fitted), as_json=as_json)


@app.command()
@o.option_groups(dialect=o.dialect)
def predict(
    model_file: _ModelFile,
    table: Annotated[Path | None, Argument(help="A table with a row for each setting to predict.")] = None,
    at: o.At = None,
    define: Annotated[
        o.Repeated, Option(metavar='"cost=2+30/T"', help="Also predict a formula, with its interval. Can be repeated.")
    ] = None,
    level: _Level = 0.9,
    out: o.Out = None,
    where: o.Where = None,
    *,
    dialect: "Dialect",
    as_json: o.Json = False,
) -> None:
    """Predict each output, with its interval.

    Give a table of settings, or one setting with --at.
    """
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.report.blocks import SIMULATED_LABEL
    from cutwise.report.render import render_table
    from cutwise.report.response import prediction_table, setting_warning, skill_warning
    from cutwise.response.defined import predict_with_defined
    from cutwise.response.fitted import interval_level
    from cutwise.response.problem import parse_definitions
    from cutwise.response.trials import cells_at, read_rows
    from cutwise.store.response_schema import load_response

    if bool(table) == bool(at) or (where and at):
        raise CutwiseError("Give either a table of settings, or one setting like --at A=1,B=2. --where needs a table.")
    check_outputs(tables=[out], inputs=[model_file, *filter(None, [table])])
    fitted = load_response(model_file)
    defined, _ = parse_definitions(define or (), fitted.trials.factors, fitted.trials.outputs)
    if table:
        cells = read_rows(table, where=where or (), dialect=dialect)
    else:
        cells = cells_at(fitted.trials.factors, o.named_values(at))
    predictions = predict_with_defined(fitted, cells, defined, interval_level(level))
    label = SIMULATED_LABEL * fitted.trials.is_simulated
    for warning in filter(None, [label, setting_warning(predictions), skill_warning(fitted)]):
        say(warning)
    write({out: table_bytes(predictions, out)} if out else {})
    if as_json:
        print(predictions.write_json())
    elif not out:
        print(render_table(prediction_table(fitted, predictions, defined)))


@app.command()
@o.option_groups(request=o.request)
def optimize(
    model_file: _ModelFile,
    *,
    request: "OptimizationRequest",
    tolerances: o.Tolerance = None,
    required_yield: o.Yield = None,
    avoid_failures: Annotated[bool, Option(help="Keep out of the region where the table's runs failed.")] = True,
    cautious: Annotated[bool, Option(help="Require each limit to hold at the worse end of the interval.")] = True,
    level: _Level = 0.9,
    out: o.Out = None,
    report: o.Report = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Find the best settings on a model.

    With several goals, the result is the Pareto set.
    """
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.report.optimum import optimum_document, optimum_summary
    from cutwise.report.optimum_page import optimum_page
    from cutwise.response.fitted import interval_level
    from cutwise.response.optimize import optimize
    from cutwise.store.response_schema import load_response

    check_outputs(tables=[out], others=[report], inputs=[model_file])
    optimum = optimize(
        load_response(model_file),
        request,
        is_cautious=cautious,
        seed=seed,
        level=interval_level(level),
        tolerances=tolerances or (),
        required_yield=required_yield,
        avoids_failures=avoid_failures,
    )
    summary, contents = optimum_summary(optimum), {out: table_bytes(optimum.best, out)} if out else {}
    if report:
        contents[report] = render_page(optimum_page(optimum, summary))
    write(contents)
    if as_json and not summary.is_good:
        say(summary.conclusion)
    show(summary, optimum_document(optimum, summary), as_json=as_json)


@app.command()
def export(
    model_file: _ModelFile,
    out: Annotated[Path, Option("-o", "--out", metavar="FILE.xlsx", help="Write the workbook to this file.")],
    level: _Level = 0.9,
    as_json: o.Json = False,
) -> None:
    """Write a model as a workbook of live formulas.

    It gives each prediction and its interval in Excel or LibreOffice, with no macros and without cutwise.
    """
    from cutwise.io.output import check_outputs
    from cutwise.report.workbook import export_summary, export_workbook
    from cutwise.store.response_schema import load_response

    check_outputs(others=[out], inputs=[model_file])
    fitted = load_response(model_file)
    errors = export_workbook(fitted, out, level=level)
    summary = export_summary(fitted, errors, out)
    show(summary, {"workbook": str(out), "conclusion": summary.conclusion, "errors": errors}, as_json=as_json)
