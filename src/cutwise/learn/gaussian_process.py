"""Gaussian-process regression, with a kernel that is a sum of linear and RBF terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Term:
    """`variance * (a . b)` or `variance * exp(-|a - b|^2 / 2)`, a and b being inputs times `scales`."""

    shape: Literal["linear", "rbf"]
    variance: float
    scales: np.ndarray  # for each input; 0 leaves it out

    @cached_property
    def _used(self) -> np.ndarray:
        return np.flatnonzero(self.scales)

    def place(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scaled inputs, and half their squared lengths."""
        points = inputs[:, self._used] * self.scales[self._used]
        return points, np.einsum("ij,ij->i", points, points) / 2

    def between(self, first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        covariance = first[0] @ second[0].T
        if self.shape == "rbf":
            covariance -= first[1][:, None]
            covariance -= second[1]
            np.exp(np.minimum(covariance, 0, out=covariance), out=covariance)
        covariance *= self.variance
        return covariance


@dataclass(frozen=True)
class Prior:
    """A kernel, and the inputs that it is trained on."""

    constant: float  # variance
    terms: tuple[Term, ...]
    inputs: np.ndarray  # (rows, inputs)

    def __post_init__(self) -> None:
        if self.inputs.ndim != 2 or any(term.scales.shape != self.inputs.shape[1:] for term in self.terms):
            raise ValueError("a kernel does not fit its inputs")

    @cached_property
    def _placed(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [term.place(self.inputs) for term in self.terms]

    def covariance(self, inputs: np.ndarray) -> np.ndarray:
        """(rows given, training rows)."""
        total = np.full((len(inputs), len(self.inputs)), self.constant)
        for term, placed in zip(self.terms, self._placed, strict=True):
            total += term.between(term.place(inputs), placed)
        return total

    def fit(self, targets: np.ndarray, noise: np.ndarray) -> "GaussianProcess":
        """`noise` is the covariance of the training rows' errors, which rows of one group may share."""
        from scipy.linalg import cho_factor, cho_solve  # prediction does without SciPy

        factor = cho_factor(self.covariance(self.inputs) + noise, overwrite_a=True, check_finite=False)
        return GaussianProcess(self, cho_solve(factor, targets, check_finite=False))


@dataclass(frozen=True)
class GaussianProcess:
    prior: Prior
    weights: np.ndarray  # for each training row

    def __post_init__(self) -> None:
        if self.weights.shape != self.prior.inputs.shape[:1]:
            raise ValueError("a Gaussian process does not fit its inputs")

    def mean(self, inputs: np.ndarray) -> np.ndarray:
        return self.prior.covariance(inputs) @ self.weights
