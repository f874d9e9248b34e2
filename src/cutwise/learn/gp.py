"""Gaussian-process regression: kernels, the exact posterior, and a sparse posterior for many rows.

Arrays may have a leading axis, to hold many Gaussian processes at once.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, chapter 2.
Snelson and Ghahramani (2006), Sparse Gaussian processes using pseudo-inputs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

ScaledInputs = tuple[np.ndarray, np.ndarray]  # the inputs over their length scales, and half their squared norms

# Rows at a time, so that their covariances stay in the processor's cache.
_BLOCK, _MEAN_BLOCK, _SPARSE_BLOCK = 96, 48, 1024
_MOST_WITHOUT_SCIPY = 200  # rows: up to here, NumPy's general inverse costs less than importing a triangular one
_MOST_INDUCING_POINTS = 1500
_SHARE_OF_NOISE, _ROUNDING = 0.01, 1e-12  # the variance that the inducing points may leave unexplained


@dataclass(frozen=True)
class KernelTerm:
    """A linear kernel `variance * a . b` or an RBF kernel `variance * exp(-|a - b|^2 / 2)`, on scaled inputs."""

    kind: Literal["linear", "rbf"]
    variance: float
    inverse_length_scales: np.ndarray  # the inverse length scale of each input; 0 leaves the input out

    @cached_property
    def used(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs that are not left out, and their inverse length scales."""
        scales = self.inverse_length_scales
        used = np.flatnonzero(scales.reshape(-1, scales.shape[-1]).any(axis=0))
        return used, scales[..., used]

    def scale(self, inputs: np.ndarray) -> ScaledInputs:
        used, scales = self.used
        points = inputs[..., used] * scales
        return points, _squared_norms(points) / 2

    def covariance(self, first: ScaledInputs, second: ScaledInputs) -> np.ndarray:
        covariance = first[0] @ second[0].mT
        if self.kind == "rbf":
            covariance -= first[1][..., None]
            covariance -= second[1][..., None, :]
            np.exp(np.minimum(covariance, 0, out=covariance), out=covariance)
        covariance *= self.variance
        return covariance

    def diagonal(self, inputs: np.ndarray) -> np.ndarray | float:
        """The covariance of each row with itself, as a column."""
        return self.variance * (2 * self.scale(inputs)[1][..., None] if self.kind == "linear" else 1.0)


@dataclass(frozen=True)
class Prior:
    """A Gaussian process before it has seen targets: its training inputs, and a constant plus terms as its kernel."""

    constant: float  # the variance of the constant
    terms: tuple[KernelTerm, ...]
    inputs: np.ndarray  # (rows, inputs)

    def __post_init__(self) -> None:
        if self.inputs.ndim < 2 or any(
            term.inverse_length_scales.shape[-1:] != self.inputs.shape[-1:] for term in self.terms
        ):
            raise ValueError("a kernel does not match its inputs")

    @cached_property
    def scaled_terms(self) -> list[tuple[KernelTerm, ScaledInputs]]:
        return [(term, term.scale(self.inputs)) for term in self.terms]

    def add_kernel(self, total: np.ndarray, parts: Iterable[np.ndarray | float]) -> np.ndarray:
        """Add the kernel to `total`, given the value of each term. A subclass may combine the terms in another way."""
        total += self.constant
        for part in parts:
            total += part
        return total

    def covariance(self, inputs: np.ndarray) -> np.ndarray:
        """The covariance of these rows with the training rows, of shape (rows, training rows)."""
        parts = (term.covariance(term.scale(inputs), training) for term, training in self.scaled_terms)
        return self.add_kernel(np.zeros((*inputs.shape[:-1], self.inputs.shape[-2])), parts)

    def variance(self, inputs: np.ndarray) -> np.ndarray:
        parts = (term.diagonal(inputs) for term in self.terms)
        return self.add_kernel(np.zeros((*inputs.shape[:-1], 1)), parts)[..., 0]

    def add_lower(self, total: np.ndarray) -> np.ndarray:
        """Add the covariance of the training rows to the lower triangle, which is all that a factorisation reads."""
        for start in range(0, total.shape[-1], _BLOCK):
            rows, end = slice(start, start + _BLOCK), start + _BLOCK
            parts = (
                term.covariance((points[..., rows, :], norms[..., rows]), (points[..., :end, :], norms[..., :end]))
                for term, (points, norms) in self.scaled_terms
            )
            self.add_kernel(total[..., rows, :end], parts)
        return total

    def condition(self, targets: np.ndarray, noise: np.ndarray) -> tuple["GaussianProcess", float]:
        """Condition on targets whose errors have the covariance matrix `noise`, which is overwritten.

        Also gives the log marginal likelihood, less a constant, at the best common factor on all the variances.
        """
        from scipy.linalg import cho_factor, cho_solve  # prediction does not need SciPy

        factor = cho_factor(self.add_lower(noise).T, overwrite_a=True, check_finite=False)
        weights = cho_solve(factor, targets, check_finite=False)
        variance_scale = max(targets @ weights / len(targets), _ROUNDING)
        log_probability = -len(targets) / 2 * np.log(variance_scale) - np.log(factor[0].diagonal()).sum()
        return GaussianProcess(self, weights), float(log_probability)


