"""The distribution of tool life, from the ages at which tools ended or were taken out, and their conditions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cutwise.learn.survival import LifeDistribution, Lives, fit_distribution
from cutwise.wear.wear_rate import WearCurve, WearRate, constant_rate

_NODES, _RARE, _RARE_DRAWS = 300, 1e-4, 0.01  # the grid leaves out only such shares of the lives and of the draws
_WIDEST = 12.0  # the most that the grid's logs lie from the median's
_MOST_KEPT = 64  # survival curves, each for one set of conditions


@dataclass(frozen=True)
class SurvivalCurve:
    """The share of tools that outlive each of a rising row of equivalent ages, from 1 at the first to 0 at the last."""

    ages: np.ndarray
    shares: np.ndarray

    @cached_property
    def lives(self) -> np.ndarray:
        """The middle of each step between the ages."""
        return (self.ages[1:] + self.ages[:-1]) / 2

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Of each of `lives`."""
        return self.shares[:-1] - self.shares[1:]

    def weighted(self, factors: np.ndarray) -> "SurvivalCurve":
        """With the probability of each of `lives` multiplied by its factor."""
        shares = np.cumsum((self.probabilities * factors)[::-1])[::-1]
        return SurvivalCurve(self.ages, np.append(shares / shares[0], 0))

    def at(self, ages: np.ndarray | float) -> np.ndarray:
        return np.interp(ages, self.ages, self.shares)

    def age_at(self, shares: np.ndarray | float) -> np.ndarray:
        return np.interp(np.negative(shares), -self.shares, self.ages)

    def life_left(self, age: float, shares: np.ndarray | float) -> np.ndarray:
        """The further time that these shares of the tools will last, of those that have reached `age`."""
        return np.maximum(self.age_at(shares * self.at(age)) - age, 0)


@dataclass(frozen=True)
class Lifetime:
    """Life is measured in equivalent age, so `distribution` holds only the uncertainty of the conditions' effects."""

    rate: WearRate
    distribution: LifeDistribution

    def __post_init__(self) -> None:
        if self.distribution.coefficients.shape[1:] != (1 + len(self.rate.exponents),):
            raise ValueError("the distribution of lives does not fit its conditions")

    @property
    def wears_out(self) -> bool:
        """Whether old tools probably fail more often than new ones."""
        return bool(self.distribution.weights @ (self.distribution.shapes > 1) > 0.5)

    def last_ages(self, curves: Sequence[WearCurve]) -> np.ndarray:
        """Each tool's equivalent age at its last cut."""
        return _exposures(self.rate, curves)[1]

    def curve(self, conditions: np.ndarray) -> SurvivalCurve:
        """For a new tool that cuts at these conditions, with the uncertainty of the fit included."""
        deviations = self.rate.deviations(conditions[None])[0]
        if (key := deviations.tobytes()) not in self._curves:
            if len(self._curves) >= _MOST_KEPT:
                self._curves.clear()
            self._curves[key] = self._curve(deviations)
        return self._curves[key]

    def _curve(self, deviations: np.ndarray) -> SurvivalCurve:
        own = self.distribution
        first, middle, last = (
            float(own.bounds(own.log_quantiles(share, deviations), [draws])[0])
            for share, draws in ((_RARE, _RARE_DRAWS), (0.5, 0.5), (1 - _RARE, 1 - _RARE_DRAWS))
        )
        # The nodes are closest around the median, and thin out in the long tails.
        width = 1 / float(own.weights @ own.shapes)
        ends = np.arcsinh(np.clip([first - middle, last - middle], -_WIDEST, _WIDEST) / width)
        logs = middle + width * np.sinh(np.linspace(ends[0], ends[1], _NODES))
        shares = own.weights @ own.survival(logs[:-1], deviations)
        return SurvivalCurve(np.r_[0, np.exp(logs)], np.minimum.accumulate(np.r_[1, shares, 0]))

    @cached_property
    def _curves(self) -> dict[bytes, SurvivalCurve]:
        return {}


def fit_lifetime(curves: Sequence[WearCurve], is_failure: np.ndarray, names: Sequence[str]) -> Lifetime:
    """Each tool's life ended at its last cut if `is_failure`, and else went on. `names` are those of the conditions."""
    rate, has_cut = constant_rate(curves), np.array([curve.ages[-1] > 0 for curve in curves])
    curves, (typical, scales) = [curve for curve in curves if curve.ages[-1] > 0], rate.prior(names)
    varies, slopes = scales > 0, np.zeros(len(names))
    for _ in range(rate.iterations(curves)):
        means, ages = _exposures(rate, curves)
        lives = Lives(np.log(ages) - means @ rate.exponents, is_failure[has_cut], means[:, varies])
        distribution = fit_distribution(lives, -typical[varies], scales[varies])
        slopes[varies] = distribution.weights @ distribution.coefficients[:, 1:]
        rate = replace(rate, exponents=0 - slopes)
    coefficients = np.zeros((len(distribution.weights), 1 + len(names)))
    coefficients[:, np.r_[True, varies]] = distribution.coefficients - np.r_[0, slopes[varies]]
    return Lifetime(rate, replace(distribution, coefficients=coefficients))


def _exposures(rate: WearRate, curves: Sequence[WearCurve]) -> tuple[np.ndarray, np.ndarray]:
    """Each tool's mean conditions, and its equivalent age at its last cut."""
    if rate.iterations(curves) > 1:
        means = np.array([rate.mean_deviations(curve)[-1] for curve in curves])
        return means, np.array([rate.equivalent_ages(curve)[-1] for curve in curves])
    conditions = np.array([curve.conditions[-1] for curve in curves])
    return rate.deviations(conditions), rate(conditions) * [curve.ages[-1] for curve in curves]
