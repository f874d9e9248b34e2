"""Cross-validation by tool of a model that was fitted on how tools ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.learn.survival import kaplan_meier
from cutwise.learn.validation import held_out_predictions, is_significant, leave_groups_out
from cutwise.wear.cut import Cut
from cutwise.wear.decision import CHANGE, CONTINUE
from cutwise.wear.life_tracker import LifePredictor, LifeTracker
from cutwise.wear.measured import UNVALIDATED, ToolValidation
from cutwise.wear.wear_rate import WearCurve

FEWEST_ENDS = 3  # with fewer lives that ended, their distribution is mostly assumed
_SOUND_COVERAGE = 0.6
_UNLUCKY_DEVIATIONS = 2.0
_FEW_EARLY = 0.2


@dataclass(frozen=True)
class HeldOutLife:
    """One tool, tracked by a model that never saw it. A tool with one row is judged when it is new."""

    life: float  # or its last age, if it had life left
    has_ended: bool
    ages: np.ndarray
    figures: np.ndarray  # (cuts, 5), as `LifeTracker` gives them
    actions: np.ndarray
    interval: float  # the age at which it would be changed by age and conditions alone
    ended_share: float  # of tools like it, by the time of its `life`


@dataclass(frozen=True)
class ChangeRule:
    """What a rule for changing tools would have done to those whose life ended."""

    rule: str
    tools_ended_first: int
    life_thrown_away: float  # a share, averaged over the tools


@dataclass(frozen=True)
class LifeValidation(ToolValidation):
    """Errors and widths are shares of a tool's life, over the cuts of the tools whose life ended.

    In a list with one row for each tool, an error is that of the logarithm of the tool's whole life.
    """

    ended_tools: int = 0
    early_share: float = 0.0  # of the tools had life left
    risk: float = 0.0  # that the rules were tried with
    wears_out: bool = True  # old tools fail more often than new ones
    has_signals: bool = False
    is_list: bool = False
    mean_error: float | None = None
    age_mean_error: float | None = None  # of the same model without the signals
    baseline_mean_error: float | None = None  # from the median life of the other tools that ended
    coverage: float | None = None
    interval_width: float | None = None
    ended_before_interval: float | None = None  # the share of all tools, by Kaplan and Meier's estimate
    policies: tuple[ChangeRule, ...] = ()

    @property
    def shows_errors(self) -> bool:
        """If many tools in a list had life left, those that ended are the short-lived ones, and no fair test."""
        return not (self.is_list and self.early_share > _FEW_EARLY)

    @property
    def is_sound(self) -> bool:
        return self.split == "tool" and not self.objection()

    def objection(self) -> str:
        if self.ended_tools < FEWEST_ENDS:
            ended = ("no tool's life has", "only one tool's life has", "only two tools' lives have")[self.ended_tools]
            return f"Do not rely on this model: {ended} ended, so it cannot tell how long tools last."
        if not self.wears_out:
            return (
                "Do not rely on this model's advice: old tools do not fail more often than new ones, so changing them "
                "early prevents no failures. Look for another cause, such as conditions that the study does not list."
            )
        if self.coverage is not None and self.coverage < _SOUND_COVERAGE - 1 / self.ended_tools:
            return "Do not rely on this model alone: the true life was too often outside its interval."
        expected = self.risk * self.ended_tools
        if self.worn_told_continue > expected + _UNLUCKY_DEVIATIONS * np.sqrt(expected) and self.has_signals:
            return "Do not rely on this model alone: it let tools continue until their life ended."
        return ""

    def conclusion(self) -> str:
        """Whether the model can be relied on, with its error and the coverage of its interval, in a few sentences."""
        if self.mean_error is None or self.age_mean_error is None or self.ended_tools < FEWEST_ENDS:
            return self.objection() or UNVALIDATED
        held_out = f"{self.objection()} On the {self.ended_tools} held-out tools whose life ended,".strip()
        if not self.shows_errors:
            return (
                f"{self.objection()} In cross-validation, {self.ended_before_interval:.0%} of tools ended before their "
                f"change interval, and the 90% interval contained {self.coverage:.0%} of the {self.ended_tools} lives "
                "that ended."
            ).strip()
        if self.is_list:
            factor, naive = np.exp([self.mean_error, self.baseline_mean_error or 0])
            return (
                f"{held_out} the life was typically {factor:.2f} times longer or shorter than predicted ({naive:.2f} "
                f"times by the median of those lives). The 90% interval contained {self.coverage:.0%} of them."
            )
        worth = f", and from age and conditions without the signals {self.age_mean_error:.0%}" * self.has_signals
        return (
            f"{held_out} the mean error of the "
            f"remaining life was {self.mean_error:.0%} of a tool's life. From the median of those lives alone it was "
            f"{self.baseline_mean_error:.0%}{worth}. The 90% interval contained the true value in "
            f"{self.coverage:.0%} of cases."
        )


def track_held_out_lives(
    tools: Sequence[list[Cut]],
    has_ended: np.ndarray,
    fit: Callable[[np.ndarray], LifePredictor],
    risk: float,
    *,
    jobs: int | None,
) -> list[HeldOutLife]:
    """`fit` gets the numbers of the tools that it may learn from."""

    def fit_and_predict(training: np.ndarray, testing: np.ndarray) -> list[HeldOutLife]:
        predictor = fit(training)
        return [_track(predictor, risk, tools[tool], bool(has_ended[tool])) for tool in testing]

    folds = leave_groups_out(np.arange(len(tools)))
    return held_out_predictions("Cross-validating on held-out tools", folds, fit_and_predict, jobs=jobs)


def _track(predictor: LifePredictor, risk: float, tool: list[Cut], has_ended: bool) -> HeldOutLife:
    own, lifetime = WearCurve.of(tool), predictor.lifetime
    cuts = tool if len(tool) > 1 else [tool[0]._replace(age=0.0)]
    rows = LifeTracker(predictor if len(tool) > 1 else replace(predictor, signals=None), risk).advance(cuts)
    curve, ages = lifetime.curve(tool[-1].conditions), lifetime.rate.equivalent_ages(own)
    return HeldOutLife(
        life=tool[-1].age,
        has_ended=has_ended,
        ages=np.array([cut.age for cut in cuts]),
        figures=np.array([row.figures for row in rows]),
        actions=np.array([row.action for row in rows]),
        interval=float(np.interp(curve.age_at(1 - risk), np.r_[0, ages], np.r_[0, own.ages])),
        ended_share=1 - float(curve.at(ages[-1])),
    )


def score_lives(held_out: Sequence[HeldOutLife], ended_tools: int, final: LifePredictor, risk: float) -> LifeValidation:
    """`final` is the model that was fitted on all the tools."""
    validation = LifeValidation(
        "tool" if held_out else "none",
        ended_tools=ended_tools,
        risk=risk,
        wears_out=final.uses_signals or final.lifetime.wears_out,
        has_signals=final.uses_signals,
    )
    ended = [tool for tool in held_out if tool.has_ended]
    if len(ended) < 2:
        return validation
    lives, scores = np.array([tool.life for tool in ended]), []
    is_list = all(len(tool.ages) == 1 for tool in held_out)
    order, middle = np.sort(lives), (len(lives) - 2) / 2
    for tool, rank in zip(ended, lives.argsort().argsort(), strict=True):
        others_median = np.mean([order[k + (k >= rank)] for k in (int(middle), int(middle + 0.5))])
        left, (guess, low, high, _, by_age) = tool.life - tool.ages, tool.figures.T
        errors = guess - left, by_age - left, (others_median - tool.ages).clip(0) - left, high - low
        relative = np.abs(errors).mean(axis=1) / tool.life
        if is_list:
            relative[:3] = np.abs(np.log(np.array([guess[0], by_age[0], others_median]) / tool.life))
        scores.append([*relative, np.mean((low <= left) & (left <= high))])
    error, by_age, baseline, width, coverage = np.mean(scores, axis=0).tolist()
    shares, survival = kaplan_meier(*map(np.array, zip(*((t.ended_share, t.has_ended) for t in held_out), strict=True)))
    followed = [tool for tool in ended if len(tool.ages) > 1]
    return replace(
        validation,
        is_significant=is_significant(np.array([own[2] - own[0] for own in scores])),
        is_list=is_list,
        early_share=1 - len(ended) / len(held_out),
        worn_cuts=len(followed),
        worn_told_continue=sum(bool((tool.actions[:-1] == CONTINUE).all()) for tool in followed),
        mean_error=error,
        age_mean_error=by_age,
        baseline_mean_error=baseline,
        coverage=coverage,
        interval_width=width,
        ended_before_interval=1 - float(survival[shares < risk].min(initial=1.0)),
        policies=_policies(followed) if len(followed) > 1 and final.uses_signals else (),
    )


def _policies(tools: Sequence[HeldOutLife]) -> tuple[ChangeRule, ...]:
    lives = np.array([tool.life for tool in tools])

    def policy(rule: str, is_told: Callable[[HeldOutLife], np.ndarray]) -> ChangeRule:
        stops = np.array([tool.ages[is_told(tool)].min(initial=tool.life) for tool in tools])
        return ChangeRule(rule, int(np.sum(stops >= lives)), float(np.mean(1 - stops / lives)))

    def is_last_before_interval(tool: HeldOutLife) -> np.ndarray:
        return np.append(tool.ages[1:] > tool.interval, True)

    return (
        policy("at the first advice other than 'continue'", lambda tool: tool.actions != CONTINUE),
        policy("at the first 'change'", lambda tool: tool.actions == CHANGE),
        policy("at the change interval for its conditions", is_last_before_interval),
    )
