"""Each cut's own estimate of wear, from the best regression that its signals allow, and what is wrong with them."""

from typing import NamedTuple

import numpy as np

from cutwise.wear.cut import CheckedCuts
from cutwise.wear.decision import NO_FRESH_LEVEL, NOT_ZEROED, OUTSIDE, has_no_signals
from cutwise.wear.regression import WearRegressor

# Shares of the model's weight. A cut gets a warning if it lacks the first, and cannot be trusted if it lacks the last.
# A fresh level is not used if it lacks the second.
_MINOR, _FRESH_LACKING, _MOST_LOST = 0.05, 0.3, 0.5
_NEGLIGIBLE = 0.001
# After a channel is lost, the others are enough if their held-out error is within either of these:
_MOST_WIDENING, _OF_BASELINE = 1.5, 0.6  # times the error with every channel, and times the error with none
_FAULT_WIDENING, _LOSS_WIDENING, _NOVELTY_WIDENING = 0.1, 0.5, 0.5


class Estimate(NamedTuple):
    age: float  # equivalent
    wear: float  # mm
    widening: float  # its error, as a multiple of that of a cut with nothing wrong
    time_scale: float
    is_untrusted: bool = False
    ignores_signals: bool = False  # it rests on age and conditions alone, although the model has sensors
    has_novel_conditions: bool = False
    is_running_in: bool = False
    jumps: np.ndarray | None = None  # of the levels, if the cut is a step


def estimate_cuts(regressor: WearRegressor, cuts: CheckedCuts, warnings: list[list[str]]) -> list[Estimate]:
    """What is wrong with a cut is added to its `warnings`."""
    return list(map(_Estimator(regressor, cuts).estimate, range(len(warnings)), warnings))


