"""One tool tracked through its cuts: its flank wear, its risk of passing the limit, and its remaining useful life.

The regression estimates each cut by itself. The tracker adds what is known from the cuts before: that wear never falls,
and, through the Kalman filter of the regression's error, what the microscope read.
"""

import math
from collections import deque
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from cutwise.wear.cut import Cut
from cutwise.wear.decision import EARLY_STEP, INSPECTION_RISK, OUTSIDE, STEP, Assessment
from cutwise.wear.early_ends import EarlyEndTracker
from cutwise.wear.envelope import is_leap
from cutwise.wear.error_process import INTERVAL_DEVIATIONS, ErrorFilter
from cutwise.wear.estimates import Estimate, estimate_cuts
from cutwise.wear.regression import WearRegressor

DOUBTFUL_READING, SLOW_WEAR = "doubtful_reading", "slow_wear"

_WEAR_SCALE, _RISK_SCALE = 1e5, 1e4  # they are rounded to five and to four decimals
_BLOCK = 1024  # cuts computed at once
_RECENT_CUTS = 5  # whose conditions are expected to go on
_GROWTH_ERROR = 0.5  # of the wear that the next cut is expected to add
_FADING_LIVES = 0.2  # after which an estimate with no signals is about as uncertain as one from the age alone
_EARLY, _SMALL_STEP = 0.75, 0.25  # of the limit: the most that the upper bound may be, and the estimate may move
_FAR_DEVIATIONS, _FAR_FACTOR, _FAR_SHARE = 2 * INTERVAL_DEVIATIONS, 3.0, 0.2  # see `_is_far`
_SLOWEST_FACTOR = 1.5
_LEAP_SHARE = 0.15  # of the weight: if these levels leap and stay there, the tool stays in doubt


class _Belief(NamedTuple):
    """What is believed of the wear at one age."""

    age: float  # equivalent
    wear: float  # mm
    deviation: float
    time_scale: float


class _Step(NamedTuple):
    """What the assessment after a cut needs, beside the wear."""

    warnings: tuple[str, ...]  # about the cut's signals and conditions
    time: float  # that the cut took
    age: float
    conditions: np.ndarray


