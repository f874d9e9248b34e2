from pathlib import Path

import numpy as np
import pytest
from beams import OUTPUTS, SCRIPT, beam, results
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from processes import PYTHON
from pymoo.indicators.hv import HV

import cutwise
from cutwise.doe.pareto import OpenRegion
from cutwise.response.search import non_dominated

LOSSES = st.integers(2, 4).flatmap(lambda goals: arrays(float, (9, goals), elements=st.integers(0, 6).map(float)))


@given(LOSSES)
def test_the_gain_of_a_certain_run_is_its_hypervolume_by_pymoo(losses):
    front, new = losses[:-1], losses[-1]
    region = OpenRegion(front, front, np.ones(len(new)))
    volume = HV(ref_point=np.array([edges[-1] for edges in OpenRegion(front[:0], front, np.ones(len(new))).edges]))
    gain = region.gain([np.maximum(edges - own, 0)[:, None] for edges, own in zip(region.edges, new, strict=True)])
    assert gain[0] == pytest.approx(volume(losses) - volume(front), abs=1e-9)


@given(LOSSES)
def test_the_rows_that_no_other_beats(losses):
    expected = {tuple(row) for row in losses if not ((losses <= row).all(axis=1) & (losses < row).any(axis=1)).any()}
    assert sorted(map(tuple, losses[non_dominated(losses)])) == sorted(expected)


def test_two_goals_give_confirmed_runs_along_the_true_front():
    table = results()
    table[0, "area"] = 0.9  # a typing error, which would beat true designs
    refined = cutwise.refine_design(table, beam, budget=20, minimize=OUTPUTS, subject_to="sag<=0.1", outputs=OUTPUTS)
    best = refined.best
    assert best.height >= 12 and best["run"].min() > 9
    assert all(beam(row) == {name: row[name] for name in OUTPUTS} for row in best.iter_rows(named=True))
    areas = np.linspace(10 ** (1 / 3), 16, 2000)  # the height grows first, and then the width
    true = np.column_stack([areas, 1 / (areas * np.minimum(areas, 4) ** 2)])
    volume = HV(ref_point=np.array([17, 0.11]))
    assert volume(best.select(OUTPUTS).to_numpy()) > 0.97 * volume(true)


def test_a_row_of_the_table_joins_the_pareto_set_by_being_run_again():
    table = results(factors=["b=1,2,4", "h=1,2,4"])
    aim = {"minimize": OUTPUTS, "factors": ["b=1,2,4", "h=1,2,4"], "outputs": OUTPUTS}
    refined = cutwise.refine_design(table, beam, budget=9, **aim)
    assert refined.best.select("b", "h").rows() == [(1, 1), (1, 2), (1, 4), (2, 4), (4, 4)]


def test_the_command_takes_up_to_four_goals(run):
    Path("solver.py").write_text(SCRIPT)
    results().write_csv("results.csv")
    words = "doe", "refine", "results.csv", "--command", f"{PYTHON} solver.py {{b}} {{h}}", "--budget", 6
    document = run(*words, "--minimize", "area,sag,h", "--maximize", "b", "--report", "front.html", "--json")
    losses = np.array([[row["area"], row["sag"], row["h"], -row["b"]] for row in document["best"]])
    assert len(non_dominated(losses)) == len(losses) > 3
    assert "Pareto set" in Path("front.html").read_text(encoding="utf-8")
    assert "goals" in run(*words, "--minimize", "area,sag,h,b,b+h", code=2).err
