"""Running the rows of a plan through a solver, and the table of results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from cutwise.doe.runs.command import Command, CommandSolver, ParsedCommand
from cutwise.doe.runs.ledger import Ledger, key_of
from cutwise.doe.runs.solver import RUN, STATUS, Function, FunctionSolver, Outcome, Row, Solver
from cutwise.doe.tables import TableLike, as_cells, typed_column
from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import Texts, as_text, as_tuple, find_column, parse_numbers, require_column
from cutwise.io.limits import RUNS, check_limit
from cutwise.io.paths import PathLike
from cutwise.response.trials import Cells
from cutwise.runtime import progress
from cutwise.runtime.display import Reported
from cutwise.runtime.parallel import count_jobs, parallel_map_each
from cutwise.units import split_header, unit_factor


@dataclass(frozen=True)
class RunResults(Reported):
    """What `run_plan` returns."""

    table: pl.DataFrame  # the plan's columns, the outputs and `status`
    outcomes: list[Outcome]  # one for each row

    @property
    def failures(self) -> dict[int, Outcome]:
        """The outcomes of the failed runs, by row number from 1."""
        return {row: outcome for row, outcome in enumerate(self.outcomes, 1) if outcome.failure}


def run_plan(
    plan: TableLike,
    solver: Command | Function,
    *,
    outputs: Texts,
    inputs: Texts = (),
    folder: PathLike | None = None,
    jobs: int | None = None,
    to_write: Sequence[PathLike] = (),
) -> RunResults:
    """Run a solver for each row of a plan, as ``cutwise doe run`` does.

    Parameters
    ----------
    plan : polars or pandas DataFrame, or path
        A table with one row for each run.
    solver : Command or callable
        A function receives a dict of the row's values, by column name without the unit. It returns a dict of
        outputs, or a number if there is one output.
    outputs : str or sequence of str
        The results to collect. If a name has a unit, as in ``"mass [kg]"``, the result is converted to it.
    inputs : str or sequence of str
        The columns that the solver receives. The default is all of them.
    folder : path, optional
        Where finished runs are kept, so that they are not run again. A `Command` needs it. A function's runs are
        repeated if its code or a value that it uses has changed, but not if only a file or an imported module has.
    jobs : int, optional
        The number of runs at a time. The default is one, or on a cluster one for each of its threads.
    to_write : sequence of paths
        Files that you will write afterwards. If a `Command` reads one of them, it is refused before any run.

    Returns
    -------
    RunResults
        ``table`` has the plan's columns, the outputs and ``status``, which is "ok" or "failed". ``failures`` has
        the outcome of each failed run, by row number from 1.

    Examples
    --------
    >>> import cutwise, polars as pl
    >>> plan = pl.DataFrame({"width [mm]": [20, 30]})
    >>> cutwise.run_plan(plan, lambda row: row["width"] ** 2, outputs="area [mm2]").table.rows()
    [(20, 400.0, 'ok'), (30, 900.0, 'ok')]
    """
    cells, names = as_cells(plan), [split_header(header)[0] for header in as_tuple(outputs)]
    if not names or len(set(names)) < len(names) or {RUN, STATUS} & {name.lower() for name in names}:
        raise CutwiseError("Name each output once, as in --outputs mass,stress. 'run' and 'status' are reserved names.")
    count_jobs(jobs)  # 0 is refused before any folder is made
    check_limit(cells.table.height, RUNS, "runs", cells.source, "Split the plan.")
    table, outputs = _without_results(cells, as_tuple(outputs))
    chosen = [require_column(table.columns, name, source=cells.source) for name in as_tuple(inputs)]
    settings = pl.DataFrame([column for column in table if not chosen or column.name in (*chosen, RUN)])

    backend, rows = make_solver(solver, settings, outputs, outputs, folder, to_write), settings.to_dicts()
    for column in (column for column in settings if column.name in backend.used_columns):
        _check_values(cells, column)
    for row in rows[:1]:
        backend.identity(row)  # a mistake in the command is refused before any folder is made
    with backend.session() as ledger:
        outcomes = Runner(backend, ledger, len(rows)).run(rows, jobs=jobs)
    return RunResults(with_outcomes(table, outputs, outcomes), outcomes)


def make_solver(
    solver: Command | Function,
    settings: pl.DataFrame,
    outputs: Sequence[str],
    needed: Sequence[str],
    folder: PathLike | None,
    to_write: Sequence[PathLike],
) -> Solver:
    """The user's command or function as a `Solver`. A run fails only if it lacks one of the `needed` outputs."""
    inputs = [header for header in settings.columns if header.strip().lower() != RUN]
    if callable(solver):
        return FunctionSolver(solver, inputs, outputs, needed, Path(folder) if folder else None)
    if not isinstance(solver, Command):
        raise CutwiseError("The solver must be a function or a cutwise.Command.")
    if not folder:
        raise CutwiseError('A Command needs a folder for its runs. Give one, as in folder="runs".')
    parsed = ParsedCommand(solver, settings.columns)
    parsed.check_placeholders([header for header in inputs if settings[header].n_unique() > 1])
    return CommandSolver(parsed, outputs, needed, Path(folder), to_write)


