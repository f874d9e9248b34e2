"""Cross-validation of the wear model by tool: the errors of wear and remaining life, and what the advice would do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.errors import listing
from cutwise.learn.validation import held_out_predictions, is_significant, leave_groups_out
from cutwise.runtime.parallel import count_jobs
from cutwise.wear.cut import Cut
from cutwise.wear.decision import CHANGE, CONTINUE, INSPECTION_RISK
from cutwise.wear.lives import life_of
from cutwise.wear.measured import UNVALIDATED, ToolValidation
from cutwise.wear.regression import WearRegressor
from cutwise.wear.tracker import WearTracker
from cutwise.wear.wear_rate import WearCurve

_SOUND_COVERAGE, _SOUND_MISSES = 0.8, 0.03
_WORTH_HAVING = 0.95  # of the error without sensors
_COST_OF_OVERRUN = 2.0  # a tool that runs past the limit is taken to cost this many whole tools

_MANY_CUTS, _MOST_AT_ONCE = 10_000, 3  # each fold of such a study holds some 400 MB


@dataclass(frozen=True)
class ToolErrors:
    tool: str
    cuts: int  # measured
    rmse_mm: float
    baseline_rmse_mm: float
    coverage: float
    life: float | None  # to the limit, if it was measured there
    worn_told_continue: int = 0  # cuts measured at or past the limit

    @property
    def fault(self) -> str:
        """How the model failed on this tool, or "" if it did not."""
        if self.worn_told_continue:
            return "told to continue past the limit"
        return "mostly outside the interval" * (self.coverage < 0.5)


@dataclass(frozen=True)
class LifeErrors:
    """Over the cuts before the limit, of the tools measured at it. Errors and widths are shares of a tool's life."""

    tools: int
    mean_error: float
    baseline_mean_error: float  # from the other tools' lives and this one's age
    coverage: float
    interval_width: float


@dataclass(frozen=True)
class Policy:
    """What a rule for changing tools would have done to those measured at the limit."""

    rule: str
    tools_past_limit: int
    life_thrown_away: float  # a share, averaged over the tools
    worst_wear_mm: float
    is_recommended: bool = False


@dataclass(frozen=True)
class WearValidation(ToolValidation):
    """Its baseline is the same model without sensors. A worn cut is at or past the limit, a healthy one under half."""

    rmse_mm: float | None = None
    baseline_rmse_mm: float | None = None  # with cutting time and conditions alone
    mean_rmse_mm: float | None = None  # of always giving the other tools' mean wear
    coverage: float | None = None
    interval_width_mm: float | None = None
    tools: tuple[ToolErrors, ...] = ()
    life: LifeErrors | None = None
    policies: tuple[Policy, ...] = ()
    sensor_weight: float | None = None  # in the model that was fitted on all the tools; None if it has no sensors

    @property
    def is_sound(self) -> bool:
        return self.split == "tool" and not self.objection()

    def conclusion(self) -> str:
        """Whether the model can be relied on, with its error and the coverage of its interval, in a few sentences."""
        if self.rmse_mm is None or self.baseline_rmse_mm is None:
            return UNVALIDATED
        worst = min(self.tools, key=lambda tool: tool.coverage)
        return (
            f"{self.objection()} Cross-validated RMSE of flank wear on held-out tools: {self.rmse_mm:.3f} mm. "
            f"{self._worth_of_sensors(self.rmse_mm, self.baseline_rmse_mm)} "
            f"The 90% prediction interval is {self.interval_width_mm:.3f} mm wide on average. It contained the "
            f"measured wear for {self.coverage:.0%} of cuts. The lowest share was {worst.coverage:.0%}, on tool "
            f"{worst.tool}."
        ).strip()

    def decisions(self) -> str:
        """How often the model let a worn tool and a healthy tool continue, in a sentence or two."""
        if not (self.worn_cuts or self.healthy_cuts):
            return ""
        worn = f"on {self.worn_told_continue} of the {self.worn_cuts} cuts measured at or past the wear limit"
        healthy = f"on {self.healthy_told_continue} of the {self.healthy_cuts} cuts under half the limit"
        counts = ", and ".join([worn] * bool(self.worn_cuts) + [healthy] * bool(self.healthy_cuts))
        untested = (
            "No tool was measured at the wear limit, so 'change' and the remaining life are untested, and rest on "
            "extrapolated wear curves. "
        )
        missed = listing(tool.tool for tool in self.tools if tool.worn_told_continue)
        named = f" It let these tools continue past the limit: {missed}." * bool(missed)
        return f"{'' if self.worn_cuts else untested}The model advised 'continue' {counts}.{named}"

    def recommendation(self) -> str:
        """The rule for changing tools that did best, in two sentences. Empty if too few tools reached the limit."""
        best = next((policy for policy in self.policies if policy.is_recommended), None)
        if not (best and self.life):
            return ""
        return (
            f"Recommended rule: change the tool {best.rule}. In cross-validation, that ran {best.tools_past_limit} of "
            f"{self.life.tools} tools past the limit, and left {best.life_thrown_away:.0%} of tool life unused."
        )

    def _worth_of_sensors(self, rmse: float, baseline_rmse: float) -> str:
        if self.sensor_weight is None:
            return f"The model has no sensors. Always predicting the mean wear gives {self.mean_rmse_mm:.3f} mm."
        if not self.sensor_weight:
            worth = "and the sensors add nothing to those, so the model gives them no weight"
        elif rmse > _WORTH_HAVING * baseline_rmse:
            worth = "so the sensors add little"
        elif self.is_significant:
            worth = "so the sensors help"
        else:
            worth = f"so the sensors may help, but with {len(self.tools)} tools the gain is not significant"
        return f"With cutting time and conditions alone it is {baseline_rmse:.3f} mm, {worth}."

    def objection(self) -> str:
        if self.split == "none":
            return ""
        if self.worn_told_continue > _SOUND_MISSES * self.worn_cuts:
            return "Do not rely on this model alone: it let worn tools continue."
        if (self.coverage or 0) < _SOUND_COVERAGE:
            return "Do not rely on this model alone: the measured wear was too often outside its interval."
        if (self.rmse_mm or 0) >= (self.mean_rmse_mm or 0) and self.healthy_cuts:
            return "Do not rely on this model: it did no better than always predicting the mean wear."
        return ""


