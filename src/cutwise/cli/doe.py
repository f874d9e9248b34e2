"""`cutwise doe`: the commands plan, run, analyze, suggest and refine."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from cutwise.cli import options as o
from cutwise.cli.terminal import say, show, write
from cutwise.errors import CutwiseError
from cutwise.report.render import render_page

if TYPE_CHECKING:
    import polars as pl

    from cutwise.doe.runs.command import Command
    from cutwise.io.formats import Dialect
    from cutwise.response.problem import OptimizationRequest

app = Typer(no_args_is_help=True, help="Plan experiments, run a solver, analyse and optimise.", rich_markup_mode=None)

_RUNS_FAILED = 1  # the exit code

_Folder = Annotated[Path | None, Option(metavar="DIR", help="Folder for the runs' files.  [default: OUT_runs]")]
_Force = Annotated[bool, Option("--force", help="Replace the output table even if you have edited it.")]
_Design = Annotated[
    str, Option(metavar="NAME", help="auto, an orthogonal array such as L25, lhs, ccd, bbd, factorial or optimal.")
]
_Line = Annotated[
    str, Option(metavar='"solver {deck}"', help="The solver's command line. {A} becomes the row's value in column A.")
]
_Read = Annotated[
    o.Repeated, Option(metavar='"Y=FILE:REGEX"', help="Read output Y from a file, instead of a printed line 'Y = 1.5'.")
]
_Jobs = Annotated[
    int | None,
    Option(metavar="N", help="Runs at a time. Each may need a solver licence.  [default: 1, or a cluster's threads]"),
]
_Goal = Annotated[
    o.Repeated,
    Option(metavar="smaller|larger|nominal", help="The goal for all outputs, or for each.  [default: smaller]"),
]
_Terms = Annotated[
    str,
    Option(
        metavar='"A,B,A*B"',
        help="The model: auto (what the plan supports), main, interactions, quadratic, or a list of terms.",
    ),
]
_RefinedOut = Annotated[
    Path | None, Option("-o", "--out", metavar="FILE", help="Table of old and new runs.  [default: RESULTS_refined]")
]


def _command(
    command: _Line,
    template: Annotated[Path | None, Option(metavar="FILE", help="An input deck with placeholders like {A}.")] = None,
    read: _Read = None,
    copy: Annotated[list[Path] | None, Option(metavar="PATH", help="A file or folder to copy for each run.")] = None,
    timeout: Annotated[float, Option(metavar="S", help="Time limit for one run, in seconds.")] = 86_400,
    fail_on: Annotated[str | None, Option(metavar="REGEX", help="A run fails if it prints a matching line.")] = None,
) -> "Command":
    from cutwise.doe.runs.command import Command

    return Command(command, template, read or (), copy or (), timeout, fail_on)


def _write_plan(table: "pl.DataFrame", out: Path | None, *, force: bool) -> None:
    from cutwise.doe.tables import check_plan_file, record_plan_file
    from cutwise.io.output import table_bytes

    if out:
        if not force:
            check_plan_file(out, table)
        write({out: table_bytes(table, out)})
        record_plan_file(out)


@app.command()
@o.option_groups(dialect=o.dialect)
def plan(
    factor: o.Factors = None,
    design: _Design = "auto",
    runs: Annotated[int | None, Option(metavar="N", help="Number of runs, before repeats.")] = None,
    levels: Annotated[int | None, Option(metavar="N", help="Number of levels to take from each range.")] = None,
    repeats: Annotated[int, Option(metavar="N", help="How many times each run is made.")] = 1,
    terms: _Terms = "auto",
    extend: Annotated[
        Path | None, Option(metavar="TABLE", help="Add --runs further runs to this table. It is not changed.")
    ] = None,
    *,
    dialect: "Dialect",
    out: o.Out = None,
    force: _Force = False,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Plan an experiment: a table of runs in random order.

    Besides orthogonal arrays and full factorials, the designs are lhs (Latin hypercube), ccd (face-centred central
    composite), bbd (Box-Behnken) and optimal (D-optimal for the model in --terms, with any number of runs).
    """
    from cutwise.doe.plans import plan_runs
    from cutwise.io.output import check_outputs
    from cutwise.report.doe import plan_document, plan_summary
    from cutwise.response.trials import read_rows

    check_outputs(tables=[out], inputs=[extend] if extend else [])
    earlier = read_rows(extend, dialect=dialect) if extend else None
    made = plan_runs(
        factor or (), design=design, runs=runs, levels=levels, repeats=repeats, terms=terms, extend=earlier, seed=seed
    )
    _write_plan(made.table, out, force=force)
    show(plan_summary(made, with_rows=not out), plan_document(made), as_json=as_json)


