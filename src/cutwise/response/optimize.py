"""The best settings according to a fitted model: one optimum for one goal, or the Pareto set for several.

One goal is searched by a scan, then differential evolution, then SLSQP. Several goals are searched by NSGA-II.

References
----------
Deb, Pratap, Agarwal and Meyarivan (2002), A fast and elitist multiobjective genetic algorithm: NSGA-II.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import compress, product
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts
from cutwise.learn.validation import COVERAGE
from cutwise.response.defined import predict_with_defined
from cutwise.response.fitted import FittedResponse
from cutwise.response.problem import (
    OptimizationProblem,
    OptimizationRequest,
    SearchSpace,
    Tolerances,
    parse_problem,
    parse_search_space,
    parse_tolerances,
    settings_table,
)
from cutwise.response.tolerances import (
    Production,
    active_limits,
    assess_production,
    failing_shares,
    meet_yield,
    robust_violations,
)
from cutwise.response.trials import whole_table
from cutwise.runtime.parallel import single_threaded_blas
from cutwise.search.evolution import DifferentialEvolution
from cutwise.search.protocol import run_search

Score = Callable[[np.ndarray], np.ndarray]  # gives a row for each setting: the losses, then each limit's violation

FAILING = "failing_share"  # the column of the share of parts that miss a limit
YIELD, NO_FAILURE = "the yield", "no failed run"  # the constraints that a search has beside the limits

_MOST_STARTS, _RANDOM_POINTS, _MOST_CORNERS, _MOST_ENUMERATED = 500, 512, 1024, 20_000
_GENERATIONS, _PARETO_POPULATION, _PARETO_GENERATIONS = 40, 60, 80
_MOST_ROUNDS, _MOST_POLISHED_NEIGHBOURS = 8, 12
_ROUGH_POLISH, _FINE_POLISH = {"maxiter": 20, "ftol": 1e-4}, {"maxiter": 30, "ftol": 1e-8}
_MOST_NEAR_STEPS, _MOST_OTHER_STEPS = 4096, 20
_DIFFERENCE_STEP = 1e-4
_POLISH_MARGIN = 1e-6  # SLSQP stays this far inside a limit, relative to the limit's scale
_ROUNDING_MARGIN = 1e-7  # the last digits of a prediction depend on its batch, and must not take it over a limit
_ACTIVE_SHARE = 0.05  # of the permitted failures, from which a limit counts as one that the result sits on
_INFEASIBLE = 1e3  # above the arcsinh of any float


@dataclass(frozen=True)
class PredictedProblem:
    """The goals and limits of a problem, as a model predicts them."""

    fitted: FittedResponse
    problem: OptimizationProblem
    is_cautious: bool  # whether each limit must hold at the worse end of the prediction intervals
    level: float = COVERAGE  # of those intervals
    avoids_failures: bool = False  # whether a search keeps out of the region where runs fail

    @property
    def cautious_outputs(self) -> list[str]:
        """The outputs whose prediction intervals the limits depend on."""
        return self.problem.outputs_in(*(limit.violation for limit in self.problem.limits)) if self.is_cautious else []

    def scores(self, settings: np.ndarray, *, margin: float = 0.0) -> np.ndarray:
        """For each setting, the loss of each goal, followed by the violation of each limit.

        `margin` widens each interval by this share of the value at its ends.
        """
        problem, values, limited, ends = self.problem, self.problem.inputs_at(settings), self.cautious_outputs, {}
        for header in problem.needed_outputs:
            results = self.fitted.surfaces[problem.outputs.index(header)](
                settings, with_interval=header in limited, level=self.level
            )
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
        if self.avoids_failures:
            parts.append(self.fitted.failures.violation(settings)[:, None] + 1e3 * margin)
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
class Optimum:
    """The result of an optimisation.

    Attributes
    ----------
    best : polars.DataFrame
        One row for one goal, the Pareto set for several goals, and no row if no setting meets the limits.
    nearest_miss : polars.DataFrame
        If `best` is empty, the setting that comes closest to meeting the limits. Otherwise it is empty.
    missed : dict of str to float
        The amount by which the nearest miss violates each limit, in the unit of that limit.
    active_limits : list of str
        The limits that the best setting sits on, or that some setting of the Pareto set does.
    production : Production or None
        With tolerances and one goal: the share of parts that miss a limit (`failing`), what the margin costs
        (`margin_cost`), and for each goal and limit its standard deviation and each input's share (`scatter`).
    """

    best: pl.DataFrame
    nearest_miss: pl.DataFrame
    missed: dict[str, float]
    production: Production | None
    settings: np.ndarray  # of the table that has rows
    predicted: PredictedProblem
    space: SearchSpace
    margins: Tolerances | None  # as the search used them

    @property
    def is_feasible(self) -> bool:
        return not self.best.is_empty()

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
            shares = failing_shares(self.predicted.violations, margins, self.settings)[:, 1:]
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
    space = parse_search_space(request, trials.factors, trials.settings)
    predicted = PredictedProblem(fitted, problem, is_cautious, level, avoids_failures and fitted.failures.has_failures)
    nominal, missed = _best_settings(predicted, space, None, seed)
    if missed and predicted.avoids_failures:  # a setting that may fail, with its warning, is better than none
        predicted = replace(predicted, avoids_failures=False)
        nominal, missed = _best_settings(predicted, space, None, seed)
    settings, margins = nominal, None
    if problem.tolerances and problem.limits and not missed:
        settings, margins = meet_yield(
            lambda own: _best_settings(predicted, space, own, seed, nominal)[0],
            predicted.violations,
            problem.tolerances,
        )
        missed = _missed(predicted, margins, predicted.search_scores(margins, settings[:1], margin=0)[0])
    table, production = predicted.table(settings), None
    if problem.tolerances:
        expected = replace(predicted, is_cautious=False)
        if problem.limits:
            shares = failing_shares(expected.violations, problem.tolerances, settings)[:, 0]
            table = table.insert_column(len(trials.factors), pl.Series(_free_name(FAILING, table), shares))
        if len(problem.goals) == 1:
            production = assess_production(expected.scores, problem, settings[0], None if missed else nominal[0])
    best, nearest_miss = (table.clear(), table) if missed else (table, table.clear())
    return Optimum(best, nearest_miss, missed, production, settings, predicted, space, margins)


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
    score = partial(predicted.search_scores, tolerances)

    def score_one_goal(goal: int, settings: np.ndarray) -> np.ndarray:
        scores = score(settings)
        losses = np.where(np.isnan(scores[:, :goals]).any(axis=1), np.nan, scores[:, goal])
        return np.column_stack([losses, scores[:, goals:]])

    goal_scores = (partial(score_one_goal, goal) for goal in range(goals))
    extremes = np.array([find_minimum(one_goal, space, points, seed=seed) for one_goal in goal_scores])
    scores = predicted.search_scores(tolerances, settings := space.settings_at(extremes), margin=0)
    nearest = int(total_violations(scores[:, goals:]).argmin())
    missed = _missed(predicted, tolerances, scores[nearest])
    return pareto_set(score, space, extremes, seed) if goals > 1 and not missed else settings[[nearest]], missed


def _missed(predicted: PredictedProblem, tolerances: Tolerances | None, scores: np.ndarray) -> dict[str, float]:
    """The violations in one row of `search_scores`."""
    goals = [goal.text for goal in predicted.problem.goals]
    named = list(zip([*goals, *predicted.constraints(tolerances)], scores.tolist(), strict=True))
    for text in (text for text, value in named if np.isnan(value)):
        raise CutwiseError(f"'{text[:80]}' is undefined at every setting that was searched. Check the formula.")
    return {text: violation for text, violation in named[len(goals) :] if violation > 0}


def _free_name(name: str, table: pl.DataFrame) -> str:
    return _free_name(f"predicted {name}", table) if name in table.columns else name


def find_minimum(
    score: Score, space: SearchSpace, starts: np.ndarray, *, seed: int, is_rough: bool = False
) -> np.ndarray:
    """The point with the lowest loss that meets every limit, or else the point that comes closest to meeting them.

    `starts` are promising points. A rough search skips the evolution, and polishes only once.
    """
    if space.stepped and space.size > _MOST_ENUMERATED:
        # The best steps lie near the continuous optimum, but often not at the nearest step of each input.
        smooth = space.without_steps()
        point = find_minimum(score, smooth, smooth.points_at(space.settings_at(starts)), seed=seed, is_rough=is_rough)
        starts = np.vstack([starts, _steps_around(space, space.points_at(smooth.settings_at(point[None]))[0], seed)])
    search = _OneGoalSearch(score, space, np.vstack([starts, _scan_points(space, seed)]))
    if space.size > _MOST_ENUMERATED and is_rough:
        search.improve_locally(1, _ROUGH_POLISH)
    elif space.size > _MOST_ENUMERATED:
        search.evolve(seed)
        search.improve_locally(_MOST_ROUNDS, _FINE_POLISH)
    return search.best


def robust_scales(scores: np.ndarray) -> np.ndarray:
    """A robust scale for each column: the median of its non-zero absolute deviations from the median."""
    scales = []
    for column in scores.T:
        finite = column[np.isfinite(column)]
        deviations = np.abs(finite - np.median(finite)) if len(finite) else finite
        scales.append(np.median(deviations[deviations > 0]) if deviations.any() else 1.0)
    return np.array(scales)


def total_violations(violations: np.ndarray, *losses: np.ndarray) -> np.ndarray:
    """Each row's total violation, which is 0 if it meets every limit, and huge if a limit or a loss is undefined."""
    violations = np.column_stack([violations, *(0 * loss for loss in losses)])  # 0 times NaN is NaN
    return np.nan_to_num(np.maximum(violations, 0), nan=1e100, posinf=1e100).sum(axis=1)


