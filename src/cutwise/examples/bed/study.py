"""The design study of the grinder bed: the fish-swarm paper's L25 with five check runs, and the bed demo."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.doe.plans import plan_runs
from cutwise.doe.refine import refine_design
from cutwise.doe.runs.runner import run_plan
from cutwise.examples.bed import model
from cutwise.examples.bed.model import BRICK_SIZE, DEFORMATION, FREQUENCY, MASS, MID_RANGE, OUTPUTS, RANGES
from cutwise.examples.demos import DemoResult, check_results, write_inputs
from cutwise.io.output import table_bytes
from cutwise.papers.fish_swarm_svr import (
    PAPER,
    TEST_DESIGNS,
    SurrogateComparison,
    compare_surrogates,
    error_plot,
    surrogate_summary,
)
from cutwise.papers.pso_network import split_trials
from cutwise.report.blocks import Figure, Section, Summary, Table
from cutwise.report.plots import mesh_plot
from cutwise.report.refinement import runs_plot
from cutwise.report.render import render_page
from cutwise.report.tolerances import production_document, production_section, production_sentences
from cutwise.response.trials import whole_table
from cutwise.runtime.parallel import count_jobs, single_threaded_blas

INPUTS = tuple(f"{name} [mm]" for name in RANGES)
_FACTORS = tuple(f"{name} [mm]={low}:{high}" for name, (low, high) in RANGES.items())
_MAX_JOBS = 8  # each run needs about 400 MB
_BUDGET = 8  # the demo's further runs
_DEVIATION, _YIELD = 0.5, 0.99  # of each cast wall in mm, and the share of castings that must meet both limits
_TOLERANCES = tuple(f"{name}={_DEVIATION}" for name in RANGES)
_MAGNIFICATION = 30_000  # of the plotted displacements
_COMMAND = '--command "python -m cutwise.examples.bed {top} {side} {rib} {end}"'
_README = f"""\
SIMULATED DATA: a finite-element model of a grinder bed, which was designed for this example.

bed_plan.csv       an L25 orthogonal array of the thicknesses of the top plate, side walls, ribs and end walls
bed_results.csv    the results of the plan, followed by the further runs that found the lighter bed

    cutwise doe run bed_plan.csv {_COMMAND} --outputs "{",".join(OUTPUTS)}" -o mine.csv
    cutwise doe refine mine.csv {_COMMAND} --minimize mass --subject-to "deformation<=1.8" \
