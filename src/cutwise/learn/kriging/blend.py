"""Prediction by many Gaussian processes at once, one for each draw of the settings."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from cutwise.learn.gaussian_process import Posterior, Prior, Term
from cutwise.learn.intervals import COVERAGE
from cutwise.learn.kriging.draws import LINEAR, MISFIT, NOISE, QUADRATIC, SHARED, SMOOTH, TARGET_POWER
from cutwise.learn.scaling import Scaling

if TYPE_CHECKING:
    from cutwise.learn.low_rank import LowRankPosteriors

LOWEST_SHARE = 1e-3  # of the least value seen: a log input stops there, so that 0 has a prediction
LARGEST_LOG = 200.0
SAMPLED_SETTINGS = 120  # that the draws start from; every setting informs the predictions
_OUTCOMES = 480  # that stand for the blend's distribution
_BLOCK_VALUES, _FEWEST_IN_BLOCK = 2**16, 128
_MOST_EXACT = 1000  # settings


def as_logs(values: np.ndarray, can_warp: np.ndarray) -> np.ndarray:
    return np.log(values, out=values.astype(np.float64), where=can_warp)


@dataclass(frozen=True)
class _Warp:
    """Box-Cox for each draw, standardised on the training values: (rows, columns) to (draws, rows, columns)."""

    seen: np.ndarray
    powers: np.ndarray  # (draws, 1, columns)

    @cached_property
    def _lowest(self) -> np.ndarray:
        least = self.seen.min(axis=0)
        return np.where(least > 0, LOWEST_SHARE * least, -np.inf)

    @cached_property
    def _scaling(self) -> Scaling:
        bent = self._bent(self.seen)
        return Scaling(bent.mean(axis=1, keepdims=True), bent.std(axis=1, keepdims=True))

    def _bent(self, values: np.ndarray) -> np.ndarray:
        can_warp = self._lowest > 0
        logs = as_logs(np.maximum(values, self._lowest), can_warp)
        return np.where(can_warp, np.expm1(self.powers * (logs * can_warp)) / self.powers, values)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self._scaling(self._bent(values))

    def undo(self, warped: np.ndarray) -> np.ndarray:
        """For one column, which spreads over the last axis."""
        bent = self._scaling.undo(warped)
        if self._lowest[0] < 0:
            return bent
        return np.exp(np.minimum(np.log1p(np.maximum(self.powers * bent, 1e-12 - 1)) / self.powers, LARGEST_LOG))


_Parts = tuple[_Warp, _Warp, "Posterior | LowRankPosteriors"]


@dataclass(frozen=True)
class Blend:
    settings: np.ndarray  # (distinct settings, columns)
    targets: np.ndarray  # for each row
    setting_of: np.ndarray  # for each row
    draws: np.ndarray  # (draws, values): see draws.py

    def __post_init__(self) -> None:
        size, columns = self.settings.shape
        if self.draws.shape[1:] != (SHARED + 3 * columns,) or self.targets.shape != self.setting_of.shape:
            raise ValueError("a blend's parts do not fit together")
        if not np.array_equal(np.unique(self.setting_of), np.arange(size)) or not 0 < len(self.draws) <= _OUTCOMES:
            raise ValueError("a blend's rows do not fit its settings")

    @property
    def _parts(self) -> _Parts:
        # Not a cached_property, which before Python 3.12 makes every other blend's thread wait.
        if "parts" not in vars(self):
            vars(self)["parts"] = self._solve()
        return vars(self)["parts"]

    def _solve(self) -> _Parts:
        shared = self.draws[:, :SHARED].T[:, :, None, None]
        powers, trend, waviness = np.split(self.draws[:, None, SHARED:], 3, axis=2)
        inputs, target = _Warp(self.settings, powers), _Warp(self.targets[:, None], shared[TARGET_POWER])
        terms = (
            Term("linear", shared[LINEAR], np.sqrt(trend)),
            Term("quadratic", shared[QUADRATIC], np.sqrt(trend)),
            Term("rbf", shared[SMOOTH], np.sqrt(waviness)),
        )
        repeats = np.bincount(self.setting_of)
        means = np.array([np.bincount(self.setting_of, own[:, 0]) for own in target(target.seen)]) / repeats
        noise = shared[MISFIT, :, 0] + shared[NOISE, :, 0] / repeats
        prior = Prior(1.0, terms, inputs(self.settings))
        if len(self.settings) <= _MOST_EXACT:
            return inputs, target, prior.posterior(means, noise)
        from cutwise.learn.low_rank import low_rank_posteriors

        return inputs, target, low_rank_posteriors(prior, means, noise)

    @cached_property
    def _deviates(self) -> np.ndarray:
        """(draws, 1, each): evenly spaced normal quantiles, dealt out so that each draw's are symmetric."""
        count, normal = 2 * len(self.draws) * (_OUTCOMES // 2 // len(self.draws) or 1), NormalDist()
        lower = np.reshape([normal.inv_cdf((k + 0.5) / count) for k in range(count // 2)], (-1, len(self.draws))).T
        return np.concatenate([lower, -lower], axis=1)[:, None]

    def predict(self, rows: np.ndarray, *, with_interval: bool) -> np.ndarray:
        """(1 or 3, rows): the mean of the middle half of the draws' predictions, then the interval's ends."""
        block = max(_FEWEST_IN_BLOCK, _BLOCK_VALUES // (len(self.draws) * len(self.settings)))
        parts = [self._predict(rows[start : start + block], with_interval) for start in range(0, len(rows), block)]
        return np.concatenate(parts, axis=1)

    def bands(self, rows: np.ndarray) -> np.ndarray:
        """(3, draws, rows): each draw's prediction, then one deviation below and above it, noise apart."""
        inputs, target, posterior = self._parts
        means, variances = posterior.predict(inputs(rows), with_variance=True)
        assert variances is not None
        return target.undo(means[..., None] + np.sqrt(variances)[..., None] * [0, -1, 1]).transpose(2, 0, 1)

    def _predict(self, rows: np.ndarray, with_interval: bool) -> np.ndarray:
        inputs, target, posterior = self._parts
        means, variances = posterior.predict(inputs(rows), with_variance=with_interval)
        quarter = len(self.draws) // 4
        middle = np.sort(target.undo(means[..., None])[..., 0], axis=0)[quarter : len(self.draws) - quarter].mean(
            axis=0
        )
        if variances is None:
            return middle[None]
        deviations = np.sqrt(variances + (self.draws[:, NOISE] + self.draws[:, MISFIT])[:, None])
        if len(self.settings) > SAMPLED_SETTINGS:  # the draws saw only some, and the others may scatter more or less
            deviations *= np.sqrt(posterior.surprise.clip(0.25, 4))[:, None]
        outcomes = target.undo(means[..., None] + deviations[..., None] * self._deviates)
        ordered = np.sort(outcomes.transpose(1, 0, 2).reshape(len(rows), -1), axis=1)
        tail = int(ordered.shape[1] * (1 - COVERAGE) / 2)
        return np.array([middle, ordered[:, tail], ordered[:, -1 - tail]])