@dataclass(frozen=True)
class HeldOutTool:
    """One tool, tracked by a model that never saw it. The arrays have a row for each cut."""

    ages: np.ndarray
    measured: np.ndarray  # mm, or NaN
    wear: np.ndarray  # the estimate, and its lower and upper bound
    life_left: np.ndarray  # likewise
    actions: np.ndarray
    risks: np.ndarray
    without_sensors: np.ndarray  # wear from time and conditions alone
    training_mean: float
    life: float  # to the limit, between measurements by a straight line, or to its end; NaN if it had life left

    @property
    def is_measured(self) -> np.ndarray:
        return ~np.isnan(self.measured)

    def wear_at(self, age: float) -> float:
        known = self.is_measured
        return float(np.interp(age, np.r_[0, self.ages[known]], np.r_[0, self.measured[known]]))


def track_held_out(
    tools: Sequence[list[Cut]],
    tested: np.ndarray,
    ends: Sequence[str],
    fit: Callable[[np.ndarray], WearRegressor],
    risk: float,
    *,
    jobs: int | None,
) -> list[HeldOutTool]:
    """`fit` gets the numbers of the tools that it may learn from, and does its own scaling, weighting and calibration.

    Only the `tested` tools, whose wear was measured, are held out.
    """

    def fit_and_predict(training: np.ndarray, testing: np.ndarray) -> list[HeldOutTool]:
        regressor = fit(np.setdiff1d(np.arange(len(tools)), tested[testing]))
        return [_track(regressor, risk, tools[tool], ends[tool]) for tool in tested[testing]]

    folds = leave_groups_out(tested)
    if sum(map(len, tools)) > _MANY_CUTS:
        jobs = min(count_jobs(jobs), _MOST_AT_ONCE)
    return held_out_predictions("Cross-validating on held-out tools", folds, fit_and_predict, jobs=jobs)


def _track(regressor: WearRegressor, risk: float, tool: list[Cut], end: str) -> HeldOutTool:
    rows = WearTracker(regressor, risk).advance([cut._replace(wear=np.nan) for cut in tool])
    cuts = regressor.memory().check(tool)
    life, has_ended = life_of(WearCurve.of(tool), end, regressor.limit)
    return HeldOutTool(
        ages=cuts.ages,
        measured=cuts.wear,
        wear=np.array([row.figures[:3] for row in rows]),
        life_left=np.array([row.figures[3:6] for row in rows]),
        actions=np.array([row.action for row in rows]),
        risks=np.array([row.figures[6] for row in rows]),
        without_sensors=regressor.without_sensors(cuts),
        training_mean=regressor.mean_wear,
        # A tool that ended in its last cut had to be changed before that cut.
        life=np.nan if not has_ended else life if (cuts.wear >= regressor.limit).any() else life * (1 - 1e-6),
    )


