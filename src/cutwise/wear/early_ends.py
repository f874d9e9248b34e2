"""What the tools' ends add to a study of measured wear: labels for tools that nobody measured, and early failures.

A life that ends under the wear limit, as when a tool breaks, competes with wear. It has a distribution of its own.
"""

from collections.abc import Sequence

import numpy as np

from cutwise.learn.validation import COVERAGE
from cutwise.wear.cut import Cut
from cutwise.wear.ends import BROKEN, EARLY, WORN
from cutwise.wear.life_share import used_shares
from cutwise.wear.lifetime import Lifetime, SurvivalCurve, fit_lifetime
from cutwise.wear.lives import life_of
from cutwise.wear.wear_rate import WearCurve

_NEAR_LIMIT = 0.9  # a tool that was called worn at this share of the limit did not end early
_SHARES = np.array([0.5, (1 + COVERAGE) / 2, (1 - COVERAGE) / 2])
_STEPS = np.linspace(0, 1, 41)
_SPAN = 0.05  # of the age, over which the rate of failures is taken


def with_implied_wear(
    tools: Sequence[list[Cut]], ends: Sequence[str], conditions: Sequence[str], limit: float
) -> list[list[Cut]]:
    """A tool that was never measured gets the wear that its end implies: the limit, times its share of a life."""
    unmeasured = [k for k, cuts in enumerate(tools) if all(np.isnan(cut.wear) for cut in cuts)]
    if not unmeasured:
        return list(tools)
    tools, curves = list(tools), list(map(WearCurve.of, tools))
    by_wear = [EARLY if end == BROKEN else end for end in ends]
    lifetime = fit_lifetime(*_until_their_ends(curves, by_wear, limit), conditions)
    for k in unmeasured:
        wear = limit * float(used_shares(lifetime, curves[k], ends[k] == WORN)[-1])
        tools[k] = [*tools[k][:-1], tools[k][-1]._replace(wear=wear)]
    return tools


def fit_early_ends(
    tools: Sequence[list[Cut]], ends: Sequence[str], conditions: Sequence[str], limit: float
) -> Lifetime | None:
    """The distribution of lives that end under the limit. None if no tool's did."""
    if not any(ends):
        return None
    curves = list(map(WearCurve.of, tools))
    is_early = np.array([ended_early(curve, end, limit) for curve, end in zip(curves, ends, strict=True)])
    return fit_lifetime(_until_their_ends(curves, ends, limit)[0], is_early, conditions) if is_early.any() else None


def ended_early(curve: WearCurve, end: str, limit: float) -> bool:
    is_under = not (curve.wear >= limit).any() and curve.ages[-1] > 0
    return bool(is_under and (end == BROKEN or (end == WORN and curve.wear[-1] < _NEAR_LIMIT * limit)))


def _until_their_ends(
    curves: Sequence[WearCurve], ends: Sequence[str], limit: float
) -> tuple[list[WearCurve], np.ndarray]:
    lives = [life_of(curve, end, limit) for curve, end in zip(curves, ends, strict=True)]
    shortened = [
        curve._replace(ages=np.minimum(curve.ages, age)) for curve, (age, _) in zip(curves, lives, strict=True)
    ]
    return shortened, np.array([is_over for _, is_over in lives])


class EarlyEndTracker:
    """Follows one tool's chance of ending before its wear reaches the limit."""

    def __init__(self, lifetime: Lifetime) -> None:
        self._lifetime, self._age, self._equivalent_age = lifetime, 0.0, 0.0

    def combine(
        self, age: float, conditions: np.ndarray, step: float, lives: np.ndarray, risk: float
    ) -> tuple[np.ndarray, float]:
        """The remaining life with its bounds, and the risk, from those of wear alone. `step` is a cut's time."""
        curve, rate = self._lifetime.curve(conditions), float(self._lifetime.rate(conditions[None])[0])
        self._equivalent_age += (age - self._age) * rate
        self._age, now = age, self._equivalent_age
        middle, low, high = lives.tolist()
        times = _STEPS * high
        by_wear = np.interp(times, [max(1.2 * low - 0.2 * middle, 0), low, middle, high], [1, *_SHARES[[1, 0, 2]]])
        survival = by_wear * curve.at(now + times * rate) / max(float(curve.at(now)), 1e-300)
        shortened = np.minimum(SurvivalCurve(times, survival).age_at(_SHARES), lives)
        return shortened, 1 - (1 - risk) * float(np.exp(-_avoidable_hazard(curve, now, step * rate)))


def _avoidable_hazard(curve: SurvivalCurve, age: float, step: float) -> float:
    """That of the next cut, and as much of the hazard so far as comes from ageing.

    If tools break at random, a new tool is no safer, and an old one should not be changed for it.
    """
    so_far, later, after = -np.log(curve.at(np.array([age, age * (1 + _SPAN), age + step])).clip(1e-300))
    return float(after - so_far + np.clip((later - so_far) / _SPAN - so_far, 0, so_far))
