"""Refining a design by Bayesian optimisation: each further solver run maximises constrained expected improvement.

The incumbent is the best feasible run so far. A run is feasible if it meets every constraint.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutwise.doe.history import RunHistory, read_history
from cutwise.doe.loop import RefinementLoop
from cutwise.doe.runs.command import Command, ParsedCommand
from cutwise.doe.runs.ledger import key_of
from cutwise.doe.runs.runner import Runner, make_solver, with_outcomes
from cutwise.doe.runs.solver import RUN, STATUS, Function, Outcome
from cutwise.doe.tables import TableLike, append_rows, as_cells, last_run_number
from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts, as_tuple, holds_numbers, parse_numbers, require_column
from cutwise.io.limits import check_limit
from cutwise.io.paths import PathLike
from cutwise.response.problem import (
    Goal,
    OptimizationRequest,
    settings_table,
)
from cutwise.response.trials import Cells
from cutwise.runtime.parallel import count_jobs

_MAX_BUDGET, _MAX_GOALS = 1000, 4


@dataclass(frozen=True)
class Refinement:
    """What `refine_design` returns."""

    best: pl.DataFrame  # the best new run that is feasible; empty if there is none
    nearest_miss: pl.DataFrame  # if `best` is empty, the run that comes closest to being feasible
    missed: dict[str, float]  # by how much that run violates each constraint
    table: pl.DataFrame  # the given rows, then the new ones
    outcomes: list[Outcome]  # of the new runs
    goal: Goal
    goal_values: np.ndarray  # for each row of `table`; NaN if the run failed
    is_feasible_run: np.ndarray  # for each row of `table`

    @property
    def is_feasible(self) -> bool:
        return not self.best.is_empty()


def refine_design(
    results: TableLike,
    solver: Command | Function,
    *,
    budget: int,
    minimize: Texts = (),
    maximize: Texts = (),
    subject_to: Texts = (),
    define: Texts = (),
    factors: Texts = (),
    fix: Texts = (),
    inputs: Texts = (),
    outputs: Texts = (),
    categorical: Texts = (),
    folder: PathLike | None = None,
    jobs: int | None = None,
    seed: int = 0,
    to_write: Sequence[PathLike] = (),
) -> Refinement:
    """Improve a design with further solver runs, as ``cutwise doe refine`` does.

    A Gaussian process is fitted to each output. Each run is then made where the expected improvement [1]_, times
    the probability of meeting every constraint [2]_, is greatest. The best design is always one of the new runs.

    Parameters
    ----------
    results : polars or pandas DataFrame, or path
        Finished runs at five or more settings, such as the table from `run_plan`.
    solver : Command or callable
        As for `run_plan`.
    budget : int
        The maximum number of further runs, from 1 to 1,000.
    minimize, maximize : str
        The one objective: an output, or a formula such as ``"width*height"``.
    subject_to : str or sequence of str
        Constraints such as ``"sag<=3"``, in the units of the columns.
    define : str or sequence of str
        Named formulas for use in the objective and constraints, such as ``"area=width*height"``.
    factors, fix : str or sequence of str
        An input's range, steps or levels, as in ``"width=20:40:0.5"``, or its fixed value, ``"width=30"``. By default,
        an input is searched over the range that the table covers.
    inputs, outputs : str or sequence of str
        The columns that the solver receives and returns. With a function, give at least one of the two. With a
        `Command`, the inputs are by default the columns that have a placeholder.
    categorical : str or sequence of str
        Inputs whose numbers are only labels.
    folder, to_write
        As for `run_plan`.
    seed : int
        The seed of the models and the search.

    Returns
    -------
    Refinement
        ``best`` is a table with the best feasible run. If no run is feasible, it is empty, ``nearest_miss`` has the
        closest run, and ``missed`` has its violation of each constraint. ``table`` has the old and the new runs.

    References
    ----------
    .. [1] Jones, Schonlau and Welch (1998). Efficient global optimization of expensive black-box functions.
       Journal of Global Optimization 13(4).
    .. [2] Schonlau, Welch and Jones (1998). Global versus local search in constrained optimization of computer
       models. IMS Lecture Notes - Monograph Series 34.

    Examples
    --------
    >>> import cutwise, polars as pl
    >>> def beam(row):
    ...     return {"sag": 8 / row["height"] ** 3}
    >>> results = cutwise.run_plan(pl.DataFrame({"height": [1.0, 1.4, 1.8, 2.4, 3.0]}), beam, outputs="sag").table
    >>> refined = cutwise.refine_design(results, beam, budget=3, minimize="height", subject_to="sag<=1", outputs="sag")
    >>> round(refined.best["height"][0], 1)
    2.0
    """
    cells, request = as_cells(results), OptimizationRequest(minimize, maximize, subject_to, define, factors, fix)
    if not 1 <= budget <= _MAX_BUDGET:
        raise CutwiseError(f"--budget must be from 1 to {_MAX_BUDGET:,} runs, not {budget}.")
    history = read_history(cells, request, *_split_columns(cells, solver, inputs, outputs), as_tuple(categorical))
    problem, first_run = history.problem, last_run_number(cells) + 1
    check_limit(len(problem.goals), _MAX_GOALS, "goals", "`doe refine`", "Turn some into constraints with --subject-to.")
    jobs = min(count_jobs(jobs), budget)

    def rows_at(settings: np.ndarray, step: int = 0) -> pl.DataFrame:
        numbers = pl.Series(RUN, first_run + step + np.arange(len(settings)))
        return settings_table(problem.factors, settings).insert_column(0, numbers)

    sample = rows_at(history.settings[:1])
    backend = make_solver(solver, sample, problem.outputs, problem.needed_outputs, folder, to_write)
    identity = backend.identity(sample.row(0, named=True))
    aim = f"Request({minimize=}, {maximize=}, {subject_to=}, {define=}, {factors=}, {fix=})"  # as ledgers have it
    study = key_of(identity, aim, seed, history.settings.tolist(), history.values.tolist())
    with backend.session() as ledger:
        loop = RefinementLoop(history, Runner(backend, ledger, budget), ledger, rows_at, study, budget, seed)
        outcomes = loop.run(jobs)
    new_rows = with_outcomes(rows_at(loop.history.settings[history.given :]), problem.outputs, outcomes)
    return _summarize(loop.history, append_rows(cells, new_rows), outcomes)


def _split_columns(
    cells: Cells, solver: Command | Function, inputs: Texts, outputs: Texts
) -> tuple[list[str], list[str]]:
    """The input and output headers. By default, the inputs are what a command uses, and other numbers are outputs."""
    source, headers = cells.source, cells.table.columns
    free = [header for header in headers if header.strip().lower() not in (RUN, STATUS)]
    inputs = [require_column(free, name, source=source) for name in as_tuple(inputs)]
    outputs = [require_column(free, name, source=source) for name in as_tuple(outputs)]
    not_outputs = [header for header in free if header not in outputs] if outputs else []
    if not inputs and isinstance(solver, Command):
        parsed = ParsedCommand(solver, headers)
        parsed.check_placeholders(not_outputs)
        inputs = [header for header in free if header in parsed.used_columns]
    elif not inputs:
        inputs = not_outputs
    if not inputs:
        raise CutwiseError(f"{source}: the solver receives no column. Use {{NAME}} in the command, or name the inputs.")
    others = [header for header in free if header not in inputs and holds_numbers(cells.table[header])]
    return inputs, outputs or others


def _summarize(history: RunHistory, table: pl.DataFrame, outcomes: list[Outcome]) -> Refinement:
    problem, scores, (feasible, infeasible) = history.problem, history.scores, history.ranked
    confirmed, goals = history.best_of(feasible[feasible >= history.given]), len(problem.goals)
    nearest = infeasible[: 0 if len(confirmed) else 1]

    def full_rows(rows: np.ndarray) -> pl.DataFrame:
        results = {header: parse_numbers(table[rows][header])[0].to_numpy() for header in problem.outputs}
        defined = problem.defined_columns(problem.inputs_at(history.settings[rows]) | results, len(rows))
        return table[rows].hstack([column for column in defined if column.name not in table.columns])

    violations = zip(problem.limits, scores[nearest, goals:].ravel().tolist(), strict=False)
    missed = {limit.text: violation for limit, violation in violations if not violation <= 0}
    values = np.where(history.is_solved[:, None], scores[:, :goals] * [goal.sign for goal in problem.goals], np.nan)
    is_feasible = np.isin(np.arange(len(scores)), feasible)
    return Refinement(full_rows(confirmed), full_rows(nearest), missed, table, outcomes, problem.goals, values, is_feasible)