def _scan_points(space: SearchSpace, seed: int) -> np.ndarray:
    """Every point of a small space. For a large space, its corners and some random points."""
    random = np.random.default_rng(seed)
    if space.size <= _MOST_ENUMERATED:
        return space.corners(_MOST_ENUMERATED, random)
    return np.vstack([space.corners(_MOST_CORNERS, random), random.random((_RANDOM_POINTS, len(space.levels)))])


def _steps_around(space: SearchSpace, point: np.ndarray, seed: int) -> np.ndarray:
    """The point, and the points that are a few steps away from it in the inputs that have steps."""
    stepped = list(space.stepped)
    reach = int(np.clip((_MOST_NEAR_STEPS ** (1 / len(stepped)) - 1) / 2, 1, _MOST_OTHER_STEPS))
    offsets = SearchSpace((np.arange(-reach, reach + 1.0),) * len(stepped), np.zeros(len(stepped), bool))
    moves = offsets.settings_at(offsets.corners(_MOST_NEAR_STEPS, np.random.default_rng(seed)))
    points = np.tile(point, (1 + len(moves), 1))
    points[1:, stepped] += moves / space.counts[stepped]
    return points.clip(0, 1)


class _OneGoalSearch:
    """The stages of a search. `best` is the best point that any of them has scored."""

    def __init__(self, score: Score, space: SearchSpace, points: np.ndarray) -> None:
        self._score, self._space = score, space
        scores = score(space.settings_at(points))
        self._scales, self._lowest, self.best = robust_scales(scores), np.inf, points[0]
        self._rank(points, scores / self._scales)

    def evolve(self, seed: int) -> None:
        population = int(np.clip(10 * np.sum(self._space.counts > 1), 20, 80))
        search = DifferentialEvolution(
            population=population, generations=_GENERATIONS, mutation=0.6, crossover=0.8, first=tuple(self.best)
        )
        run_search(search, lambda batch: self._evaluate(batch.points)[1], self._space.search_box, seed=seed)

    def improve_locally(self, rounds: int, options: dict[str, float]) -> None:
        """Polish the continuous inputs, then try each other level and each end of a range, until nothing improves."""
        for _ in range(rounds):
            self._polish(self.best, options)
            if self._lowest >= _INFEASIBLE:
                self._polish(self.best, options, violation_only=True)
            before, (neighbours, is_level) = self._lowest, self._neighbours()
            ranks = self._evaluate(neighbours)[1]
            # Another level may be better only after the continuous inputs have been adjusted to it.
            for point in neighbours[is_level][np.argsort(ranks[is_level])[:_MOST_POLISHED_NEIGHBOURS]]:
                self._polish(point, options)
            if self._lowest > before - 1e-6:
                return

    def _evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scaled scores of the points, and their ranks."""
        scores = self._score(self._space.settings_at(points)) / self._scales
        return scores, self._rank(points, scores)

    def _rank(self, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """One number for each point, lower for any feasible point than for any infeasible one. This updates `best`."""
        violations = total_violations(scores[:, 1:], scores[:, 0])
        ranks = np.where(violations > 0, _INFEASIBLE + np.arcsinh(violations), np.arcsinh(scores[:, 0]))
        if ranks.min() < self._lowest:
            self._lowest, self.best = ranks.min(), np.clip(points[ranks.argmin()], 0, 1)
        return ranks

    def _neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The points that differ from the best in one input, and whether that input has listed levels."""
        points, is_level = [], []
        for k, (count, is_range) in enumerate(zip(self._space.counts, self._space.is_range, strict=True)):
            current = min(int(self.best[k] * count), count - 1)
            others = np.delete(np.arange(count), current)
            if k in self._space.stepped:
                others = others[np.abs(others - current) <= _MOST_OTHER_STEPS]
            for coordinate in [0, 1] if is_range else (others + 0.5) / count:
                points.append(np.where(np.arange(len(self.best)) == k, coordinate, self.best))
                is_level.append(not is_range)
        return np.array(points), np.array(is_level)

    def _polish(self, start: np.ndarray, options: dict[str, float], *, violation_only: bool = False) -> None:
        """Run SLSQP on the continuous inputs. With `violation_only`, it minimises the violation, not the loss."""
        from scipy.optimize import minimize

        free = np.flatnonzero(self._space.is_range)
        steps = _DIFFERENCE_STEP * np.eye(len(start))[free]

        @lru_cache(maxsize=2)
        def linearise(coordinates: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            """The scores and their gradients by central differences, from one batch of predictions."""
            point = start.copy()
            point[free] = coordinates
            points = np.clip(np.vstack([point, point + steps, point - steps]), 0, 1)
            scores = self._evaluate(points)[0]
            if violation_only:
                scores = total_violations(scores[:, 1:])[:, None]
            scores = np.nan_to_num(scores, nan=_INFEASIBLE)
            widths = np.subtract(*np.split(points[1:], 2)).sum(axis=1)
            return scores[0], np.subtract(*np.split(scores[1:], 2)).T / widths

        limits = {
            "type": "ineq",
            "fun": lambda x: -linearise(tuple(x))[0][1:] - _POLISH_MARGIN,
            "jac": lambda x: -linearise(tuple(x))[1][1:],
        }
        if len(free):
            minimize(
                lambda x: (linearise(tuple(x))[0][0], linearise(tuple(x))[1][0].copy()),
                start[free],
                jac=True,
                method="SLSQP",
                bounds=[(0, 1)] * len(free),
                constraints=[limits] if len(self._scales) > 1 and not violation_only else [],
                options=options,
            )


def pareto_set(score: Score, space: SearchSpace, extremes: np.ndarray, seed: int) -> np.ndarray:
    """The feasible settings at which no goal can improve unless another gets worse. `extremes` has each goal's best."""
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import Problem as PymooProblem
    from pymoo.operators.survival.rank_and_crowding import RankAndCrowding
    from pymoo.optimize import minimize
    from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

    goals, points = len(extremes), np.vstack([extremes, _scan_points(space, seed)])
    scales = robust_scales(scores := score(space.settings_at(points)))

    def losses_and_violations(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses, violations = np.split(scores / scales, [goals], axis=1)
        return np.nan_to_num(losses, nan=1e100), total_violations(violations, losses)

    def non_dominated(points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        losses, violations = losses_and_violations(scores)
        if violations.all():
            return points[:0]
        losses, firsts = np.unique(losses[violations == 0], axis=0, return_index=True)
        return points[violations == 0][firsts][np.sort(NonDominatedSorting().do(losses, only_non_dominated_front=True))]

    class ScoredProblem(PymooProblem):
        def _evaluate(self, points: np.ndarray, out: dict[str, Any], *_: object, **__: object) -> None:
            out["F"], out["G"] = losses_and_violations(score(space.settings_at(points)))

    front = non_dominated(points, scores)
    if not len(front):
        return space.settings_at(extremes[:1])  # the limits can only just be met, without the rounding margin
    if len(points) < space.size:
        (low, high), spaced = space.search_box.T, np.linspace(0, len(front) - 1, _PARETO_POPULATION).astype(int)
        first = np.vstack([extremes, front[spaced], points[-_PARETO_POPULATION:]])
        problem = ScoredProblem(n_var=len(low), n_obj=goals, n_ieq_constr=1, xl=low, xu=high)
        survival = RankAndCrowding(crowding_func="pcd" if goals < 3 else "mnn")
        search = NSGA2(_PARETO_POPULATION, sampling=first, survival=survival)
        last = minimize(problem, search, ("n_gen", _PARETO_GENERATIONS), seed=seed).pop.get("X")
        points = np.vstack([extremes, last])
        front = non_dominated(points, score(space.settings_at(points)))
    return space.settings_at(front)
