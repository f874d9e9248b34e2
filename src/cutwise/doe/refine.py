"""Refining a design by Bayesian optimisation: each further solver run maximises constrained expected improvement.

The incumbent is the best feasible run so far. A run is feasible if it meets every constraint.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutwise.doe.history import read_history
from cutwise.doe.loop import RefinementLoop
from cutwise.doe.runs.command import Command, ParsedCommand
from cutwise.doe.runs.ledger import key_of
from cutwise.doe.runs.runner import Runner, make_solver, with_outcomes
from cutwise.doe.runs.solver import RUN, STATUS, Function, Outcome
from cutwise.doe.tables import TableLike, append_rows, as_cells, last_run_number
from cutwise.doe.verdict import Verdict
from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts, as_tuple, holds_numbers, parse_numbers, require_column
from cutwise.io.limits import check_limit
from cutwise.io.paths import PathLike
from cutwise.response.optimize import FAILING
from cutwise.response.problem import (
    Goal,
    OptimizationRequest,
    settings_table,
)
from cutwise.response.tolerances import Production
from cutwise.response.trials import Cells
from cutwise.runtime.display import Reported
from cutwise.runtime.parallel import count_jobs, single_threaded_blas

_MAX_BUDGET, _MAX_GOALS = 1000, 4


@dataclass(frozen=True)
class Refinement(Reported):
    """What `refine_design` returns."""

    best: pl.DataFrame  # the best further run that is feasible, or the Pareto set of them; empty if there is none
    nearest_miss: pl.DataFrame  # if `best` is empty, the run that comes closest to being feasible
    missed: dict[str, float]  # by how much that run violates each constraint
    table: pl.DataFrame  # the given rows, then the new ones
    outcomes: list[Outcome]  # of the new runs
    goals: tuple[Goal, ...]
    goal_table: np.ndarray  # (rows of `table`, goals); NaN if the run failed
    best_rows: np.ndarray  # the indices of `best` in `table`
    active_limits: list[str]  # those that the best design sits on, or that some design of the Pareto set does
    required_yield: float | None  # None without tolerances
    production: Production | None  # with tolerances and one goal: the scatter of the best design, or the nearest miss
    is_feasible_run: np.ndarray  # for each row of `table`

    @property
    def is_feasible(self) -> bool:
        return not self.best.is_empty()

    @property
    def goal(self) -> Goal:
        return self.goals[0]

    @property
    def goal_values(self) -> np.ndarray:
        return self.goal_table[:, 0]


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
    tolerances: Texts = (),
    required_yield: float | None = None,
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
    With several goals, the improvement is that of the hypervolume.

    Parameters
    ----------
    results : polars or pandas DataFrame, or path
        Finished runs at five or more settings, such as the table from `run_plan`.
    solver : Command or callable
        As for `run_plan`.
    budget : int
        The maximum number of further runs, from 1 to 1,000.
    minimize, maximize : str or sequence of str
        The goals: outputs, or formulas such as ``"width*height"``. Two to four goals give a Pareto set.
    subject_to : str or sequence of str
        Constraints such as ``"sag<=3"``, in the units of the columns.
    define : str or sequence of str
        Named formulas for use in the objective and constraints, such as ``"area=width*height"``.
    factors, fix : str or sequence of str
        An input's range, steps or levels, as in ``"width=20:40:0.5"``, or its fixed value, ``"width=30"``. By default,
        an input is searched over the range that the table covers.
    tolerances : str or sequence of str
        The standard deviation of an input in production, as in ``"width=0.1"`` or ``"width=2%"``.
    required_yield : float, optional
        With tolerances, the share of parts that must meet every constraint. The default is 0.99.
    inputs, outputs : str or sequence of str
        The columns that the solver receives and returns. With a function, give at least one of the two. With a
        `Command`, the inputs are by default the columns that have a placeholder.
    categorical : str or sequence of str
        Inputs whose numbers are only labels.
    folder, to_write
        As for `run_plan`.
    jobs : int, optional
        The number of runs at a time. The default is one, also on a cluster. With more, the settings that are chosen
        depend on the order in which the runs end.
    seed : int
        The seed of the models and the search.

    Returns
    -------
    Refinement
        ``best`` is a table with the best feasible run. If no run is feasible, it is empty, ``nearest_miss`` has the
        closest run, and ``missed`` has its violation of each constraint. ``table`` has the old and the new runs.
        With several goals, ``best`` has the Pareto set. ``active_limits`` has the constraints that the result sits on.
        With tolerances, ``production`` has the share of parts that fail, their scatter and the cost of the margin.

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
    columns = *_split_columns(cells, solver, inputs, outputs), as_tuple(categorical)
    history = read_history(cells, request, *columns, tolerances=tolerances, required_yield=required_yield)
    problem, first_run = history.problem, last_run_number(cells) + 1
    check_limit(
        len(problem.goals), _MAX_GOALS, "goals", "`doe refine`", "Turn some into constraints with --subject-to."
    )
    jobs = min(count_jobs(jobs), budget)

    def rows_at(settings: np.ndarray, step: int = 0) -> pl.DataFrame:
        numbers = pl.Series(RUN, first_run + step + np.arange(len(settings)))
        return settings_table(problem.factors, settings).insert_column(0, numbers)

    sample = rows_at(history.settings[:1])
    backend = make_solver(solver, sample, problem.outputs, problem.needed_outputs, folder, to_write)
    identity = backend.identity(sample.row(0, named=True))
    aim = f"Request({minimize=}, {maximize=}, {subject_to=}, {define=}, {factors=}, {fix=})"  # as ledgers have it
    aim += str(problem.tolerances or "")
    study = key_of(identity, aim, seed, history.settings.tolist(), history.values.tolist())
    with backend.session() as ledger:
        loop = RefinementLoop(history, Runner(backend, ledger, budget), ledger, rows_at, study, budget, seed)
        outcomes = loop.run(jobs)
    new_rows = with_outcomes(rows_at(loop.history.settings[history.given :]), problem.outputs, outcomes)
    return _summarize(Verdict(loop.history, seed, loop.chains), append_rows(cells, new_rows), outcomes)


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


@single_threaded_blas()
def _summarize(verdict: Verdict, table: pl.DataFrame, outcomes: list[Outcome]) -> Refinement:
    history, problem = verdict.history, verdict.history.problem
    best, goals = verdict.best(first=history.given), len(problem.goals)
    nearest, missed = (best[:0], {}) if len(best) else verdict.nearest_miss()

    def full_rows(rows: np.ndarray) -> pl.DataFrame:
        results = {header: parse_numbers(table[rows][header])[0].to_numpy() for header in problem.outputs}
        added = problem.defined_columns(problem.inputs_at(history.settings[rows]) | results, len(rows))
        if problem.tolerances and problem.limits:
            added.append(pl.Series(FAILING, list(map(verdict.failing_share, rows)), pl.Float64))
        return table[rows].hstack([column for column in added if column.name not in table.columns])

    values = history.scores[:, :goals] * [goal.sign for goal in problem.goals]
    return Refinement(
        best=full_rows(best),
        nearest_miss=full_rows(nearest),
        missed=missed,
        table=table,
        outcomes=outcomes,
        goals=problem.goals,
        goal_table=np.where(history.is_solved[:, None], values, np.nan),
        best_rows=best,
        active_limits=verdict.active_limits(best),
        required_yield=problem.tolerances.required_yield if problem.tolerances else None,
        production=verdict.production(np.append(best, nearest), is_feasible=bool(len(best))),
        is_feasible_run=verdict.is_feasible_run(best),
    )
