"""The grinder-bed demo: from a plan to a lighter bed that a finite-element run confirms."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from cutwise.doe.refine import Refinement, refine_cells
from cutwise.examples.bed.model import (
    BRICK_SIZE,
    DEFORMATION,
    FREQUENCY,
    MASS,
    MID_RANGE,
    OUTPUTS,
    RANGES,
    make_bed,
    solve_bed,
)  # fmt: skip
from cutwise.examples.bed.study import INPUTS, plan_bed, run_study
from cutwise.examples.demo_files import Demo, check_results, write_inputs
from cutwise.io.table_formats import table_bytes
from cutwise.report.blocks import Figure, Section, Summary, Table
from cutwise.report.page import render_page
from cutwise.report.plots import solid_plot
from cutwise.report.refinement_summary import runs_plot
from cutwise.report.surrogate_summary import error_plot, surrogate_summary
from cutwise.response.optimum.problem import Request
from cutwise.runtime.algebra import one_thread_each

_BUDGET = 5
_MAGNIFIED = 30_000
_SOLVER = '--command "python -m cutwise.examples.bed {top} {side} {rib} {end}"'
_README = f"""\
SIMULATED: a finite-element model of a grinder bed whose shape is cutwise's own.

bed_plan.csv       an L25 over the thicknesses of the top plate, side walls, ribs and end walls
bed_results.csv    the plan's results, then the further runs

    cutwise doe run bed_plan.csv {_SOLVER} --outputs "{",".join(OUTPUTS)}" -o mine.csv
    cutwise doe refine mine.csv {_SOLVER} --minimize mass --subject-to "deformation<=1.8" --budget 5
"""


def run_bed_demo(folder: Path, *, seed: int, jobs: int | None, brick_size: float = BRICK_SIZE) -> Demo:
    plan, table_file, report = folder / "bed_plan.csv", folder / "bed_results.csv", folder / "bed.html"
    check_results([table_file, report], beside=plan)
    write_inputs({plan: table_bytes(plan_bed(0), plan), folder / "bed_README.txt": _README.encode()})

    study, solve = run_study(seed=seed, jobs=jobs, brick_size=brick_size), partial(solve_bed, brick_size=brick_size)
    with one_thread_each():
        middle = solve(MID_RANGE)
        limits = [f"deformation<={middle[DEFORMATION]!r}", f"frequency>={middle[FREQUENCY]!r}"]
        request = Request(minimize="mass", subject_to=limits)
        refined = refine_cells(study.planned, solve, request, budget=_BUDGET, inputs=INPUTS, folder=None, seed=seed)
        best = refined.best.select(*INPUTS, *OUTPUTS).row(0, named=True)
        views = _views(dict(zip(RANGES, best.values(), strict=False)), brick_size)

    mid_range = dict(zip(INPUTS, MID_RANGE.values(), strict=True)) | middle
    checked = surrogate_summary(study.comparison)
    rows = [[header, value, best[header], f"{best[header] / value - 1:+.2%}"] for header, value in mid_range.items()]
    caption = f"From above and from below, moved {_MAGNIFIED:,} times as far. Drag to turn it."
    sections = [
        Section("The two beds", tables=[Table(["", "mid-range", "lighter", "change"], rows)]),
        Section("The lighter bed under load", caption, figures=views),
        Section("The runs", figures=[runs_plot(refined, MASS), error_plot(study.comparison, DEFORMATION)]),
        Section("The surrogates", checked.conclusion, checked.sections[0].tables),
    ]
    summary = Summary("A lighter grinder bed", _conclusion(middle, best, refined), True, True, sections)
    document = {"simulated": True, "conclusion": summary.conclusion, "mid_range": mid_range, "best": [best]}
    files = {table_file: table_bytes(refined.table, table_file), report: render_page(summary)}
    return Demo(summary, document | {"surrogates": asdict(study.comparison)}, plan, report, files)


def _conclusion(middle: Mapping[str, float], best: Mapping[str, float], refined: Refinement) -> str:
    saved = middle[MASS] - best[MASS]
    return (
        f"The bed can lose {saved:.0f} kg, or {saved / middle[MASS]:.1%}, against the mid-range design. "
        "A finite-element run confirms that it deforms no more "
        f"({best[DEFORMATION]:.3f} against {middle[DEFORMATION]:.3f} um) and that its first frequency is no lower "
        f"({best[FREQUENCY]:.1f} against {middle[FREQUENCY]:.1f} Hz). "
        f"It took an L25 and {len(refined.outcomes)} further runs."
    )


def _views(thicknesses: Mapping[str, float], brick_size: float) -> list[Figure]:
    bed = make_bed(thicknesses, brick_size)
    mesh = bed.bricks.mesh
    moved = bed.solve().displacements[: mesh.nvertices]  # the corners' nodes come first
    shape = mesh.p.T + _MAGNIFIED * moved, mesh.facets.T[mesh.boundary_facets()], 1e3 * np.linalg.norm(moved, axis=1)
    return [solid_plot(*shape, DEFORMATION, eye=eye) for eye in ((-1.2, -1.7, 1.2), (-0.9, -1.1, -1.9))]
