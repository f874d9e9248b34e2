"""The runs that a refinement has to go on, first read from a table of results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.doe.runs.command import Command, job_of
from cutwise.doe.runs.command_solver import check_placeholders
from cutwise.doe.runs.solver import RUN, STATUS, Function
from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import require_column
from cutwise.io.variables import holds_numbers
from cutwise.response.factors import Cells, describe_factor
from cutwise.response.needs import FEWEST_SETTINGS
from cutwise.response.optimum.problem import Problem, Request, problem_of
from cutwise.response.optimum.seek import misses_of, spreads_of
from cutwise.response.optimum.space import Space, space_of
from cutwise.response.trials import trials_of


@dataclass(frozen=True)
class History:
    """Every run so far. `values` has the problem's needed outputs, and NaN where a run failed."""

    problem: Problem
    space: Space
    settings: np.ndarray
    values: np.ndarray

    @property
    def is_solved(self) -> np.ndarray:
        return ~np.isnan(self.values).any(axis=1)

    @property
    def scores(self) -> np.ndarray:
        """A row for each run: its loss, then the amount by which it misses each limit."""
        problem = self.problem
        known = problem.inputs_at(self.settings) | dict(zip(problem.needed_outputs, self.values.T, strict=True))
        return problem.scores(known, len(self.settings))

    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """The solved runs inside the space, the best first, and whether each meets every limit."""
        scores = self.scores
        misses = misses_of((scores / spreads_of(scores))[:, 1:], scores[:, 0])
        order = np.lexsort([scores[:, 0], misses])
        order = order[(self.is_solved & self.space.holds(self.settings))[order]]
        return order, misses[order] == 0

    def extended(self, setting: np.ndarray, values: np.ndarray) -> "History":
        return replace(self, settings=np.vstack([self.settings, setting]), values=np.vstack([self.values, values]))


def history_of(
    cells: Cells,
    given: Command | Function,
    request: Request,
    inputs: Sequence[str],
    outputs: Sequence[str],
    categorical: Sequence[str],
) -> History:
    inputs, outputs = _columns_of(cells, given, inputs, outputs)
    labels = [require_column(inputs, name, source=f"the inputs of {cells.source}") for name in categorical]
    # Failed rows count too: they show the plan's range, and where the solver gives up.
    factors = [describe_factor(cells, header, is_categorical=header in labels) for header in inputs]
    problem = problem_of(request, factors, outputs)
    settings = np.column_stack([factor.read(cells, factor.header) for factor in factors])
    if len(problem.goals) > 1:
        raise CutwiseError("Refining takes one goal. Turn the others into limits with --subject-to.")
    if not problem.needed_outputs:
        raise CutwiseError(f"The goal and limits use no result of the solver. Use one of: {listing(outputs)}.")
    trials = trials_of(cells, inputs=inputs, outputs=problem.needed_outputs, categorical=labels)
    values = np.full((len(settings), len(trials.outputs)), np.nan)
    values[np.isin(cells.rows, trials.rows)] = trials.values
    history = History(problem, space_of(request, factors, settings), settings, values)
    if (count := len(np.unique(settings[history.is_solved], axis=0))) < FEWEST_SETTINGS:
        raise CutwiseError(
            f"{cells.source}: it has results at {count} settings, and {FEWEST_SETTINGS} are needed. Add runs."
        )
    return history


def _columns_of(
    cells: Cells, given: Command | Function, inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[list[str], list[str]]:
    """By default the inputs are the columns that a command uses, and the outputs are the other numbers."""
    source, headers = cells.source, cells.table.columns
    free = [header for header in headers if header.strip().lower() not in (RUN, STATUS)]
    inputs, outputs = ([require_column(free, name, source=source) for name in own] for own in (inputs, outputs))
    if not inputs and isinstance(given, Command):
        job = job_of(given, headers)
        inputs = [header for header in free if header in job.uses]
        check_placeholders(job, [header for header in free if header not in outputs] if outputs else [])
    elif not inputs and outputs:
        inputs = [header for header in free if header not in outputs]
    if not inputs:
        raise CutwiseError(f"{source}: no column reaches the solver. Use {{NAME}} in the command, or name the inputs.")
    others = [header for header in free if header not in inputs and holds_numbers(cells.table[header])]
    return inputs, outputs or others
