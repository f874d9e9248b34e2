"""Fitting and calibrating all that the wear model learns from its training tools.

Intervals come from the errors on held-out tools, for which everything is fitted again. docs/methods.md has the reasons.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cutwise.learn.validation import Fold, SqrtInterval, leave_groups_out, shrunk_deviation
from cutwise.wear.cut import CheckedCuts, Cut, TrainingSet, evenly
from cutwise.wear.ensemble import ProcessEnsemble, fit_baseline, fit_ensemble, standard_wear
from cutwise.wear.envelope import Envelope, learn_envelope
from cutwise.wear.error_process import ErrorProcess, HeldOutErrors, fit_error_process
from cutwise.wear.fresh_level import ToolMemory
from cutwise.wear.health import SensorChecks
from cutwise.wear.life import LifeModel, first_passage_times, fit_life_model, wear_curves
from cutwise.wear.lifetime import Lifetime
from cutwise.wear.regression_inputs import Covariates, Preprocessor, fit_preprocessor
from cutwise.wear.wear_rate import WearCurve, WearRate, fit_wear_rate

_USUAL_ROWS, _MOST_PER_TOOL, _FEWEST_PER_TOOL = 900, 40, 15
_MOST_TOOLS = 200
_GOLDEN = 0.618  # multiples of the golden ratio spread evenly over 0 to 1
_FRESH_SHARE = 0.1  # of the usual time for which a tool was run

_LIFE_SHIFT = 0.1  # of a life, added before the square root
_PRIOR_WEAR_ERROR, _PRIOR_BASELINE_ERROR = 0.35, 0.6  # of the wear's own deviation, with and without sensors
_PRIOR_LIFE_ERROR = 0.15  # of the square root of a life
_PRIOR_TOOLS = 0.5
_TRIED_SHARE = 0.1  # a channel with more of the weight is left out in cross-validation, to see what its loss costs

_MOST_CHECKED_VALUES, _FEWEST_CHECKED = 2_000_000, 20


def _fresh_age(tools: Sequence[np.ndarray]) -> float:
    """The age up to which a cut shows a tool's fresh level: early in its life, or as early as training starts."""
    first, last = (float(np.median([ages[end] for ages in tools])) for end in (0, -1))
    has_later_cuts = any(len(ages) > 1 for ages in tools)
    return max(_FRESH_SHARE * last, min(1.5 * first, last / 2) if has_later_cuts else 0.0)


