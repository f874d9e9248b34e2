"""Linear least squares, with the classical prediction interval, which widens with a row's leverage.

Censored targets are fitted by maximum likelihood.

References
----------
Tobin (1958), Estimation of relationships for limited dependent variables.
Olsen (1978), Note on the uniqueness of the maximum likelihood estimator for the Tobit model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cutwise.learn.scaling import Scaling, fit_scaling
from cutwise.learn.validation import COVERAGE, t_quantile

_COLLINEAR = 1e-8  # a singular value below this share of the largest counts as zero
_NEWTON_STEPS, _HALVINGS = 100, 40
_RIDGE = 1e-10  # keeps the maximum finite if the exact targets fit perfectly, or leave a coefficient free


@dataclass(frozen=True)
class PredictionInterval:
    """A 90 % interval with the half-width `sqrt(base_square + |scaled row @ directions|^2)`."""

    scaling: Scaling
    directions: np.ndarray
    base_square: float  # the squared half-width at the offset of the scaling, where it is least
    degrees_of_freedom: int

    def __post_init__(self) -> None:
        if self.directions.shape != 2 * self.scaling.offset.shape or self.degrees_of_freedom < 1:
            raise ValueError("an interval does not match its inputs")

    def around(self, predicted: np.ndarray, rows: np.ndarray, level: float = COVERAGE) -> np.ndarray:
        """The predictions, the low ends and the high ends, of shape (3, rows)."""
        half_width = np.sqrt(self.base_square + ((self.scaling(rows) @ self.directions) ** 2).sum(axis=1))
        half_width *= self.widening(level)
        return np.array([predicted, predicted - half_width, predicted + half_width])

    def widening(self, level: float) -> float:
        """The width at this level over the width at 90 %."""
        if level == COVERAGE:
            return 1.0
        wanted, own = (t_quantile(self.degrees_of_freedom, (1 + share) / 2) for share in (level, COVERAGE))
        return wanted / own


class DesignMatrix:
    """The rows of a regression with an intercept, factorised by SVD. Collinear columns share their effect."""

    def __init__(self, rows: np.ndarray) -> None:
        self._scaling, self._count, columns = fit_scaling(rows, "standard"), len(rows), rows.shape[1]
        # Rows of zeros change no result, but they make the SVD return an axis for every column.
        padded = np.concatenate([self._scaling(rows), np.zeros((max(columns - len(rows), 0), columns))])
        scores, self._singular, self._axes = np.linalg.svd(padded, full_matrices=False)
        self._is_spanned = self._singular > _COLLINEAR * self._singular.max(initial=0)
        self._scores = scores[: len(rows), self._is_spanned]
        self.rank = 1 + int(self._is_spanned.sum())

    @property
    def leverages(self) -> np.ndarray:
        """The weight of each row's target in its own fitted value. At 1, the other rows say nothing about it."""
        return 1 / self._count + (self._scores**2).sum(axis=1)

    def solve(self, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """The intercept, and a coefficient for each column."""
        along_axes = (targets - targets.mean()) @ self._scores / self._singular[self._is_spanned]
        coefficients = along_axes @ self._axes[self._is_spanned] / self._scaling.scale
        return float(targets.mean() - coefficients @ self._scaling.offset), coefficients

    def interval(self, residual_std: float, degrees_of_freedom: int, targets: np.ndarray) -> PredictionInterval:
        """In a direction that the rows do not span, the slope is as uncertain as the targets' standard deviation."""
        slope_stds = np.full(len(self._singular), targets.std())
        np.divide(residual_std, self._singular, out=slope_stds, where=self._is_spanned)
        quantile = t_quantile(degrees_of_freedom, (1 + COVERAGE) / 2)
        base_square = (quantile * residual_std) ** 2 * (1 + 1 / self._count)
        directions = quantile * slope_stds * self._axes.T
        return PredictionInterval(self._scaling, directions, float(base_square), degrees_of_freedom)

    def solve_censored(
        self, targets: np.ndarray, censoring: np.ndarray, degrees_of_freedom: int
    ) -> tuple[float, np.ndarray, PredictionInterval]:
        """The intercept, the coefficients and the interval, if some targets are lower (1) or upper (-1) bounds.

        As in least squares, the variance is raised by the ratio of the exact targets to their `degrees_of_freedom`.
        """
        unit, root = float(targets.std()) or 1.0, np.sqrt(self._count)
        basis = np.column_stack([np.ones(self._count), root * self._scores])
        weights, deviation, covariance, _ = tobit(basis, (targets - targets.mean()) / unit, censoring)
        to_slopes = self._axes[self._is_spanned].T * root / self._singular[self._is_spanned]
        coefficients = unit * to_slopes @ weights[1:] / self._scaling.scale
        intercept = targets.mean() + unit * weights[0] - coefficients @ self._scaling.offset

        quantile = t_quantile(degrees_of_freedom, (1 + COVERAGE) / 2)
        widening = quantile * unit * np.sqrt(max(np.sum(censoring == 0) / degrees_of_freedom, 1))
        # Censored rows say less, so the interval is narrowest at some distance from the mean of the rows.
        centre = -np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
        base_square = widening**2 * (deviation**2 + max(covariance[0, 0] + centre @ covariance[1:, 0], 0))
        offset = self._scaling.inverse(centre * self._singular[self._is_spanned] / root @ self._axes[self._is_spanned])
        variances, axes = np.linalg.eigh(covariance[1:, 1:])
        spanned = widening * to_slopes @ axes * np.sqrt(np.maximum(variances, 0))
        directions = np.hstack([spanned, quantile * unit * self._axes[~self._is_spanned].T])
        scaling = Scaling(offset, self._scaling.scale)
        interval = PredictionInterval(scaling, directions, float(base_square), degrees_of_freedom)
        return float(intercept), coefficients, interval


class TobitFit(NamedTuple):
    weights: np.ndarray
    deviation: float
    covariance: np.ndarray  # of the weights
    log_likelihood: float  # up to a constant


def normal_hazard(scores: np.ndarray) -> np.ndarray:
    """The mean of a standard normal variable that is known to lie above each score."""
    from scipy.special import erfcx

    return np.sqrt(2 / np.pi) / erfcx(scores / np.sqrt(2))


def tobit(basis: np.ndarray, targets: np.ndarray, censoring: np.ndarray) -> TobitFit:
    """The maximum likelihood fit of censored targets. The basis and the targets should be near 1 in size.

    Newton's method works on the weights over the deviation, and 1 over the deviation. In these, the loss is convex.
    """
    from scipy.special import log_ndtr

    is_exact = censoring == 0
    rows = np.column_stack([basis, -targets]) * np.where(is_exact, 1, censoring)[:, None]
    exact, bounds, count = rows[is_exact], rows[~is_exact], max(int(is_exact.sum()), 1)
    quadratic, last = exact.T @ exact + _RIDGE * np.eye(rows.shape[1]), np.eye(rows.shape[1])[-1]

    def loss(point: np.ndarray) -> float:
        if point[-1] <= 0:
            return np.inf
        squares = np.sum((exact @ point) ** 2) + _RIDGE * point @ point
        return float(squares / 2 - count * np.log(point[-1]) - log_ndtr(bounds @ point).sum())

    point = last
    for _ in range(_NEWTON_STEPS):
        scores = bounds @ point
        hazards = normal_hazard(-scores)
        gradient = quadratic @ point - hazards @ bounds - count / point[-1] * last
        curvatures = np.clip(hazards * (hazards + scores), 0, 1)
        hessian = quadratic + bounds.T * curvatures @ bounds + np.diag(count / point[-1] ** 2 * last)
        step, current = np.linalg.solve(hessian, gradient), loss(point)
        tries = (point - step / 2**k for k in range(_HALVINGS))
        better = next((tried for tried in tries if loss(tried) < current), None)
        if better is None:
            break
        point = better
    weights = point[:-1] / point[-1]
    jacobian = np.column_stack([np.eye(len(weights)), -weights]) / point[-1]
    return TobitFit(weights, float(1 / point[-1]), jacobian @ np.linalg.solve(hessian, jacobian.T), -loss(point))