@dataclass(frozen=True)
class GaussianProcess:
    """The posterior mean alone, which is small enough to store."""

    prior: Prior
    weights: np.ndarray  # for each training row

    def __post_init__(self) -> None:
        if self.weights.shape != self.prior.inputs.shape[:1]:
            raise ValueError("a Gaussian process does not match its inputs")


class WeightedMean:
    """A weighted sum of the means of several processes, which each have their own inputs.

    The linear terms add up to one linear function. All RBF terms are computed in one product, as `exp(a . b)` on
    points that are extended so that `a . b` is minus half their squared distance.
    """

    def __init__(self, processes: Sequence[GaussianProcess], shares: np.ndarray) -> None:
        self._constant, self._slopes = 0.0, np.zeros((len(processes), processes[0].prior.inputs.shape[1], 1))
        rbfs = []
        for k, (process, share) in enumerate(zip(processes, shares, strict=True)):
            prior, weights = process.prior, share * process.weights
            self._constant += prior.constant * weights.sum()
            for term in prior.terms:
                if term.kind == "linear":
                    self._slopes[k, :, 0] += term.variance * term.inverse_length_scales**2 * (weights @ prior.inputs)
                else:
                    rbfs.append((k, *term.used, prior.inputs, term.variance * weights))
        width = max((len(used) for _, used, *_ in rbfs), default=0) + 2
        height = max(len(process.weights) for process in processes)
        # Smaller terms are padded with zeros.
        self._process_of, self._used = np.zeros((len(rbfs), 1), int), np.zeros((len(rbfs), width), int)
        self._scales, self._training = np.zeros((len(rbfs), width, 1)), np.zeros((len(rbfs), height, width))
        self._weights = np.zeros((len(rbfs), height))
        for term_index, (k, used, scales, inputs, weights) in enumerate(rbfs):
            own, rows = (term_index, slice(len(used))), (term_index, slice(len(inputs)))
            self._process_of[term_index], self._used[own], self._scales[*own, 0] = k, used, scales
            self._training[*rows, : len(used)], self._weights[rows] = inputs[:, used] * scales, weights
        self._training[..., -1] = _squared_norms(self._training) / -2
        self._training[..., -2] = -0.5

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """One value for each row, from inputs of shape (processes, rows, inputs)."""
        points = inputs[self._process_of, :, self._used] * self._scales  # (terms, their inputs, rows)
        points[:, -2] = np.vecdot(points.mT, points.mT)
        points[:, -1] = 1
        mean = np.add.reduce(inputs @ self._slopes)[:, 0] + self._constant
        for start in range(0, len(mean), _MEAN_BLOCK):
            exponents = self._training @ points[..., start : start + _MEAN_BLOCK]
            covariances = np.exp(exponents, out=exponents).reshape(-1, exponents.shape[-1])
            mean[start : start + _MEAN_BLOCK] += self._weights.ravel() @ covariances
        return mean


