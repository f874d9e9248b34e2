"""Suggesting the next trials to make by hand, from a table of noisy measurements."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutwise.doe.acquisition import propose
from cutwise.doe.history import read_history
from cutwise.doe.tables import TableLike, as_cells
from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import Texts, as_tuple, require_column
from cutwise.response.problem import OptimizationRequest, SearchSpace, settings_table
from cutwise.runtime.display import Reported
from cutwise.units import join_header, split_header

_MAX_RUNS = 50
_FEWEST_STEPS = 20  # in a range that was given no step


@dataclass(frozen=True)
class Suggestion(Reported):
    """What `suggest_runs` returns."""

    table: pl.DataFrame  # a row for each setting to try, and a column for each input
    predicted: pl.DataFrame  # for each row, the outputs that the problem uses, and the defined quantities
    is_repeat: list[bool]  # for each row, whether the given table or an earlier row has this setting
    under_way: list[int]  # the data rows of the given table that still lack a result


def suggest_runs(
    table: TableLike,
    *,
    inputs: Texts,
    outputs: Texts,
    runs: int = 1,
    minimize: Texts = (),
    maximize: Texts = (),
    subject_to: Texts = (),
    define: Texts = (),
    factors: Texts = (),
    fix: Texts = (),
    tolerances: Texts = (),
    required_yield: float | None = None,
    categorical: Texts = (),
    seed: int = 0,
) -> Suggestion:
    """Suggest the next settings to try by hand, as ``cutwise doe suggest`` does.

    The settings are chosen as in `refine_design`, but the results are taken to be noisy, so a repeat may be best.

    Parameters
    ----------
    table : polars or pandas DataFrame, or path
        The trials so far, with results at five or more settings. A row with an empty result counts as under way.
        A result such as ``">30"`` is that of a stopped test.
    inputs, outputs : str or sequence of str
        The columns of the factors, and of the measured results.
    runs : int
        The number of settings to suggest, from 1 to 50.
    minimize, maximize : str or sequence of str
        The goals: outputs, defined quantities or formulas. With several, the settings spread over their trade-off.
    subject_to, define, fix, tolerances, required_yield, categorical
        As for `refine_design`.
    factors : str or sequence of str
        An input's range, steps or levels, as in ``"f=0.1:0.35:0.01"``. By default, an input is searched over the
        range that the table covers. A range without a step gets a round one, which divides it into 20 to 50 parts.
    seed : int
        The seed of the models and the search.

    Returns
    -------
    Suggestion
        ``table`` has the settings, and ``predicted`` has what the models expect at each.

    Examples
    --------
    >>> import cutwise, polars as pl
    >>> trials = pl.DataFrame({"vc": [100, 140, 180, 220, 260, 300], "Ra": [2.1, 1.3, 0.9, 0.9, 1.3, 2.0]})
    >>> cutwise.suggest_runs(trials, inputs="vc", outputs="Ra", minimize="Ra", factors="vc=100:300:20").table.rows()
    [(200.0,)]
    """
    cells, request = as_cells(table), OptimizationRequest(minimize, maximize, subject_to, define, factors, fix)
    source, headers = cells.source, cells.table.columns
    if not 1 <= runs <= _MAX_RUNS:
        raise CutwiseError(f"--runs must be from 1 to {_MAX_RUNS}, not {runs}. For more, use `cutwise doe plan`.")
    if not (inputs and outputs):
        raise CutwiseError(f"{source}: name its columns with --inputs and --outputs. It has: {listing(headers, 12)}.")
    inputs, outputs = (
        [require_column(headers, name, source=source) for name in as_tuple(own)] for own in (inputs, outputs)
    )
    history = read_history(
        cells,
        request,
        inputs,
        outputs,
        as_tuple(categorical),
        tolerances=tolerances,
        required_yield=required_yield,
        is_measured=True,
    )
    history, problem = replace(history, space=_in_round_steps(history.space)), history.problem
    proposal = propose(history, runs, seed=seed)
    if len(settings := proposal.settings) < runs:
        raise CutwiseError("No setting meets the limits on the inputs and gives the goal a value. Check the formulas.")

    means = {header: surface(settings)[0] for header, surface in proposal.surfaces.items()}
    values = problem.inputs_at(settings) | means
    defined = {name: formula(values) for name, formula in problem.defined.items() if formula.uses <= set(values)}
    predicted = [
        pl.Series(join_header(f"{name}_predicted", unit), np.broadcast_to(own, runs), nan_to_null=True)
        for (name, unit), own in ((split_header(header), own) for header, own in (means | defined).items())
    ]
    every = np.vstack([history.settings, settings])
    is_repeat = [bool((every[:k] == every[k]).all(axis=1).any()) for k in range(len(history.settings), len(every))]
    under_way = cells.rows[history.is_under_way].tolist()
    return Suggestion(settings_table(problem.factors, settings), pl.DataFrame(predicted), is_repeat, under_way)


def _in_round_steps(space: SearchSpace) -> SearchSpace:
    """Each range as its ends and the round numbers between them, since nobody sets a feed of 0.33958."""
    levels, ranges = list(space.levels), np.flatnonzero(space.is_range).tolist()
    for k in ranges:
        low, high = levels[k]
        exponent = math.floor(math.log10(largest := (high - low) / _FEWEST_STEPS * (1 + 1e-9)))
        step = max(size for size in np.array([1, 2, 5]) * 10.0**exponent if size <= largest * (1 + 1e-9))
        between = np.round(step * np.arange(math.ceil(low / step), math.floor(high / step) + 1), -exponent) + 0.0
        levels[k] = np.unique(np.clip([low, *between, high], low, high))
    return SearchSpace(tuple(levels), np.zeros(len(levels), bool), tuple(sorted([*space.stepped, *ranges])))
