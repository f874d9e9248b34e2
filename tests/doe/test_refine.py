from pathlib import Path

import numpy as np
import polars as pl
import pytest
from beams import AIM, FACTORS, LEAST_AREA, OUTPUTS, beam, results
from hypothesis import given
from hypothesis import strategies as st
from processes import PYTHON
from scipy import integrate

import cutwise
from cutwise.doe.acquisition import log_expected_improvement


@given(st.floats(-30, 8))
def test_the_expected_improvement_is_its_integral(z):
    area = integrate.quad(lambda gain: gain * np.exp(gain * z - gain**2 / 2 - max(z, 0) ** 2 / 2), 0, 40)[0]
    expected = np.log(area) - min(z, 0) ** 2 / 2 - np.log(2 * np.pi) / 2
    assert log_expected_improvement(np.array([z]))[0] == pytest.approx(expected, abs=1e-6)


def test_the_result_is_a_real_run_near_the_optimum():
    refined = cutwise.refine_design(results(), beam, budget=6, **AIM)
    best = refined.best.row(0, named=True)
    assert beam(best) == {name: best[name] for name in OUTPUTS}
    assert best["sag"] <= 0.05
    assert best["area"] == pytest.approx(LEAST_AREA, rel=0.01)
    assert refined.table["run"].to_list() == list(range(1, 16))


def test_a_table_row_is_not_returned_on_trust():
    table = results()
    table[int(table["area"].arg_min()), "sag"] = 0.001
    best = cutwise.refine_design(table, beam, budget=4, **AIM).best
    assert all(beam(row)["sag"] <= 0.05 for row in best.iter_rows(named=True))
    assert not cutwise.refine_design(table, beam, budget=1, **AIM).is_feasible


def test_it_works_around_a_solver_that_fails():
    def fragile(row):
        return beam(row) if row["b"] > 1.5 else {}

    best = cutwise.refine_design(results(fragile), fragile, budget=12, **AIM).best
    assert best["area"][0] < 1.15 * 1.5 * (20 / 1.5) ** (1 / 3)


def test_levels_and_categories_are_kept_and_never_run_twice():
    def solve(row):
        return beam(row | {"b": {"thin": 1, "thick": 2, "solid": 4}[row["b"]]})

    table = results(solve, ["b=thin,thick,solid", "h=1,2,4"])
    refined = cutwise.refine_design(table, solve, budget=30, factors="h=1,2,3,4", **AIM)
    assert refined.best.select("b", "h").row(0) == ("thin", 3)
    assert refined.table.select("b", "h").is_unique().all()


def test_a_goal_and_a_limit_on_the_inputs_alone():
    aim = {"define": "slim=h/b", "maximize": "-b*h", "subject_to": ["sag<=0.05", "slim<=2"], "outputs": OUTPUTS}
    refined = cutwise.refine_design(results(), beam, budget=6, **aim)
    assert refined.best["area"][0] == pytest.approx(2 * 2.5**0.5, rel=0.01)
    assert (refined.table[9:].select(pl.col("h") / pl.col("b")).to_series() <= 2).all()


def test_nothing_feasible_gives_the_nearest_miss():
    refined = cutwise.refine_design(results(), beam, budget=2, **AIM | {"subject_to": "sag<=0.001"})
    assert refined.best.is_empty()
    assert refined.nearest_miss.select("b", "h").row(0) == (4, 4)
    assert refined.missed == {"sag<=0.001": pytest.approx(1 / 256 - 0.001)}


def test_the_command_goes_on_where_it_stopped(run, tmp_path):
    Path("solver.py").write_text(
        "import sys\nb, h = map(float, sys.argv[1:3])\nprint(b, file=open(sys.argv[3], 'a'))\n"
        "print(f'area = {b * h}\\nsag = {1 / b / h**3}\\nside = {h}')"
    )
    command = "--command", f"{PYTHON} solver.py {{b}} {{h}} {tmp_path}/calls"
    run("doe", "plan", "--factor", FACTORS[0], "--factor", FACTORS[1], "--design", "L9", "-o", "plan.xlsx")
    run("doe", "run", "plan.xlsx", *command, "--outputs", "area,sag,side", "-o", "results.csv")
    before = Path("results.csv").read_bytes()
    words = "doe", "refine", "results.csv", *command, "--minimize", "area", "--subject-to", "sag<=0.05"
    run(*words, "--budget", 3, "--report", "refined.html")
    (best,) = run(*words, "--budget", 5, "--json")["best"]
    assert (best["area"], best["side"]) == (pytest.approx(LEAST_AREA, rel=0.01), best["h"])
    assert len(Path("calls").read_text().split()) == cutwise.read_table("results_refined.csv").height == 14
    assert Path("results.csv").read_bytes() == before


def test_it_keeps_to_the_steps():
    refined = cutwise.refine_design(results(), beam, budget=6, factors=["b=1:4:0.25", "h=1:4:0.1"], **AIM)
    assert refined.best.select("b", "h").row(0) == (1, 2.8)
    assert set(refined.table["h"][9:]) <= {k / 10 for k in range(10, 41)}
