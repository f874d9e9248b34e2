"""Results like >30, against lifelines, SciPy and quadrature."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cutwise import CutwiseError, ResponseModel, load, save
from cutwise.learn.gp_sampling import Hyperpriors, sample_gaussian_process
from cutwise.response.trials import whole_table


def lives(rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform([150, 0.1], [300, 0.35], (rows, 2))
    return X, 20 * np.prod((X / [220, 0.2]) ** [-4, -1.5], axis=1) * np.exp(random.normal(0, 0.2, rows))


def typed(values, above=30, below=-np.inf):
    return pl.Series("T", [f">{above}" if v > above else f"<{below}" if v < below else str(v) for v in values])


def results(*cells):
    return whole_table(pl.DataFrame({"T [min]": cells}), "t.csv").results("T [min]")


@given(
    number=st.decimals(-999, 999, places=2),
    sign=st.sampled_from([">", ">=", "\u2265", "<", "<=", "\u2264"]),
    space=st.sampled_from(["", " ", "\u00a0"]),
    mark=st.sampled_from(".,"),
    unit=st.sampled_from(["", " min"]),
)
def test_a_bound_is_read_as_people_type_it(number, sign, space, mark, unit):
    values, sides = results("12", None, f" {sign}{space}{str(number).replace('.', mark)}{unit}")
    np.testing.assert_array_equal(values, [12, np.nan, float(number)])
    assert sides.tolist() == [0, 0, 1 if sign[0] in ">\u2265" else -1]


@pytest.mark.parametrize("cell", [">", ">>30", ">1,200", ">1.200", ">30 mm", ">1e999", "30>", ">3.0.1"])
def test_an_unclear_bound_is_refused(cell):
    with pytest.raises(CutwiseError, match="data row 2"):
        results("850", cell)


def test_the_power_law_is_the_lognormal_life_regression_of_lifelines():
    from lifelines import LogNormalAFTFitter

    X, y = lives(30)
    table = pd.DataFrame({"a": np.log(X[:, 0] / 200), "b": np.log(X[:, 1]), "T": np.minimum(y, 30), "ended": y <= 30})
    oracle, model = LogNormalAFTFitter().fit(table, "T", "ended"), ResponseModel("power").fit(X, typed(y))
    np.testing.assert_allclose(model.predict(X), oracle.predict_median(table), rtol=1e-3)

    rows, ended = np.c_[table[["a", "b"]], np.ones(30)], table["ended"].sum()
    covariance = oracle.variance_matrix_.to_numpy()[:3, :3]
    variances = np.exp(2 * oracle.params_["sigma_"].iloc[0]) + np.einsum("ij,jk,ik->i", rows, covariance, rows)
    low, high = model.predict_interval(X, level=0.95)
    expected = stats.t.ppf(0.975, ended - 3) * np.sqrt(variances * ended / (ended - 3))
    np.testing.assert_allclose(np.log(high / low) / 2, expected, rtol=2e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_bounds_on_both_sides_give_scipys_censored_normal(sign):
    y = sign * np.random.default_rng(0).normal(10, 2, 40)
    low, high = sorted([8 * sign, 11 * sign])
    data = stats.CensoredData(y[(low <= y) & (y <= high)], left=[low] * sum(y < low), right=[high] * sum(y > high))
    X = np.tile(np.arange(5.0), 40)[:, None]  # every setting gets the same results, so the slope is 0
    model = ResponseModel("linear").fit(X, typed(np.repeat(y, 5), high, low))
    assert model.predict([[0], [4]]) == pytest.approx(stats.norm.fit(data)[0], abs=1e-3)


def test_the_chain_samples_a_censored_target_from_its_truncated_normal(monkeypatch):
    monkeypatch.setattr("cutwise.learn.gp_sampling._SPREAD_OF_CENSORED", 0)
    x, y = np.array([-1.0, 0, 1, 2, 2])[:, None], np.array([-1.0, 0.1, 0.8, 1.5, 1.7])
    absent = dict.fromkeys(("quadratic", "rbf", "lack_of_fit"), (-np.inf, 0))
    priors = Hyperpriors(noise=(-2, 0), linear=(0, 0), relevance=0, **absent)
    sides = np.array([0, 0, 0, 0, 1])
    models = [sample_gaussian_process(x, y, np.arange(1), priors, seed=k, censoring=sides) for k in range(40)]
    scaled, targets = (x - 0.5) / x[:4].std(), stats.zscore(y)
    precision = np.linalg.inv(1 + scaled @ scaled.T + np.exp(-2) * np.eye(5))[-1]
    mean, deviation = -precision[:4] @ targets[:4] / precision[4] - targets[4], precision[4] ** -0.5
    exact = stats.truncnorm(-mean / deviation, np.inf, mean, deviation)
    assert stats.kstest(np.concatenate([model.draws[:, -1] for model in models]), exact.cdf).statistic < 0.05


@pytest.mark.parametrize(("method", "rows"), [("auto", 20), ("power", 20), ("auto", 130)])
def test_stopped_tests_do_not_flatten_taylors_exponent(method, rows):
    X, y = lives(rows)
    slow, fast = ResponseModel(method).fit(X, typed(y)).predict([[165, 0.2], [280, 0.2]])
    assert np.log(fast / slow) / np.log(280 / 165) == pytest.approx(-4, abs=0.5)


def test_a_bound_that_the_prediction_meets_is_neither_an_error_nor_a_hit(tmp_path):
    X, y = lives(16)
    model = ResponseModel("power").fit(X, typed(y))
    scores, (predicted, low, high) = model.validation_["T"], model.validated().validation[0].held_out
    ended = y <= 30
    errors = np.where(ended, y - predicted, np.maximum(30 - predicted, 0))
    assert (scores.censored, scores.rmse) == (sum(~ended), pytest.approx(np.sqrt(errors @ errors / sum(ended))))
    assert scores.coverage == pytest.approx(sum(ended & (low < y) & (y < high)) / sum(ended | (high < 30)))
    save(default := ResponseModel().fit(X, typed(y)), tmp_path / "m")
    assert load(tmp_path / "m").predict_table(X).equals(default.predict_table(X))


@pytest.mark.parametrize(
    ("method", "stop", "cause"),
    [("svr", 30, "cannot use results with > or <"), ("auto", 1, "needs 3 results"), ("quadratic", 9, "determine")],
)
def test_what_cannot_be_fitted_is_refused(method, stop, cause):
    X, y = lives(14)
    with pytest.raises(CutwiseError, match=cause):
        ResponseModel(method).fit(X, typed(y, stop))


@pytest.mark.parametrize("cells", [["79", ">60", "21", "19", "5.2", "4.8"], [">60", "80", "20", "20", "5", "5"]])
def test_three_speeds_with_repeats_give_taylors_equation(cells):
    model = ResponseModel("power").fit(np.repeat([100.0, 200, 400], 2)[:, None], pl.Series("T", cells))
    assert model.predict([[100], [400]]) == pytest.approx([80, 5], rel=0.03)
    assert model.validation_["T"].held_out_by == "run"
