"""The best settings according to a fitted model: one optimum for one goal, or the Pareto set for several."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, product

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts
from cutwise.learn.validation import COVERAGE
from cutwise.response.defined import predict_with_defined
from cutwise.response.failures import MOST_RISK
from cutwise.response.fitted import FittedResponse
from cutwise.response.kinks import with_members
from cutwise.response.problem import (
    OptimizationProblem,
    OptimizationRequest,
    SearchSpace,
    Tolerances,
    parse_problem,
    parse_search_space,
    parse_tolerances,
    require_variation,
    settings_table,
)
from cutwise.response.search import find_minimum, pareto_set, total_violations
from cutwise.response.tolerances import (
    Production,
    active_limits,
    assess_production,
    failing_shares,
    meet_yield,
    robust_violations,
)
from cutwise.response.trials import whole_table
from cutwise.runtime.display import Reported
from cutwise.runtime.parallel import single_threaded_blas

FAILING = "failing_share"  # the column of the share of parts that miss a limit
YIELD, NO_FAILURE = "the yield", "no failed run"  # the constraints that a search has beside the limits

_MOST_STARTS = 500
_LOW_RISK = 0.05  # of a failed run; a search goes to the very edge of what it may, so this is below `MOST_RISK`
_ROUNDING_MARGIN = 1e-7  # the last digits of a prediction depend on its batch, and must not take it over a limit
_ACTIVE_SHARE = 0.05  # of the permitted failures, from which a limit counts as one that the result sits on


@dataclass(frozen=True)
class PredictedProblem:
    """The goals and limits of a problem, as a model predicts them."""

    fitted: FittedResponse
    problem: OptimizationProblem
    is_cautious: bool  # whether each limit must hold at the worse end of the prediction intervals
    level: float = COVERAGE  # of those intervals
    most_risk: float | None = None  # the highest chance of a failed run that a search accepts
    is_sketch: bool = False  # whether predictions are cheap and rough, for the first stages of a search

    @property
    def avoids_failures(self) -> bool:
        return self.most_risk is not None

    @cached_property
    def cautious_outputs(self) -> list[str]:
        """The outputs whose prediction intervals the limits depend on."""
        return self.problem.outputs_in(*(limit.violation for limit in self.problem.limits)) if self.is_cautious else []

    def scores(self, settings: np.ndarray, *, margin: float = 0.0) -> np.ndarray:
        """For each setting, the loss of each goal, followed by the violation of each limit.

        `margin` widens each interval by this share of the value at its ends.
        """
        problem, values, limited, ends = self.problem, self.problem.inputs_at(settings), self.cautious_outputs, {}
        for header in problem.needed_outputs:
            surface = (self.fitted.sketches if self.is_sketch else self.fitted.surfaces)[problem.outputs.index(header)]
            results = surface(settings, with_interval=header in limited, level=self.level)
            values[header], low, high = results[0], results.min(axis=0), results.max(axis=0)
            ends[header] = low - margin * np.abs(low), high + margin * np.abs(high)
        scores = problem.scores(values, len(settings))
        for limit, worst in zip(problem.limits, scores.T[len(problem.goals) :], strict=True):
            used = problem.outputs_in(limit.violation)
            for corner in product(*(ends[header] for header in used)):
                np.maximum(worst, limit.violation(values | dict(zip(used, corner, strict=True))), out=worst)
        return scores

    def violations(self, settings: np.ndarray) -> np.ndarray:
        return self._limits_alone.scores(settings, margin=_ROUNDING_MARGIN)

    def constraints(self, tolerances: Tolerances | None) -> list[str]:
        """The name of each column of `search_scores` after the goals."""
        texts = [limit.text for limit in self.problem.limits]
        return texts + [YIELD] * bool(tolerances) + [NO_FAILURE] * self.avoids_failures

    def search_scores(
        self, tolerances: Tolerances | None, settings: np.ndarray, *, margin: float = _ROUNDING_MARGIN
    ) -> np.ndarray:
        """The loss of each goal, followed by the violation of each of the `constraints`."""
        if tolerances:
            violations = partial(self._limits_alone.scores, margin=margin)
            parts = [self._goals_alone.scores(settings), robust_violations(violations, tolerances, settings)]
        else:
            parts = [self.scores(settings, margin=margin)]
        if self.most_risk is not None:
            parts.append(self.fitted.failures.violation(settings, self.most_risk)[:, None] + 1e3 * margin)
        return np.hstack(parts)

    @cached_property
    def _goals_alone(self) -> "PredictedProblem":
        return replace(self, problem=replace(self.problem, limits=()))

    @cached_property
    def _limits_alone(self) -> "PredictedProblem":
        return replace(self, problem=replace(self.problem, goals=()))

    def table(self, settings: np.ndarray) -> pl.DataFrame:
        """The inputs, the defined quantities, and the columns of `response predict`."""
        given = settings_table(self.problem.factors, settings)
        return predict_with_defined(self.fitted, whole_table(given, "the result"), self.problem.defined, self.level)


@dataclass(frozen=True)
class Optimum(Reported):
    """The result of an optimisation.

    Attributes
    ----------
    best : polars.DataFrame
        One row for one goal, the Pareto set for several goals, and no row if no setting meets the limits.
    nearest_miss : polars.DataFrame
        If `best` is empty, the setting that comes closest to meeting the limits. Otherwise it is empty.
    missed : dict of str to float
        The amount by which the nearest miss violates each limit, in the unit of that limit.
    goals : polars.DataFrame
        For each row of `best`, the value of each goal.
    active_limits : list of str
        The limits that the best setting sits on, or that some setting of the Pareto set does.
    production : Production or None
        With tolerances: the share of parts that miss a limit (`failing`), what the margin costs
        (`margin_cost`), and for each goal and limit its standard deviation and each input's share (`scatter`).
        For a Pareto set, these are for the setting at which the first goal is best.
    """

    best: pl.DataFrame
    nearest_miss: pl.DataFrame
    missed: dict[str, float]
    production: Production | None
    settings: np.ndarray  # of the table that has rows
    predicted: PredictedProblem
    space: SearchSpace
    cautious_production: Production | None  # the same at the worse end of the intervals, if the limits must hold there
    failing: np.ndarray | None  # with tolerances and limits, the share of parts that miss one at each setting
    margins: Tolerances | None  # as the search used them

    @property
    def is_feasible(self) -> bool:
        return not self.best.is_empty()

    @cached_property
    def goal_values(self) -> np.ndarray:
        """The value of each goal at each setting."""
        goals = self.predicted.problem.goals
        return self.predicted.scores(self.settings)[:, : len(goals)] * [goal.sign for goal in goals]

    @property
    def goals(self) -> pl.DataFrame:
        texts = [goal.text for goal in self.predicted.problem.goals]
        return pl.DataFrame(self.goal_values[: self.best.height], texts, orient="row")

    @property
    def active_limits(self) -> list[str]:
        texts = [limit.text for limit in self.predicted.problem.limits]
        return list(dict.fromkeys(compress(texts, self._is_active))) if self.is_feasible else []

    @property
    def is_held_by_failures(self) -> bool:
        """Whether a setting lies at the edge of the region where runs fail."""
        return self.is_feasible and self.predicted.avoids_failures and bool(self._is_active[-1])

    @cached_property
    def _is_active(self) -> np.ndarray:
        """For each constraint of the search, whether some setting sits on it."""
        problem, margins = self.predicted.problem, self.margins
        is_active = active_limits(
            partial(self.predicted.search_scores, margins), len(problem.goals), self.space, self.settings
        )
        if margins:  # limits that share the permitted failures each keep more margin than they would need alone
            each = [[k] for k in range(len(self.predicted.problem.limits))]
            shares = failing_shares(self.predicted.violations, margins, self.settings, each)[:, 1:]
            is_active[:, : len(problem.limits)] |= shares > _ACTIVE_SHARE * (1 - margins.required_yield)
        return np.asarray(is_active.any(axis=0))


@single_threaded_blas()
def optimize(
    fitted: FittedResponse,
    request: OptimizationRequest,
    *,
    is_cautious: bool,
    seed: int,
    level: float = COVERAGE,
    tolerances: Texts = (),
    required_yield: float | None = None,
    avoids_failures: bool = True,
) -> Optimum:
    """Find the best settings. `ResponseModel.optimize` and `cutwise response optimize` both call this."""
    trials = fitted.trials
    problem = parse_problem(request, trials.factors, trials.outputs)
    problem = replace(problem, tolerances=parse_tolerances(tolerances, required_yield, trials.factors))
    require_variation(problem, trials.settings)
    fitted, problem = with_members(fitted, problem, seed)
    space = parse_search_space(request, trials.factors, trials.settings)
    # If the limits leave no safe setting, a riskier one with its warning is better than none.
    for risk in (_LOW_RISK, MOST_RISK, None) if avoids_failures and fitted.failures.has_failures else (None,):
        predicted = PredictedProblem(fitted, problem, is_cautious, level, risk)
        nominal, missed = _best_settings(predicted, space, None, seed)
        settings, margins = nominal, None
        if problem.tolerances and problem.limits and not missed:
            search = partial(_best_with_margins, predicted, space, seed, nominal)
            settings, margins = meet_yield(search, predicted.violations, problem.tolerances)
            missed = _missed(predicted, margins, predicted.search_scores(margins, settings[:1], margin=0)[0])
        if not missed:
            break
    table, production, cautious, shares = predicted.table(settings), None, None, None
    if problem.tolerances:
        expected = replace(predicted, is_cautious=False)
        if problem.limits:
            shares = failing_shares(expected.violations, problem.tolerances, settings)[:, 0]
            table = table.insert_column(len(trials.factors), pl.Series(_free_name(FAILING, table), shares))
        chosen, unprotected = (own[expected.scores(own)[:, 0].argmin()] for own in (settings, nominal))
        pair = chosen, None if missed else unprotected
        production = assess_production(expected.scores, problem, *pair)
        cautious = assess_production(predicted.scores, problem, *pair) if predicted.cautious_outputs else None
    best, nearest_miss = (table.clear(), table) if missed else (table, table.clear())
    return Optimum(best, nearest_miss, missed, production, settings, predicted, space, cautious, shares, margins)


def _best_settings(
    predicted: PredictedProblem,
    space: SearchSpace,
    tolerances: Tolerances | None,
    seed: int,
    starts: np.ndarray | None = None,
) -> tuple[np.ndarray, dict[str, float]]:
    """The optimum or the Pareto set. If there is none, the nearest miss and its violations."""
    tried, goals = predicted.fitted.trials.settings, len(predicted.problem.goals)
    tried = tried[:: 1 + len(tried) // _MOST_STARTS]
    points = space.points_at(tried if starts is None else np.vstack([starts, tried]))
    sketch = replace(predicted, is_sketch=True)

    def one_goal(model: PredictedProblem, goal: int, settings: np.ndarray) -> np.ndarray:
        scores = model.search_scores(tolerances, settings)
        losses = np.where(np.isnan(scores[:, :goals]).any(axis=1), np.nan, scores[:, goal])
        return np.column_stack([losses, scores[:, goals:]])

    def extreme(goal: int) -> np.ndarray:
        exact, cheap = (partial(one_goal, model, goal) for model in (predicted, sketch))
        return find_minimum(exact, space, points, seed=seed, sketch=cheap)

    extremes = np.array([extreme(goal) for goal in range(goals)])
    scores = predicted.search_scores(tolerances, settings := space.settings_at(extremes), margin=0)
    nearest = int(total_violations(scores[:, goals:]).argmin())
    missed = _missed(predicted, tolerances, scores[nearest])
    if goals == 1 or missed:
        return settings[[nearest]], missed
    return pareto_set(partial(predicted.search_scores, tolerances), space, extremes, seed), missed


def _best_with_margins(
    predicted: PredictedProblem, space: SearchSpace, seed: int, nominal: np.ndarray, tolerances: Tolerances
) -> np.ndarray:
    return _best_settings(predicted, space, tolerances, seed, nominal)[0]


def _missed(predicted: PredictedProblem, tolerances: Tolerances | None, scores: np.ndarray) -> dict[str, float]:
    """The violations in one row of `search_scores`."""
    goals = [goal.text for goal in predicted.problem.goals]
    named = list(zip([*goals, *predicted.constraints(tolerances)], scores.tolist(), strict=True))
    for text in (text for text, value in named if np.isnan(value)):
        raise CutwiseError(f"'{text[:80]}' is undefined at every setting that was searched. Check the formula.")
    return {text: violation for text, violation in named[len(goals) :] if violation > 0}


def _free_name(name: str, table: pl.DataFrame) -> str:
    return _free_name(f"predicted {name}", table) if name in table.columns else name
