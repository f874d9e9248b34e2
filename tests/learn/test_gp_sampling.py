"""The likelihood, the Metropolis sampler and the predictions, against formulas written independently."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.preprocessing import scale

from cutwise.learn import gp_sampling
from cutwise.learn.gp_chain import NOISE, SHARED, TARGET_POWER, LikelihoodData, log_likelihood, make_workspace
from cutwise.learn.gp_sampling import DEFAULT_HYPERPRIORS, Hyperpriors, SampledGaussianProcess, sample_gaussian_process
from cutwise.learn.herding import herd
from cutwise.runtime.jit import make_dispatcher

compiled_log_likelihood = make_dispatcher(log_likelihood.__wrapped__)  # Python cannot call a compiled loop


def plain_covariance(rows, draw):
    """Of every row, repeats included, noise apart."""
    _, _, lack_of_fit, linear, quadratic, rbf, squares = draw[:SHARED]
    _, weights, inverse_lengths = np.split(draw[SHARED:], 3)
    trend, gaps = rows * weights @ rows.T, (rows[:, None] - rows) ** 2 @ inverse_lengths
    bends = squares * (rows**2 - 1) * weights @ (rows**2 - 1).T
    return 1 + bends + linear * trend + quadratic * trend**2 + rbf * np.exp(-gaps / 2) + lack_of_fit * (gaps == 0)


def plain_log_likelihood(settings, targets, setting_of, draw):
    rows = scale(special.boxcox(settings, draw[SHARED : SHARED + settings.shape[1]]))[setting_of]
    transformed = special.boxcox(targets, draw[0])
    covariance = plain_covariance(rows, draw) + draw[1] * np.eye(len(rows))
    jacobian = np.sum(np.log(targets ** (draw[0] - 1) / transformed.std()))
    return stats.multivariate_normal(cov=covariance).logpdf(scale(transformed)) + jacobian


@given(size=st.integers(3, 14), columns=st.integers(1, 4), repeats=st.integers(0, 6))
def test_the_likelihood_is_a_normal_density(size, columns, repeats):
    random = np.random.default_rng(size)
    settings, targets = random.uniform(0.2, 1, (size, columns)), random.uniform(0.2, 1, size + repeats)
    setting_of = np.r_[np.arange(size), random.integers(size, size=repeats)]
    logs = np.ascontiguousarray(np.log(settings).T)
    data = LikelihoodData(
        logs,
        np.log(targets),
        setting_of,
        np.bincount(setting_of) * 1.0,
        np.ones(columns + 1, bool),
        np.zeros(len(targets)),
    )
    work, draws = make_workspace(data), random.uniform(0.05, 1, (4, SHARED + 3 * columns))
    gaps = [
        compiled_log_likelihood(data, draw, work) - plain_log_likelihood(settings, targets, setting_of, draw)
        for draw in draws
    ]
    assert np.ptp(gaps) < 1e-6  # the constant is left out


def test_the_sampler_draws_from_the_posterior_that_quadrature_gives():
    """Only the noise and the target's power are free. The power is clipped, so it is exactly 0 or 1 at times."""
    x = np.array([0.3, 0.4, 0.5, 0.65, 0.8, 1.0])[:, None]
    y = np.array([0.2, 0.33, 0.3, 0.52, 0.6, 1.0])
    fixed = dict.fromkeys(("linear", "quadratic", "rbf", "squares", "inverse_length"), (-1.0, 0))
    same_for_all = ("power_coupling", "power_per_input", "inverse_length_per_input", "relevance", "relevance_coupling")
    hyperpriors = Hyperpriors(
        target_power=(0.6, 0.5), noise=(-1.0, 1.0), input_power=(1, 0), **fixed, **dict.fromkeys(same_for_all, 0)
    )
    models = [sample_gaussian_process(x, y, np.arange(1), hyperpriors, seed=seed) for seed in range(400)]
    draws = np.concatenate([model.draws for model in models])

    # The midpoint rule, on cells whose edges include each value at which a distribution is compared.
    log_noises, powers = np.arange(-6, 4, 0.125) + 0.0625, np.arange(-2, 3, 0.05) + 0.025
    clipped, cell_of = np.unique(powers.clip(1e-9, 1), return_inverse=True)
    rest = np.r_[0, np.exp([-1, -1, -1, -1]), 1, 1, np.exp(-1)]
    likelihoods = [
        [plain_log_likelihood(x, y, np.arange(6), np.r_[power, noise, rest]) for power in clipped]
        for noise in np.exp(log_noises)
    ]
    posterior = np.exp(likelihoods)[:, cell_of] * np.outer(
        stats.norm.pdf(log_noises, -1), stats.norm.pdf(powers, 0.6, 0.5)
    )
    posterior /= posterior.sum()

    for log_noise in (-3, -2.5, -2, -1.5, -1, 0, 4):
        for power in (1e-8, 0.25, 0.5, 0.75, 1 - 1e-8, 3):
            sampled = np.mean((np.log(draws[:, NOISE]) < log_noise) & (draws[:, TARGET_POWER] < power))
            assert sampled == pytest.approx(posterior[log_noises < log_noise][:, powers < power].sum(), abs=0.015)


