"""Limits that scatter in production, and limits that have kinks."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from beams import AIM, LEAST_AREA, OUTPUTS, SCRIPT, beam, results
from processes import PYTHON
from scipy.stats import norm

import cutwise
from cutwise.doe.history import read_history
from cutwise.doe.members import find_members
from cutwise.doe.tables import as_cells
from cutwise.response.problem import OptimizationRequest


def true_yield(row, deviations, meets):
    normals = np.random.default_rng(0).normal(size=(2, 200_000))
    return meets(beam({name: row[name] + deviations[k] * normals[k] for k, name in enumerate("bh")})).mean()


def test_one_tolerance_gives_the_margin_of_the_closed_form():
    refined = cutwise.refine_design(results(), beam, budget=10, tolerances="h=0.1", required_yield=0.99, **AIM)
    production, margin = refined.production, 0.1 * norm.ppf(0.99)
    assert refined.best["area"][0] == pytest.approx(LEAST_AREA + margin, rel=0.005)
    assert production.failing == pytest.approx(norm.sf(refined.best["h"][0], LEAST_AREA, 0.1), rel=0.1)
    assert production.margin_cost == pytest.approx(margin, rel=0.06)
    assert production.nominal_failing == pytest.approx(0.5, abs=0.03)
    assert refined.active_limits == ["sag<=0.05"]


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_limit_with_a_kink_holds_for_the_yield(jobs):
    def worst(row):
        return {"area": row["b"] * row["h"], "sag": np.maximum(1 / row["h"] ** 3, 0.2 / row["b"] ** 2)}

    refined = cutwise.refine_design(results(worst), worst, budget=24, jobs=jobs, tolerances="b=0.05,h=0.05", **AIM)
    (best,) = refined.best.to_dicts()
    assert norm.cdf(best["b"], 2, 0.05) * norm.cdf(best["h"], LEAST_AREA, 0.05) > 0.98
    each = 0.05 * norm.ppf(0.99**0.5)
    assert best["area"] < 1.02 * (2 + each) * (LEAST_AREA + each)
    assert refined.table.select(pl.col("b", "h").is_between(1, 4).all()).row(0) == (True, True)


def test_every_design_of_a_pareto_set_reaches_the_yield():
    aim = AIM | {"minimize": OUTPUTS, "tolerances": ["b=0.03", "h=0.1"]}
    best = cutwise.refine_design(results(), beam, budget=10, **aim).best
    yields = [true_yield(row, (0.03, 0.1), lambda own: own["sag"] <= 0.05) for row in best.to_dicts()]
    assert len(yields) > 4 and min(yields) > 0.98
    assert best["failing_share"].to_numpy() == pytest.approx(1 - np.array(yields), abs=0.003)


def test_a_yield_that_no_design_reaches():
    refined = cutwise.refine_design(results(), beam, budget=4, tolerances="h=0.5", **AIM | {"subject_to": "sag<=0.005"})
    assert refined.best.is_empty() and list(refined.missed) == ["the yield"]
    assert refined.nearest_miss.select("b", "h").row(0) == pytest.approx((4, 4), abs=0.01)


def test_the_effect_of_a_constant_input_is_unknown():
    with pytest.raises(cutwise.CutwiseError, match="'load' has one value in all rows"):
        cutwise.refine_design(results().with_columns(load=5), beam, budget=4, tolerances="load=1", **AIM)


def test_the_commands_report_the_scatter_or_the_limits(run):
    Path("solver.py").write_text(SCRIPT)
    results().write_csv("results.csv")
    aim = "results.csv", "--minimize", "area", "--subject-to", "sag<=0.05", "--subject-to", "h<=3.9"
    words = "doe", "refine", *aim, "--command", f"{PYTHON} solver.py {{b}} {{h}}", "--budget", 6, "--json"
    assert run(*words)["active_limits"] == ["sag<=0.05"]
    document = run(*words, "--tolerance", "b=2%", "--tolerance", "h=2%", "--yield", 0.95, "--report", "refined.html")
    (best,), production = document["best"], document["production"]
    share = true_yield(best, (0.02 * best["b"], 0.02 * best["h"]), lambda own: own["sag"] <= 0.05)
    assert production["yield"] == pytest.approx(share, abs=0.01) and share > 0.94
    assert production["scatter"][1]["shares"] == pytest.approx({"b": 0.1, "h": 0.9}, abs=0.02)
    columns = "--inputs", "b,h", "--outputs", "area,sag"
    assert run("doe", "suggest", *aim, *columns, "--tolerance", "h=0.2", "--json")["rows"][0]["h"] > 3


def stepped_beam(row):
    widths, heights = (np.array([row[f"{name}{k}"] for k in range(3)]) for name in "bh")
    return {"area": widths @ heights, "stress": max([3, 2, 1] / (widths * heights**2)), "slim": max(heights / widths)}


STEPPED = [f"{name}{k}={ends}" for name, ends in (("b", "0.2:1"), ("h", "1:4")) for k in range(3)]
STEPPED_AIM = {"minimize": "area", "subject_to": ["stress<=1", "slim<=5"]}


@pytest.mark.parametrize("is_smooth", [False, True])
def test_the_members_of_a_worst_case_are_found_and_none_is_invented(is_smooth):
    def smooth(row):
        return stepped_beam(row) | {"stress": sum((3 - k) / row[f"b{k}"] / row[f"h{k}"] ** 2 for k in range(3))}

    plan, outputs = cutwise.plan_runs(STEPPED, design="lhs", runs=60).table, ["area", "stress", "slim"]
    cells = as_cells(cutwise.run_plan(plan, smooth if is_smooth else stepped_beam, outputs=outputs).table)
    columns = plan.columns[1:], outputs, []
    history = read_history(cells, OptimizationRequest(**STEPPED_AIM), *columns)
    members = find_members(history, np.arange(60), "stress", [], seed=0)
    expected = {(k, k + 3): pytest.approx([-1, -2, np.log(3 - k)], abs=0.01) for k in range(3)}
    assert {member.inputs: member.coefficients.tolist() for member in members} == ({} if is_smooth else expected)


def test_a_fully_stressed_design_is_found():
    outputs = ["area", "stress", "slim"]
    table = cutwise.run_plan(
        cutwise.plan_runs(STEPPED, design="lhs", runs=10).table, stepped_beam, outputs=outputs
    ).table
    best = cutwise.refine_design(table, stepped_beam, budget=40, outputs=outputs, **STEPPED_AIM).best
    assert best["area"][0] == pytest.approx(sum(5 * (moment / 25) ** (2 / 3) for moment in (3, 2, 1)), rel=0.01)


def test_tolerances_without_a_limit_give_only_the_scatter():
    refined = cutwise.refine_design(results(), beam, budget=2, minimize="area", tolerances="h=0.1", outputs=OUTPUTS)
    assert refined.production.scatter[0].deviation == pytest.approx(0.1 * refined.best["b"][0], rel=0.05)


def test_tolerances_beside_steps_and_categories():
    def solve(row):
        return beam(row | {"b": {"thin": 1, "thick": 2, "solid": 4}[row["b"]]})

    table = results(solve, ["b=thin,thick,solid", "h=1:4"])
    refined = cutwise.refine_design(table, solve, budget=8, factors="h=1:4:0.1", tolerances="h=0.1", **AIM)
    assert refined.best.select("b", "h").row(0) == ("thin", 3)  # the first step above 2.714 + 2.33 * 0.1


def test_every_member_keeps_its_margin():
    def three_members(row):
        return {"area": row["a"] + row["b"] + row["c"], "stress": max(3 / row["a"], 2 / row["b"] ** 2, 1 / row["c"])}

    outputs, plan = ["area", "stress"], cutwise.plan_runs(["a=1:5", "b=0.8:3", "c=0.4:2"], design="lhs", runs=30).table
    table = cutwise.run_plan(plan, three_members, outputs=outputs).table
    aim = {"minimize": "area", "subject_to": "stress<=1", "tolerances": "a=3%,b=3%,c=3%"}
    least = np.array([3, 2**0.5, 1])
    refined = cutwise.refine_design(table, three_members, budget=10, outputs=outputs, **aim)
    model = cutwise.ResponseModel().fit(table["a", "b", "c"], table[outputs])
    optimum = model.optimize(**aim)
    for found in (refined, optimum):
        sizes = np.array(found.best["a", "b", "c"].row(0))
        share = norm.cdf(sizes, least, 0.03 * sizes).prod()
        assert share > 0.987 and 1 - found.production.failing == pytest.approx(share, abs=0.002)
        assert sizes.sum() < 1.005 * least.sum() / (1 - 0.03 * norm.ppf(0.99 ** (1 / 3)))
        assert found.active_limits == ["stress<=1"]
        assert [own.text for own in found.production.scatter] == ["area", "stress<=1"]
        assert found.production.scatter[1].failing == pytest.approx(1 - share, abs=0.002)
    true = three_members(optimum.best.row(0, named=True))["stress"]
    assert optimum.best["stress_high"][0] == pytest.approx(true, 1e-3)
    assert model.optimize(minimize="area", subject_to="stress<=1").settings[0] == pytest.approx(least, 1e-3)


def test_members_that_share_their_load_all_reach_the_limit():
    loads = np.arange(2.0, 8.0)

    def frame(row):
        areas = np.array([row[f"a{k}"] for k in range(6)])
        shares = (areas / loads) ** 0.2  # a stiffer member draws more load
        return {"mass": areas.sum(), "stress": np.max(loads * shares / (shares @ loads) * loads.sum() / areas)}

    factors, outputs = [f"a{k}=0.5:12" for k in range(6)], ["mass", "stress"]
    table = cutwise.run_plan(cutwise.plan_runs(factors, design="lhs", runs=10).table, frame, outputs=outputs).table
    aim = {"minimize": "mass", "subject_to": "stress<=1", "factors": factors, "outputs": outputs}
    assert cutwise.refine_design(table, frame, budget=60, **aim).best["mass"][0] < 1.02 * loads.sum()
