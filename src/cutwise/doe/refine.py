"""Further solver runs where they help most, and the best design that the solver has confirmed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.doe.history import History, history_of
from cutwise.doe.improvement import propose
from cutwise.doe.runs.command import Command
from cutwise.doe.runs.ledger import Ledger, key_of
from cutwise.doe.runs.runner import Runner, as_given, ledger_for, solver_for, with_outcomes
from cutwise.doe.runs.solver import RUN, STATUS, Function, Outcome
from cutwise.errors import CutwiseError
from cutwise.io.columns import as_text, find_column, parse_numbers
from cutwise.io.tables import typed
from cutwise.response.factors import Cells
from cutwise.response.optimum.problem import Goal, Request
from cutwise.response.optimum.space import settings_table
from cutwise.runtime.algebra import one_thread_each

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
    to_write: Sequence[Path] = (),
) -> Refinement:
    if not 1 <= budget <= MOST_BUDGET:
        raise CutwiseError(f"--budget must be from 1 to {MOST_BUDGET:,} runs, not {budget}.")
    start = history_of(cells, given, request, inputs, outputs, categorical)
    problem, history, outcomes = start.problem, start, list[Outcome]()
    first_number = _last_number(cells) + 1

    def row_at(setting: np.ndarray, step: int) -> pl.DataFrame:
        return settings_table(problem.factors, setting[None]).insert_column(0, pl.Series(RUN, [first_number + step]))

    sample = row_at(start.settings[0], 0)
    with solver_for(given, sample, problem.outputs, problem.needed_outputs, folder, to_write) as solver:
        identity = solver.identity(sample.row(0, named=True))
        with ledger_for(solver, folder) as ledger:
            runner = Runner(solver, ledger, budget)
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
                outcomes += runner.run(row_at(setting, step).to_dicts(), jobs=1)
                found = [outcomes[-1].values.get(header, np.nan) for header in problem.needed_outputs]
                history = history.extended(setting, np.array(found))

    return _refinement(cells, history, outcomes, first_number)


def _last_number(cells: Cells) -> int:
    header = find_column(cells.table.columns, RUN, source=cells.source)
    numbers = typed(cells.table[header]) if header else pl.Series([])
    return max([cells.table.height, *(numbers.drop_nulls() if numbers.dtype.is_integer() else [])])


def _remembered_proposal(history: History, ledger: Ledger, key: str, seed: int) -> np.ndarray | None:
    """Started again, the same refinement asks for the same runs, and so finds them finished."""
    if (remembered := ledger.get(key)) is not None:
        return np.array(remembered)
    with one_thread_each():
        setting = propose(history, seed=seed)
    if setting is not None:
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
    table, (order, is_feasible), goal = _appended(cells, new), history.ranked(), problem.goals[0]
    confirmed = order[is_feasible & (order >= given_rows)][:1]
    nearest = order[~is_feasible][: 1 - len(confirmed)]

    def shown(rows: np.ndarray) -> pl.DataFrame:
        results = {header: parse_numbers(table[rows][header])[0].to_numpy() for header in problem.outputs}
        defined = problem.defined_columns(problem.inputs_at(history.settings[rows]) | results, len(rows))
        return table[rows].hstack([column for column in defined if column.name not in table.columns])

    excesses = zip(problem.limits, scores[nearest, 1:].ravel().tolist(), strict=False)
    missed = {limit.text: excess for limit, excess in excesses if not excess <= 0}
    goal_values = np.where(history.is_solved, goal.sign * scores[:, 0], np.nan)
    is_feasible_run = np.isin(np.arange(len(scores)), order[is_feasible])
    return Refinement(shown(confirmed), shown(nearest), missed, table, outcomes, goal, goal_values, is_feasible_run)


def _appended(cells: Cells, new: pl.DataFrame) -> pl.DataFrame:
    old = cells.table
    spellings = {name: own for name in (RUN, STATUS) if (own := find_column(old.columns, name, source=cells.source))}
    joined = [pl.DataFrame([as_text(column) for column in own]) for own in (old, new.rename(spellings))]
    return pl.DataFrame([as_given(column) for column in pl.concat(joined, how="diagonal")])
