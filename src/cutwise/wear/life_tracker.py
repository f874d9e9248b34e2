"""One tool tracked by a model that was fitted on how tools ended: its remaining useful life, and its risk.

The distribution of tool life is the prior, and the signals are the evidence.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from statistics import fmean, median_low

import numpy as np

from cutwise.learn.validation import COVERAGE
from cutwise.wear.cut import Cut
from cutwise.wear.decision import EARLY_STEP, INSPECTION_RISK, OUTSIDE, STEP, Assessment
from cutwise.wear.envelope import is_leap
from cutwise.wear.estimates import Estimate, estimate_cuts
from cutwise.wear.life_share import ShareRegressor, index_of_label
from cutwise.wear.lifetime import Lifetime, SurvivalCurve

_SHARES = np.array([0.5, (1 + COVERAGE) / 2, (1 - COVERAGE) / 2])  # of tools that outlast the estimate and its bounds
_RISK_DIGITS, _RECENT_CUTS, _BLOCK = 4, 5, 1024
_OLDEST = 1.2  # times the oldest training tool
_EARLY_INDEX, _LEAP_SHARE, _FALL_DEVIATIONS = 0.5, 0.15, 2.5


@dataclass(frozen=True)
class LifePredictor:
    """All that is learned from the training tools' ends."""

    lifetime: Lifetime
    signals: ShareRegressor | None  # None if the study has no sensors
    oldest: float  # equivalent age
    usual_step: float  # the time of one cut

    @property
    def uses_signals(self) -> bool:
        return self.signals is not None and self.signals.regressor.with_fresh.weight > 0


class LifeTracker:
    """Its memory, and its time for each cut, do not grow with the tool's age. `risk` is that which gives `change`."""

    def __init__(self, predictor: LifePredictor, risk: float) -> None:
        self._predictor, self._risk, self._signals = predictor, risk, predictor.signals
        self._memory = self._signals and self._signals.regressor.memory()
        self._age, self._equivalent_age = nan, 0.0
        self._conditions = np.full(len(predictor.lifetime.rate.exponents), nan)
        self._rates: deque[float] = deque(maxlen=_RECENT_CUTS)
        self._indices: deque[float] = deque(maxlen=3)
        self._peak = 0.0
        self._evidence: tuple[float, float, float] | None = None  # the latest usable index, its widening and its age

    def advance(self, cuts: Sequence[Cut]) -> list[Assessment]:
        """Assess the tool's next cuts.

        The figures are the remaining life with the ends of its 90 % interval, the risk, and the remaining life by age
        and conditions alone. Lives are in the clock's unit.
        """
        rows: list[Assessment] = []
        for first in range(0, len(cuts), _BLOCK):
            block = cuts[first : first + _BLOCK]
            warnings, estimates = [list(cut.warnings) for cut in block], list[Estimate | None]([None] * len(block))
            if self._signals and self._memory:
                estimates[:] = estimate_cuts(self._signals.regressor, self._memory.check(block), warnings)
            rows += map(self._assess, block, estimates, warnings)
        return rows

    def _assess(self, cut: Cut, own: Estimate | None, warnings: list[str]) -> Assessment:
        predictor, lifetime = self._predictor, self._predictor.lifetime
        self._conditions = np.where(np.isnan(cut.conditions), self._conditions, cut.conditions)
        self._rates.append(float(lifetime.rate(self._conditions[None])[0]))
        elapsed = cut.age - self._age
        step = (elapsed if elapsed > 0 else predictor.usual_step) * self._rates[-1]
        self._equivalent_age += (elapsed if elapsed >= 0 else cut.age) * self._rates[-1]
        self._age, age = cut.age, self._equivalent_age
        if age > _OLDEST * predictor.oldest or lifetime.rate.is_novel(self._conditions):
            warnings.append(OUTSIDE)
        if own and predictor.uses_signals and not own.ignores_signals:
            self._take(own, warnings)

        by_age = curve = lifetime.curve(self._conditions)
        if self._evidence and self._signals:
            curve = self._signals.posterior(by_age, *self._evidence)
        risk = round(1 - float(curve.at(age + step * max(self._rates) / self._rates[-1])), _RISK_DIGITS)
        lives = self._life_left(curve, age, step)
        lives_by_age = lives if curve is by_age else self._life_left(by_age, age, step)
        return Assessment(
            warnings=tuple(dict.fromkeys(warnings)),
            is_worn_out=risk >= self._risk,
            is_untrusted=bool(own and own.is_untrusted),
            needs_inspection=risk >= INSPECTION_RISK,
            figures=(*lives, risk, lives_by_age[0]),
        )

    def _life_left(self, curve: SurvivalCurve, age: float, step: float) -> list[float]:
        """The tool was sound before its latest cut, but may have ended in it."""
        before = max(age - step, 0)
        left = curve.life_left(before, _SHARES)
        if self._predictor.uses_signals:
            # Weighting by 1 / life gives the estimate whose error is least as a share of the tool's own life.
            relative = curve.weighted(1 / np.maximum(curve.lives, age))
            left[0] = np.clip(relative.life_left(before, _SHARES[0]), left[1], left[2])
        return (np.maximum(left - (age - before), 0) / fmean(self._rates)).tolist()

    def _take(self, own: Estimate, warnings: list[str]) -> None:
        """Life is only ever used up, so signals that fall far mean a broken edge or a failing sensor."""
        assert self._signals is not None
        index = float(index_of_label(own.wear))
        if own.jumps is not None:
            is_small = not is_leap(own.jumps, self._signals.regressor.inputs, _LEAP_SHARE)
            warnings.append(EARLY_STEP if is_small and max(index, self._peak) < _EARLY_INDEX else STEP)
        self._indices.append(index)
        if index + _FALL_DEVIATIONS * self._signals.deviation(self._peak) < self._peak:
            warnings.append(STEP)
            return
        if len(self._indices) > 1:  # one wild cut must not condemn a tool
            self._peak = max(self._peak, median_low(self._indices))
        self._evidence = index, own.widening, max(own.age, 1e-12)
