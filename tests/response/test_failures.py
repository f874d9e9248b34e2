import numpy as np
import polars as pl
import pytest
from scipy.stats import qmc

import cutwise
from cutwise.response.failures import FailureModel
from cutwise.response.trials import Factor

FACTORS = [Factor(name) for name in "abcd"]
RUNS, OTHERS = qmc.LatinHypercube(4, rng=3).random(48), np.random.default_rng(0).random((1000, 4))


def in_corner(settings):
    return (settings[:, 0] < 0.35) & (settings[:, 1] > 0.55)


def test_a_corner_is_learned_whatever_the_other_inputs_are():
    model = FailureModel(FACTORS, RUNS[~in_corner(RUNS)], RUNS[in_corner(RUNS)])
    assert (model.may_fail(RUNS) == in_corner(RUNS)).all()
    flagged = model.may_fail(OTHERS)
    assert flagged[in_corner(OTHERS)].mean() > 0.85
    assert flagged[~in_corner(OTHERS)].mean() < 0.1


def test_an_accident_marks_only_its_own_neighbourhood():
    lost = np.abs(RUNS - 0.5).max(axis=1).argmin()
    model = FailureModel(FACTORS, np.delete(RUNS, lost, axis=0), RUNS[[lost]])
    assert model.may_fail(RUNS[[lost]]).all()
    assert model.may_fail(OTHERS).mean() < 0.05


def test_a_setting_that_later_succeeded_did_not_fail():
    model = FailureModel(FACTORS, RUNS, RUNS[:3])
    assert not model.may_fail(OTHERS).any() and not model.chance(RUNS).any()


def test_failures_of_one_category():
    runs = np.column_stack([RUNS[:, 0], np.arange(len(RUNS)) % 3])
    fails = (runs[:, 1] == 2) & (runs[:, 0] > 0.5)
    model = FailureModel([Factor("x"), Factor("kind", ("p", "q", "r"))], runs[~fails], runs[fails])
    assert model.may_fail(np.array([[0.8, 0], [0.8, 1], [0.8, 2], [0.1, 2]])).tolist() == [False, False, True, False]


@pytest.fixture
def table():
    a, b = RUNS[:, :2].T
    table = pl.DataFrame({"a": a, "b": b, "mass": 1 + 2 * a + 0.2 * b, "sag": 3 - 2 * b - 0.3 * a})
    fails = pl.Series(in_corner(RUNS))
    return table.with_columns(
        pl.when(~fails).then(pl.col("mass", "sag")),
        status=pl.when(fails).then(pl.lit("Failed")).otherwise(pl.lit("ok")),
    )


def test_the_commands_warn_and_keep_out(run, table):
    unreadable = {"a": None, "b": 0.1, "mass": None, "sag": None, "status": "failed"}
    waiting = {"a": 0.8, "b": 0.2, "mass": None, "sag": None, "status": None}
    pl.concat([table, pl.DataFrame([unreadable, waiting], table.schema)]).write_csv("runs.csv")
    run(
        "response",
        "fit",
        "runs.csv",
        "--inputs",
        "a,b",
        "--outputs",
        "mass,sag",
        "--method",
        "linear",
        "-o",
        "m.cutwise",
    )
    table.write_csv("again.csv")
    assert "may fail" in run("response", "predict", "m.cutwise", "again.csv", "-o", "predicted.csv").err
    assert ["may_fail" in (own or "") for own in pl.read_csv("predicted.csv")["warning"]] == in_corner(RUNS).tolist()
    assert run("response", "predict", "m.cutwise", "--at", "a=0.8,b=0.2", "--json")[0]["warning"] == ""

    words = "response", "optimize", "m.cutwise", "--minimize", "mass,sag", "--json"
    kept_out, anywhere = run(*words, "--report", "a.html"), run(*words, "--no-avoid-failures", "--report", "b.html")
    shares = [in_corner(pl.DataFrame(own["best"])[:, :2].to_numpy()).mean() for own in (kept_out, anywhere)]
    assert shares[0] < 0.05 and shares[1] > 0.2
    assert "where runs failed" in kept_out["conclusion"] and "may fail" in anywhere["conclusion"]


def test_a_limit_that_only_the_failing_region_meets_gives_a_warning(table):
    model = cutwise.ResponseModel("linear").fit(table[:, :2], table[:, 2:4], failed=table["status"] == "Failed")
    best = model.optimize(minimize="mass", subject_to=["a<=0.1", "sag<=1.3"]).best
    assert "may_fail" in best["warning"][0]
    with pytest.raises(cutwise.CutwiseError, match="True or False"):
        model.fit(table[:, :2], table[:, 2:4], failed=table["status"])
