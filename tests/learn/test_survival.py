import warnings

import lifelines
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cutwise.learn.survival import Lives, Posterior, fit_distribution, kaplan_meier


def censored_lives(count, seed, inputs=2):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, inputs))
    lives, stops = np.exp(3 + x.sum(axis=1) / 2) * random.weibull(3, count), random.uniform(10, 50, count)
    return Lives(np.log(np.minimum(lives, stops)), lives <= stops, x)


@pytest.mark.parametrize("fitter", [lifelines.WeibullAFTFitter, lifelines.LogNormalAFTFitter])
def test_the_maximum_likelihood_is_that_of_lifelines(fitter):
    lives, is_weibull = censored_lives(60, 0), fitter is lifelines.WeibullAFTFitter
    with warnings.catch_warnings(action="ignore"):
        frame = pd.DataFrame(lives.inputs, columns=["a", "b"]).assign(life=np.exp(lives.logs), end=lives.is_failure)
        a, b, intercept, log_spread = fitter().fit(frame, "life", "end").params_
    (point,), *_ = Posterior(lives, np.array([is_weibull]), np.zeros((1, 4, 4))).modes()
    shape = np.exp(log_spread if is_weibull else -log_spread)
    assert [*point[:-1] / point[-1], point[-1]] == pytest.approx([intercept, a, b, shape], rel=1e-3)


def test_many_lives_give_the_true_distribution():
    found, inputs = fit_distribution(censored_lives(3000, 1), np.zeros(2), np.ones(2)), np.array([0.5, -1.0])
    truth, ages = stats.weibull_min(3, scale=np.exp(2.75)), np.array([5.0, 12, 20])
    assert found.weights @ found.survival(np.log(ages), inputs) == pytest.approx(truth.sf(ages), abs=0.02)
    low, high = np.exp(found.bounds(found.log_quantiles(0.1, inputs), [0.001, 0.999]))
    assert low < truth.ppf(0.1) < high < 1.2 * low


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=30))
def test_kaplan_meier_is_that_of_scipy(units):
    ages, is_failure = map(np.array, zip(*units, strict=True))
    distinct, shares = kaplan_meier(ages, is_failure)
    assert shares == pytest.approx(
        stats.ecdf(stats.CensoredData.right_censored(ages, ~is_failure)).sf.evaluate(distinct)
    )


@given(st.lists(st.tuples(st.floats(-8, 12), st.booleans(), st.floats(-2, 2)), min_size=1, max_size=12))
def test_any_lives_give_a_distribution(units):
    logs, is_failure, inputs = map(np.array, zip(*units, strict=True))
    found = fit_distribution(Lives(logs, is_failure, inputs[:, None]), np.ones(1), np.ones(1))
    shares = found.weights @ found.survival(np.linspace(-30, 30, 9), np.zeros(1))
    assert (np.diff(shares) <= 1e-12).all() and shares[-1] >= 0 and shares[0] <= 1 + 1e-9