@app.command()
@o.option_groups(command=_command, dialect=o.dialect)
def run(
    plan: Annotated[Path, Argument(help="A table with one row for each run.")],
    *,
    command: "Command",
    outputs: Annotated[list[str], Option(metavar="Y,Z", help='The results to collect, as in "mass [kg],stress".')],
    out: Annotated[Path, Option("-o", "--out", metavar="RESULTS", help="The .csv, .xlsx or .parquet table to write.")],
    inputs: Annotated[o.Repeated, Option(metavar="A,B", help="Columns to pass to the solver.  [default: all]")] = None,
    folder: _Folder = None,
    force: _Force = False,
    where: o.Where = None,
    dialect: "Dialect",
    jobs: _Jobs = None,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Run a solver for each row of a plan.

    Each row runs in a new folder, without a shell. If you give the same command again, finished runs are not repeated.
    """
    from cutwise.doe.runs.ledger import folder_for
    from cutwise.doe.runs.runner import run_plan
    from cutwise.doe.tables import ResultsGuard
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.report.doe import describe_failures, results_document, results_summary
    from cutwise.response.trials import read_rows
    from cutwise.runtime.cluster import use_cluster

    check_outputs(tables=[out], inputs=[plan])
    cells, folder = read_rows(plan, where=where or (), dialect=dialect), folder or folder_for(out)
    used, wanted = o.split_items(inputs), o.split_items(outputs)
    guard = ResultsGuard(out, folder, cells.table, wanted, force)
    guard.check()
    with use_cluster(cluster):
        results = run_plan(cells, command, inputs=used, outputs=wanted, folder=folder, jobs=jobs, to_write=[out])
    with guard.replacing():
        write({out: table_bytes(results.table, out)})
    show(results_summary(results), results_document(results), as_json=as_json)
    if results.failures:
        if as_json:
            say(describe_failures(results.outcomes))
        raise Exit(_RUNS_FAILED)


@app.command()
@o.option_groups(dialect=o.dialect)
def analyze(
    table: Annotated[Path, Argument(help="A table with the factors and results of each run.")],
    inputs: o.Inputs = None,
    outputs: o.Outputs = None,
    goal: _Goal = None,
    as_repeats: Annotated[bool, Option("--as-repeats", help="The outputs are repeats of one measurement.")] = False,
    terms: _Terms = "auto",
    block: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names each run's day, batch or machine.")
    ] = None,
    categorical: o.Categorical = None,
    where: o.Where = None,
    *,
    dialect: "Dialect",
    out: o.Out = None,
    report: o.Report = None,
    as_json: o.Json = False,
) -> None:
    """Compute the ANOVA, effects and signal-to-noise ratios."""
    from cutwise.doe.analysis import analyze_runs
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.report.analysis import analysis_document, analysis_summary, ratio_table
    from cutwise.report.analysis_page import analysis_page
    from cutwise.response.trials import read_rows

    check_outputs(tables=[out], others=[report], inputs=[table])
    cells, goals = read_rows(table, where=where or (), dialect=dialect), o.split_items(goal) or "smaller"
    analysis = analyze_runs(
        cells,
        inputs=o.split_items(inputs),
        outputs=o.split_items(outputs),
        goal=goals,
        as_repeats=as_repeats,
        terms=terms,
        block=block,
        categorical=o.split_items(categorical),
    )
    contents = {out: table_bytes(ratio_table(analysis), out)} if out else {}
    write(contents | ({report: render_page(analysis_page(analysis))} if report else {}))
    show(analysis_summary(analysis), analysis_document(analysis), as_json=as_json)


@app.command()
@o.option_groups(request=o.request, dialect=o.dialect)
def suggest(
    table: Annotated[Path, Argument(help="The trials so far. A row with empty results counts as under way.")],
    inputs: o.Inputs = None,
    outputs: o.Outputs = None,
    *,
    request: "OptimizationRequest",
    tolerances: o.Tolerance = None,
    required_yield: o.Yield = None,
    runs: Annotated[int, Option(metavar="N", help="Number of settings to suggest.")] = 1,
    categorical: o.Categorical = None,
    out: o.Out = None,
    force: _Force = False,
    where: o.Where = None,
    dialect: "Dialect",
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Suggest the next settings to try by hand.

    They are where a measurement is expected to improve the best setting most. That may be a repeat.
    """
    from cutwise.doe.suggest import suggest_runs
    from cutwise.io.output import check_outputs
    from cutwise.report.doe import suggestion_document, suggestion_summary
    from cutwise.response.trials import read_rows

    check_outputs(tables=[out], inputs=[table])
    cells, columns = read_rows(table, where=where or (), dialect=dialect), o.split_items(inputs)
    options = asdict(request) | {"outputs": o.split_items(outputs), "categorical": o.split_items(categorical)}
    suggestion = suggest_runs(
        cells,
        inputs=columns,
        runs=runs,
        tolerances=tolerances or (),
        required_yield=required_yield,
        seed=seed,
        **options,
    )
    _write_plan(suggestion.table, out, force=force)
    show(suggestion_summary(suggestion), suggestion_document(suggestion), as_json=as_json)


@app.command()
@o.option_groups(command=_command, request=o.request, dialect=o.dialect)
def refine(
    results: Annotated[Path, Argument(help="The table from `cutwise doe run`. It is not changed.")],
    *,
    command: "Command",
    request: "OptimizationRequest",
    tolerances: o.Tolerance = None,
    required_yield: o.Yield = None,
    budget: Annotated[int, Option(metavar="N", help="Maximum number of further runs.")],
    inputs: Annotated[
        o.Repeated, Option(metavar="A,B", help="Columns to vary.  [default: those with a placeholder]")
    ] = None,
    outputs: Annotated[
        o.Repeated, Option(metavar="Y,Z", help="The solver's results.  [default: other columns]")
    ] = None,
    categorical: o.Categorical = None,
    out: _RefinedOut = None,
    folder: _Folder = None,
    force: _Force = False,
    where: o.Where = None,
    dialect: "Dialect",
    report: o.Report = None,
    seed: o.Seed = 0,
    jobs: Annotated[int, Option(metavar="N", help="Runs at a time. Each may need a solver licence.")] = 1,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Optimise a design with further solver runs.

    Each run is made where the expected improvement is greatest. The result is the best run that meets the constraints.
    Two to four goals give a Pareto set.
    """
    from cutwise.doe.refine import refine_design
    from cutwise.doe.runs.ledger import folder_for
    from cutwise.doe.tables import ResultsGuard
    from cutwise.io.output import TABLE_SUFFIXES, check_outputs, table_bytes
    from cutwise.report.refinement import refinement_document, refinement_page, refinement_summary
    from cutwise.response.trials import read_rows
    from cutwise.runtime.cluster import use_cluster

    cells = read_rows(results, where=where or (), dialect=dialect)
    if out is None:
        suffix = results.suffix if results.suffix in TABLE_SUFFIXES else ".csv"
        out = results.with_name(f"{results.stem}_refined{suffix}")
        if out.exists() and not force and not (folder or folder_for(out)).is_dir():
            raise CutwiseError(f"{out}: this file already exists, and would be lost. Name another output with -o.")
    check_outputs(tables=[out], others=[report], inputs=[results])
    guard = ResultsGuard(out, folder or folder_for(out), cells.table, (), force)
    guard.check()
    options = asdict(request) | {"inputs": o.split_items(inputs), "outputs": o.split_items(outputs)}
    options |= {"categorical": o.split_items(categorical), "to_write": [out, report] if report else [out]}
    with use_cluster(cluster):
        refined = refine_design(
            cells,
            command,
            budget=budget,
            tolerances=tolerances or (),
            required_yield=required_yield,
            folder=guard.folder,
            jobs=jobs,
            seed=seed,
            **options,
        )
    summary = refinement_summary(refined)
    with guard.replacing():
        write(
            {out: table_bytes(refined.table, out)} | ({report: render_page(refinement_page(refined))} if report else {})
        )
    if as_json and not summary.is_good:
        say(summary.conclusion)
    show(summary, refinement_document(refined), as_json=as_json)
    if refined.outcomes and all(outcome.failure for outcome in refined.outcomes):
        raise Exit(_RUNS_FAILED)
