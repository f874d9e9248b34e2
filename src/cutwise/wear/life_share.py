"""What the signals say of the share of its life that a tool has used, learned from how the training tools ended.

Each training cut is labelled with the square of that share, and the wear regression is fitted to the labels without the
tool's age. Its errors on held-out tools then give the likelihood of each possible life.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cutwise.wear.cut import Cut, TrainingSet
from cutwise.wear.health import SensorChecks
from cutwise.wear.lifetime import Lifetime, SurvivalCurve
from cutwise.wear.regression import WearRegressor, cross_validated_regressor
from cutwise.wear.wear_rate import WearCurve

_LABEL_POWER, _INDEX_POWER = 2.0, 1.3  # of the share: wear speeds up towards the end; the index has more even errors
_LONGEST_SHARE, _NOISIEST_SHARE = 3.0, 1.2
_IMPUTED_WEIGHT = 0.1  # of a tool whose life is only estimated, against one whose life ended
_PRIOR_TOOLS, _PRIOR_ERROR, _PRIOR_LINE = 0.5, 0.1, np.array([0.05, 0.9, 0.0])
_PRIOR_MOMENTS = np.array([[1, 1 / 2, 1 / 2], [1 / 2, 1 / 3, 0.3], [1 / 2, 0.3, 1 / 3]])  # of 1 and two similar shares
_GROWTHS = np.array([0.0, 1.0, 3.0, 10.0, 30.0])[:, None]
_FREEDOM = 5  # of the errors' t distribution


@dataclass(frozen=True)
class ShareRegressor:
    """The index is the regression's estimate. It lies near a `line` in the true share and the share by age alone."""

    regressor: WearRegressor
    line: np.ndarray  # the intercept, and those two slopes
    variance: float  # about the line, for a new tool
    growth: float  # of that variance over a life
    tools: float  # that the line was fitted to; one with life left counts less
    usual_life: float  # an equivalent age

    def __post_init__(self) -> None:
        if self.line.shape != (3,) or not (min(self.variance, self.tools, self.usual_life) > 0 <= self.growth):
            raise ValueError("the regression of the share of life is damaged")

    def deviation(self, index: float) -> float:
        return float(np.sqrt(self.variance * (1 + self.growth * min(index, _NOISIEST_SHARE))))

    def posterior(self, prior: SurvivalCurve, index: float, widening: float, age: float) -> SurvivalCurve:
        """Given the index at this equivalent age.

        With a chance of 1 / (n + 1), a tool's signals are unlike those of all n before it. Then the prior holds.
        """
        shares = _index_of(age / prior.lives)
        expected = self.line[0] + self.line[1] * shares + self.line[2] * _index_of(age / self.usual_life)
        variances = widening**2 * self.variance * (1 + self.growth * np.minimum(shares, _NOISIEST_SHARE))
        likelihoods = (1 + (index - expected) ** 2 / variances / _FREEDOM) ** (-(_FREEDOM + 1) / 2) / np.sqrt(variances)
        return prior.weighted(self.tools * likelihoods / (likelihoods @ prior.probabilities) + 1)


def index_of_label(label: np.ndarray | float) -> np.ndarray:
    return np.power(label, _INDEX_POWER / _LABEL_POWER)


def used_shares(lifetime: Lifetime, curve: WearCurve, has_ended: bool) -> np.ndarray:
    """The share of life that is used after each cut. A tool with life left gets the median life of such tools."""
    ages = lifetime.rate.equivalent_ages(curve)
    left = 0.0 if has_ended else lifetime.curve(curve.conditions[-1]).life_left(ages[-1], 0.5)
    return ages / max(ages[-1] + left, 1e-12)


def fit_share_regressor(
    tools: Sequence[Sequence[Cut]],
    has_ended: np.ndarray,
    lifetime: Lifetime,
    learn_checks: Callable[[list[Cut], np.ndarray], SensorChecks],
    conditions: Sequence[str],
) -> ShareRegressor:
    labelled = []
    for cuts, is_over in zip(tools, has_ended, strict=True):
        labels = used_shares(lifetime, WearCurve.of(cuts), is_over) ** _LABEL_POWER
        labelled.append([cut._replace(wear=label) for cut, label in zip(cuts, labels.tolist(), strict=True)])
    regressor, examples, held_out = cross_validated_regressor(labelled, learn_checks, conditions, 1.0, lifetime.rate)
    usual_life = float(lifetime.curve(np.full(len(conditions), np.nan)).age_at(0.5))
    return ShareRegressor(regressor, *_calibration(examples, index_of_label(held_out), usual_life), usual_life)


def _calibration(
    examples: TrainingSet, indices: np.ndarray, usual_life: float
) -> tuple[np.ndarray, float, float, float]:
    """The line, the variance, its growth and the count of tools, from held-out `indices`. Each tool counts once."""
    shares, counts = index_of_label(examples.wear), np.bincount(examples.tools)
    has_ended = np.maximum.reduceat(examples.wear, examples.tool_starts) >= 1
    weights = (np.where(has_ended, 1, _IMPUTED_WEIGHT) / counts)[examples.tools] * ~np.isnan(indices)
    rows = np.column_stack([np.ones(len(shares)), shares, _index_of(examples.equivalent_ages / usual_life)])
    indices, prior, tools = np.nan_to_num(indices), _PRIOR_TOOLS * _PRIOR_MOMENTS, weights.sum() + _PRIOR_TOOLS
    line = np.linalg.solve(rows.T * weights @ rows + prior, rows.T * weights @ indices + prior @ _PRIOR_LINE)
    line[1] = max(line[1], 0)
    factors, prior_squares = 1 + _GROWTHS * shares, _PRIOR_TOOLS * _PRIOR_ERROR**2 / (1 + _GROWTHS[:, 0] / 2)
    variances = (((indices - rows @ line) ** 2 / factors) @ weights + prior_squares) / tools
    best = int(np.argmin(np.log(variances[:, None] * factors) @ weights))
    return line, float(variances[best] * (1 + 1 / tools)), float(_GROWTHS[best, 0]), float(tools)


def _index_of(shares: np.ndarray | float) -> np.ndarray:
    return np.minimum(shares, _LONGEST_SHARE) ** _INDEX_POWER