--tolerance "{",".join(_TOLERANCES)}" --budget {_BUDGET}
"""


def run_study(
    *, seed: int, jobs: int | None, brick_size: float = BRICK_SIZE
) -> tuple[pl.DataFrame, SurrogateComparison]:
    """Solve the L25 and random check designs. Return the L25's results, and the surrogates' errors on the checks."""
    plan, seconds = plan_runs(_FACTORS, design="L25", seed=seed).table, []
    low, high = np.transpose(list(RANGES.values()))
    drawn = np.random.default_rng(seed).uniform(low, high, (TEST_DESIGNS, len(RANGES))).round(1)
    checks = pl.DataFrame(drawn, INPUTS).with_columns(run=pl.int_range(TEST_DESIGNS) + plan.height + 1)

    def solve(thicknesses: dict[str, float]) -> dict[str, float]:
        start, results = time.perf_counter(), model.solve_bed(thicknesses, brick_size)
        seconds.append(time.perf_counter() - start)
        return results

    designs = pl.concat([plan, checks], how="diagonal_relaxed")
    with single_threaded_blas():
        runs = run_plan(designs, solve, outputs=OUTPUTS, jobs=min(count_jobs(jobs), _MAX_JOBS)).table
    sets = pl.Series("set", ["train"] * plan.height + ["test"] * TEST_DESIGNS)
    marked = whole_table(runs.with_columns(sets), "the grinder bed")
    comparison = compare_surrogates(split_trials(marked, inputs=INPUTS, outputs=OUTPUTS), seed=seed)
    return runs.head(plan.height), replace(comparison, solver_seconds=float(np.median(seconds)))


def run_demo(folder: Path, *, seed: int, jobs: int | None, brick_size: float = BRICK_SIZE) -> DemoResult:
    """`cutwise demo bed`: find a bed that is lighter than the mid-range design, but just as stiff when it is cast."""
    plan, table_file, report = folder / "bed_plan.csv", folder / "bed_results.csv", folder / "bed.html"
    check_results([table_file, report], beside=plan)
    plan_bytes = table_bytes(plan_runs(_FACTORS, design="L25").table, plan)
    write_inputs({plan: plan_bytes, folder / "bed_README.txt": _README.encode()})

    results, comparison = run_study(seed=seed, jobs=jobs, brick_size=brick_size)
    solve = partial(model.solve_bed, brick_size=brick_size)
    with single_threaded_blas():
        baseline = dict(zip(INPUTS, MID_RANGE.values(), strict=True)) | solve(MID_RANGE)
        limits = [f"deformation<={baseline[DEFORMATION]:.4g}", f"frequency>={baseline[FREQUENCY]:.4g}"]
        refined = refine_design(
            results,
            solve,
            budget=_BUDGET,
            minimize="mass",
            subject_to=limits,
            inputs=INPUTS,
            seed=seed,
            tolerances=_TOLERANCES,
            required_yield=_YIELD,
        )
        assert refined.production
        best = refined.best.select(*INPUTS, *OUTPUTS).row(0, named=True)
        views = _deformed_views(dict(zip(RANGES, best.values(), strict=False)), brick_size)

    surrogates, saved = surrogate_summary(comparison), baseline[MASS] - best[MASS]
    rows = [[header, value, best[header], f"{best[header] / value - 1:+.2%}"] for header, value in baseline.items()]
    caption = f"Seen from above and from below, with displacements magnified {_MAGNIFICATION:,} times. Drag to rotate."
    sections = [
        Section("The two beds", tables=[Table(["quantity", "mid-range", "lighter", "change"], rows)]),
        production_section(refined.production),
        Section("The lighter bed under load", caption, figures=views),
        Section("The runs", figures=[runs_plot(refined, MASS), error_plot(comparison, DEFORMATION)]),
        Section("Accuracy of the surrogate models", surrogates.conclusion, surrogates.sections[0].tables),
    ]
    conclusion = (
        f"The bed can be {saved:.0f} kg ({saved / baseline[MASS]:.1%}) lighter than the design with every thickness at "
        "the middle of its range. A finite-element run confirms that its deformation is no greater "
        f"({best[DEFORMATION]:.3f} um against {baseline[DEFORMATION]:.3f} um) and its first natural frequency is no "
        f"lower ({best[FREQUENCY]:.1f} Hz against {baseline[FREQUENCY]:.1f} Hz). "
        f"Each wall is cast with a standard deviation of {_DEVIATION} mm. "
        f"{' '.join(production_sentences(refined.production))} "
        f"Finding it took the 25 runs of an L25 orthogonal array and {len(refined.outcomes)} further runs."
    )
    introduction = (
        "How light can the cast-iron bed of a grinder be, if it must stay as stiff? Four wall thicknesses are varied, "
        f"and each design is solved by finite elements. The problem follows {PAPER}, but the bed's shape is our own."
    )
    summary = Summary("A lighter grinder bed", conclusion, True, True, sections, introduction)
    document = {"simulated": True, "conclusion": conclusion, "mid_range": baseline, "best": [best]}
    document["production"] = production_document(refined.production)
    files = {table_file: table_bytes(refined.table, table_file), report: render_page(summary)}
    return DemoResult(summary, document | {"surrogates": asdict(comparison)}, plan, report, files)


def _deformed_views(thicknesses: Mapping[str, float], brick_size: float) -> list[Figure]:
    bed = model.make_bed(thicknesses, brick_size)
    mesh = bed.bricks.mesh
    moved = bed.solve().displacements[: mesh.nvertices]  # the corner nodes come first
    points, faces = mesh.p.T + _MAGNIFICATION * moved, mesh.facets.T[mesh.boundary_facets()]
    micrometres, eyes = 1e3 * np.linalg.norm(moved, axis=1), ((-1.2, -1.7, 1.2), (-0.9, -1.1, -1.9))
    return [mesh_plot(points, faces, micrometres, DEFORMATION, eye=eye) for eye in eyes]
