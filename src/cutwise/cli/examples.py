"""`cutwise demo`, which runs a built-in example, and `cutwise paper`, which reproduces a published comparison."""

from dataclasses import asdict, replace
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from cutwise.cli import options as o
from cutwise.cli.terminal import show, write
from cutwise.errors import CutwiseError
from cutwise.report.blocks import Section
from cutwise.report.render import render_page

if TYPE_CHECKING:
    from cutwise.io.formats import Dialect
    from cutwise.io.recordings import Reading
    from cutwise.wear.model import WearModel

app = Typer(no_args_is_help=True, help="Reproduce a paper's comparison of methods.", rich_markup_mode=None)

# Each has a `run_demo`.
_DEMO_MODULES = {
    "wear": "milling",
    "life": "tool_life",
    "shop": "shop",
    "forces": "inconel",
    "bed": "bed.study",
    "beam": "beam",
}
_DemoName = StrEnum("_DemoName", "wear life shop forces bed beam")


def demo(
    which: Annotated[
        _DemoName, Argument(metavar="[wear|life|shop|forces|bed|beam]", help="The demo to run.")
    ] = _DemoName.wear,
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="Folder for the files.")] = Path("cutwise-demo"),
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    as_json: o.Json = False,
) -> None:
    """Run a built-in example, and write its data and a report.

    \b
    wear    Predict tool wear from simulated milling forces.
    life    Find the change interval from a simulated list of tool changes.
    shop    Watch a simulated week of three machines' control logs.
    forces  Model the cutting forces in published turning trials.
    bed     Make a grinder bed lighter, with a finite-element model.
    beam    Run a cantilever in CalculiX, which must be installed.

    If the folder has data or results that you changed, the demo stops and replaces nothing. A README is kept as it is.
    """
    from cutwise.examples.demos import record_results

    result = import_module(f"cutwise.examples.{_DEMO_MODULES[which]}").run_demo(out, seed=seed, jobs=jobs)
    write(result.files)
    record_results(result.files)
    next_step = f"Open {result.report} in a browser. Copy {result.template} as a template for your own study."
    summary = replace(result.summary, sections=[*result.summary.sections, Section("Next steps", next_step)])
    show(summary, result.document, as_json=as_json)


@app.command("wear")
@o.option_groups(model=o.wear_model, reading=o.reading)
def paper_wear(
    study: Annotated[Path | None, Argument(help="A wear study.  [default: the simulated study]")] = None,
    *,
    model: "WearModel",
    where: o.Where = None,
    reading: "Reading",
    report: o.Report = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    as_json: o.Json = False,
) -> None:
    """Compare ways to tune an SVM that classifies tool wear.

    C and gamma are chosen by an empirical rule, by four grid searches and by differential evolution.
    """
    from cutwise.examples.milling import write_wear_study
    from cutwise.io.output import check_outputs
    from cutwise.papers.de_svm import compare_methods, comparison_page, comparison_summary
    from cutwise.wear.study import read_study

    model = replace(model, method="paper", reading=reading, n_jobs=jobs)
    with TemporaryDirectory() as folder:
        study = study or write_wear_study(Path(folder), seed=seed).study
        cuts = read_study(study, tool=model.tool, where=where or (), dialect=reading.dialect)
        check_outputs(others=[report], inputs=[study, *cuts.named_files])
        measured = model.measure(cuts)
    comparison = compare_methods(measured, seed=seed, jobs=jobs)
    if report:
        write({report: render_page(comparison_page(comparison))})
    show(comparison_summary(comparison), asdict(comparison), as_json=as_json)


@app.command("forces")
@o.option_groups(dialect=o.dialect)
def paper_forces(
    table: Annotated[
        Path | None, Argument(help="Trials whose column 'set' says 'train' or 'test'.  [default: the Inconel table]")
    ] = None,
    inputs: o.Inputs = None,
    outputs: o.Outputs = None,
    seeds: Annotated[int, Option(min=1, max=1000, metavar="N", help="How many times each network is trained.")] = 30,
    where: o.Where = None,
    *,
    dialect: "Dialect",
    report: o.Report = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    as_json: o.Json = False,
) -> None:
    """Compare ways to train a neural network on cutting forces.

    The network is trained by particle swarm optimisation, by a genetic algorithm and by back-propagation.
    """
    from cutwise.examples import inconel
    from cutwise.io.output import check_outputs
    from cutwise.papers.pso_network import compare_trainers, split_trials, trainer_page, trainer_summary
    from cutwise.response.trials import read_rows

    check_outputs(others=[report], inputs=[table := table or inconel.TABLE])
    cells = read_rows(table, where=where or (), dialect=dialect)
    split = split_trials(
        cells, inputs=o.split_items(inputs) or inconel.INPUTS, outputs=o.split_items(outputs) or inconel.OUTPUTS
    )
    comparison = compare_trainers(split, inconel.published_for(split), seeds=range(seed, seed + seeds), jobs=jobs)
    if report:
        write({report: render_page(trainer_page(comparison))})
    show(trainer_summary(comparison), asdict(comparison), as_json=as_json)


@app.command("bed")
@o.option_groups(dialect=o.dialect)
def paper_bed(
    table: Annotated[Path | None, Argument(help="A table of solver runs.  [default: the built-in bed]")] = None,
    inputs: o.Inputs = None,
    outputs: o.Outputs = None,
    where: o.Where = None,
    *,
    dialect: "Dialect",
    report: o.Report = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    as_json: o.Json = False,
) -> None:
    """Compare surrogate models of finite-element runs.

    The paper's support vector regression, tuned by a fish swarm, is compared with cutwise's default model and with a
    constant. They are tested on five random designs, or on the rows of your table whose column 'set' says 'test'.
    """
    from cutwise.examples.bed import model, study
    from cutwise.io.output import check_outputs
    from cutwise.papers.fish_swarm_svr import compare_surrogates, surrogate_page, surrogate_summary, with_test_designs
    from cutwise.papers.pso_network import split_trials
    from cutwise.response.trials import read_rows

    check_outputs(others=[report], inputs=filter(None, [table]))
    if table:
        factors = o.split_items(inputs) or study.INPUTS
        cells = with_test_designs(read_rows(table, where=where or (), dialect=dialect), factors, seed)
        split = split_trials(cells, inputs=factors, outputs=o.split_items(outputs) or model.OUTPUTS)
        comparison = compare_surrogates(split, seed=seed)
    elif inputs or outputs or where:
        raise CutwiseError("--inputs, --outputs and --where apply only to your own table. Give one, or leave them out.")
    else:
        _, comparison = study.run_study(seed=seed, jobs=jobs)
    if report:
        write({report: render_page(surrogate_page(comparison))})
    show(surrogate_summary(comparison), asdict(comparison), as_json=as_json)