class _Estimator:
    """Tests the signals of many cuts at once, and then weighs up what was found for one cut at a time."""

    def __init__(self, regressor: WearRegressor, cuts: CheckedCuts) -> None:
        inputs, envelope, is_lost = regressor.inputs, regressor.envelope, np.isnan(cuts.features)
        self._regressor, self._cuts, self._is_lost = regressor, cuts, is_lost
        self._covariates = covariates = inputs(cuts)
        self._has_sensors = inputs.has_signals and regressor.with_fresh.weight > 0
        # A regression runs only once some cut needs it.
        self._predictions: dict[bool, tuple[list[float], list[float], float]] = {}
        self._baseline: np.ndarray | None = None
        importance = inputs.importance if self._has_sensors else np.zeros_like(inputs.importance)
        has_changed = np.abs(cuts.conditions - cuts.fresh_conditions) > _NEGLIGIBLE * inputs.conditions.scale

        # Each list has an entry for each cut.
        self._lost = is_lost.dot(importance).tolist()
        self._lost_fresh = (np.isnan(cuts.fresh) & ~is_lost).dot(importance).tolist()
        self._is_unusable = regressor.checks.is_unusable(is_lost).tolist()
        self._has_fault = (cuts.is_dead | cuts.is_clipped).any(axis=1).tolist()
        self._has_changed = has_changed.any(axis=1).tolist()
        # Training may not have shown how the signals move when a condition changes within a tool's life.
        self._is_unlearned = has_changed.dot(~inputs.varies_within_tools).tolist()
        self._has_novel_conditions = envelope.has_novel_conditions(cuts).tolist()
        self._has_novel_signals = envelope.has_novel_signals(inputs, covariates).tolist()
        self._is_flipped = envelope.is_flipped(cuts, inputs).tolist()
        self._fails_fresh_check = envelope.fresh.fails(covariates).tolist()
        self._starts_worn = envelope.starts_worn(inputs, covariates).tolist()
        self._ages, self._is_running_in = cuts.equivalent_ages.tolist(), cuts.is_running_in.tolist()
        self._time_scales = regressor.life_model.time_scales(cuts.equivalent_ages, covariates.conditions).tolist()
        self._jumps = envelope.sudden_jumps(cuts, inputs, covariates)

    def estimate(self, k: int, warnings: list[str]) -> Estimate:
        """The estimate of the cut in row `k`."""
        regressor, has_sensors, lost, has_fault = self._regressor, self._has_sensors, self._lost[k], self._has_fault[k]
        least, most = regressor.with_fresh.rmse, regressor.baseline.rmse
        lacks_fresh = (self._is_unlearned[k] and has_sensors) or self._lost_fresh[k] > _FRESH_LACKING
        if lacks_fresh not in self._predictions:
            self._predictions[lacks_fresh] = self._predicted(lacks_fresh=lacks_fresh)
        wears, widenings, rmse = self._predictions[lacks_fresh]
        wear, widening, error = wears[k], widenings[k], rmse * widenings[k]

        holds_up = widening <= _MOST_WIDENING or error <= _OF_BASELINE * most
        is_unusable = self._is_unusable[k] and (has_sensors or bool(regressor.checks.is_force.any()))
        is_untrusted = lost >= _MOST_LOST or not holds_up or is_unusable or has_no_signals(warnings)
        has_novel_conditions = self._has_novel_conditions[k] or OUTSIDE in warnings  # a new category
        is_flipped = self._is_flipped[k] and has_sensors
        is_unlike = is_flipped or (self._fails_fresh_check[k] and has_sensors and not has_novel_conditions)
        ignores_signals = is_untrusted or (has_novel_conditions and self._has_changed[k]) or is_flipped
        is_novel = has_novel_conditions or self._has_novel_signals[k] or self._starts_worn[k] or is_unlike
        if ignores_signals or is_unlike:  # a wrong gain may add wear, but must not hide any
            wear = max(0.0 if ignores_signals else wear, float(self._without_sensors()[k]))
            error = max(most, (1 + _LOSS_WIDENING * has_sensors) * least)
        else:
            error *= 1 + _FAULT_WIDENING * has_fault + _LOSS_WIDENING * lost + _NOVELTY_WIDENING * is_novel

        if has_fault or lost > _MINOR or is_untrusted:
            warnings[:0] = self._faults(k, warnings)
        if lacks_fresh and not ignores_signals:
            warnings.append(NO_FRESH_LEVEL)
        if self._starts_worn[k]:
            warnings.append("starts_worn")
        if is_unlike:
            warnings.append("check_sensors")
        if is_novel or regressor.envelope.is_old(self._ages[k]):
            warnings.append(OUTSIDE)
        flags = is_untrusted, ignores_signals, has_novel_conditions, self._is_running_in[k]
        jumps = None if is_untrusted else self._jumps.get(k)
        return Estimate(self._ages[k], wear, error / least, self._time_scales[k], *flags, jumps)

    def _predicted(self, *, lacks_fresh: bool) -> tuple[list[float], list[float], float]:
        """By one regression: each cut's wear, the factor by which its lost features widen the error, and that error."""
        regressor = self._regressor
        model = regressor.without_fresh if lacks_fresh else regressor.with_fresh
        wear = model(regressor.inputs, self._covariates, self._without_sensors() if model.weight < 1 else 0.0)
        widening = np.sqrt(1.0 + self._is_lost.dot(model.losses))
        return wear.tolist(), widening.tolist(), max(model.rmse, regressor.with_fresh.rmse)

    def _without_sensors(self) -> np.ndarray:
        if self._baseline is None:
            self._baseline = self._regressor.without_sensors(self._cuts)
        return self._baseline

    def _faults(self, k: int, given: list[str]) -> list[str]:
        dead, clipped, is_idle = self._cuts.is_dead[k], self._cuts.is_clipped[k], bool(self._cuts.is_idle[k])
        is_explained = is_idle or NOT_ZEROED in given or has_no_signals(given)
        is_missing = self._is_lost[k] & ~dead & ~clipped & (not is_explained)
        matters = is_missing & (self._regressor.inputs.importance > _NEGLIGIBLE)
        return self._regressor.checks.faults(dead, clipped, matters if matters.any() else is_missing, is_idle)
