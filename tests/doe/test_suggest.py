from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cutwise
from cutwise.doe.acquisition import propose
from cutwise.doe.history import read_history
from cutwise.doe.tables import as_cells
from cutwise.response.problem import OptimizationRequest

STEPS = ["vc=100:300:10", "f=0.1:0.3:0.02"]
COST = {"inputs": ["vc", "f"], "outputs": "life", "define": "cost=(1+10/life)/(vc*f)", "minimize": "cost"}


def life(vc, f):
    return 30 * (vc / 180) ** -4 * (f / 0.2) ** -1.5


def cost(vc, f):
    return (1 + 10 / life(vc, f)) / (vc * f)


@pytest.fixture
def trials():
    plan = cutwise.plan_runs(STEPS, design="lhs", runs=12).table.drop("run")
    scatter = np.exp(0.1 * np.random.default_rng(0).normal(size=12))
    lives = life(plan["vc"].to_numpy(), plan["f"].to_numpy()) * scatter
    return plan.with_columns(
        life=pl.Series([">50" if own > 50 else f"{own:.3g}" for own in lives]), Ra=40 * pl.col("f") ** 2 * scatter
    )


def test_suggestions_from_stopped_tests_are_in_steps_and_near_the_least_cost(trials):
    table = cutwise.suggest_runs(trials, runs=3, factors=STEPS, **COST).table
    assert (table.columns, table.height) == (["vc", "f"], 3)
    assert set(table["vc"]) <= set(range(100, 301, 10))
    assert set(table["f"]) <= {k / 50 for k in range(5, 16)}
    assert cost(*table.row(0)) < 1.03 * cost(np.arange(100, 301, 10), 0.3).min()


def test_a_limit_on_a_noisy_output_is_heeded_in_round_numbers(trials):
    table = cutwise.suggest_runs(trials, runs=2, subject_to="Ra<=1.6", **COST | {"outputs": ["life", "Ra"]}).table
    assert table["f"].to_list() == pytest.approx([0.2, 0.2], abs=0.021)
    assert set(table["f"]) <= {k / 200 for k in range(20, 61)}


def test_an_empty_row_is_under_way(trials):
    first, second = cutwise.suggest_runs(trials, runs=2, **COST).table.iter_slices(1)
    after = cutwise.suggest_runs(pl.concat([trials, first], how="diagonal_relaxed"), **COST)
    assert after.under_way == [13]
    assert after.table.rows() == second.rows() != first.rows()


def test_a_repeat_may_be_best_but_not_of_a_failed_run():
    table = pl.DataFrame({"A": [1, 2, 3, 4, 5] * 2, "Y": [9.5, 5, 3, 4.4, 9, 8.6, 4, 4.1, 5.2, 9.9], "status": "ok"})
    aim = {"inputs": "A", "outputs": "Y", "minimize": "Y"}
    suggestion = cutwise.suggest_runs(table, factors="A=1,2,3,4,5", **aim)
    assert suggestion.is_repeat == [True]
    assert suggestion.table["A"][0] in (2, 3, 4)
    failed = pl.concat([table, pl.DataFrame({"A": 3.5, "status": "failed"})], how="diagonal_relaxed")
    assert 3.5 not in cutwise.suggest_runs(failed, runs=3, factors="A=1:5:0.5", **aim).table["A"]


def test_several_goals_spread_over_their_trade_off(trials):
    aim = COST | {"outputs": ["life", "Ra"], "minimize": ["cost", "Ra"]}
    assert np.ptp(cutwise.suggest_runs(trials, runs=4, factors=STEPS, **aim).table["f"].to_numpy()) > 0.05


def test_solver_runs_that_are_chosen_together_differ():
    table = cutwise.plan_runs(["a=0:1", "b=0:1"], design="lhs", runs=9).table
    table = table.with_columns(y=(5 * pl.col("a")).sin() + (6 * pl.col("b")).cos())
    history = read_history(as_cells(table), OptimizationRequest(minimize="y"), ["a", "b"], ["y"], ())
    settings = propose(history, 3, seed=0).settings
    assert np.linalg.norm(settings - np.roll(settings, 1, axis=0), axis=1).min() > 0.01


def test_the_command_spares_typed_results(run, trials):
    trials.write_csv("t.csv")
    words = "doe", "suggest", "t.csv", "--inputs", "vc,f", "--outputs", "life,Ra", "--minimize", "Ra", "-o", "next.csv"
    run(*words)
    assert run(*words, "--runs", 2, "--json")["rows"] == cutwise.read_table("next.csv").to_dicts()
    Path("next.csv").write_text("vc,f,Ra\n100,0.1,0.4\n")
    assert "--force" in run(*words, code=2).err
    assert "limits on the inputs" in run(*words, "--subject-to", "vc<50", code=2).err
    assert "--runs" in run(*words, "--runs", 0, code=2).err


@pytest.mark.parametrize("goal", ["vc", "1", "flat", "-negative"])
def test_goals_with_nothing_or_little_to_learn(trials, goal):
    table = trials.with_columns(flat=2.0, negative=-pl.col("Ra"))
    aim = {"inputs": ["vc", "f"], "outputs": ["life", "flat", "negative"], "factors": STEPS, "subject_to": "life>=20"}
    suggestion = cutwise.suggest_runs(table, minimize=goal, runs=2, **aim)
    assert life(*suggestion.table.row(0)) > 15