@dataclass(frozen=True)
class Run:
    row: Row
    number: int  # from 1
    key: str  # in the ledger
    recalled: Outcome | None  # if it finished earlier


class Runner:
    """Runs rows that the ledger does not have yet. A row that appears twice is a replicate, and is run twice."""

    def __init__(self, solver: Solver, ledger: Ledger, total: int) -> None:
        self._solver, self._ledger, self._total = solver, ledger, total
        self._replicates, self._units = Counter[str](), dict[str, str]()

    def run(self, rows: Sequence[Row], *, jobs: int | None) -> list[Outcome]:
        """Run the next rows, and record each as it finishes. If `jobs` is None, a cluster uses all its threads."""
        runs = list(map(self.enter, rows))
        solved = iter(self.solve([run for run in runs if not run.recalled], jobs=jobs))
        return [self.in_first_units(run.recalled or next(solved)) for run in runs]

    def enter(self, row: Row) -> Run:
        """Give the next row its number, and look it up in the ledger."""
        self._replicates[identity := self._solver.identity(row)] += 1
        key = key_of(identity, self._replicates[identity])
        return Run(row, self._replicates.total(), key, self._solver.recall(row, key, self._ledger))

    def has_finished(self, row: Row) -> bool:
        return bool(self._solver.recall(row, key_of(self._solver.identity(row), 1), self._ledger))

    def solve(self, runs: Sequence[Run], *, jobs: int | None) -> list[Outcome]:
        """Make these runs. Several threads may call this at once."""
        solver, digits = self._solver, len(str(self._total))

        def receive(index: int, solved: tuple[Outcome, object]) -> None:
            self._ledger.put(runs[index].key, solved[1])
            progress.note(f"Run {runs[index].number} of {self._total}{_describe(solved[0])}")

        work, limit = [(run.row, f"{run.number:0{digits}}") for run in runs], jobs if (jobs or 0) > 0 else None
        solved = parallel_map_each(lambda run: solver.solve(*run), work, receive, jobs=jobs, most_on_cluster=limit)
        return [outcome for outcome, _ in solved]

    def in_first_units(self, outcome: Outcome) -> Outcome:
        """Give a column without a unit that of its first run: the solver may print 950 um and then 1.2 mm."""
        values = dict(outcome.values)
        for header, unit in outcome.units.items():
            if (scale := unit_factor(unit, first := self._units.setdefault(header, unit))) is None:
                return Outcome({}, f"the solver gave {header} in {unit}, but earlier in {first}", outcome.folder)
            values[header] *= scale
        return replace(outcome, values=values, units={header: self._units[header] for header in outcome.units})


def with_outcomes(table: pl.DataFrame, outputs: Sequence[str], outcomes: Sequence[Outcome]) -> pl.DataFrame:
    """The table with a column for each output, and `status`."""
    values = [pl.Series(header, [run.values.get(header) for run in outcomes], pl.Float64) for header in outputs]
    status = pl.Series(STATUS, ["failed" if run.failure else "ok" for run in outcomes], pl.String)
    return table.hstack([*values, status])


def _describe(outcome: Outcome) -> str:
    if outcome.failure:
        return f" failed: {outcome.failure}." + (f" Its log is in {outcome.folder}." if outcome.folder else "")
    return f": {listing(f'{header} = {value:.6g}' for header, value in outcome.values.items())}"


def _check_values(plan: Cells, column: pl.Series) -> None:
    """Refuse an empty cell, or one stray word among numbers, which a solver might read as 0."""
    for row in column.is_null().arg_true()[:1]:
        raise CutwiseError(f"{plan.place(row, column.name)}: the cell is empty. Fill it in, since the solver uses it.")
    values, is_text = parse_numbers(column)
    if is_text.sum() == 1 < values.count() or values.is_infinite().any():
        plan.numbers(column.name)  # raises, with the cell's place


def _without_results(plan: Cells, outputs: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """The plan without its columns for results, empty or from earlier runs, and the outputs with their units."""
    columns, headers = plan.table.columns, []
    status = find_column(columns, STATUS, source=plan.source)
    for header in outputs:
        name, unit = split_header(header)
        for old in [column for column in columns if split_header(column)[0] == name]:
            if not status and as_text(plan.table[old]).count():
                raise CutwiseError(f"{plan.source}: column '{old}' already has values. Give the output another name.")
            columns.remove(old)
            header = header if unit else old
        headers.append(header)
    if not (columns := [column for column in columns if column != status]):
        raise CutwiseError(f"{plan.source}: it has no input columns. Make a plan with `cutwise doe plan`.")
    return pl.DataFrame([typed_column(plan.table[column]) for column in columns]), headers
