"""Searching a space of settings for the minimum of one goal, or the Pareto set of several, under limits.

One goal is searched by a scan, then differential evolution, then SLSQP. Several goals are searched by NSGA-II.

References
----------
Deb, Pratap, Agarwal and Meyarivan (2002), A fast and elitist multiobjective genetic algorithm: NSGA-II.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from cutwise.response.problem import SearchSpace
from cutwise.search.evolution import DifferentialEvolution
from cutwise.search.protocol import run_search

Score = Callable[[np.ndarray], np.ndarray]  # gives a row for each setting: the losses, then each limit's violation

_RANDOM_POINTS, _MOST_CORNERS, _MOST_ENUMERATED = 512, 1024, 20_000
_GENERATIONS, _PARETO_POPULATION, _PARETO_GENERATIONS = 40, 60, 80
_GENERATIONS_PER_INPUT = 2  # on a sketch, whose last digits do not matter
_LEADERS, _POLISHED_LEADERS, _LEADER_DISTANCE = 12, 3, 0.3
_MOST_ROUNDS, _MOST_POLISHED_NEIGHBOURS = 8, 12
_ROUGH_POLISH, _FINE_POLISH = {"maxiter": 20, "ftol": 1e-4}, {"maxiter": 30, "ftol": 5e-7}
_MOST_NEAR_STEPS, _MOST_OTHER_STEPS = 4096, 20
_DIFFERENCE_STEP = 1e-4
_STALLED_STEP, _MOST_STALLS = 2e-5, 4  # SLSQP is stopped after so many steps that are as short as this
_SAME_OPTIMUM = 0.03  # from the best point, within which another start has nothing new to find
_POLISH_MARGIN = 1e-6  # SLSQP stays this far inside a limit, relative to the limit's scale
_INFEASIBLE = 1e3  # above the arcsinh of any float


def find_minimum(
    score: Score,
    space: SearchSpace,
    starts: np.ndarray,
    *,
    seed: int,
    is_rough: bool = False,
    sketch: Score | None = None,
) -> np.ndarray:
    """The point with the lowest loss that meets every limit, or else the point that comes closest to meeting them.

    `starts` are promising points. A rough search skips the scan and the evolution, and polishes the best start once.
    `sketch` is a cheaper score that is nearly the same. It finds the promising regions, and `score` then decides.
    """
    if space.stepped and space.size > _MOST_ENUMERATED:
        # The best steps lie near the continuous optimum, but often not at the nearest step of each input.
        smooth = space.without_steps()
        point = find_minimum(
            score, smooth, smooth.points_at(space.settings_at(starts)), seed=seed, is_rough=is_rough, sketch=sketch
        )
        starts = np.vstack([starts, _steps_around(space, space.points_at(smooth.settings_at(point[None]))[0], seed)])
    if is_rough and space.size > _MOST_ENUMERATED:
        search = _OneGoalSearch(score, space, starts)
        search.improve_locally(1, _ROUGH_POLISH)
        return search.best
    points = np.vstack([starts, _scan_points(space, seed)])
    if space.size <= _MOST_ENUMERATED:
        return _OneGoalSearch(score, space, points).best
    if sketch is None or not space.is_range.any():  # with nothing to polish, the exact score must see every point
        search = _OneGoalSearch(score, space, points)
        search.evolve(seed, _GENERATIONS)
    else:
        first = _OneGoalSearch(sketch, space, points)
        first.evolve(seed, min(_GENERATIONS, _GENERATIONS_PER_INPUT * space.varied_inputs))
        search = _OneGoalSearch(score, space, first.leaders(_LEADERS), first.scales)
        search.polish_leaders(_POLISHED_LEADERS)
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


def non_dominated(losses: np.ndarray) -> np.ndarray:
    """The indices of the rows that no other row beats, by their first loss. Of equal rows, the first is taken."""
    kept, left = [], np.lexsort(losses.T[::-1])
    while len(left):
        kept.append(left[0])
        left = left[1:][~(losses[left[0]] <= losses[left[1:]]).all(axis=1)]
    return np.array(kept, np.int64)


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


class _PolishEndedError(Exception):
    """Leaves SLSQP from inside a line search, where it calls no callback."""


class _OneGoalSearch:
    """The stages of a search. `best` is the best point that any of them has scored."""

    def __init__(self, score: Score, space: SearchSpace, points: np.ndarray, scales: np.ndarray | None = None) -> None:
        self._score, self._space, self._seen = score, space, list[tuple[np.ndarray, np.ndarray]]()
        scores = score(space.settings_at(points))
        self.scales = robust_scales(scores) if scales is None else scales
        self._lowest, self.best = np.inf, points[0]
        self._rank(points, scores / self.scales)

    def leaders(self, count: int) -> np.ndarray:
        """The best points that are far from each other, best first."""
        points, ranks = map(np.concatenate, zip(*self._seen, strict=True))
        points, chosen = points[np.argsort(ranks, kind="stable")].clip(0, 1), list[np.ndarray]()
        while len(points) and len(chosen) < count:
            chosen.append(points[0])
            points = points[np.abs(points - points[0])[:, self._space.counts > 1].max(axis=1) > _LEADER_DISTANCE]
        return np.array(chosen)

    def polish_leaders(self, count: int) -> None:
        for place, point in enumerate(self.leaders(count)):
            self._polish(point, _ROUGH_POLISH, known=self.best if place else None)

    def evolve(self, seed: int, generations: int) -> None:
        population = int(np.clip(10 * self._space.varied_inputs, 20, 80))
        search = DifferentialEvolution(
            population=population, generations=generations, mutation=0.6, crossover=0.8, first=tuple(self.best)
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
        scores = self._score(self._space.settings_at(points)) / self.scales
        return scores, self._rank(points, scores)

    def _rank(self, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """One number for each point, lower for any feasible point than for any infeasible one. This updates `best`."""
        violations = total_violations(scores[:, 1:], scores[:, 0])
        ranks = np.where(violations > 0, _INFEASIBLE + np.arcsinh(violations), np.arcsinh(scores[:, 0]))
        self._seen.append((points, ranks))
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

    def _polish(
        self,
        start: np.ndarray,
        options: dict[str, float],
        *,
        violation_only: bool = False,
        known: np.ndarray | None = None,
    ) -> None:
        """Run SLSQP on the continuous inputs. With `violation_only`, it minimises the violation, not the loss.

        It ends early when it nears a `known` optimum, or when it stalls on the rounding of the settings.
        """
        from scipy.optimize import minimize

        free = np.flatnonzero(self._space.is_range)
        steps = _DIFFERENCE_STEP * np.eye(len(start))[free]
        last, stalls = np.full(len(start), np.inf), 0

        @lru_cache(maxsize=2)
        def linearise(coordinates: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            """The scores and their gradients by central differences, from one batch of predictions."""
            nonlocal last, stalls
            point = start.copy()
            point[free] = coordinates
            last, stalls = point, stalls + (np.abs(point - last).max() < _STALLED_STEP)
            if stalls > _MOST_STALLS or (known is not None and np.abs(point - known).max() < _SAME_OPTIMUM):
                raise _PolishEndedError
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
        if not len(free):
            return
        with suppress(_PolishEndedError):
            minimize(
                lambda x: (linearise(tuple(x))[0][0], linearise(tuple(x))[1][0].copy()),
                start[free],
                jac=True,
                method="SLSQP",
                bounds=[(0, 1)] * len(free),
                constraints=[limits] if len(self.scales) > 1 and not violation_only else [],
                options=options,
            )


def pareto_set(score: Score, space: SearchSpace, extremes: np.ndarray, seed: int) -> np.ndarray:
    """The feasible settings at which no goal can improve unless another gets worse. `extremes` has each goal's best."""
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import Problem as PymooProblem
    from pymoo.operators.survival.rank_and_crowding import RankAndCrowding
    from pymoo.optimize import minimize

    goals, points = len(extremes), np.vstack([extremes, _scan_points(space, seed)])
    scales = robust_scales(scores := score(space.settings_at(points)))

    def losses_and_violations(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses, violations = np.split(scores / scales, [goals], axis=1)
        return np.nan_to_num(losses, nan=1e100), total_violations(violations, losses)

    def front_of(points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        losses, violations = losses_and_violations(scores)
        return points[violations == 0][non_dominated(losses[violations == 0])]

    class ScoredProblem(PymooProblem):
        def _evaluate(self, points: np.ndarray, out: dict[str, Any], *_: object, **__: object) -> None:
            out["F"], out["G"] = losses_and_violations(score(space.settings_at(points)))

    front = front_of(points, scores)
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
        front = front_of(points, score(space.settings_at(points)))
    return space.settings_at(front)
