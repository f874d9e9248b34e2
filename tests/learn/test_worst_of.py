import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from cutwise.learn.worst_of import sample_worst_of


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.integers(2, 12))
def test_one_member_is_bayesian_linear_regression(seed, rows):
    random, prior = np.random.default_rng(seed), (np.array([0.5, -1.0]), np.array([1.0, 2.0]))
    features, noise = random.normal(size=(rows, 2)), random.uniform(0.01, 0.1, rows)
    targets = features @ [1, -2] + np.sqrt(noise) * random.normal(size=rows)

    def posterior(kept):
        covariance = np.linalg.inv(features[kept].T / noise[kept] @ features[kept] + np.diag(prior[1] ** -2))
        return covariance @ (features[kept].T @ (targets / noise)[kept] + prior[0] / prior[1] ** 2), covariance

    found = sample_worst_of(features[None], noise[None], targets, prior, chains=2, seed=seed)
    for own, expected in zip(found, posterior(slice(None)), strict=False):
        assert own[0] == pytest.approx(expected, abs=1e-8)
    mean, covariance = posterior(slice(-1))
    deviation = np.sqrt(features[-1] @ covariance @ features[-1] + noise[-1])
    assert found.log_densities[-1] == pytest.approx(norm.logpdf(targets[-1], features[-1] @ mean, deviation), abs=1e-6)


def test_each_member_is_recovered_from_their_maximum():
    inputs = np.random.default_rng(0).normal(size=(4, 80))
    weights = np.array([[0, -1], [0.3, -1.2], [-0.4, -0.7], [0, -1.5]])
    features = np.stack([np.ones_like(inputs), inputs], axis=2)
    targets, prior = (features @ weights[..., None]).max(axis=0)[:, 0], (np.array([0.0, -1.0]), np.array([0.5, 0.5]))
    found = sample_worst_of(features, np.full(inputs.shape, 1e-4), targets, prior, chains=1, seed=0)
    assert found.weights == pytest.approx(weights, abs=0.02)
