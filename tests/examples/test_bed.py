import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from skfem import MeshHex

import cutwise
from cutwise.examples.bed.model import (
    DEFORMATION,
    FREQUENCY,
    IRON,
    MASS,
    MID_RANGE,
    RANGES,
    STRESS,
    BrickMesh,
    Material,
    make_bed,
    solve_bed,
)
from cutwise.examples.bed.study import run_demo

needs_calculix = pytest.mark.skipif(not shutil.which("ccx"), reason="CalculiX is not installed")
COARSE = 400

# CalculiX's order of a brick's nodes, in halves of its edges.
C3D20 = "000 200 220 020 002 202 222 022 100 210 120 010 102 212 122 012 001 201 221 021"


def column(width, depth, height, material):
    lines = np.linspace(0, width, 2), np.linspace(0, depth, 2), np.linspace(0, height, 21)
    bricks = BrickMesh(MeshHex.init_tensor(*lines))
    forces = bricks.top_forces(np.isclose(bricks.lows[:, 2] + bricks.sizes[:, 2], height) * 1.0)
    return bricks, forces, lambda forces: bricks.solve(material, forces, bricks.nodes[:, 2] == 0)


def test_a_pressed_column_has_the_closed_forms():
    _, forces, solve = column(30, 20, 1000, Material(2e5, 0, 8e-9))
    solution = solve(forces)
    assert solution.displacements[:, 2].min() == pytest.approx(-1000 / 2e5)
    assert solution.stresses == pytest.approx(1)


def test_a_cantilever_has_the_closed_forms():
    _, forces, solve = column(30, 20, 1000, IRON)
    solution, stiffness = solve(forces[:, [0, 2, 1]]), IRON.modulus * 30 * 20**3 / 12
    assert -solution.displacements[:, 1].min() == pytest.approx(600 * 1000**3 / (3 * stiffness), rel=0.015)
    assert solution.frequency == pytest.approx(
        3.516 / (2 * np.pi * 1e6) * np.sqrt(stiffness / IRON.density / 600), rel=0.01
    )


def test_mass_and_load_are_the_drawings():
    thicknesses = {"top": 60, "side": 50, "rib": 20, "end": 40}
    bed, mass = make_bed(thicknesses, COARSE), solve_bed(thicknesses, COARSE)[MASS]
    hollow = (1600 - 2 * 40 - 3 * 20) * (800 - 2 * 50 - 20) * (450 - 60)
    assert mass == pytest.approx(7e-6 * (1600 * 800 * 450 - hollow + 2 * 1600 * 60 * 40))
    assert -bed.bricks.top_forces(bed.pressures).sum() == pytest.approx(0.689 * 4 * 120 * 60 + 0.12 * 400 * 240)


def test_the_mesh_has_converged():
    usual, finer = solve_bed(MID_RANGE), solve_bed(MID_RANGE, 55)
    for output, tolerance in ((DEFORMATION, 0.015), (FREQUENCY, 0.005), (STRESS, 0.04)):
        assert usual[output] == pytest.approx(finer[output], rel=tolerance)


@pytest.mark.parametrize("name", ["top", "rib"])
def test_results_vary_smoothly(name):
    steps = np.linspace(*RANGES[name], 6)
    results = np.array([list(solve_bed(MID_RANGE | {name: step}, 130).values()) for step in steps])
    assert np.abs(np.diff(results / results[0], 4, axis=0)).max() < 2e-3


@needs_calculix
def test_calculix_agrees_on_the_bed(tmp_path):
    bed = make_bed({"top": 65, "side": 47, "rib": 25, "end": 44}, 130)
    bricks, solution = bed.bricks, bed.solve()
    halves = np.rint(2 * (bricks.nodes[bricks.connectivity[0]] - bricks.lows[0]) / bricks.sizes[0]).astype(int)
    order = [["".join(map(str, place)) for place in halves].index(name) for name in C3D20.split()]
    elements = [[k, *nodes] for k, nodes in enumerate(bricks.connectivity[:, order] + 1, 1)]
    deck = [
        "*NODE, NSET=ALL",
        *(f"{k}, {x:.6f}, {y:.6f}, {z:.6f}" for k, (x, y, z) in enumerate(bricks.nodes, 1)),
        "*ELEMENT, TYPE=C3D20, ELSET=BED",
        *(f"{','.join(map(str, own[:11]))},\n{','.join(map(str, own[11:]))}" for own in elements),
        "*MATERIAL, NAME=IRON\n*ELASTIC\n120000, 0.28\n*DENSITY\n7e-9\n*SOLID SECTION, ELSET=BED, MATERIAL=IRON",
        "*BOUNDARY",
        *(f"{node + 1}, 1, 3" for node in np.flatnonzero(bed.is_fixed)),
        "*STEP\n*STATIC\n*DLOAD",
        *(f"{k + 1}, P2, {bed.pressures[k]}" for k in np.flatnonzero(bed.pressures)),
        "*NODE PRINT, NSET=ALL\nU\n*END STEP\n*STEP\n*FREQUENCY\n3\n*END STEP\n",
    ]
    (tmp_path / "bed.inp").write_text("\n".join(deck))
    subprocess.run(["ccx", "-i", "bed"], cwd=tmp_path, check=True, capture_output=True)
    static, modes = (tmp_path / "bed.dat").read_text().split("E I G E N V A L U E   O U T P U T")
    moved = np.array(re.findall(r"^ +\d+ +(\S+) +(\S+) +(\S+)$", static, re.MULTILINE), float)
    assert solution.displacements == pytest.approx(moved, abs=1e-8)
    assert solution.frequency == pytest.approx(
        float(re.search(r"^ +1 +\S+ +\S+ +(\S+)", modes, re.MULTILINE)[1]), rel=1e-5
    )


def test_the_demo_ends_on_a_lighter_bed_that_a_run_confirms(tmp_path):
    document = run_demo(tmp_path, seed=0, jobs=-1, brick_size=COARSE).document
    middle, best = (
        solve_bed(MID_RANGE, COARSE),
        solve_bed({k: document["best"][0][f"{k} [mm]"] for k in RANGES}, COARSE),
    )
    assert best[MASS] < 0.97 * middle[MASS]
    assert best[DEFORMATION] <= middle[DEFORMATION] and best[FREQUENCY] >= middle[FREQUENCY]
    assert document["production"]["failing"] <= 0.01 < document["production"]["nominal_failing"]
    worst = {
        own["method"]: own["worst_percent"] for own in document["surrogates"]["errors"] if own["output"] == DEFORMATION
    }
    assert worst["auto"] < min(1.8, worst["constant"] / 5)
    assert worst["paper"] < 3.605


def test_the_papers_check_on_real_ansys_runs(run, data):
    task = next(own for own in json.loads((data / "tables/tasks.json").read_text()) if own["file"] == "ansys_beam.csv")
    cutwise.read_table(data / "tables/ansys_beam.csv").sample(30, seed=0).write_csv("runs.csv")
    columns = "--inputs", ",".join(task["inputs"]), "--outputs", task["outputs"][0]
    document = run("paper", "bed", "runs.csv", *columns, "--report", "bed.html", "--json")
    paper, default, constant = (own["worst_percent"] for own in document["errors"])
    assert (document["training_rows"], len(document["designs"])) == (25, 5)
    assert max(default, paper) < constant  # five check points cannot rank the two models
