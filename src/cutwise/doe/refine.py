"""Further solver runs where they help most, and the best design that the solver has confirmed."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.doe.improvement import History, propose
from cutwise.doe.runs.command import Command, job_of
from cutwise.doe.runs.command_solver import check_placeholders
from cutwise.doe.runs.ledger import Ledger, key_of
from cutwise.doe.runs.runner import RUN, STATUS, Runner, solver_for, with_outcomes
from cutwise.doe.runs.solver import Function, Outcome
from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import as_text, find_column, require_column
from cutwise.io.tables import typed
from cutwise.io.variables import holds_numbers
from cutwise.response.factors import Cells, Factor, describe_factor
from cutwise.response.needs import FEWEST_SETTINGS
from cutwise.response.optimum.problem import Goal, Problem, Request, problem_of
from cutwise.response.optimum.space import settings_table, space_of
from cutwise.response.trials import trials_of
from cutwise.runtime.parallel import one_thread_each

MOST_BUDGET = 1000


@dataclass(frozen=True)
class Refinement:
    """`best` has the best run that met every limit, and no row if none did."""

    best: pl.DataFrame
    nearest_miss: pl.DataFrame  # a row only if `best` has none, and the solver gave any result
    missed: dict[str, float]  # by how much the nearest miss misses each limit
    table: pl.DataFrame  # the given rows, then the new ones
    outcomes: list[Outcome]  # of the new runs
    goal: Goal
    goal_values: np.ndarray  # for each row of `table`, NaN where it failed
    is_feasible_run: np.ndarray

    @property
    def is_feasible(self) -> bool:
        return not self.best.is_empty()


def refine_cells(
    cells: Cells,
    given: Command | Function,
    request: Request,
    *,
    budget: int,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    categorical: Sequence[str] = (),
    folder: Path | None,
    seed: int,
) -> Refinement:
    if not 1 <= budget <= MOST_BUDGET:
        raise CutwiseError(f"--budget must be from 1 to {MOST_BUDGET:,} runs, not {budget}.")
    start = _history_of(cells, given, request, inputs, outputs, categorical)
    problem, history, outcomes = start.problem, start, list[Outcome]()
    first_number = _last_number(cells) + 1

    def row_at(setting: np.ndarray, step: int) -> pl.DataFrame:
        return settings_table(problem.factors, setting[None]).insert_column(0, pl.Series(RUN, [first_number + step]))

    sample = row_at(start.settings[0], 0)
    with solver_for(given, sample, problem.outputs, problem.needed_outputs, folder) as solver, one_thread_each():
        identity = solver.identity(sample.row(0, named=True))
        with closing(Ledger(folder)) as ledger:
            runner = Runner(solver, ledger)
            campaign = key_of(identity, repr(request), seed, start.settings.tolist(), start.values.tolist())
            for step in range(budget):
                setting = None
                if step < budget - 1 or not _to_confirm(history, len(start.settings)):
                    # Runs chosen while the solver gave nothing are not worth repeating once it is mended.
                    works = any(outcome.values for outcome in outcomes)
                    setting = _remembered_proposal(history, ledger, key_of(campaign, step, works), seed + step)
                if setting is None:
                    if not (waiting := _to_confirm(history, len(start.settings))):
                        break
                    setting = history.settings[waiting[0]]
                    history = _without_results_at(history, setting)
                row = row_at(setting, step).row(0, named=True)
                outcomes.append(runner.run(row, runner.key_for(row), step + 1, budget))
                found = [outcomes[-1].values.get(header, np.nan) for header in problem.needed_outputs]
                history = history.extended(setting, np.array(found))

    history = replace(history, values=np.vstack([start.values, history.values[len(start.values) :]]))
    return _refinement(cells, history, outcomes, first_number)


def _history_of(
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
    problem, settings = problem_of(request, factors, outputs), _settings(cells, factors)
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


def _settings(cells: Cells, factors: Sequence[Factor]) -> np.ndarray:
    return np.column_stack([factor.read(cells, factor.header) for factor in factors])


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


def _last_number(cells: Cells) -> int:
    header = find_column(cells.table.columns, RUN, source=cells.source)
    numbers = typed(cells.table[header]) if header else pl.Series([])
    return max([cells.table.height, *(numbers.drop_nulls() if numbers.dtype.is_integer() else [])])


def _remembered_proposal(history: History, ledger: Ledger, key: str, seed: int) -> np.ndarray | None:
    """Started again, the same refinement asks for the same runs, and so finds them finished."""
    if (remembered := ledger.get(key)) is not None:
        return np.array(remembered)
    if (setting := propose(history, seed=seed)) is not None:
        ledger.put(key, setting.tolist())
    return setting


def _to_confirm(history: History, given_rows: int) -> list[int]:
    """The best run, if only the table says so: it may come from another model, or have been typed in."""
    order, is_feasible = history.ranked()
    return [int(row) for row in order[is_feasible][:1] if row < given_rows]


def _without_results_at(history: History, setting: np.ndarray) -> History:
    is_same = (history.settings == setting).all(axis=1)
    return replace(history, values=np.where(is_same[:, None], np.nan, history.values))


def _refinement(cells: Cells, history: History, outcomes: list[Outcome], first_number: int) -> Refinement:
    problem, given_rows, scores = history.problem, cells.table.height, history.scores
    new = settings_table(problem.factors, history.settings[given_rows:])
    new = with_outcomes(
        new.insert_column(0, pl.Series(RUN, np.arange(new.height) + first_number)), problem.outputs, outcomes
    )
    order, is_feasible = history.ranked()
    chosen = order[order >= given_rows][:1]
    row = _with_defined(problem, new[chosen - given_rows], history.settings[chosen])
    excesses = zip(problem.limits, scores[chosen, 1:].ravel().tolist(), strict=False)
    missed = {limit.text: excess for limit, excess in excesses if not excess <= 0}
    best, nearest_miss = (row, row.clear()) if np.isin(chosen, order[is_feasible]).all() else (row.clear(), row)
    goal_values = np.where(history.is_solved, problem.goals[0].sign * scores[:, 0], np.nan)
    is_feasible_run = np.isin(np.arange(len(scores)), order[is_feasible])
    table = _appended(cells, new)
    return Refinement(best, nearest_miss, missed, table, outcomes, problem.goals[0], goal_values, is_feasible_run)


def _with_defined(problem: Problem, rows: pl.DataFrame, settings: np.ndarray) -> pl.DataFrame:
    values = problem.inputs_at(settings) | {header: rows[header].to_numpy() for header in problem.outputs}
    return rows.drop(STATUS).hstack([*problem.defined_columns(values, rows.height), rows[STATUS]])


def _appended(cells: Cells, new: pl.DataFrame) -> pl.DataFrame:
    old = cells.table
    spellings = {name: own for name in (RUN, STATUS) if (own := find_column(old.columns, name, source=cells.source))}
    joined = [pl.DataFrame([as_text(column) for column in own]) for own in (old, new.rename(spellings))]
    return pl.DataFrame([typed(column) for column in pl.concat(joined, how="diagonal")])
