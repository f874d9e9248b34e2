"""The intervals, from each training tool's errors under a model that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.learn.intervals import Band
from cutwise.learn.validation import Fold, held_out_groups
from cutwise.wear.flank.cuts import Examples
from cutwise.wear.flank.estimator import Estimator, fit_estimator, standard_wear
from cutwise.wear.flank.inputs import Inputs, learn_inputs
from cutwise.wear.flank.lives import Lives, fit_lives, timetable

_SHIFT = 0.1  # of the most wear, or of a life
_PRIOR_WEAR_ERROR, _PRIOR_CLOCK_ERROR = 0.45, 0.7  # of the wear's own deviation, with and without sensors
_PRIOR_LIFE_ERROR = 0.15  # of the root of a life
_PRIOR_TOOLS = 0.5
_TRIED_SHARE = 0.1  # of the weight: a channel with more is left out, to see what its loss costs


@dataclass(frozen=True)
class Calibrated:
    estimator: Estimator
    band: Band
    losses: np.ndarray  # what the lack of each feature adds to the squared error, as a share of it


def calibrate(
    examples: Examples, used: np.ndarray, channels: Sequence[str], ways: Sequence[bool]
) -> tuple[Inputs, list[Calibrated], np.ndarray]:
    """An estimator on the features `used` for each of `ways`: with or without the fresh level.

    Also each example's estimate the first way, by a model that never saw its tool; NaN if there is one tool.
    """
    inputs, names = _inputs(examples, used), np.array(channels)[used]
    masks = [names == name for name in dict.fromkeys(names) if inputs.importance[names == name].sum() > _TRIED_SHARE]
    held_out = np.full((len(ways), 1 + len(masks), len(examples)), np.nan)
    for training, testing in _folds(examples):
        others = examples[training]
        own_inputs = _inputs(others, used)
        parts = own_inputs(examples[testing])
        trials = [parts, *(replace(parts, levels=np.where(mask, np.nan, parts.levels)) for mask in masks)]
        for way, with_fresh in enumerate(ways):
            estimator = fit_estimator(others, own_inputs, with_fresh=with_fresh)
            held_out[way][:, testing] = [estimator(own_inputs, trial) for trial in trials]

    calibrated = []
    for with_fresh, estimates in zip(ways, held_out, strict=True):
        band, *without = (_wear_band(examples, trial, with_fresh, has_sensors=len(used) > 0) for trial in estimates)
        losses = np.zeros(len(used))
        for mask, wider in zip(masks, without, strict=True):
            shares = inputs.importance[mask] / inputs.importance[mask].sum()
            losses[mask] = max((wider.reach / band.reach) ** 2 - 1, 0) * shares
        calibrated.append(Calibrated(fit_estimator(examples, inputs, with_fresh=with_fresh), band, losses))
    return inputs, calibrated, held_out[0, 0]


def life_band(examples: Examples, curves: np.ndarray, settings: np.ndarray, held_out: np.ndarray, lives: Lives) -> Band:
    limit, band = float(lives.wear[-1]), Band(_SHIFT * lives.usual)
    left = timetable(examples, curves, limit)[0][examples.tool_numbers, -1] - examples.ages
    errors = np.full(len(examples), np.nan)
    for training, testing in _folds(examples):
        others = fit_lives(examples[training], curves[training], settings[training], limit)
        guess = others.time_left(held_out[testing], others.paces(examples.ages[testing], settings[testing]))
        errors[testing] = band.root(guess) - band.root(left[testing].clip(0))
    # Lives that were only extended count as truth if there are too few others, and then mostly the prior decides.
    is_known, counts = lives.reached >= 2, (left >= 0) & ~np.isnan(errors)
    return band.fit(
        [errors[rows[counts[rows]]] for rows in examples.tool_rows if curves[rows].max() >= limit or not is_known],
        prior=_PRIOR_LIFE_ERROR * np.sqrt(lives.usual) * (1 if is_known else 1.5),
        prior_groups=_PRIOR_TOOLS if is_known else len(examples.tool_rows),
    )


def _folds(examples: Examples) -> list[Fold]:
    """With many tools, a model of two thirds of them is nearly as good, and far quicker to fit."""
    return held_out_groups(examples.tools, folds_of_many=3)


def _inputs(examples: Examples, used: np.ndarray) -> Inputs:
    return learn_inputs(examples, used, standard_wear(examples)[0])


def _wear_band(examples: Examples, held_out: np.ndarray, with_fresh: bool, *, has_sensors: bool) -> Band:
    band = Band(_SHIFT * float(examples.wear.max()) or 1e-3)
    errors = band.root(held_out) - band.root(examples.wear)
    counts = examples.is_measured & ~np.isnan(errors) & (examples.has_fresh | (not with_fresh))
    spread = band.root(np.append(examples.wear, 0)).std() or band.shift
    return band.fit(
        [errors[rows[counts[rows]]] for rows in examples.tool_rows],
        prior=spread * (_PRIOR_WEAR_ERROR if has_sensors else _PRIOR_CLOCK_ERROR),
        prior_groups=_PRIOR_TOOLS,
    )
