"""The runs of an optimisation so far, whether finished, failed or under way, with the problem that they serve."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import Texts, require_column
from cutwise.response.failures import FailureModel
from cutwise.response.formula import Values
from cutwise.response.methods import FEWEST_SETTINGS, check_needs
from cutwise.response.problem import (
    OptimizationProblem,
    OptimizationRequest,
    SearchSpace,
    parse_problem,
    parse_search_space,
    parse_tolerances,
    require_variation,
)
from cutwise.response.search import non_dominated, robust_scales, total_violations
from cutwise.response.trials import Cells, describe_factor, parse_trials


@dataclass(frozen=True)
class RunHistory:
    problem: OptimizationProblem
    space: SearchSpace
    settings: np.ndarray  # (runs, factors)
    values: np.ndarray  # (runs, outputs that the problem needs); NaN where there is no result
    censoring: np.ndarray  # as in `Trials`
    has_failed: np.ndarray  # for each run; one that lacks a result and has not failed is under way
    given: int  # the number of runs that came from the user's table; the others follow them
    is_noisy: bool  # whether the results are measurements, and not those of a solver
    margins: Callable[[np.ndarray], np.ndarray] | None = None  # at any settings, what the yield adds to each violation

    @property
    def is_solved(self) -> np.ndarray:
        return ~np.isnan(self.values).any(axis=1)

    @property
    def is_under_way(self) -> np.ndarray:
        return ~self.is_solved & ~self.has_failed

    @cached_property
    def scores(self) -> np.ndarray:
        """A row for each run: the loss of each goal, then the violation of each constraint."""
        return self.scores_at(self.settings, dict(zip(self.problem.needed_outputs, self.values.T, strict=True)))

    def scores_at(self, settings: np.ndarray, outputs: Values) -> np.ndarray:
        scores = self.problem.scores({**self.problem.inputs_at(settings), **outputs}, len(settings))
        if self.margins:
            scores[:, len(self.problem.goals) :] += self.margins(settings)
        return scores

    @cached_property
    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the feasible runs and of the infeasible ones, best first. Only runs inside the space count."""
        scores, goals = self.scores, len(self.problem.goals)
        violations = total_violations((scores / robust_scales(scores))[:, goals:], scores[:, :goals])
        order = np.lexsort([scores[:, 0], violations])
        order = order[(self.is_solved & self.space.contains(self.settings))[order]]
        return order[violations[order] == 0], order[violations[order] != 0]

    @cached_property
    def failures(self) -> FailureModel:
        return FailureModel(self.problem.factors, self.settings[self.is_solved], self.settings[self.has_failed])

    def best_of(self, runs: np.ndarray) -> np.ndarray:
        """Those of these runs that no other of them beats: one for one goal, and the Pareto set for several."""
        return runs[non_dominated(self.scores[runs, : len(self.problem.goals)])]

    def leaders(self) -> np.ndarray:
        """The best feasible runs, or else the run that comes closest to being feasible."""
        feasible, infeasible = self.ranked
        return self.best_of(feasible) if len(feasible) else infeasible[:1]

    def values_of(self, header: str) -> np.ndarray:
        return self.values[:, self.problem.needed_outputs.index(header)]

    def runs_at(self, setting: np.ndarray) -> np.ndarray:
        return np.flatnonzero((self.settings == setting).all(axis=1))

    def with_run(self, setting: np.ndarray) -> "RunHistory":
        """With one more run, which is under way."""
        return replace(
            self,
            settings=np.vstack([self.settings, setting]),
            values=np.pad(self.values, ((0, 1), (0, 0)), constant_values=np.nan),
            censoring=np.pad(self.censoring, ((0, 1), (0, 0))),
            has_failed=np.append(self.has_failed, False),
        )

    def with_results(self, run: int, results: Mapping[str, float]) -> "RunHistory":
        """The run has failed if its results are incomplete. They overrule a row of the table at the same setting."""
        values, has_failed, rows = self.values.copy(), self.has_failed.copy(), self.runs_at(self.settings[run])
        values[rows] = [results.get(name, np.nan) for name in self.problem.needed_outputs]
        has_failed[rows] = np.isnan(values[run]).any()
        return replace(self, values=values, has_failed=has_failed)


def read_history(
    cells: Cells,
    request: OptimizationRequest,
    inputs: Sequence[str],
    outputs: Sequence[str],
    categorical: Sequence[str],
    *,
    tolerances: Texts = (),
    required_yield: float | None = None,
    is_measured: bool = False,
) -> RunHistory:
    """Measured results may be censored, and an empty one is still to come. A solver's empty result is a failure."""
    labels = [require_column(inputs, name, source=f"the inputs of {cells.source}") for name in categorical]
    # Rows without results count too: they show the plan's range, and where runs fail.
    factors = [describe_factor(cells, header, is_categorical=header in labels) for header in inputs]
    problem = parse_problem(request, factors, outputs)
    problem = replace(problem, tolerances=parse_tolerances(tolerances, required_yield, factors))
    settings = np.column_stack([factor.read(cells, factor.header) for factor in factors])
    if not problem.needed_outputs:
        raise CutwiseError(f"The objective and constraints use no output. Use one of: {listing(outputs)}.")
    trials = parse_trials(
        cells, inputs=inputs, outputs=problem.needed_outputs, categorical=labels, allows_censored=is_measured
    )
    shape, has_results = (len(settings), len(trials.outputs)), np.isin(cells.rows, trials.rows)
    values, censoring = np.full(shape, np.nan), np.zeros(shape, np.int64)
    values[has_results], censoring[has_results] = trials.values, trials.censoring
    space = parse_search_space(request, factors, settings)
    has_failed = np.isin(cells.rows, trials.failed_rows)
    history = RunHistory(problem, space, settings, values, censoring, has_failed, len(settings), is_measured)
    require_variation(problem, settings[history.is_solved])
    if is_measured:
        check_needs("auto", trials)
        return history
    if (count := len(np.unique(settings[history.is_solved], axis=0))) < FEWEST_SETTINGS:
        raise CutwiseError(
            f"{cells.source}: it has results at only {count} settings, but {FEWEST_SETTINGS} are needed. Add runs."
        )
    return replace(history, has_failed=~history.is_solved)