def choose_training_set(tools: Iterable[CheckedCuts], tool_count: int) -> TrainingSet:
    """From each tool, its first cut and measured cuts spread over its life. If those are few, cuts between them."""
    count, parts = int(np.clip(_USUAL_ROWS // tool_count, _FEWEST_PER_TOOL, _MOST_PER_TOOL)), []
    for tool, cuts in enumerate(tools):
        is_measured = ~np.isnan(cuts.wear)
        measured = np.flatnonzero(is_measured)
        between = _spaced(np.arange(measured[-1] + 1), max(count - len(measured), 1))
        # With few cuts from each of many tools, the tools must not all show the same points of their lives.
        shift = 0.0 if count == _MOST_PER_TOOL else (tool * _GOLDEN) % 1 - 0.5
        rows = np.union1d(_spaced(measured, count, shift), between)
        line = np.interp(cuts.ages[rows], np.r_[0, cuts.ages[measured]], np.r_[0, cuts.wear[measured]])
        chosen = replace(cuts[rows], wear=np.where(is_measured[rows], cuts.wear[rows], line))
        parts.append(TrainingSet(**vars(chosen), tools=np.full(len(rows), tool), is_measured=is_measured[rows]))
    return TrainingSet.joined(parts)


def _spaced(rows: np.ndarray, count: int, shift: float = 0.0) -> np.ndarray:
    """At most `count`: the first, the last, and others at even steps, moved on by `shift` of a step."""
    if len(rows) <= count:
        return rows
    places = np.linspace(0, len(rows) - 1, count)
    places[1:-1] += shift * (len(rows) - 1) / count
    return rows[places.round().astype(np.int64)]


@dataclass(frozen=True)
class CalibratedEnsemble:
    """A regression, with its error on held-out tools."""

    estimator: ProcessEnsemble | None  # None if the sensors add nothing
    weight: float  # beside the baseline, which has the rest
    rmse: float  # mm
    losses: np.ndarray  # what the lack of each feature adds to the squared error, as a share of it

    def __call__(self, inputs: Preprocessor, covariates: Covariates, baseline: np.ndarray | float) -> np.ndarray:
        """Flank wear in mm, given what the `baseline` predicts for the same cuts."""
        own = self.estimator(inputs, covariates) if self.estimator else np.zeros(len(covariates.times))
        return self.weight * own + (1 - self.weight) * baseline


class _Regressions(NamedTuple):
    inputs: Preprocessor
    baseline_inputs: Preprocessor
    baseline: CalibratedEnsemble
    with_fresh: CalibratedEnsemble
    without_fresh: CalibratedEnsemble

    def estimates(self, cuts: CheckedCuts, masks: Sequence[np.ndarray] = ()) -> np.ndarray:
        """(3, 1 + masks, cuts): by the three regressions, with every feature and then without those of each mask."""
        baseline, covariates = self.baseline(self.baseline_inputs, self.baseline_inputs(cuts), 0.0), self.inputs(cuts)
        trials = [covariates, *(replace(covariates, levels=np.where(own, np.nan, covariates.levels)) for own in masks)]
        by_sensors = ([way(self.inputs, trial, baseline) for trial in trials] for way in self[3:])
        return np.array([[baseline] * len(trials), *by_sensors])


def _fit_regressions(examples: TrainingSet, uses_age: bool) -> _Regressions:
    """They are not yet calibrated."""
    every, wear = np.arange(examples.features.shape[1]), standard_wear(examples)[0]
    inputs, baseline_inputs = fit_preprocessor(examples, every, wear), fit_preprocessor(examples, every[:0], wear)
    baseline, evidence = fit_baseline(examples, baseline_inputs)
    rival = evidence if uses_age else None
    fits = (baseline, 1.0), *(fit_ensemble(examples, inputs, rival, with_fresh=way) for way in (True, False))
    return _Regressions(inputs, baseline_inputs, *(CalibratedEnsemble(*fit, np.nan, np.empty(0)) for fit in fits))


def _calibrated(
    fitted: _Regressions, examples: TrainingSet, channels: Sequence[str], conditions: Sequence[str], uses_age: bool
) -> tuple[_Regressions, np.ndarray]:
    """The regressions with their errors; and each training cut's cross-validated estimate, or NaN with one tool."""
    names, importance = np.array(channels), fitted.inputs.importance * (fitted.with_fresh.weight > 0)
    masks = [names == name for name in dict.fromkeys(names) if importance[names == name].sum() > _TRIED_SHARE]
    held_out, curves = np.full((3, 1 + len(masks), len(examples)), np.nan), _measured_curves(examples)
    for training, testing in _folds(examples):
        aged = examples
        if uses_age:
            rate = fit_wear_rate([curves[tool] for tool in np.unique(examples.tools[training])], conditions)
            aged = replace(examples, equivalent_ages=np.concatenate(list(map(rate.equivalent_ages, curves))))
        held_out[..., testing] = _fit_regressions(aged[training], uses_age).estimates(aged[testing], masks)

    calibrated = []
    for own, estimates, needs_fresh in zip(fitted[2:], held_out, (False, True, False), strict=True):
        if own.estimator is None:
            estimates[:] = held_out[0]
        assumed = _assumed_error(examples, has_sensors=own.weight > 0 and own is not fitted.baseline)
        rmse, *without = (_rmse(_errors(examples, trial, needs_fresh=needs_fresh), assumed) for trial in estimates)
        losses = np.zeros(len(names))
        for mask, larger in zip(masks, without, strict=True):
            losses[mask] = max((larger / rmse) ** 2 - 1, 0) * importance[mask] / importance[mask].sum()
        calibrated.append(replace(own, rmse=rmse, losses=losses))
    return _Regressions(fitted.inputs, fitted.baseline_inputs, *calibrated), held_out[1, 0]


def _measured_curves(examples: TrainingSet) -> list[WearCurve]:
    wear = np.where(examples.is_measured, examples.wear, np.nan)
    return [WearCurve(examples.ages[rows], wear[rows], examples.conditions[rows]) for rows in examples.tool_rows]


def _errors(examples: TrainingSet, held_out: np.ndarray, *, needs_fresh: bool) -> list[HeldOutErrors]:
    counts = examples.is_measured & ~np.isnan(held_out) & (examples.has_fresh | (not needs_fresh))
    columns = examples.equivalent_ages, held_out, examples.wear - held_out
    chosen = (rows[counts[rows]] for rows in examples.tool_rows)
    return [HeldOutErrors(*(column[rows] for column in columns)) for rows in chosen if len(rows)]


def _assumed_error(examples: TrainingSet, *, has_sensors: bool) -> float:
    spread = float(np.append(examples.wear, 0).std()) or 1e-3
    return spread * (_PRIOR_WEAR_ERROR if has_sensors else _PRIOR_BASELINE_ERROR)


def _rmse(tools: Sequence[HeldOutErrors], assumed: float) -> float:
    return shrunk_deviation([tool.errors for tool in tools], prior=assumed, prior_groups=_PRIOR_TOOLS)


def _life_band(
    examples: TrainingSet, curves: np.ndarray, conditions: np.ndarray, held_out: np.ndarray, lives: LifeModel
) -> SqrtInterval:
    limit, band = float(lives.wear[-1]), SqrtInterval(_LIFE_SHIFT * lives.usual)
    left = first_passage_times(examples, curves, limit)[0][examples.tools, -1] - examples.equivalent_ages
    errors = np.full(len(examples), np.nan)
    for training, testing in _folds(examples):
        others = fit_life_model(examples[training], curves[training], conditions[training], limit)
        time_scales = others.time_scales(examples.equivalent_ages[testing], conditions[testing])
        guess = np.array(list(map(others.time_left, held_out[testing], time_scales)))
        errors[testing] = band.transform(guess) - band.transform(left[testing].clip(0))
    # Lives that were only extended count as truth if there are too few others, and then mostly the prior decides.
    is_known, counts = lives.reached >= 2, (left >= 0) & ~np.isnan(errors)
    return band.fit(
        [errors[rows[counts[rows]]] for rows in examples.tool_rows if curves[rows].max() >= limit or not is_known],
        prior=_PRIOR_LIFE_ERROR * np.sqrt(lives.usual) * (1 if is_known else 1.5),
        prior_groups=_PRIOR_TOOLS if is_known else len(examples.tool_rows),
    )


def _folds(examples: TrainingSet) -> list[Fold]:
    """With many tools, a model of two thirds of them is nearly as good, and far quicker to fit."""
    return leave_groups_out(examples.tools, folds_of_many=3)


@dataclass(frozen=True)
class WearRegressor:
    """All that is learned from the training tools: three regressions, their errors, the life model and the checks."""

    limit: float  # mm
    tools: int
    mean_wear: float
    checks: SensorChecks
    rate: WearRate
    fresh_age: float
    inputs: Preprocessor
    baseline_inputs: Preprocessor
    baseline: CalibratedEnsemble  # on age and conditions alone
    with_fresh: CalibratedEnsemble
    without_fresh: CalibratedEnsemble  # for a tool that was not seen fresh
    errors: ErrorProcess  # of `with_fresh`
    envelope: Envelope
    life_model: LifeModel
    life_band: SqrtInterval
    early_ends: Lifetime | None = None  # of the tools whose life ended under the limit

    def memory(self) -> ToolMemory:
        return ToolMemory(self.checks, self.rate, self.fresh_age)

    def without_sensors(self, cuts: CheckedCuts) -> np.ndarray:
        return self.baseline(self.baseline_inputs, self.baseline_inputs(cuts), 0.0)


def fit_regressor(
    tools: Sequence[Sequence[Cut]],
    learn_checks: Callable[[list[Cut], np.ndarray], SensorChecks],
    conditions: Sequence[str],
    limit: float,
) -> WearRegressor:
    """Every tool needs at least one measurement. `learn_checks` is given cuts, and the tool of each."""
    return cross_validated_regressor(tools, learn_checks, conditions, limit, None)[0]


def cross_validated_regressor(
    tools: Sequence[Sequence[Cut]],
    learn_checks: Callable[[list[Cut], np.ndarray], SensorChecks],
    conditions: Sequence[str],
    limit: float,
    known_rate: WearRate | None,
) -> tuple[WearRegressor, TrainingSet, np.ndarray]:
    """The regressor, its training cuts, and the estimate of each by a regression that was fitted without its tool.

    With a `known_rate`, another model accounts for the tools' age, and the regressions with sensors leave it out.
    """
    tools = [tools[tool] for tool in evenly(_MOST_TOOLS, len(tools))]
    curves = list(map(WearCurve.of, tools))
    rate, uses_age = known_rate or fit_wear_rate(curves, conditions), known_rate is None
    # The checks look at every cut of a tool, so of a huge study they take fewer tools.
    share = _MOST_CHECKED_VALUES / max(sum(len(cuts) * len(cuts[0].features) for cuts in tools), 1)
    checked = [tools[tool] for tool in evenly(max(int(share * len(tools)), _FEWEST_CHECKED), len(tools))]
    tool_of_cut = np.repeat(np.arange(len(checked)), list(map(len, checked)))
    checks = learn_checks([cut for cuts in checked for cut in cuts], tool_of_cut)
    fresh_age = _fresh_age(list(map(rate.equivalent_ages, curves)))

    def check(cuts: Sequence[Cut]) -> CheckedCuts:
        return ToolMemory(checks, rate, fresh_age).check(cuts)

    checked_cuts = list(map(check, checked))
    examples = choose_training_set(checked_cuts if len(checked) == len(tools) else map(check, tools), len(tools))
    fitted, held_out = _calibrated(
        _fit_regressions(examples, uses_age), examples, checks.channels, conditions, uses_age
    )
    standard_conditions = fitted.inputs.standard_conditions(examples.conditions)
    wear = wear_curves(examples, fitted.estimates(examples)[1, 0])
    lives = fit_life_model(examples, wear, standard_conditions, limit)
    ends = np.array([(examples.equivalent_ages[rows[-1]], wear[rows].max()) for rows in examples.tool_rows])
    errors = fit_error_process(
        _errors(examples, held_out, needs_fresh=True),
        *np.maximum(np.median(ends, axis=0), ends.max(axis=0) / 10).clip(1e-3).tolist(),
        assumed_error=_assumed_error(examples, has_sensors=fitted.with_fresh.weight > 0),
    )
    regressor = WearRegressor(
        limit=limit,
        tools=len(tools),
        mean_wear=float(examples.wear[examples.is_measured].mean()),
        checks=checks,
        rate=rate,
        fresh_age=fresh_age,
        **fitted._asdict(),
        errors=errors,
        envelope=learn_envelope(checked_cuts, fitted.inputs, checks, max(np.nanmax(curve.wear) for curve in curves)),
        life_model=lives,
        life_band=_life_band(examples, wear, standard_conditions, held_out, lives),
    )
    return regressor, examples, held_out
