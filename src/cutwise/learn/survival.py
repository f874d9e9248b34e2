"""Distributions of lives, some of which are censored: Bayesian accelerated failure time models.

The log of a life is a linear function of the inputs, plus an error that makes the life Weibull or lognormal. Both
families, and several priors, are averaged by their marginal likelihood. The posterior is kept as weighted draws.

References
----------
Meeker and Escobar (1998), Statistical Methods for Reliability Data, chapters 8, 14 and 17.
Kaplan and Meier (1958), Nonparametric estimation from incomplete observations.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_DRAWS = 400
_SHAPE_POWER, _SHAPE_RATE = 0.3, 0.3  # a weak gamma prior on the shape
_USUAL_SHAPE = 3.3  # its median
_LOCATION_SPREAD = 10.0  # of the prior around the longest life, in units of the scatter; it matters with no failures
_PRIOR_SCALES = np.array([0.1, 0.3, 1.0, 3.0, 10.0])
_NEWTON_STEPS, _HALVINGS, _CONVERGED = 60, 30, 1e-7
_LARGEST_EXPONENT = 200.0


class Lives(NamedTuple):
    """A row for each unit."""

    logs: np.ndarray  # of its life, or of its age if it has not failed
    is_failure: np.ndarray
    inputs: np.ndarray  # (units, inputs), each near 0 on average


@dataclass(frozen=True)
class LifeDistribution:
    """Draws from the posterior. In each, `shape * (log life - location)` is a standard error of its family."""

    is_weibull: np.ndarray  # else lognormal, whose standard deviation is 1 / shape
    shapes: np.ndarray
    coefficients: np.ndarray  # (draws, 1 + inputs): of the location, from the intercept on
    weights: np.ndarray  # they add up to 1

    def __post_init__(self) -> None:
        shapes = {self.is_weibull.shape, self.shapes.shape, self.weights.shape, self.coefficients.shape[:-1]}
        if len(shapes) > 1 or self.is_weibull.dtype != bool or not (self.shapes.min() > 0 <= self.weights.min()):
            raise ValueError("the distribution of lives is damaged")

    def survival(self, log_ages: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """(draws, ages): the share of units with these `inputs` that outlive each age."""
        from scipy.special import ndtr

        errors = self.shapes[:, None] * (log_ages - self._locations(inputs)[:, None])
        errors[self.is_weibull] = np.exp(-np.exp(np.minimum(errors[self.is_weibull], _LARGEST_EXPONENT)))
        errors[~self.is_weibull] = ndtr(-errors[~self.is_weibull])
        return errors

    def log_quantiles(self, share: float, inputs: np.ndarray) -> np.ndarray:
        """For each draw, the log of the age by which this share of the units has failed."""
        from scipy.special import ndtri

        return (
            self._locations(inputs) + np.where(self.is_weibull, np.log(-np.log1p(-share)), ndtri(share)) / self.shapes
        )

    def bounds(self, values: np.ndarray, shares: list[float]) -> np.ndarray:
        """Quantiles over the posterior of `values`, which have a row for each draw."""
        return np.quantile(values, shares, axis=0, weights=self.weights, method="inverted_cdf")

    def _locations(self, inputs: np.ndarray) -> np.ndarray:
        return self.coefficients[:, 0] + self.coefficients[:, 1:] @ inputs


class Posterior:
    """Several models of the same lives. A model's point holds its coefficients times its shape, and then the shape.

    In these parameters the log posterior is concave, and close to quadratic even with few failures. Each model's prior
    is `shape^power * exp(-rate * shape - point' penalty point / 2)`. With no prior, its mode is the maximum likelihood.
    """

    def __init__(
        self, lives: Lives, is_weibull: np.ndarray, penalties: np.ndarray, power: float = 0.0, rate: float = 0.0
    ) -> None:
        self._rows = np.column_stack([-np.ones(len(lives.logs)), -lives.inputs, lives.logs])
        self._is_failure, self._is_weibull, self._penalties = lives.is_failure, is_weibull, penalties
        self._power, self._rate = power + int(lives.is_failure.sum()), rate

    def modes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each model: its best point, the log density there, and the negative Hessian. By Newton's method."""
        models, logs = np.arange(len(self._is_weibull)), self._rows[:, -1]
        points = np.zeros((len(models), self._rows.shape[1]))
        points[:, -1] = 1 / max(float(logs.std()), 1 / _USUAL_SHAPE)
        points[:, 0] = points[:, -1] * np.quantile(logs, 0.9)
        densities, slopes, curvatures = self.evaluate(points, models)
        for _ in range(_NEWTON_STEPS):
            gradients = slopes @ self._rows - np.matvec(self._penalties, points)
            gradients[:, -1] += self._power / points[:, -1] - self._rate
            hessians = self._rows.T * curvatures[:, None] @ self._rows + self._penalties
            hessians[:, -1, -1] += self._power / points[:, -1] ** 2
            steps = np.linalg.solve(hessians, gradients[..., None])[..., 0]
            if np.vecdot(steps, gradients).max() < _CONVERGED:
                break
            for _ in range(_HALVINGS):
                tried, slopes, curvatures = self.evaluate(points + steps, models)
                if not (is_worse := tried < densities - _CONVERGED).any():
                    break
                steps[is_worse] /= 2
            points, densities = points + steps, tried
        return points, densities, hessians

    def evaluate(self, points: np.ndarray, models: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log density at each point of its model; and each unit's slope and curvature in its own error."""
        errors, is_weibull, shapes = points @ self._rows.T, self._is_weibull[models], points[:, -1]
        terms = np.empty((3, *errors.shape))
        terms[:, is_weibull] = _weibull_terms(errors[is_weibull], self._is_failure)
        terms[:, ~is_weibull] = _lognormal_terms(errors[~is_weibull], self._is_failure)
        priors = self._power * np.log(np.maximum(shapes, 1e-300)) - self._rate * shapes
        priors -= np.vecdot(points, np.matvec(self._penalties[models], points)) / 2
        return np.where(shapes > 0, terms[0].sum(axis=1) + priors, -np.inf), terms[1], terms[2]


def _weibull_terms(errors: np.ndarray, is_failure: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    hazards = np.exp(np.minimum(errors, _LARGEST_EXPONENT))
    return is_failure * errors - hazards, is_failure - hazards, hazards


def _lognormal_terms(errors: np.ndarray, is_failure: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from scipy.special import log_ndtr

    logs, slopes, curvatures = -(errors**2 + np.log(2 * np.pi)) / 2, -errors, np.ones_like(errors)
    censored = errors[:, ~is_failure]
    survival = log_ndtr(-censored)
    hazards = np.exp(logs[:, ~is_failure] - survival)
    logs[:, ~is_failure], slopes[:, ~is_failure] = survival, -hazards
    curvatures[:, ~is_failure] = (hazards * (hazards - censored)).clip(0, 1)
    return logs, slopes, curvatures


def fit_distribution(lives: Lives, typical: np.ndarray, scales: np.ndarray) -> LifeDistribution:
    """The prior of each input's coefficient lies between 0 and its `typical` value, give or take some of its scale."""
    centre, count = float(lives.logs.max()), len(scales)
    prior_scales = _PRIOR_SCALES if count else np.ones(1)
    covariances = np.zeros((len(prior_scales), 1 + count, 1 + count))
    covariances[:, 0, 0] = _LOCATION_SPREAD**2
    spreads = prior_scales[:, None, None] ** 2 * np.diag(scales**2) + np.outer(typical, typical) / 4
    covariances[:, 1:, 1:] = _USUAL_SHAPE**2 * spreads
    departures = np.column_stack([np.eye(1 + count), -np.r_[0, typical / 2]])  # of a point from the prior's mean
    covariances, is_weibull = np.tile(covariances, (2, 1, 1)), np.repeat([True, False], len(prior_scales))
    penalties = departures.T @ np.linalg.inv(covariances) @ departures
    posterior = Posterior(lives._replace(logs=lives.logs - centre), is_weibull, penalties, _SHAPE_POWER, _SHAPE_RATE)
    modes, densities, hessians = posterior.modes()
    evidence = densities - (np.linalg.slogdet(hessians)[1] + np.linalg.slogdet(covariances)[1]) / 2

    # Importance sampling from the Laplace approximation, in mirrored pairs.
    shares = np.cumsum(np.exp(evidence - evidence.max()))
    models = np.searchsorted(shares, (np.arange(_DRAWS // 2) + 0.5) * 2 / _DRAWS * shares[-1]).repeat(2)
    normal = np.random.default_rng(0).standard_normal((_DRAWS // 2, 2 + count))
    normal = (normal[:, None] / normal.std(axis=0) * [[1], [-1]]).reshape(_DRAWS, -1)
    points = modes[models] + np.matvec(np.linalg.inv(np.linalg.cholesky(hessians)).mT[models], normal)
    ratios = posterior.evaluate(points, models)[0] - densities[models] + np.vecdot(normal, normal) / 2
    weights = np.exp(ratios - ratios.max())
    weights = np.minimum(weights, np.sqrt(_DRAWS) * weights.mean())  # so that no one draw decides
    kept = weights > 1e-6 * weights.max()
    coefficients = points[kept, :-1] / points[kept, -1:] + np.eye(1 + count)[0] * centre
    return LifeDistribution(
        is_weibull[models[kept]], points[kept, -1], coefficients, weights[kept] / weights[kept].sum()
    )


def kaplan_meier(ages: np.ndarray, is_failure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ages in order, and the estimated share of units that outlive each."""
    distinct, places, counts = np.unique(ages, return_inverse=True, return_counts=True)
    return distinct, np.cumprod(1 - np.bincount(places, is_failure) / np.cumsum(counts[::-1])[::-1])
