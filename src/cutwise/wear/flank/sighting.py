"""What each cut says by itself: the best estimate that its usable signals allow, and what is wrong with them."""

from dataclasses import dataclass

import numpy as np

from cutwise.wear.flank.cuts import Cuts
from cutwise.wear.flank.gauge import Gauge
from cutwise.wear.flank.memory import Recalled
from cutwise.wear.states import NOT_ZEROED, OUTSIDE, STEP

# Shares of the model's weight: one that is worth a warning, that a fresh level may lack, and that a cut may not.
_MINOR, _FRESH_LACKING, _MOST_LOST = 0.05, 0.3, 0.5
_TRIFLING = 0.001
_MOST_WIDENING, _OF_CLOCK = 1.5, 0.6  # the other channels hold up if their held-out error is within either
_FAULT_WIDENING, _LOSS_WIDENING, _STRANGE_WIDENING = 0.1, 0.5, 0.5


@dataclass(frozen=True)
class Sightings:
    """An entry for each cut. Wear and half-widths are in the band's roots."""

    roots: np.ndarray
    reaches: np.ndarray
    conditions: np.ndarray  # standardised
    is_blind: np.ndarray  # the signals were not used
    is_untrusted: np.ndarray
    is_strange_setting: np.ndarray
    warnings: list[list[str]]


def sight(gauge: Gauge, cuts: Cuts, recalled: Recalled) -> Sightings:
    inputs, known = gauge.inputs, recalled.cuts
    parts, is_lost = inputs(known), np.isnan(known.features)
    flags, lost = gauge.envelope.flags(recalled, inputs, parts), is_lost @ inputs.importance

    # Training may not have shown how the signals move when a condition changes within a tool's life.
    has_changed = np.abs(known.conditions - known.fresh_conditions) > _TRIFLING * inputs.conditions.spread
    is_strange_setting = flags.is_strange_setting | [OUTSIDE in codes for codes in cuts.warnings]  # a new category
    is_unlearned = (has_changed & ~inputs.varies_within_tools).any(axis=1)
    is_late = is_unlearned | ((np.isnan(known.fresh) & ~is_lost) @ inputs.importance > _FRESH_LACKING)
    wear, reaches, widening = np.empty((3, len(cuts)))
    for way, chosen in ((gauge.full, ~is_late), (gauge.late, is_late)):
        if chosen.any():
            wear[chosen], reaches[chosen] = (
                way.estimator(inputs, parts)[chosen],
                max(way.band.reach, gauge.full.band.reach),
            )
            widening[chosen] = np.sqrt(1 + is_lost[chosen] @ way.losses)

    holds_up = (widening <= _MOST_WIDENING) | (reaches * widening <= _OF_CLOCK * gauge.clock.band.reach)
    is_untrusted = (lost >= _MOST_LOST) | ~holds_up | gauge.health.is_unusable(is_lost)
    is_blind = is_untrusted | (is_strange_setting & has_changed.any(axis=1))
    has_fault = (recalled.is_dead | recalled.is_clipped).any(axis=1)
    is_strange = is_strange_setting | flags.is_strange_signal | flags.starts_worn
    reaches *= widening * (1 + _FAULT_WIDENING * has_fault + _LOSS_WIDENING * lost + _STRANGE_WIDENING * is_strange)
    if is_blind.any():
        wear[is_blind] = gauge.by_clock(known[is_blind])
        reaches[is_blind] = max(gauge.clock.band.reach, (1 + _LOSS_WIDENING) * gauge.full.band.reach)

    warnings = [list(codes) for codes in cuts.warnings]
    for cut in np.flatnonzero(has_fault | (lost > _MINOR) | is_untrusted).tolist():
        warnings[cut][:0] = _faults(gauge, recalled, cut, warnings[cut])
    for code, is_flagged in (
        ("no_fresh_level", is_late & ~is_blind),
        ("starts_worn", flags.starts_worn),
        (OUTSIDE, is_strange | flags.is_old),
        (STEP, flags.is_step & ~is_untrusted),
    ):
        for cut in np.flatnonzero(is_flagged).tolist():
            warnings[cut].append(code)
    roots = gauge.full.band.root(wear)
    return Sightings(roots, reaches, parts.conditions, is_blind, is_untrusted, is_strange_setting, warnings)


def _faults(gauge: Gauge, recalled: Recalled, cut: int, given: list[str]) -> list[str]:
    health, dead, clipped = gauge.health, recalled.is_dead[cut], recalled.is_clipped[cut]
    is_idle = bool(recalled.is_idle[cut])
    is_missing = np.isnan(recalled.cuts.features[cut]) & ~dead & ~clipped & (NOT_ZEROED not in given and not is_idle)
    matters = is_missing & (gauge.inputs.importance > _TRIFLING)
    return health.faults(dead, clipped, matters if matters.any() else is_missing, is_idle)
