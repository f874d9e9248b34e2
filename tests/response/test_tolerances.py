import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cutwise
from cutwise.response.problem import Tolerances, parse_tolerances
from cutwise.response.tolerances import failing_shares, robust_violations
from cutwise.response.trials import Factor

Z99 = stats.norm.ppf(0.99)
FACTORS = [Factor("t [mm]"), Factor("h, web [mm]"), Factor("coolant", ("dry", "flood")), Factor("oil [%]")]


@pytest.fixture(scope="module")
def model():
    X = pl.DataFrame(np.random.default_rng(0).uniform(1, 9, (12, 2)), ["a [mm]", "b [mm]"], orient="row")
    a, b = X.to_numpy().T
    return cutwise.ResponseModel("linear").fit(X, pl.DataFrame({"mass": a + b, "P": 3 * a + 4 * b, "A": a, "B": b}))


def test_one_limit_has_the_margin_and_the_shares_of_the_closed_form(model):
    found = model.optimize(
        minimize="mass", subject_to=["P>=30", "A<=8"], fix="a=2", tolerances="a=0.1,b [um]=100", cautious=False
    )
    production = found.production
    assert found.best["b [mm]"][0] == pytest.approx(6 + Z99 * 0.5 / 4, abs=0.006)
    assert 0.009 < production.failing <= 0.01
    assert found.best["failing_share"][0] == pytest.approx(production.failing, rel=1e-3)
    assert production.margin_cost == pytest.approx(Z99 * 0.5 / 4, abs=0.006)
    assert production.nominal_failing == pytest.approx(0.5, abs=0.01)
    assert production.scatter[1].deviation == pytest.approx(0.5, rel=0.02)
    assert production.scatter[1].shares == pytest.approx({"a": 0.36, "b": 0.64}, abs=0.02)
    assert found.active_limits == ["P>=30"]


@pytest.mark.parametrize("wanted", [0.9, 0.99, 0.99999])
def test_the_yield_is_that_of_all_limits_together(model, wanted):
    found = model.optimize(
        minimize="mass", subject_to=["A>=3", "B>=4"], tolerances=["a=0.2", "b=0.2"], required_yield=wanted
    )
    margins = (found.settings[0] - [3, 4]) / 0.2
    assert margins == pytest.approx([stats.norm.ppf(np.sqrt(wanted))] * 2, abs=0.06)
    assert stats.norm.cdf(margins).prod() > wanted - 0.03 * (1 - wanted)
    assert found.active_limits == ["A>=3", "B>=4"]


@pytest.mark.parametrize("limit", ["max(3/A,4/B)<=1", "A*B^3>=200", "(A-5)^2+(B-5)^2<=1"])
def test_kinked_and_curved_limits_by_plain_monte_carlo(model, limit):
    a, b = model.optimize(minimize="mass", subject_to=limit, tolerances="a=5%,b=5%").settings[0]
    A, B = (np.array([a, b]) * np.random.default_rng(1).normal(1, 0.05, (400_000, 2))).T
    holds = {"m": (A >= 3) & (B >= 4), "A": A * B**3 >= 200, "(": (A - 5) ** 2 + (B - 5) ** 2 <= 1}[limit[0]]
    assert 0.9893 < holds.mean() < 0.992


@given(st.integers(0, 1000))
def test_the_estimates_of_two_planes_against_the_normal_distribution(seed):
    random = np.random.default_rng(seed)
    normals, indices = random.normal(size=(2, 3)), random.uniform(0.5, 3.5, 2)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    tolerances, origin = Tolerances((0, 1, 2), (1, 1, 1), (0, 0, 0), 0.99, 0), np.zeros((1, 3))
    true = 1 - stats.multivariate_normal(cov=normals @ normals.T).cdf(indices)

    def violations(settings):
        return settings @ normals.T - indices

    shortfall = np.sinh(robust_violations(violations, tolerances, origin)[0, -1])
    assert stats.norm.sf(Z99 - shortfall) == pytest.approx(true, rel=0.01, abs=2e-5)
    assert failing_shares(violations, tolerances, origin)[0, 0] == pytest.approx(true, rel=0.06, abs=2e-5)


def test_steps_several_goals_and_a_yield_out_of_reach(model, run):
    cutwise.save(model, "m.cutwise")
    words = "response", "optimize", "m.cutwise", "--minimize", "mass", "--subject-to", "B>=4", "--json"
    plain = run(*words, "--subject-to", "A<=8", "--factor", "b=1:9:0.3")
    assert (plain["active_limits"], plain["production"]) == (["B>=4"], None)
    assert plain["goals"] == [{"mass": pytest.approx(plain["best"][0]["mass_predicted"])}]

    stepped = run(*words, "--tolerance", "b=0,2", "--yield", "99", "--factor", "b=1:9:0.25", "--report", "a.html")
    assert stepped["best"][0]["b [mm]"] == 4.5
    assert stepped["production"]["failing"] == pytest.approx(stats.norm.sf(2.5), rel=0.03)

    front = pl.DataFrame(run(*words, "--maximize", "A", "--tolerance", "b=0.2", "--report", "b.html")["best"])
    assert front.height > 20 and front["b [mm]"].min() >= 4 + 0.2 * Z99 and front["failing_share"].max() <= 0.01

    missed = run(*words, "--subject-to", "B<=4.4", "--tolerance", "b=0.2", "--report", "c.html")
    assert not missed["feasible"] and "the yield" in missed["missed"]
    assert missed["nearest_miss"]["failing_share"] == pytest.approx(2 * stats.norm.sf(1), abs=0.01)


def test_the_scatter_of_an_input_that_never_varied_is_refused():
    model = cutwise.ResponseModel("linear").fit([[k, 1] for k in range(6)], range(6))
    with pytest.raises(cutwise.CutwiseError, match="one value in all rows"):
        model.optimize(minimize="x0", subject_to="y>=2", tolerances="x1=0.1")


def test_tolerances_as_they_are_typed():
    found = parse_tolerances(["H, web [cm] = 0,2; t=1.5 %", "oil=0"], 99.9, FACTORS)
    assert (found.inputs, found.absolute, found.relative) == ((0, 1), (0, pytest.approx(2)), (0.015, 0))
    assert found.required_yield == pytest.approx(0.999)


@pytest.mark.parametrize(
    ("texts", "wanted"),
    [
        ("t", None), ("t=-1", None), ("t=\u00b10.1", None), ("t=0.1 mm", None), ("t=nan", None), ("u=1", None),
        ("t=1,t=2", None), ("coolant=1", None), ("oil=2%", None), ("t [N]=1", None), ((), 0.99), ("t=1", 1),
        ("t=1", 100), ("t=1", 0.01), ("t=1", float("nan")),
    ],
)  # fmt: skip
def test_a_bad_tolerance_is_refused(texts, wanted):
    with pytest.raises(cutwise.CutwiseError):
        parse_tolerances(texts, wanted, FACTORS)