def score(
    held_out: Sequence[HeldOutTool],
    names: Sequence[str],
    final: WearRegressor,
    edges: Sequence[float],
    unit: str | None,
) -> WearValidation:
    """`final` is the model that was fitted on all the tools, and `unit` is that of their ages."""
    limit, sensor_weight = final.limit, final.with_fresh.weight if final.checks.channels else None
    if not held_out:
        return WearValidation("none", sensor_weight=sensor_weight)

    def pooled(value: Callable[[HeldOutTool], np.ndarray]) -> np.ndarray:
        return np.concatenate([value(tool)[tool.is_measured] for tool in held_out])

    measured, wear = pooled(lambda tool: tool.measured), pooled(lambda tool: tool.wear)
    states, told_continue = np.searchsorted(edges, measured, "right"), pooled(lambda tool: tool.actions) == CONTINUE
    missed = (int(np.sum((tool.measured >= limit) & (tool.actions == CONTINUE))) for tool in held_out)
    errors = zip(map(_tool_errors, names, held_out), missed, strict=True)
    tools = tuple(replace(own, worn_told_continue=count) for own, count in errors)
    ended = [tool for tool in held_out if tool.life >= tool.ages[0]]
    validation = WearValidation(
        split="tool",
        rmse_mm=_rms(wear[:, 0] - measured),
        baseline_rmse_mm=_rms(pooled(lambda tool: tool.without_sensors) - measured),
        mean_rmse_mm=_rms(pooled(lambda tool: tool.measured - tool.training_mean)),
        is_significant=is_significant(np.array([tool.baseline_rmse_mm - tool.rmse_mm for tool in tools])),
        coverage=_coverage(measured, wear),
        interval_width_mm=float(np.mean(wear[:, 2] - wear[:, 1])),
        accuracy=float(np.mean(np.searchsorted(edges, wear[:, 0], "right") == states)),
        baseline_accuracy=float(np.bincount(states).max() / len(states)),
        worn_cuts=int(np.sum(measured >= limit)),
        worn_told_continue=int(told_continue[measured >= limit].sum()),
        healthy_cuts=int(np.sum(measured < limit / 2)),
        healthy_told_continue=int(told_continue[measured < limit / 2].sum()),
        tools=tools,
        life=_life_errors(ended) if len(ended) > 1 else None,
        sensor_weight=sensor_weight,
    )
    return replace(validation, policies=_policies(ended, unit, validation.is_sound)) if len(ended) > 1 else validation


def _tool_errors(name: str, tool: HeldOutTool) -> ToolErrors:
    known = tool.is_measured
    measured, wear, life = tool.measured[known], tool.wear[known], None if np.isnan(tool.life) else tool.life
    errors = _rms(wear[:, 0] - measured), _rms(tool.without_sensors[known] - measured)
    return ToolErrors(name, len(measured), *errors, _coverage(measured, wear), life)


def _life_errors(held_out: Sequence[HeldOutTool]) -> LifeErrors:
    figures, lives = [], np.array([tool.life for tool in held_out])
    for k, tool in enumerate(held_out):
        ages, guess = tool.ages[tool.ages <= tool.life], tool.life_left[tool.ages <= tool.life]
        left, others = tool.life - ages, np.sort(np.delete(lives, k))
        outlived = np.searchsorted(others, ages, "right")
        longer_lives = np.array([*(np.median(others[first:]) for first in range(len(others))), 0])
        errors = guess[:, 0] - left, (longer_lives[outlived] - ages).clip(0) - left, guess[:, 2] - guess[:, 1]
        figures.append([*np.abs(errors).mean(axis=1) / max(tool.life, 1e-9), _coverage(left, guess)])
    error, baseline, width, coverage = np.mean(figures, axis=0).tolist()
    return LifeErrors(len(held_out), error, baseline, coverage, width)


def _policies(held_out: Sequence[HeldOutTool], unit: str | None, is_sound: bool) -> tuple[Policy, ...]:
    lives = np.array([max(tool.life, 1e-9) for tool in held_out])

    def policy(rule: str, stops: Sequence[float]) -> Policy:
        wasted, worst = 1 - np.minimum(stops / lives, 1), max(map(HeldOutTool.wear_at, held_out, stops))
        return Policy(rule, int(np.sum(stops > lives * (1 + 1e-9))), float(wasted.mean()), worst)

    def when(is_told: Callable[[HeldOutTool], np.ndarray]) -> list[float]:
        return [tool.ages[is_told(tool)].min(initial=tool.ages[-1]) for tool in held_out]

    def by_interval(intervals: Sequence[float]) -> list[float]:
        """A tool is changed between cuts, under every rule."""
        pairs = zip(held_out, intervals, strict=True)
        return [tool.ages[tool.ages <= interval].max(initial=tool.ages[0]) for tool, interval in pairs]

    others_shortest = [np.delete(lives, tool).min() for tool in range(len(lives))]
    shortest = f"{np.format_float_positional(lives.min(), 3, fractional=False, trim='-')} {unit or ''}".strip()
    policies = [
        policy("at the first advice other than 'continue'", when(lambda tool: tool.actions != CONTINUE)),
        policy("when the risk reaches 5%", when(lambda tool: tool.risks >= INSPECTION_RISK)),
        policy("at the first 'change'", when(lambda tool: tool.actions == CHANGE)),
        policy(f"after a fixed {shortest}, the shortest life so far", by_interval(others_shortest)),
        policy(f"after a fixed {shortest}, chosen in hindsight", by_interval([lives.min()] * len(lives))),
    ]

    def cost(k: int) -> float:
        return _COST_OF_OVERRUN * policies[k].tools_past_limit / len(lives) + policies[k].life_thrown_away

    best = min((0, 2, 3) if is_sound else (3,), key=cost)
    policies[best] = replace(policies[best], is_recommended=True)
    return tuple(policies)


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def _coverage(truth: np.ndarray, estimates: np.ndarray) -> float:
    return float(np.mean((estimates[:, 1] <= truth) & (truth <= estimates[:, 2])))