def test_herded_rows_have_a_closer_mean_than_random_ones():
    features = np.random.default_rng(0).normal(size=(128, 4))
    chosen = herd(features, np.split(np.arange(128), 32))
    assert (chosen // 4).tolist() == list(range(32))
    assert np.abs(scale(features)[chosen].mean(axis=0)).max() < 0.04  # random rows are off by 0.15


def test_the_sampler_shares_scatter_between_noise_and_detail_as_quadrature_does():
    random = np.random.default_rng(1)
    x, y = np.linspace(-1, 1, 12)[:, None], random.normal(size=12)
    fixed = {"linear": (-1.0, 0), "quadratic": (-1.0, 0), "squares": (-1.0, 0), "inverse_length": (4.0, 0)}
    hyperpriors = Hyperpriors(**fixed, inverse_length_per_input=0, relevance=0, relevance_coupling=0)
    draws = np.vstack([sample_gaussian_process(x, y, np.arange(1), hyperpriors, seed=k).draws for k in range(100)])

    logs, trend = np.arange(-14, 4, 0.25) + 0.125, np.exp(-1)
    posterior = np.outer(stats.norm.pdf(logs, *hyperpriors.noise), stats.norm.pdf(logs, *hyperpriors.rbf))
    for place in np.ndindex(posterior.shape):
        noise, rbf = np.exp(logs[list(place)])
        covariance = plain_covariance(scale(x), np.array([1, noise, 0, trend, trend, rbf, trend, 1, 1, np.exp(4)]))
        lower = np.linalg.cholesky(covariance + noise * np.eye(12))
        posterior[place] *= np.exp(-np.sum(np.linalg.solve(lower, (y - y.mean()) / y.std()) ** 2) / 2)
        posterior[place] /= lower.diagonal().prod()
    for log_noise in (-6, -3, -1):
        expected = posterior[logs < log_noise].sum() / posterior.sum()
        assert np.mean(np.log(draws[:, NOISE]) < log_noise) == pytest.approx(expected, abs=0.03)


def test_one_draw_predicts_as_its_gaussian_process():
    random = np.random.default_rng(0)
    settings, new, targets = random.normal(size=(8, 2)), random.normal(size=(3, 2)), random.normal(size=11)
    setting_of, draw = np.r_[np.arange(8), 0, 0, 5], random.uniform(0.1, 1, SHARED + 6)
    rows = (np.r_[settings[setting_of], new] - settings.mean(axis=0)) / settings.std(axis=0)
    covariance = plain_covariance(rows, draw) + draw[1] * np.eye(14)
    gain = np.linalg.solve(covariance[:11, :11], covariance[:11, 11:]).T
    deviation = np.sqrt(np.diag(covariance[11:, 11:] - gain @ covariance[:11, 11:])) * targets.std()
    middle, low, high = SampledGaussianProcess(settings, targets, setting_of, draw[None], np.arange(0)).predict(
        new, with_interval=True
    )
    assert middle == pytest.approx(targets.mean() + gain @ (targets - targets.mean()))
    assert high - low == pytest.approx(2 * 1.645 * deviation, rel=0.01)


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_inducing_points_predict_as_every_setting_does(monkeypatch, noise):
    random = np.random.default_rng(0)
    X, new = random.uniform(1, 2, (2, 600, 3))
    y = X[:, 0] ** 2 / X[:, 1] + 0.3 * np.sin(4 * X[:, 2]) + random.normal(0, noise, len(X))
    exact = sample_gaussian_process(X, y, np.arange(3), DEFAULT_HYPERPRIORS, seed=0)
    expected = exact.predict(new, with_interval=True)
    monkeypatch.setattr(gp_sampling, "_MOST_EXACT", 0)
    difference = replace(exact).predict(new, with_interval=True) - expected
    assert np.abs(difference).max() < 0.05 * np.mean(expected[2] - expected[1]) + 1e-4
