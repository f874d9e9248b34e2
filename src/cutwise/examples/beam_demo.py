"""The worked example of an outside solver: a cantilever in CalculiX, against its closed form."""

import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl

from cutwise.doe.plans import plan_runs
from cutwise.doe.runs.command import Command
from cutwise.doe.runs.ledger import folder_for
from cutwise.doe.runs.runner import run_cells
from cutwise.errors import CutwiseError
from cutwise.examples.demo_files import Demo, check_results, write_inputs
from cutwise.io.table_formats import table_bytes
from cutwise.report.blocks import Section, Summary, Table
from cutwise.report.page import render_page
from cutwise.report.plots import GREY, axis, overlaid, series_plot
from cutwise.report.runs_summary import results_document
from cutwise.response.trials import read_rows

TEMPLATE = Path(__file__).with_name("beam.inp")
DEFLECTION = "deflection [mm]"
CALCULIX = Command("ccx -i {job}", TEMPLATE, r"deflection={job}.dat:^ +13 +\S+ +\S+ +(\S+)", fail_on=r"\*ERROR")
_FACTORS = "width [mm]=20:40", "height [mm]=40:80"
_LOAD, _LENGTH, _MODULUS = 1000, 1000, 210e3  # as in the template
_README = f"""\
SIMULATED: a steel cantilever, solved by CalculiX.

beam.inp        the template, with {{width}} and {{height}} in it
beam_plan.csv   the runs

    cutwise doe run beam_plan.csv --template beam.inp --command "{CALCULIX.line}" --outputs "{DEFLECTION}" \
--read "{CALCULIX.read}" --fail-on "{CALCULIX.fail_on}" -o beam_results.csv
"""


def run_beam_demo(folder: Path, *, seed: int, jobs: int | None) -> Demo:
    if not shutil.which("ccx"):
        raise CutwiseError(
            "This demo runs CalculiX, and `ccx` is not on the PATH. On Debian: apt install calculix-ccx."
        )
    template, plan = folder / TEMPLATE.name, folder / "beam_plan.csv"
    table_file, report = folder / "beam_results.csv", folder / "beam.html"
    check_results([table_file, report], beside=plan)
    texts = {template: TEMPLATE.read_bytes(), folder / "beam_README.txt": _README.encode()}
    write_inputs({plan: table_bytes(plan_runs(_FACTORS).table, plan), **texts})

    command = replace(CALCULIX, template=template)
    results = run_cells(read_rows(plan), command, outputs=[DEFLECTION], folder=folder_for(table_file), jobs=jobs)
    for outcome in results.failures.values():
        raise CutwiseError(f"CalculiX failed: {outcome.failure}. Its log is in {outcome.folder}.")
    exact = 4 * _LOAD * _LENGTH**3 / (_MODULUS * pl.col("width [mm]") * pl.col("height [mm]").cast(pl.Float64) ** 3)
    table = results.table.drop("status").with_columns(exact.alias("closed form [mm]"))
    solved, theory = table[DEFLECTION].to_numpy(), table["closed form [mm]"].to_numpy()

    points = series_plot({"runs": (theory, solved)}, axis("closed form [mm]"), axis("CalculiX [mm]"), mode="markers")
    sections = [
        Section(
            "Tip deflection",
            figures=[overlaid(points, series_plot({"equal": (theory, theory)}, {}, {}, mode="lines", colours=[GREY]))],
        ),
        Section("Runs", tables=[Table(table.columns, table.rows())]),
    ]
    conclusion = f"In {table.height} runs, CalculiX is within {abs(solved / theory - 1).max():.1%} of F L^3 / (3 E I)."
    summary = Summary("A cantilever in CalculiX", conclusion, True, True, sections)
    files = {table_file: table_bytes(results.table, table_file), report: render_page(summary)}
    return Demo(summary, results_document(results) | {"simulated": True}, template, report, files)