class WearTracker:
    """Its memory, and its time for each cut, do not grow with the tool's age. `risk` is that which gives `change`."""

    def __init__(self, regressor: WearRegressor, risk: float) -> None:
        self._regressor, self._risk, self._life = regressor, risk, regressor.life_model
        self._memory, self._filter = regressor.memory(), ErrorFilter(regressor.errors)
        self._usual_deviation = self._filter.deviation_without_readings
        self._early_ends = regressor.early_ends and EarlyEndTracker(regressor.early_ends)
        time_scale = self._life.time_scales(np.zeros(1), np.zeros((1, len(self._life.exponents))))[0]
        self._own = Estimate(0.0, 0.0, 1.0, float(time_scale), ignores_signals=True)  # of the latest cut
        self._now: _Belief | None = None  # after the latest cut
        self._last: _Belief | None = None  # the latest that rests on signals or on a reading
        self._reading: _Belief | None = None  # the latest that was believed
        self._is_reading_doubted = False
        self._step: _Step | None = None  # the latest
        self._recent: deque[float] = deque(maxlen=3)
        self._rates: deque[float] = deque(maxlen=_RECENT_CUTS)
        self._peak = 0.0  # wear never falls, so no later upper bound is set from less than this
        # The sum of sudden steps down, which cannot be the tool getting sharper. It is in the square root of wear,
        # because the same loss of signal hides more wear later in life.
        self._sudden_fall = 0.0
        self._step_age = -math.inf
        self._displacement: np.ndarray | None = None  # of the levels by such steps, up or down

    def measure(self, wear: float) -> None:
        """Take a microscope reading in mm, made after the latest cut.

        One that is far under the estimate may be a slip of the pen, and counts only once a second reading agrees.
        """
        own, was_doubted, expected = self._own, self._is_reading_doubted, self._now.wear if self._now else wear
        is_far = self._is_far(wear, expected)
        self._is_reading_doubted = (is_far or was_doubted) and self._is_far(wear, own.wear)
        if is_far and wear < expected and not was_doubted:
            self._is_reading_doubted = True
            return
        if not own.ignores_signals:
            self._filter.update(own.wear, wear - own.wear, is_jump=is_far)
        noise = math.sqrt(self._regressor.errors.variances[-1] * self._regressor.errors.growth(wear))
        self._now = self._reading = self._last = _Belief(own.age, wear, noise, own.time_scale)
        self._peak, self._sudden_fall, self._displacement = 0.0, 0.0, None
        self._recent.clear()

    def advance(self, cuts: Sequence[Cut]) -> list[Assessment]:
        """Assess the tool's next cuts. A cut's measured wear corrects only the cuts after it.

        The figures are the wear in mm and the remaining life in the clock's unit, each followed by the lower and the
        upper end of its 90 % interval, and then the risk.
        """
        return [row for first in range(0, len(cuts), _BLOCK) for row in self._advance(cuts[first : first + _BLOCK])]

    def reassess(self) -> Assessment | None:
        """Assess the tool as it is now, after any reading. None if it has not cut."""
        if self._step is None or self._now is None:
            return None
        return self._assessment(self._now, self._step, list(self._step.warnings))

    def _advance(self, cuts: Sequence[Cut]) -> list[Assessment]:
        checked, warnings, rows = self._memory.check(cuts), [list(cut.warnings) for cut in cuts], []
        estimates, usual_step = estimate_cuts(self._regressor, checked, warnings), self._regressor.envelope.usual_step
        columns = checked.steps.tolist(), checked.rates.tolist(), checked.conditions
        for cut, own, codes, time, rate, conditions in zip(cuts, estimates, warnings, *columns, strict=True):
            self._step = _Step(tuple(codes), time if time > 0 else usual_step, cut.age, conditions)
            self._rates.append(rate)
            rows.append(self._assessment(self._believed(own, codes), self._step, codes))
            if not math.isnan(cut.wear):
                self.measure(cut.wear)
        return rows

    def _assessment(self, now: _Belief, step: _Step, warnings: list[str]) -> Assessment:
        own, cautious = self._own, max(self._with_fall(now.wear), self._peak)  # the upper bound and the risk start here
        low, high = self._lower_bound(now), cautious + INTERVAL_DEVIATIONS * now.deviation
        self._add_doubts(own, high, warnings)
        wears = _rounded(now.wear, _WEAR_SCALE), _rounded(low, _WEAR_SCALE), _rounded(high, _WEAR_SCALE)
        lives = self._remaining_life(wears, step.time, now.deviation / self._usual_deviation(now.wear))
        risk = _rounded(self._risk_after(now, cautious, step.time * max(self._rates)), _RISK_SCALE)
        if self._early_ends:
            shortened, risk = self._early_ends.combine(step.age, step.conditions, step.time, np.array(lives), risk)
            lives, risk = shortened.tolist(), _rounded(risk, _RISK_SCALE)
        is_silenced = self._is_reading_doubted and own.wear >= _EARLY * self._regressor.limit  # by a low reading
        return Assessment(
            warnings=tuple(dict.fromkeys(warnings)),
            is_worn_out=risk >= self._risk,
            is_untrusted=own.is_untrusted,
            needs_inspection=risk >= INSPECTION_RISK or is_silenced,
            figures=(*wears, *lives, risk),
        )

    def _believed(self, own: Estimate, warnings: list[str]) -> _Belief:
        """One cut's `own` estimate in the light of the cuts and the readings before it. It may add to `warnings`."""
        earlier, self._own = self._own, own
        before = own.wear if own.ignores_signals or earlier.ignores_signals else earlier.wear
        self._filter.advance(own.age, own.wear)
        now = self._extrapolated(own) if own.ignores_signals else self._corrected(own)
        if own.jumps is not None:
            self._sudden_fall += math.sqrt(before) - math.sqrt(own.wear)
            if not own.is_running_in:  # a first cut is often a partial one
                self._displacement = own.jumps if self._displacement is None else self._displacement + own.jumps
            warnings.append(EARLY_STEP if self._is_lone_early_step(now, own.wear - before) else STEP)
            self._step_age = own.age
        half_width = INTERVAL_DEVIATIONS * max(now.deviation, self._usual_deviation(now.wear))
        if now.wear + half_width < self._peak:  # a broken edge or a failing sensor reads as less wear
            now = now._replace(wear=self._peak)
            warnings.append(STEP)
        elif self._with_fall(now.wear) > now.wear + half_width or self._has_leapt():  # and has not come back
            warnings.append(STEP)
        if not own.ignores_signals:
            self._last = now
            if not own.has_novel_conditions:
                self._recent.append(now.wear)
            if len(self._recent) > 1:  # one wild cut must not condemn a tool
                self._peak = max(self._peak, median_low(self._recent))
        least = self._reading.wear if self._reading else 0.0
        self._now = now._replace(wear=least) if now.wear < least else now
        return self._now

    def _corrected(self, own: Estimate) -> _Belief:
        error, deviation = self._filter.predict(own.wear)
        return _Belief(own.age, own.wear + error, deviation * own.widening, own.time_scale)

    def _extrapolated(self, own: Estimate) -> _Belief:
        """With no usable signals: the last belief, grown as the training tools' wear grew."""
        deviation = self._usual_deviation(own.wear) * own.widening
        if (last := self._last) is None:
            return _Belief(own.age, own.wear, deviation, own.time_scale)
        time = own.age - last.age
        unknown = 1 - math.exp(-time / (_FADING_LIVES * self._life.usual))
        deviation = math.sqrt(last.deviation**2 + unknown * deviation**2)
        return _Belief(own.age, self._life.grown(last.wear, last.time_scale, time), deviation, own.time_scale)

    def _has_leapt(self) -> bool:
        return self._displacement is not None and bool(is_leap(self._displacement, self._regressor.inputs, _LEAP_SHARE))

    def _is_lone_early_step(self, now: _Belief, change: float) -> bool:
        limit, is_lone = self._regressor.limit, now.age - self._step_age > _FADING_LIVES * self._life.usual
        is_early = max(now.wear, self._peak) + INTERVAL_DEVIATIONS * now.deviation < _EARLY * limit
        is_small = abs(change) < _SMALL_STEP * limit and not self._has_leapt()
        return is_lone and is_early and is_small and not self._own.ignores_signals

    def _is_far(self, reading: float, wear: float) -> bool:
        """Whether a reading is twice the interval's half-width from the estimate, or outside it and a third of it."""
        miss, deviation = abs(reading - wear), self._usual_deviation(wear) * self._own.widening
        is_fraction = _FAR_FACTOR * reading < wear and miss > INTERVAL_DEVIATIONS * deviation
        return miss > _FAR_SHARE * self._regressor.limit and (is_fraction or miss > _FAR_DEVIATIONS * deviation)

    def _with_fall(self, wear: float) -> float:
        return (math.sqrt(max(wear, 0)) + self._sudden_fall) ** 2 if self._sudden_fall > 0 else wear

    def _lower_bound(self, now: _Belief) -> float:
        """The wear is never clearly less than was measured earlier."""
        reading = self._reading
        least = max(reading.wear - INTERVAL_DEVIATIONS * reading.deviation, 0.0) if reading else 0.0
        return max(now.wear - INTERVAL_DEVIATIONS * now.deviation, least)

    def _add_doubts(self, own: Estimate, high: float, warnings: list[str]) -> None:
        if self._is_reading_doubted:
            warnings.append(DOUBTFUL_READING)
        if high > self._regressor.envelope.most_wear:  # the estimate itself lags where training ends
            warnings.append(OUTSIDE)
        life = self._life
        is_vouched_for = self._reading and own.age - self._reading.age < _FADING_LIVES * life.usual
        if own.age > life.usual and not is_vouched_for and own.age > _SLOWEST_FACTOR * life.slowest_to(high):
            warnings += SLOW_WEAR, OUTSIDE

    def _risk_after(self, now: _Belief, wear: float, time: float) -> float:
        """The chance that this wear is past the limit after this much more equivalent time."""
        growth, own = self._life.grown(wear, now.time_scale, time) - wear, self._own
        later = self._filter.predict(own.wear + growth, later_by=time)[1] * own.widening
        deviation = max(later, math.hypot(now.deviation, _GROWTH_ERROR * growth))
        return math.erfc((self._regressor.limit - wear - growth) / (deviation * math.sqrt(2))) / 2

    def _remaining_life(self, wears: tuple[float, float, float], step: float, spread: float) -> list[float]:
        """The estimate and its bounds, which agree with the time left at the bounds on wear.

        `step` is the time of a cut, and `spread` is the wear's deviation as a multiple of the usual one.
        """
        band, rate, scale = self._regressor.life_band, sum(self._rates) / len(self._rates), self._own.time_scale
        left, longest, shortest = [self._life.time_left(wear, scale) for wear in wears]
        middle, half_width = math.sqrt(left + band.shift), band.half_width * math.sqrt(spread)
        low = min(max(max(middle - half_width, 0.0) ** 2 - band.shift, step * rate), shortest)
        high = max((middle + half_width) ** 2 - band.shift, left) if longest > 0 else left
        return [left / rate, low / rate, high / rate]


def _rounded(value: float, scale: float) -> float:
    """To the nearest `1 / scale`, in a quarter of the time that `round` takes."""
    return (value * scale - math.remainder(value * scale, 1.0)) / scale
