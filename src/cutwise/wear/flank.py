"""The fitted model of flank wear, as a judge of tools, and fitting it on a study."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from cutwise.runtime import progress
from cutwise.runtime.parallel import single_threaded_blas
from cutwise.wear.age import Clock
from cutwise.wear.cut import Cut
from cutwise.wear.decision import LIFE_COLUMNS, STATES, Assessment, check_risk
from cutwise.wear.early_ends import fit_early_ends, with_implied_wear
from cutwise.wear.judge import Tracker
from cutwise.wear.measured import FittedOnStudy, MeasuredCuts, cuts_by_tool
from cutwise.wear.ready_features import ReadyFeatures
from cutwise.wear.regression import WearRegressor, fit_regressor
from cutwise.wear.tracker import WearTracker
from cutwise.wear.validation import HeldOutTool, WearValidation, score, track_held_out

WEAR_COLUMNS = ("wear_predicted [mm]", "wear_low [mm]", "wear_high [mm]")


@dataclass(frozen=True)
class FittedWear(FittedOnStudy):
    """All that prediction needs, and how well it did in cross-validation. It is a `Judge`."""

    conditions: ReadyFeatures
    clock: Clock
    edges: tuple[float, ...]  # mm
    regressor: WearRegressor
    validation: WearValidation
    risk: float  # at which the action is `change`

    states, columns = STATES, (*WEAR_COLUMNS, *LIFE_COLUMNS, "life_unit", "risk")

    def __post_init__(self) -> None:
        """Track two made-up cuts, a fresh one and a late one, so that parts that do not fit fail now."""
        check_risk(self.risk)
        try:
            features = self.regressor.envelope.features[1].reshape(len(self.inputs.feature_names))
            conditions = self.regressor.envelope.conditions[1].reshape(len(self.conditions.feature_names))
            for age in (0.0, 2 * self.regressor.fresh_age + 1):
                cuts = [Cut(features, 0 * features, conditions=conditions, age=age)]
                WearTracker(self.regressor, self.risk).advance(cuts)
                self.regressor.without_sensors(self.regressor.memory().check(cuts))
        except (IndexError, ValueError, ArithmeticError) as failure:
            raise ValueError("the wear model's parts do not fit together") from failure

    @property
    def limit(self) -> float:
        return self.regressor.limit

    def track(self, age: float) -> Tracker:
        return _FlankTracker(self)

    def is_air(self, cut: Cut) -> bool:
        return bool(self.regressor.checks.idle(cut.features[None])[0])


class _FlankTracker(WearTracker):
    """Adds the state, gives the remaining life in the unit of each cut's own time, and heeds the model's verdict."""

    def __init__(self, fitted: FittedWear) -> None:
        super().__init__(fitted.regressor, fitted.risk)
        self._fitted, self._safe_age, self._cut = fitted, inf, Cut()
        if fitted.validation.objection():
            lives = [tool.life for tool in fitted.validation.tools if tool.life is not None]
            self._safe_age = min(lives, default=fitted.regressor.envelope.oldest)

    def update(self, cuts: Sequence[Cut]) -> list[Assessment]:
        self._cut = cuts[-1] if cuts else self._cut
        return list(map(self._completed, self.advance(cuts), cuts))

    def after_reading(self) -> Assessment | None:
        found = self.reassess()
        return found and self._completed(found, self._cut)

    def _completed(self, found: Assessment, cut: Cut) -> Assessment:
        (wear, low, high, *lives, risk), clock = found.figures, self._fitted.clock
        lives, unit = clock.shown(lives, cut.time_header)
        state, figures = STATES[bisect_right(self._fitted.edges, wear)], (wear, low, high, *lives, unit, risk)
        needs_inspection = found.needs_inspection or cut.age + clock.per_cut > self._safe_age
        return Assessment(found.warnings, found.is_worn_out, found.is_untrusted, needs_inspection, state, figures)


def fit_wear(
    measured: MeasuredCuts, limit: float, risk: float, *, jobs: int | None
) -> tuple[FittedWear, list[HeldOutTool]]:
    """The model, and each tool as it was tracked in cross-validation. `limit` is flank wear in mm."""
    study, labels, inputs, conditions = measured.study, measured.labels, measured.inputs, measured.conditions
    (clock, tools), ends, names = cuts_by_tool(measured), measured.ends, conditions.feature_names
    measured_tools = np.unique(study.tool_numbers[labels.states >= 0])

    def fit(some: np.ndarray) -> WearRegressor:
        own = [tools[tool] for tool in some], [ends[tool] for tool in some], names, limit
        regressor = fit_regressor(with_implied_wear(*own), inputs.learn_checks, names, limit)
        return replace(regressor, early_ends=fit_early_ends(*own))

    with single_threaded_blas():
        held_out = track_held_out(tools, measured_tools, ends, fit, risk, jobs=jobs)
        advance = progress.stage("Training on all the tools", 1)
        regressor = fit(np.arange(len(tools)))
        advance()
    tested = [study.tool_names[tool] for tool in measured_tools]
    validation = score(held_out, tested, regressor, labels.edges, clock.unit)
    return FittedWear(measured.origin, inputs, validation, conditions, clock, labels.edges, regressor, risk), held_out
