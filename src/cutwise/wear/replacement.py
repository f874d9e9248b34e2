"""When to change a tool by its age alone: the interval for a risk, and the interval of least cost.

References
----------
Barlow and Hunter (1960), Optimum preventive maintenance policies.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.learn.validation import COVERAGE
from cutwise.wear.lifetime import Lifetime, SurvivalCurve

_B10 = 0.1
_BOUNDS = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
_WORTH_PLANNING = 0.995  # of the cost of running every tool to its end


@dataclass(frozen=True)
class Costs:
    """In any one currency. Each includes the new edge."""

    change: float  # that was planned
    failure: float  # when a tool wears out or breaks in use

    def __post_init__(self) -> None:
        if not 0 < self.change <= self.failure < inf:
            raise CutwiseError(
                "--change-cost must be above 0, and --failure-cost at least as high: a failure also needs a change."
            )

    def of(self, ended_share: np.ndarray) -> np.ndarray:
        return self.change + (self.failure - self.change) * ended_share

    def rates(self, curve: SurvivalCurve) -> np.ndarray:
        """With each of the curve's ages after 0 as the interval: a tool's expected cost over its expected time."""
        shares = curve.shares[1:]
        return self.of(1 - shares) / np.cumsum(np.diff(curve.ages) * (shares + curve.shares[:-1]) / 2)


@dataclass(frozen=True)
class LeastCost:
    interval: float | None  # None if it is cheapest to run each tool to its end
    risk: float  # the share of tools that end before it
    cost: float  # for each unit of the clock


@dataclass(frozen=True)
class LifeFigures:
    """For one set of conditions, in the clock's unit. A triple is an estimate, and the ends of its 90 % interval."""

    median_life: tuple[float, float, float]
    b10_life: tuple[float, float, float]
    change_interval: float  # by which the chosen risk of tools will have ended
    least_cost: LeastCost | None


def life_figures(lifetime: Lifetime, conditions: np.ndarray, risk: float, costs: Costs | None) -> LifeFigures:
    curve, rate = lifetime.curve(conditions), float(lifetime.rate(conditions[None])[0])
    curve, deviations = SurvivalCurve(curve.ages / rate, curve.shares), lifetime.rate.deviations(conditions[None])[0]

    def quantile(share: float) -> tuple[float, float, float]:
        logs = lifetime.distribution.bounds(lifetime.distribution.log_quantiles(share, deviations), _BOUNDS)
        estimate, (low, high) = float(curve.age_at(1 - share)), (np.exp(logs.clip(-50, 50)) / rate).tolist()
        return estimate, min(low, estimate), max(high, estimate)

    cheapest = least_cost(curve, costs) if costs else None
    return LifeFigures(quantile(0.5), quantile(_B10), float(curve.age_at(1 - risk)), cheapest)


def least_cost(curve: SurvivalCurve, costs: Costs) -> LeastCost:
    shares, rates = curve.shares[1:], costs.rates(curve)
    best = int(rates.argmin())
    if rates[best] > _WORTH_PLANNING * rates[-1]:
        return LeastCost(None, 1.0, float(rates[-1]))
    return LeastCost(float(curve.ages[1 + best]), float(1 - shares[best]), float(rates[best]))
