"""Gaussian-process regression, with a kernel that is a sum of terms.

Arrays may have a leading axis, to hold many processes at once.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

_BLOCK = 96  # rows whose covariances stay in cache
_MOST_WITHOUT_SCIPY = 200  # rows: up to here, NumPy's general inverse costs less than importing a triangular one


@dataclass(frozen=True)
class Term:
    """`variance` times `a . b`, its square, or `exp(-|a - b|^2 / 2)`, a and b being inputs times `scales`."""

    shape: Literal["linear", "quadratic", "rbf"]
    variance: float | np.ndarray
    scales: np.ndarray  # for each input; 0 leaves it out

    @cached_property
    def _used(self) -> np.ndarray:
        return np.flatnonzero(self.scales.reshape(-1, self.scales.shape[-1]).any(axis=0))

    def place(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scaled inputs, and half their squared lengths."""
        points = inputs[..., self._used] * self.scales[..., self._used]
        return points, _squared_lengths(points) / 2

    def between(self, first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        covariance = first[0] @ second[0].mT
        if self.shape == "quadratic":
            covariance *= covariance
        elif self.shape == "rbf":
            covariance -= first[1][..., None]
            covariance -= second[1][..., None, :]
            np.exp(np.minimum(covariance, 0, out=covariance), out=covariance)
        covariance *= self.variance
        return covariance

    def with_itself(self, placed: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return self.variance * (2 * placed[1][..., None]) ** {"rbf": 0, "linear": 1, "quadratic": 2}[self.shape]


@dataclass(frozen=True)
class Prior:
    """A kernel, and the inputs that it is trained on."""

    constant: float  # variance
    terms: tuple[Term, ...]
    inputs: np.ndarray  # (rows, inputs)

    def __post_init__(self) -> None:
        if self.inputs.ndim < 2 or any(term.scales.shape[-1:] != self.inputs.shape[-1:] for term in self.terms):
            raise ValueError("a kernel does not fit its inputs")

    @cached_property
    def _placed(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [term.place(self.inputs) for term in self.terms]

    def covariance(self, inputs: np.ndarray) -> np.ndarray:
        """(rows given, training rows)."""
        total = np.full((*inputs.shape[:-1], self.inputs.shape[-2]), self.constant)
        for term, placed in zip(self.terms, self._placed, strict=True):
            total += term.between(term.place(inputs), placed)
        return total

    def add_lower(self, total: np.ndarray) -> np.ndarray:
        """Add the training rows' own covariance to the lower triangle, which is all that a factorisation reads."""
        for start in range(0, total.shape[-1], _BLOCK):
            rows, end = slice(start, start + _BLOCK), start + _BLOCK
            block = total[..., rows, :end]
            block += self.constant
            for term, (points, halves) in zip(self.terms, self._placed, strict=True):
                block += term.between(
                    (points[..., rows, :], halves[..., rows]), (points[..., :end, :], halves[..., :end])
                )
        return total

    def variance(self, inputs: np.ndarray) -> np.ndarray:
        return self.constant + np.sum([term.with_itself(term.place(inputs)) for term in self.terms], axis=0)[..., 0]

    def only(self, process: int) -> "Prior":
        """One of several processes."""
        terms = (Term(own.shape, np.ravel(own.variance)[process], own.scales[process]) for own in self.terms)
        return Prior(self.constant, tuple(terms), self.inputs[process])

    def fit(self, targets: np.ndarray, noise: np.ndarray) -> "GaussianProcess":
        """`noise` is the covariance of the training rows' errors, which a group's rows may share. It is used up."""
        from scipy.linalg import cho_factor, cho_solve  # prediction does without SciPy

        factor = cho_factor(self.add_lower(noise).T, overwrite_a=True, check_finite=False)
        return GaussianProcess(self, cho_solve(factor, targets, check_finite=False))

    def posterior(self, targets: np.ndarray, noise: np.ndarray) -> "Posterior":
        """As `fit`, for rows whose errors are independent with variance `noise`, and able to give variances."""
        covariance = self.add_lower(noise[..., None] * np.eye(noise.shape[-1]))
        whitening = _whitening(covariance)
        whitened = whitening.mT @ targets[..., None]
        return Posterior(self, whitening @ whitened, np.mean(whitened**2, axis=(-2, -1)), whitening)


def _whitening(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the upper Cholesky factor."""
    lower = np.linalg.cholesky(covariance)
    if lower.shape[-1] <= _MOST_WITHOUT_SCIPY:
        return np.linalg.inv(lower).mT
    from scipy.linalg import lapack

    return np.reshape([lapack.dtrtri(own.T)[0] for own in lower.reshape(-1, *lower.shape[-2:])], lower.shape)


@dataclass(frozen=True)
class GaussianProcess:
    prior: Prior
    weights: np.ndarray  # for each training row

    def __post_init__(self) -> None:
        if self.weights.shape != self.prior.inputs.shape[:1]:
            raise ValueError("a Gaussian process does not fit its inputs")

    def mean(self, inputs: np.ndarray) -> np.ndarray:
        starts = range(0, max(len(inputs), 1), _BLOCK)
        return np.concatenate([self.prior.covariance(inputs[k : k + _BLOCK]) @ self.weights for k in starts])


@dataclass(frozen=True)
class Posterior:
    prior: Prior
    weights: np.ndarray  # (training rows, 1)
    surprise: np.ndarray  # the factor on every variance under which the targets are likeliest
    whitening: np.ndarray  # times its transpose, the inverse of the training rows' covariance
    doubt: np.ndarray | None = None  # as `whitening`, for the variance left where those rows only stand for others

    def predict(self, inputs: np.ndarray, *, with_variance: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean at each row, and the variance of the function there, noise apart."""
        covariance = self.prior.covariance(inputs)
        means = (covariance @ self.weights)[..., 0]
        if not with_variance:
            return means, None
        variances = np.maximum(self.prior.variance(inputs) - _squared_lengths(covariance @ self.whitening), 0)
        return means, variances if self.doubt is None else variances + _squared_lengths(covariance @ self.doubt)


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("...j,...j->...", rows, rows)
