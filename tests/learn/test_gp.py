"""Gaussian processes against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct

from cutwise.learn.gp import KernelTerm, Prior, WeightedMean, exact_posterior, sparse_posterior


def mean_of(process, rows):
    return WeightedMean([process], np.ones(1))(rows[None])


def test_a_weighted_mean_adds_up_processes_of_different_sizes():
    random, shares = np.random.default_rng(0), np.array([0.3, 0.7])
    processes, new = [], random.normal(size=(2, 130, 3))
    for rows, scales in ((9, [[1, 0, 0], [0.5, 2, 1]]), (14, [[0, 0.7, 0.2]])):
        terms = [KernelTerm(kind, 0.6, np.array(own, float)) for own in scales for kind in ("rbf", "linear")]
        prior = Prior(1.5, tuple(terms), random.normal(size=(rows, 3)))
        processes.append(prior.condition(random.normal(size=rows), 0.1 * np.eye(rows))[0])
    means = [process.prior.covariance(rows) @ process.weights for process, rows in zip(processes, new, strict=True)]
    assert WeightedMean(processes, shares)(new) == pytest.approx(shares @ means, abs=1e-10)


@given(st.integers(0, 2**32 - 1), st.integers(1, 30), st.integers(1, 5))
def test_the_posterior_is_scikit_learns(seed, rows, inputs):
    random = np.random.default_rng(seed)
    X, y, new = random.normal(size=(rows, inputs)), random.normal(size=rows), random.normal(0, 3, (7, inputs))
    lengths, noise = random.uniform(0.3, 3, inputs), random.uniform(0.01, 1, rows)
    terms = KernelTerm("linear", 0.7, np.ones(inputs)), KernelTerm("rbf", 1.5, 1 / lengths)
    kernel = ConstantKernel(2.0) + 0.7 * DotProduct(0) + 1.5 * RBF(lengths)
    expected = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None)
    with np.errstate(divide="ignore"):
        expected.fit(X, y)
    prior, (mean, deviation) = Prior(2.0, terms, X), expected.predict(new, return_std=True)
    assert mean_of(prior.condition(y, np.diag(noise))[0], new) == pytest.approx(mean, abs=1e-8)
    moments = exact_posterior(prior, y, noise).predict(new, with_variance=True)
    assert moments == pytest.approx(np.array([mean, deviation**2]), abs=1e-8)


def test_the_sparse_posterior_of_a_linear_kernel_is_bayesian_linear_regression():
    random = np.random.default_rng(0)
    X, new, noise = random.normal(size=(2000, 2)), random.normal(0, 3, (5, 2)), random.uniform(0.5, 2, 2000)
    y = 1 + X @ [2, -1] + random.normal(0, np.sqrt(noise))
    design, new_design = np.c_[np.ones(len(X)), X], np.c_[np.ones(len(new)), new]
    covariance = np.linalg.inv(np.diag(1 / np.array([2.0, 0.7, 0.7])) + design.T / noise @ design)
    expected = [new_design @ covariance @ (design.T @ (y / noise)), np.diag(new_design @ covariance @ new_design.T)]
    posterior = sparse_posterior(Prior(2.0, (KernelTerm("linear", 0.7, np.ones(2)),), X), y, noise)
    assert len(posterior.prior.inputs) == 3
    assert posterior.predict(new, with_variance=True) == pytest.approx(np.array(expected))


def test_a_groups_shared_error_counts_once():
    """Fifty rows that share one offset weigh as much as one row."""
    y, groups = np.r_[np.ones(50), 0.0], np.r_[np.zeros(50), 1]
    noise = (groups[:, None] == groups) + 1e-6 * np.eye(51)
    assert mean_of(Prior(1e4, (), np.zeros((51, 0))).condition(y, noise)[0], np.zeros((1, 0))) == pytest.approx(
        [0.5], abs=1e-3
    )


def test_the_log_marginal_likelihood_is_that_of_the_best_scaled_normal_distribution():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(20, 2)), random.normal(size=20)
    covariance = 1 + 2 * x @ x.T + 0.3 * np.eye(20)
    best = multivariate_normal(cov=covariance * (y @ np.linalg.solve(covariance, y)) / 20).logpdf(y)
    _, found = Prior(1.0, (KernelTerm("linear", 2.0, np.ones(2)),), x).condition(y, 0.3 * np.eye(20))
    assert found - 10 * (1 + np.log(2 * np.pi)) == pytest.approx(best)
