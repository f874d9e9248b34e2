"""The best settings according to a fitted model."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.response.factors import whole_table
from cutwise.response.fitted import FittedResponse
from cutwise.response.optimum.problem import Problem, Request, problem_of
from cutwise.response.optimum.seek import misses_of, seek
from cutwise.response.optimum.space import Space, settings_table, space_of
from cutwise.runtime.algebra import one_thread_each

_MOST_STARTS = 500
_ROUNDING = 1e-7  # a prediction's last digits depend on its batch, and must not carry it over a limit


@dataclass(frozen=True)
class Landscape:
    """The goals and limits of a problem, as a model predicts them."""

    fitted: FittedResponse
    problem: Problem
    is_cautious: bool
    clearance: float = 0.0  # each limit must hold this far beyond the interval's ends, as a share of them

    def scores(self, settings: np.ndarray) -> np.ndarray:
        """A row for each setting: each goal's loss, then the amount by which each limit is missed."""
        problem, values, ends = self.problem, self.problem.inputs_at(settings), {}
        limited = problem.outputs_in(*(limit.excess for limit in problem.limits)) if self.is_cautious else []
        for header in problem.needed_outputs:
            surface = self.fitted.surfaces[problem.outputs.index(header)]
            results = surface(settings, with_interval=header in limited)
            values[header], low, high = results[0], results.min(axis=0), results.max(axis=0)
            ends[header] = low - self.clearance * np.abs(low), high + self.clearance * np.abs(high)
        scores = problem.scores(values, len(settings))
        for limit, worst in zip(problem.limits, scores.T[len(problem.goals) :], strict=True):
            used = problem.outputs_in(limit.excess)
            for corner in product(*(ends[header] for header in used)):
                np.maximum(worst, limit.excess(values | dict(zip(used, corner, strict=True))), out=worst)
        return scores

    def table(self, settings: np.ndarray) -> pl.DataFrame:
        """The inputs, the defined quantities, and the columns of `response predict`."""
        given = settings_table(self.problem.factors, settings)
        predicted = dict(zip(self.problem.outputs, self.fitted.predict(settings)[0].T, strict=True))
        defined = self.problem.defined_columns(self.problem.inputs_at(settings) | predicted, len(settings))
        return self.fitted.predict_table(whole_table(given.hstack(defined), "the result"))


@dataclass(frozen=True)
class Optimum:
    """`best` has a row for one goal, the Pareto set for several, and no row if nothing meets the limits."""

    best: pl.DataFrame
    nearest_miss: pl.DataFrame  # a row only if `best` has none
    missed: dict[str, float]  # by how much the nearest miss misses each limit
    settings: np.ndarray  # of whichever table has rows
    landscape: Landscape
    space: Space

    @property
    def is_feasible(self) -> bool:
        return not self.best.is_empty()


def optimize(fitted: FittedResponse, request: Request, *, is_cautious: bool, seed: int) -> Optimum:
    with one_thread_each():
        return _optimize(fitted, request, is_cautious, seed)


def _optimize(fitted: FittedResponse, request: Request, is_cautious: bool, seed: int) -> Optimum:
    trials = fitted.trials
    problem = problem_of(request, trials.factors, trials.outputs)
    space = space_of(request, trials.factors, trials.settings)
    landscape, goals = Landscape(fitted, problem, is_cautious), len(problem.goals)
    searched = replace(landscape, clearance=_ROUNDING)
    starts = space.points_at(trials.settings[:: 1 + len(trials.rows) // _MOST_STARTS])

    def best_for(goal: int) -> np.ndarray:
        def score(settings: np.ndarray) -> np.ndarray:
            scores = searched.scores(settings)
            return np.column_stack([scores[:, goal] + 0 * scores[:, :goals].sum(axis=1), scores[:, goals:]])

        return seek(score, space, starts, seed=seed)

    extremes = np.array([best_for(goal) for goal in range(goals)])
    scores = landscape.scores(settings := space.settings_at(extremes))
    nearest = int(misses_of(scores[:, goals:]).argmin())
    texts = [goal.text for goal in problem.goals] + [limit.text for limit in problem.limits]
    for text, score in zip(texts, scores[nearest], strict=True):
        if np.isnan(score):
            raise CutwiseError(f"'{text[:80]}' has no value at any setting that was searched. Check its arithmetic.")
    excesses = zip(problem.limits, scores[nearest, goals:].tolist(), strict=True)
    missed = {limit.text: excess for limit, excess in excesses if excess > 0}
    if goals > 1 and not missed:
        from cutwise.response.optimum.pareto import pareto_settings

        settings = pareto_settings(searched.scores, goals, space, extremes, seed=seed)
    else:
        settings = settings[[nearest]]
    table = landscape.table(settings)
    best, nearest_miss = (table.clear(), table) if missed else (table, table.clear())
    return Optimum(best, nearest_miss, missed, settings, landscape, space)
