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
    inputs, envelope, is_lost = regressor.inputs, regressor.envelope, np.isnan(cuts.features)
    importance = inputs.importance * (regressor.with_fresh.weight > 0)
    has_sensors = inputs.has_signals and regressor.with_fresh.weight > 0
    covariates, lost = inputs(cuts), is_lost @ importance
    least, most = regressor.with_fresh.rmse, regressor.baseline.rmse

    # Training may not have shown how the signals move when a condition changes within a tool's life.
    has_changed = np.abs(cuts.conditions - cuts.fresh_conditions) > _NEGLIGIBLE * inputs.conditions.scale
    has_novel_conditions = envelope.has_novel_conditions(cuts) | [OUTSIDE in own for own in warnings]  # a new category
    is_unlearned = (has_changed & ~inputs.varies_within_tools).any(axis=1) & has_sensors
    lacks_fresh = is_unlearned | ((np.isnan(cuts.fresh) & ~is_lost) @ importance > _FRESH_LACKING)
    wear, errors, widening = np.empty((3, len(cuts)))
    for model, chosen in ((regressor.with_fresh, ~lacks_fresh), (regressor.without_fresh, lacks_fresh)):
        if np.count_nonzero(chosen):
            baseline = regressor.without_sensors(cuts) if model.weight < 1 else 0.0
            wear[chosen], errors[chosen] = model(inputs, covariates, baseline)[chosen], max(model.rmse, least)
            widening[chosen] = np.sqrt(1 + is_lost[chosen] @ model.losses)

    holds_up = (widening <= _MOST_WIDENING) | (errors * widening <= _OF_BASELINE * most)
    is_unusable = regressor.checks.is_unusable(is_lost) & (has_sensors or regressor.checks.is_force.any())
    is_untrusted = (lost >= _MOST_LOST) | ~holds_up | is_unusable | list(map(has_no_signals, warnings))
    is_flipped = envelope.is_flipped(cuts, inputs) & has_sensors
    is_unlike = is_flipped | (envelope.fresh.fails(covariates) & has_sensors & ~has_novel_conditions)
    starts_worn = envelope.starts_worn(inputs, covariates)
    ignores_signals = is_untrusted | (has_novel_conditions & has_changed.any(axis=1)) | is_flipped
    has_fault = (cuts.is_dead | cuts.is_clipped).any(axis=1)
    is_novel = has_novel_conditions | envelope.has_novel_signals(inputs, covariates) | starts_worn | is_unlike
    errors *= widening * (1 + _FAULT_WIDENING * has_fault + _LOSS_WIDENING * lost + _NOVELTY_WIDENING * is_novel)
    if np.count_nonzero(is_doubted := ignores_signals | is_unlike):  # a wrong gain may add wear, but must not hide any
        by_signals = np.where(ignores_signals, 0, wear)[is_doubted]
        wear[is_doubted] = np.maximum(by_signals, regressor.without_sensors(cuts[is_doubted]))
        errors[is_doubted] = max(most, (1 + _LOSS_WIDENING * has_sensors) * least)

    for cut in (has_fault | (lost > _MINOR) | is_untrusted).nonzero()[0].tolist():
        warnings[cut][:0] = _faults(regressor, cuts, cut, warnings[cut])
    for code, is_flagged in (
        (NO_FRESH_LEVEL, lacks_fresh & ~ignores_signals),
        ("starts_worn", starts_worn),
        ("check_sensors", is_unlike),
        (OUTSIDE, is_novel | envelope.is_old(cuts)),
    ):
        for cut in is_flagged.nonzero()[0].tolist():
            warnings[cut].append(code)
    scales = regressor.life_model.time_scales(cuts.equivalent_ages, covariates.conditions)
    steps = envelope.sudden_jumps(cuts, inputs, covariates)
    jumps = [steps[cut] if cut in steps and not is_untrusted[cut] else None for cut in range(len(wear))]
    flags = is_untrusted, ignores_signals, has_novel_conditions, cuts.is_running_in
    columns = cuts.equivalent_ages, wear, errors / least, scales, *flags
    return list(map(Estimate, *[column.tolist() for column in columns], jumps))


def _faults(regressor: WearRegressor, cuts: CheckedCuts, cut: int, given: list[str]) -> list[str]:
    dead, clipped, is_idle = cuts.is_dead[cut], cuts.is_clipped[cut], bool(cuts.is_idle[cut])
    is_explained = is_idle or NOT_ZEROED in given or has_no_signals(given)
    is_missing = np.isnan(cuts.features[cut]) & ~dead & ~clipped & (not is_explained)
    matters = is_missing & (regressor.inputs.importance > _NEGLIGIBLE)
    return regressor.checks.faults(dead, clipped, matters if matters.any() else is_missing, is_idle)