@dataclass(frozen=True)
class Posterior:
    """The posterior mean and variance. In a sparse posterior, the prior's inputs are the inducing points."""

    prior: Prior
    weights: np.ndarray  # (training rows, 1)
    variance_scale: np.ndarray  # the factor on all variances that maximises the likelihood of the targets
    whitening: np.ndarray  # W, where W W' is the inverse of the training rows' covariance
    inducing_factor: np.ndarray | None = None  # F, where F F' is the posterior covariance of sparse weights

    def predict(self, inputs: np.ndarray, *, with_variance: bool) -> np.ndarray:
        """The mean at each row, stacked with the variance of the function (without noise) if that is asked for."""
        covariance = self.prior.covariance(inputs)
        means = (covariance @ self.weights)[..., 0]
        if not with_variance:
            return means[None]
        variances = np.maximum(self.prior.variance(inputs) - _squared_norms(covariance @ self.whitening), 0)
        if self.inducing_factor is not None:
            variances += _squared_norms(covariance @ self.inducing_factor)
        return np.array([means, variances])


@dataclass(frozen=True)
class PosteriorStack:
    """Posteriors with different inducing points, which act as one `Posterior` with a leading axis."""

    posteriors: list[Posterior]

    @property
    def variance_scale(self) -> np.ndarray:
        return np.array([posterior.variance_scale for posterior in self.posteriors])

    def predict(self, inputs: np.ndarray, *, with_variance: bool) -> np.ndarray:
        pairs = zip(self.posteriors, inputs, strict=True)
        return np.stack([posterior.predict(rows, with_variance=with_variance) for posterior, rows in pairs], axis=1)


def exact_posterior(prior: Prior, targets: np.ndarray, noise: np.ndarray) -> Posterior:
    """Condition on targets whose errors are independent, with the variances `noise`."""
    lower = np.linalg.cholesky(prior.add_lower(noise[..., None] * np.eye(noise.shape[-1])))
    if lower.shape[-1] <= _MOST_WITHOUT_SCIPY:
        whitening = np.linalg.inv(lower).mT
    else:
        from scipy.linalg import lapack

        whitening = np.reshape([lapack.dtrtri(one.T)[0] for one in lower.reshape(-1, *lower.shape[-2:])], lower.shape)
    whitened = whitening.mT @ targets[..., None]
    return Posterior(prior, whitening @ whitened, np.mean(whitened**2, axis=(-2, -1)), whitening)


def sparse_posterior(prior: Prior, targets: np.ndarray, noise: np.ndarray) -> Posterior:
    """The FITC approximation of `exact_posterior`, for one process. Its time grows linearly with the rows.

    The part of a row's variance that the inducing points do not explain is added to the row's noise.
    """
    from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

    inducing, upper = _inducing_points(prior, float(noise.min()))
    precision, information, squares = np.eye(len(upper)), np.zeros(len(upper)), 0.0
    for block in (slice(start, start + _SPARSE_BLOCK) for start in range(0, len(targets), _SPARSE_BLOCK)):
        rows = prior.inputs[block]
        features = solve_triangular(upper, inducing.covariance(rows).T, trans="T", overwrite_b=True, check_finite=False)
        deviations = np.sqrt(noise[block] + np.maximum(prior.variance(rows) - _squared_norms(features.T), 0))
        features /= deviations
        precision += features @ features.T
        information += features @ (targets[block] / deviations)
        squares += np.sum((targets[block] / deviations) ** 2)
    factor, whitening = cholesky(precision, overwrite_a=True, check_finite=False), lapack.dtrtri(upper)[0]
    mean, inducing_factor = cho_solve((factor, False), information), solve_triangular(factor, whitening.T, trans="T").T
    variance_scale = (squares - information @ mean) / len(targets)
    return Posterior(inducing, solve_triangular(upper, mean)[:, None], variance_scale, whitening, inducing_factor)


def _inducing_points(prior: Prior, noise: float) -> tuple[Prior, np.ndarray]:
    """The prior on rows chosen by pivoted Cholesky from a random subset, and the upper factor of their covariance."""
    from scipy.linalg import lapack

    subset = replace(prior, inputs=np.random.default_rng(0).permutation(prior.inputs)[:_MOST_INDUCING_POINTS])
    covariance = subset.add_lower(np.zeros((len(subset.inputs),) * 2))
    tolerance = max(_SHARE_OF_NOISE * noise, _ROUNDING * covariance.diagonal().max())
    factor, order, rank, _ = lapack.dpstrf(covariance.T, tol=tolerance, overwrite_a=True)
    return replace(prior, inputs=subset.inputs[order[:rank] - 1]), np.asfortranarray(np.triu(factor[:rank, :rank]))


def _squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("...j,...j->...", rows, rows)
