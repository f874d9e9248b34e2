"""The fitted model of tool life, as a judge of tools, and fitting it on a study that says how each tool ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.runtime.parallel import single_threaded_blas
from cutwise.wear.age import Clock
from cutwise.wear.cut import Cut
from cutwise.wear.decision import LIFE_COLUMNS, Assessment, check_risk
from cutwise.wear.ends import EARLY, ENDS
from cutwise.wear.judge import Tracker
from cutwise.wear.life_share import fit_share_regressor
from cutwise.wear.life_tracker import LifePredictor, LifeTracker
from cutwise.wear.life_validation import HeldOutLife, LifeValidation, score_lives, track_held_out_lives
from cutwise.wear.lifetime import fit_lifetime
from cutwise.wear.measured import FittedOnStudy, MeasuredCuts, cuts_by_tool
from cutwise.wear.ready_features import ReadyFeatures
from cutwise.wear.replacement import Costs
from cutwise.wear.wear_rate import WearCurve

_CUTS_IN_A_LIFE = 100  # assumed where a list gives times, and does not say how long a cut is


@dataclass(frozen=True)
class ToolEnds:
    """A row for each training tool."""

    ages: np.ndarray  # at its last cut, in the clock's unit
    equivalent_ages: np.ndarray
    ends: tuple[str, ...]
    conditions: np.ndarray  # of its last cut

    def __post_init__(self) -> None:
        sizes = {self.ages.shape, self.equivalent_ages.shape, (len(self.ends),), self.conditions.shape[:-1]}
        if len(sizes) > 1 or not self.ends or set(self.ends) - set(ENDS):
            raise ValueError("the list of the tools' ends is damaged")

    @property
    def has_ended(self) -> np.ndarray:
        return np.array(self.ends) != EARLY


@dataclass(frozen=True)
class FittedLife(FittedOnStudy):
    """All that prediction needs, and how well it did in cross-validation. It is a `Judge`."""

    conditions: ReadyFeatures
    clock: Clock
    predictor: LifePredictor
    tools: ToolEnds
    validation: LifeValidation
    risk: float  # at which the action is `change`
    costs: Costs | None

    states, limit, columns = (), None, (*LIFE_COLUMNS, "life_unit", "risk", "life_left_by_age")

    def __post_init__(self) -> None:
        """Track a made-up cut, so that parts that do not fit fail now."""
        check_risk(self.risk)
        try:
            features = np.ones(len(self.inputs.feature_names))
            conditions = self.tools.conditions[0].reshape(len(self.conditions.feature_names))
            LifeTracker(self.predictor, self.risk).advance(
                [Cut(features, 0 * features, conditions=conditions, age=1.0)]
            )
        except (IndexError, ValueError, ArithmeticError) as failure:
            raise ValueError("the life model's parts do not fit together") from failure

    def track(self, age: float) -> Tracker:
        return _ToolLifeTracker(self)

    def is_air(self, cut: Cut) -> bool:
        signals = self.predictor.signals
        return signals is None or bool(signals.regressor.checks.idle(cut.features[None])[0])


class _ToolLifeTracker(LifeTracker, Tracker):
    """Gives the remaining life in the unit of each cut's own time."""

    def __init__(self, fitted: FittedLife) -> None:
        super().__init__(fitted.predictor, fitted.risk)
        self._clock = fitted.clock

    def update(self, cuts: Sequence[Cut]) -> list[Assessment]:
        return list(map(self._completed, self.advance(cuts), cuts))

    def _completed(self, found: Assessment, cut: Cut) -> Assessment:
        *lives, risk, by_age = found.figures
        (*lives, by_age), unit = self._clock.shown([*lives, by_age], cut.time_header)
        return found._replace(figures=(*lives, unit, risk, by_age))


def fit_life(
    measured: MeasuredCuts, risk: float, costs: Costs | None, *, jobs: int | None
) -> tuple[FittedLife, list[HeldOutLife]]:
    """The model, and each tool as it was tracked in cross-validation."""
    study, inputs, names = measured.study, measured.inputs, measured.conditions.feature_names
    clock, tools = cuts_by_tool(measured)
    curves, ends = list(map(WearCurve.of, tools)), measured.ends
    ages, has_ended = np.array([curve.ages[-1] for curve in curves]), np.array(ends) != EARLY
    if len(unused := np.flatnonzero(~(ages > 0) & (has_ended | (np.sum(ages > 0) < 2)))):
        raise CutwiseError(
            f"{study.source}: tool {study.tool_names[unused[0]]} has an age of 0. Give the number of the cut, or the "
            "cutting time, at which its use ended."
        )
    if len(study) == len(tools) and clock.source == "time":
        clock = replace(clock, per_cut=_length_of_cut(ages, study.cut_numbers, is_counted=bool(clock.counter)))

    def fit(some: np.ndarray) -> LifePredictor:
        lifetime = fit_lifetime([curves[tool] for tool in some], has_ended[some], names)
        followed, signals = [tool for tool in some if len(tools[tool]) > 1], None
        if inputs.feature_names and followed:
            cuts = [tools[tool] for tool in followed]
            signals = fit_share_regressor(cuts, has_ended[followed], lifetime, inputs.learn_checks, names)
        return LifePredictor(
            lifetime, signals, float(lifetime.last_ages([curves[k] for k in some]).max()), clock.per_cut
        )

    with single_threaded_blas():
        held_out = track_held_out_lives(tools, has_ended, fit, risk, jobs=jobs if inputs.feature_names else 1)
        predictor = fit(np.arange(len(tools)))
    conditions = np.array([curve.conditions[-1] for curve in curves])
    record = ToolEnds(ages, predictor.lifetime.last_ages(curves), tuple(ends), conditions)
    validation = score_lives(held_out, int(has_ended.sum()), predictor, risk)
    fitted = FittedLife(measured.origin, inputs, validation, measured.conditions, clock, predictor, record, risk, costs)
    return fitted, held_out


def _length_of_cut(ages: np.ndarray, cuts: np.ndarray, *, is_counted: bool) -> float:
    """In a list with one row for each tool, no two rows show it."""
    if (cuts > 0).all():
        return float(np.median(ages / cuts))
    return 1.0 if is_counted and not (ages % 1).any() else float(np.median(ages[ages > 0])) / _CUTS_IN_A_LIFE
