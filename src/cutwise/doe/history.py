"""The runs of an optimisation so far, whether finished, failed or under way, with the problem that they serve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import require_column
from cutwise.response.methods import FEWEST_SETTINGS, check_needs
from cutwise.response.optimize import robust_scales, total_violations
from cutwise.response.problem import (
    OptimizationProblem,
    OptimizationRequest,
    SearchSpace,
    parse_problem,
    parse_search_space,
)
from cutwise.response.trials import Cells, describe_factor, parse_trials


@dataclass(frozen=True)
class RunHistory:
    problem: OptimizationProblem
    space: SearchSpace
    settings: np.ndarray  # (runs, factors)
    values: np.ndarray  # (runs, outputs that the problem needs); NaN where there is no result
    censoring: np.ndarray  # as in `Trials`
    has_failed: np.ndarray  # for each run; one that lacks a result and has not failed is under way

    @property
    def is_solved(self) -> np.ndarray:
        return ~np.isnan(self.values).any(axis=1)

    @property
    def is_under_way(self) -> np.ndarray:
        return ~self.is_solved & ~self.has_failed

    @property
    def scores(self) -> np.ndarray:
        """A row for each run: its loss, then its violation of each constraint."""
        outputs = dict(zip(self.problem.needed_outputs, self.values.T, strict=True))
        return self.problem.scores(self.problem.inputs_at(self.settings) | outputs, len(self.settings))

    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the feasible runs and of the infeasible ones, best first. Only runs inside the space count."""
        scores = self.scores
        violations = total_violations((scores / robust_scales(scores))[:, 1:], scores[:, 0])
        order = np.lexsort([scores[:, 0], violations])
        order = order[(self.is_solved & self.space.contains(self.settings))[order]]
        return order[violations[order] == 0], order[violations[order] != 0]

    def with_run(self, setting: np.ndarray, results: Mapping[str, float] | None = None) -> "RunHistory":
        """With one more run. It is under way if `results` is None, and has failed if they are incomplete."""
        values = np.array([(results or {}).get(name, np.nan) for name in self.problem.needed_outputs])
        return replace(
            self,
            settings=np.vstack([self.settings, setting]),
            values=np.vstack([self.values, values]),
            censoring=np.pad(self.censoring, ((0, 1), (0, 0))),
            has_failed=np.append(self.has_failed, results is not None and np.isnan(values).any()),
        )

    def without_results(self, runs: np.ndarray) -> "RunHistory":
        """With the runs that this mask marks counted as failed."""
        return replace(self, values=np.where(runs[:, None], np.nan, self.values), has_failed=self.has_failed | runs)


def read_history(
    cells: Cells,
    request: OptimizationRequest,
    inputs: Sequence[str],
    outputs: Sequence[str],
    categorical: Sequence[str],
    *,
    is_measured: bool = False,
) -> RunHistory:
    """Measured results may be censored, and an empty one is still to come. A solver's empty result is a failure."""
    labels = [require_column(inputs, name, source=f"the inputs of {cells.source}") for name in categorical]
    # Rows without results count too: they show the plan's range, and where runs fail.
    factors = [describe_factor(cells, header, is_categorical=header in labels) for header in inputs]
    problem = parse_problem(request, factors, outputs)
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
    history = RunHistory(problem, space, settings, values, censoring, np.isin(cells.rows, trials.failed_rows))
    if is_measured:
        check_needs("auto", trials)
        return history
    if (count := len(np.unique(settings[history.is_solved], axis=0))) < FEWEST_SETTINGS:
        raise CutwiseError(
            f"{cells.source}: it has results at only {count} settings, but {FEWEST_SETTINGS} are needed. Add runs."
        )
    return history.without_results(~history.is_solved)
