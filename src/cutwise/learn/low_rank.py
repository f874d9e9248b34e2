"""A Gaussian process on many rows, through the few that span its kernel. Time grows only in step with the rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from cutwise.learn.gaussian_process import Posterior, Prior

_MOST_ANCHORS, _BLOCK = 1500, 1024
_OF_NOISE, _ROUNDING = 0.01, 1e-12  # variance that the anchors may leave unexplained


@dataclass(frozen=True)
class LowRankPosteriors:
    """As `Posterior` is for several processes, each with anchors of its own."""

    each: list[Posterior]

    @property
    def surprise(self) -> np.ndarray:
        return np.array([own.surprise for own in self.each])

    def predict(self, inputs: np.ndarray, *, with_variance: bool) -> tuple[np.ndarray, np.ndarray | None]:
        results = (own.predict(rows, with_variance=with_variance) for own, rows in zip(self.each, inputs, strict=True))
        means, variances = zip(*results, strict=True)
        return np.array(means), np.array(variances) if with_variance else None


def low_rank_posteriors(priors: Prior, targets: np.ndarray, noise: np.ndarray) -> LowRankPosteriors:
    """Every array has a leading axis, for the processes."""
    return LowRankPosteriors([_posterior(priors.only(k), targets[k], noise[k]) for k in range(len(targets))])


def _posterior(prior: Prior, targets: np.ndarray, noise: np.ndarray) -> Posterior:
    """Snelson and Ghahramani's approximation: what the anchors miss of a row's variance counts as its noise."""
    anchored, root = _anchored(prior, float(noise.min()))
    precision, pull, squares = np.eye(len(root)), np.zeros(len(root)), 0.0
    for block in (slice(start, start + _BLOCK) for start in range(0, len(targets), _BLOCK)):
        rows = prior.inputs[block]
        seen = solve_triangular(root, anchored.covariance(rows).T, trans="T", overwrite_b=True, check_finite=False)
        missed = np.maximum(prior.variance(rows) - np.einsum("ij,ij->j", seen, seen), 0)
        deviations = np.sqrt(noise[block] + missed)
        seen /= deviations
        precision += seen @ seen.T
        pull += seen @ (targets[block] / deviations)
        squares += np.sum((targets[block] / deviations) ** 2)
    factor, whitening = cholesky(precision, overwrite_a=True, check_finite=False), lapack.dtrtri(root)[0]
    shares, doubt = cho_solve((factor, False), pull), solve_triangular(factor, whitening.T, trans="T").T
    surprise = (squares - pull @ shares) / len(targets)
    return Posterior(anchored, solve_triangular(root, shares)[:, None], surprise, whitening, doubt)


def _anchored(prior: Prior, noise: float) -> tuple[Prior, np.ndarray]:
    """The prior on its anchors alone, by pivoted Cholesky among random rows, and their covariance's upper factor."""
    offered = replace(prior, inputs=np.random.default_rng(0).permutation(prior.inputs)[:_MOST_ANCHORS])
    covariance = offered.add_lower(np.zeros((len(offered.inputs),) * 2))
    enough = max(_OF_NOISE * noise, _ROUNDING * covariance.diagonal().max())
    factor, order, rank, _ = lapack.dpstrf(covariance.T, tol=enough, overwrite_a=True)
    return replace(prior, inputs=offered.inputs[order[:rank] - 1]), np.asfortranarray(np.triu(factor[:rank, :rank]))
