"""The best settings according to a fitted model: one optimum for one goal, or the Pareto set for several.

One goal is searched by a scan, then differential evolution, then SLSQP. Several goals are searched by NSGA-II.

References
----------
Deb, Pratap, Agarwal and Meyarivan (2002), A fast and elitist multiobjective genetic algorithm: NSGA-II.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.learn.validation import COVERAGE
from cutwise.response.defined import predict_with_defined
from cutwise.response.fitted import FittedResponse
from cutwise.response.problem import (
    OptimizationProblem,
    OptimizationRequest,
    SearchSpace,
    parse_problem,
    parse_search_space,
    settings_table,
)
from cutwise.response.trials import whole_table
from cutwise.runtime.parallel import single_threaded_blas
from cutwise.search.evolution import DifferentialEvolution
from cutwise.search.protocol import run_search

Score = Callable[[np.ndarray], np.ndarray]  # gives a row for each setting: the losses, then each limit's violation

_MOST_STARTS, _RANDOM_POINTS, _MOST_CORNERS, _MOST_ENUMERATED = 500, 512, 1024, 20_000
_GENERATIONS, _PARETO_POPULATION, _PARETO_GENERATIONS = 40, 60, 80
_MOST_ROUNDS, _MOST_POLISHED_NEIGHBOURS = 8, 12
_ROUGH_POLISH, _FINE_POLISH = {"maxiter": 20, "ftol": 1e-4}, {"maxiter": 30, "ftol": 1e-8}
_MOST_NEAR_STEPS, _MOST_OTHER_STEPS = 4096, 20
_DIFFERENCE_STEP = 1e-4
_POLISH_MARGIN = 1e-6  # SLSQP stays this far inside a limit, relative to the limit's scale
_ROUNDING_MARGIN = 1e-7  # the last digits of a prediction depend on its batch, and must not take it over a limit
_INFEASIBLE = 1e3  # above the arcsinh of any float


@dataclass(frozen=True)
class PredictedProblem:
    """The goals and limits of a problem, as a model predicts them."""

    fitted: FittedResponse
    problem: OptimizationProblem
    is_cautious: bool  # whether each limit must hold at the worse end of the prediction intervals
    level: float = COVERAGE  # of those intervals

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
    """

    best: pl.DataFrame
    nearest_miss: pl.DataFrame
    missed: dict[str, float]
    settings: np.ndarray  # of the table that has rows
    predicted: PredictedProblem
    space: SearchSpace

    @property
    def is_feasible(self) -> bool:
        return not self.best.is_empty()


@single_threaded_blas()
def optimize(
    fitted: FittedResponse, request: OptimizationRequest, *, is_cautious: bool, seed: int, level: float = COVERAGE
) -> Optimum:
    """Find the best settings. `ResponseModel.optimize` and `cutwise response optimize` both call this."""
    trials = fitted.trials
    problem = parse_problem(request, trials.factors, trials.outputs)
    space = parse_search_space(request, trials.factors, trials.settings)
    predicted, goals = PredictedProblem(fitted, problem, is_cautious, level), len(problem.goals)
    score = partial(predicted.scores, margin=_ROUNDING_MARGIN)
    starts = space.points_at(trials.settings[:: 1 + len(trials.rows) // _MOST_STARTS])

    def score_one_goal(goal: int, settings: np.ndarray) -> np.ndarray:
        losses, violations = np.split(score(settings), [goals], axis=1)
        return np.column_stack([np.where(np.isnan(losses).any(axis=1), np.nan, losses[:, goal]), violations])

    goal_scores = (partial(score_one_goal, goal) for goal in range(goals))
    extremes = np.array([find_minimum(one_goal, space, starts, seed=seed) for one_goal in goal_scores])
    scores = predicted.scores(settings := space.settings_at(extremes))
    nearest = int(total_violations(scores[:, goals:]).argmin())
    texts = [goal.text for goal in problem.goals] + [limit.text for limit in problem.limits]
    for text, value in zip(texts, scores[nearest], strict=True):
        if np.isnan(value):
            raise CutwiseError(f"'{text[:80]}' is undefined at every setting that was searched. Check the formula.")
    violations = zip(problem.limits, scores[nearest, goals:].tolist(), strict=True)
    missed = {limit.text: violation for limit, violation in violations if violation > 0}
    settings = _pareto_set(score, space, extremes, seed) if goals > 1 and not missed else settings[[nearest]]
    table = predicted.table(settings)
    best, nearest_miss = (table.clear(), table) if missed else (table, table.clear())
    return Optimum(best, nearest_miss, missed, settings, predicted, space)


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


def _pareto_set(score: Score, space: SearchSpace, extremes: np.ndarray, seed: int) -> np.ndarray:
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
