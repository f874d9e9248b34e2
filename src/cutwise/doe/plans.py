"""Plans of experiments: orthogonal arrays, Latin hypercubes, response-surface, factorial and D-optimal designs.

Each design is first built as level numbers from 0. `plan_runs` then converts these to the factors' real values.
Throughout, `counts` has each factor's number of levels, or None for a range that may take any number.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from cutwise.doe.arrays import Counts, array_name, assign_columns, minimize_discrepancy, orthogonal_arrays
from cutwise.doe.optimal import optimal_runs
from cutwise.doe.runs.solver import RUN, STATUS
from cutwise.doe.tables import TableLike, append_rows, as_cells, last_run_number
from cutwise.doe.terms import CodedFactor, Coding, split_terms
from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import Texts, as_tuple, category_keys, factor_to_trained_unit, find_column, require_column
from cutwise.io.limits import RUNS, check_limit
from cutwise.response.problem import FactorValues, parse_factor_values, values_between
from cutwise.response.trials import Cells, Factor
from cutwise.runtime.display import Reported
from cutwise.units import split_header

_MAX_FACTORS = 100
_RUNS_PER_FACTOR, _MIN_RUNS = 5, 9  # enough to fit a model of ranges
_MAX_AUTO_ARRAY_RUNS, _MAX_AUTO_OPTIMAL_RUNS = 50, 100
_CENTRE_RUNS, _MAX_CENTRE_RUNS = 3, 12
_MAX_CELLS_TO_OPTIMIZE = 2_000  # runs times factors, of a Latin hypercube
_OPTIMAL_NAMES = ("optimal", "d-optimal", "doptimal")
_DESCRIPTIONS = {
    "ccd": "In this central composite design, the axial runs lie on the faces, so no run is outside the bounds.",
    "bbd": "In a Box-Behnken design, no run has every factor at an extreme.",
    "factorial": "A full factorial design tries every combination of the levels.",
    "lhs": "A Latin hypercube divides each range into as many parts as there are runs, and tries each part once.",
    "D-optimal": "A D-optimal design estimates the coefficients of its model as exactly as its runs allow.",
    "array": "In an orthogonal array, each pair of levels of any two factors is tried equally often.",
}


@dataclass(frozen=True)
class Plan(Reported):
    """What `plan_runs` returns."""

    table: pl.DataFrame  # `run`, and a column for each factor
    design: str  # its name, such as "L9(3^4)"
    reason: str  # why this design was chosen


@dataclass(frozen=True)
class _CodedDesign:
    name: str
    levels: np.ndarray  # (runs, factors), numbered from 0
    counts: Sequence[int] = ()  # of each factor's levels, if the runs may leave some out

    @property
    def runs(self) -> int:
        return len(self.levels)


def plan_runs(
    factors: Texts,
    *,
    design: str = "auto",
    runs: int | None = None,
    levels: int | None = None,
    repeats: int = 1,
    terms: Texts = "auto",
    extend: TableLike | None = None,
    seed: int = 0,
) -> Plan:
    """Plan an experiment, as ``cutwise doe plan`` does. The runs are in real units and in random order.

    Parameters
    ----------
    factors : str or sequence of str
        Each is a range ``"A [mm]=10:20"``, a range in steps ``"f=0.1:0.35:0.01"``, levels ``"B=1,2,5"`` or
        categories ``"coolant=dry,flood"``.
    design : str
        "auto", an orthogonal array such as "L25", "lhs" (Latin hypercube [1]_), "ccd" (face-centred central
        composite [2]_), "bbd" (Box-Behnken [3]_), "factorial" or "optimal" (D-optimal).
    runs : int, optional
        The number of runs, before repeats.
    levels : int, optional
        The number of levels to take from each range.
    repeats : int
        How many times each run is made.
    terms : str or sequence of str
        The model that a D-optimal plan is made for, as in `analyze_runs`. "auto" takes the fullest that fits.
    extend : polars or pandas DataFrame, or path, optional
        Earlier runs. The plan is then this table, followed by the `runs` further runs that are D-optimal with it.
    seed : int
        The seed for the order of the runs, and for the points of a Latin hypercube or a D-optimal plan.

    Returns
    -------
    Plan
        ``table`` has the column ``run`` and one column for each factor. ``design`` is the design's name, and
        ``reason`` says why it was chosen.

    References
    ----------
    .. [1] McKay, Beckman and Conover (1979). A comparison of three methods for selecting values of input variables
       in the analysis of output from a computer code. Technometrics 21(2).
    .. [2] Box and Wilson (1951). On the experimental attainment of optimum conditions. Journal of the Royal
       Statistical Society B 13(1).
    .. [3] Box and Behnken (1960). Some new three level designs for the study of quantitative variables.
       Technometrics 2(4).

    Examples
    --------
    >>> import cutwise
    >>> plan = cutwise.plan_runs(["vc [m/min]=80,120,160", "f [mm/rev]=0.1:0.3", "tool=A,B,C"], design="L9")
    >>> plan.table.columns, plan.table.height
    (['run', 'vc [m/min]', 'f [mm/rev]', 'tool'], 9)
    """
    choices = [parse_factor_values(text) for text in as_tuple(factors)]
    _check_factors(choices)
    if min(2 if runs is None else runs + (extend is not None), 2 if levels is None else levels, repeats + 1) < 2:
        raise CutwiseError("A plan needs at least 2 runs, 2 levels and 1 repeat.")
    check_limit(max(runs or 0, levels or 0), RUNS, "runs", "The plan", "Ask for fewer runs.")
    if not (varied := [k for k, choice in enumerate(choices) if len(choice.texts) != 1]):
        raise CutwiseError('No factor varies. Give at least one, like --factor "A=10:20".')

    earlier, used = None if extend is None else as_cells(extend), [choices[k] for k in varied]
    if earlier or split_terms(terms)[0] != "auto":
        if design.strip().lower() not in ("auto", *_OPTIMAL_NAMES):
            raise CutwiseError("--extend and --terms make a D-optimal plan. Leave --design out.")
        design = "optimal"
    if earlier and runs is None:
        raise CutwiseError("--extend needs the number of further runs. Give --runs.")
    optimal = partial(_optimal_design, used, levels, terms, earlier, seed)
    counts = [len(choice.texts) or levels for choice in used]
    while True:
        chosen, reason = _choose_design(design, used, counts, runs, seed, optimal)
        # A range that has fewer steps than the design has levels for it is planned as a list of its steps.
        taken = chosen.levels.max(axis=0) + 1
        short = [k for k, choice in enumerate(used) if choice.step and len(choice.numbers) < taken[k]]
        if chosen.name == "lhs" or not short:
            break
        for k in short:
            counts[k] = len(used[k].numbers)

    check_limit(chosen.runs * repeats, RUNS, "runs", "The plan", "Ask for fewer repeats.")
    order = np.random.default_rng(seed).permutation(chosen.runs * repeats) % chosen.runs
    kind = chosen.name if chosen.name in _DESCRIPTIONS else "array"
    coded = np.zeros((len(order), len(choices)), int)
    coded[:, varied] = (minimize_discrepancy(chosen.levels) if kind == "array" else chosen.levels)[order]
    sizes = dict(zip(varied, chosen.counts or taken.tolist(), strict=True))
    is_stratified = kind == "lhs" and levels is None
    columns = [_real_column(own, coded[:, k], sizes.get(k, 1), is_stratified) for k, own in enumerate(choices)]
    table = pl.DataFrame(
        [pl.Series(RUN, np.arange(len(order)) + 1 + (last_run_number(earlier) if earlier else 0)), *columns]
    )
    if earlier:
        table = append_rows(earlier, _as_in(earlier, table))
    return Plan(table, chosen.name, f"{reason} {_DESCRIPTIONS[kind]}".strip())


def _check_factors(choices: list[FactorValues]) -> None:
    check_limit(len(choices), _MAX_FACTORS, "factors", "The plan", "Use fewer factors.")
    names = [split_header(choice.header)[0] for choice in choices]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise CutwiseError(f"--factor gives {listing(twice)} twice. Give each factor once.")
    if reserved := [name for name in names if name.lower() in ("run", "status", "deck")]:
        raise CutwiseError(f"--factor '{reserved[0]}': this name is reserved for `cutwise doe run`. Choose another.")


def _level_values(choice: FactorValues, count: int, is_stratified: bool = False) -> np.ndarray:
    """A stratified range is set at the middles of equal parts. Any other range is set from end to end."""
    if not choice.span:
        return np.sort(choice.numbers) if choice.numbers else np.arange(len(choice.texts), dtype=np.float64)
    fractions = (np.arange(count) + 0.5) / count if is_stratified else np.arange(count) / (count - 1)
    if choice.step:
        steps = np.array(choice.numbers)
        return steps[(fractions * len(steps) if is_stratified else fractions * (len(steps) - 1) + 0.5).astype(int)]
    return values_between(*choice.span, fractions, digits=math.ceil(math.log10(count)) + (2 if is_stratified else 4))


def _real_column(choice: FactorValues, levels: np.ndarray, count: int, is_stratified: bool) -> pl.Series:
    if choice.is_category:
        return pl.Series(choice.header, choice.texts).gather(levels)
    values = _level_values(choice, count, is_stratified)[levels]
    is_whole = (values == values.round()).all() and np.abs(values).max() < 2**53
    return pl.Series(choice.header, values.astype(np.int64) if is_whole else values)


def _choose_design(
    name: str,
    choices: Sequence[FactorValues],
    counts: Counts,
    runs: int | None,
    seed: int,
    optimal: Callable[[int], tuple[_CodedDesign, str]],
) -> tuple[_CodedDesign, str]:
    """The design, and the reason for it if it was chosen automatically."""
    kind = name.strip().lower()
    if kind in _OPTIMAL_NAMES:
        return optimal(runs or _enough_runs(counts))
    if kind == "auto":
        chosen = (_auto_with_ranges if None in counts else _auto_with_levels)(counts, runs, seed)
        # Steps mean trials on a machine, whose scatter a D-optimal plan overcomes better than a Latin hypercube.
        is_on_machine = any(choice.step for choice in choices) and len(choices) < (runs or 0) <= _MAX_AUTO_OPTIMAL_RUNS
        if chosen and not (chosen[0].name == "lhs" and is_on_machine):
            return chosen
        design, reason = optimal(runs or 0)
        return design, f"You asked for {runs} runs, and no orthogonal array of that size fits. {reason}"
    if kind in ("ccd", "bbd"):
        return _response_surface_design(kind, choices, counts, runs), ""
    if kind == "lhs":
        return _latin_hypercube(counts, runs or _enough_runs(counts), seed), ""
    if kind == "factorial":
        return _factorial(counts, runs), ""
    if not (match := re.fullmatch(r"l([0-9]{1,6})", kind)):
        raise CutwiseError(
            f"Unknown design '{name[:40]}'. Use auto, an array such as L25, lhs, ccd, bbd, factorial or optimal."
        )
    if runs not in (None, size := int(match[1])):
        raise CutwiseError(f"{kind.upper()} has {size} runs, not {runs}. Leave --runs out, or use --repeats.")
    if not (array := _orthogonal_designs(counts).get(size)):
        raise _no_such_design("orthogonal array", counts, size)
    return array, ""


def _optimal_design(
    choices: Sequence[FactorValues], levels: int | None, terms: Texts, earlier: Cells | None, seed: int, runs: int
) -> tuple[_CodedDesign, str]:
    """A range takes its ends and its middle. More than three listed levels each get an effect of their own."""
    counts = [len(own.texts) or min(levels or 3, len(own.numbers) or RUNS) for own in choices]
    candidates = [_level_values(choice, count) for choice, count in zip(choices, counts, strict=True)]
    factors = [Factor(choice.header, choice.texts if choice.is_category else ()) for choice in choices]
    known = np.empty((0, len(factors)))
    if earlier:
        if status := find_column(earlier.table.columns, STATUS, source=earlier.source):
            earlier = earlier.keep(category_keys(earlier.table[status]).ne_missing("failed").to_numpy())
        headers = [_column_for(earlier, factor.header) for factor in factors]
        # A factor that is given without a unit is in the unit of its column.
        factors = [
            own if split_header(own.header)[1] else replace(own, header=header)
            for own, header in zip(factors, headers, strict=True)
        ]
        known = np.column_stack([own.read(earlier, header) for own, header in zip(factors, headers, strict=True)])
    coded = [
        CodedFactor(factor, values, not own.is_category and (len(own.texts) <= 3 or not np.isin(old, values).all()))
        for factor, own, values, old in zip(factors, choices, candidates, known.T, strict=True)
    ]
    settings, model = optimal_runs(Coding(tuple(coded), has_block=False), candidates, known, runs, terms, seed)
    numbers = np.column_stack([np.searchsorted(values, x) for values, x in zip(candidates, settings.T, strict=True)])
    added = f"Runs added to those of {earlier.source}: {runs}. " if earlier else ""
    return _CodedDesign("D-optimal", numbers, counts), f"{added}The model has {model}."


def _column_for(cells: Cells, header: str) -> str:
    fix = "Name each factor as in the table that you extend."
    return require_column(cells.table.columns, header, split_header(header)[0], source=cells.source, fix=fix)


def _as_in(earlier: Cells, plan: pl.DataFrame) -> pl.DataFrame:
    """The plan with the headers and the units of the table that it extends."""
    columns = [plan[RUN]]
    for column in plan.drop(RUN):
        header = _column_for(earlier, column.name)
        if split_header(column.name)[1] not in (None, split_header(header)[1]):
            column = (column * factor_to_trained_unit(column.name, header, source="--factor")).round_sig_figs(12)
        columns.append(column.alias(header))
    return pl.DataFrame(columns)


def _auto_with_ranges(counts: Counts, runs: int | None, seed: int) -> tuple[_CodedDesign, str]:
    enough, is_range = _enough_runs(counts), np.array([count is None for count in counts])
    sizes = [runs] if runs else range(enough, min(2 * enough, _MAX_AUTO_ARRAY_RUNS) + 1)
    aim = f"You asked for {runs} runs" if runs else f"A model of these factors needs about {enough} runs or more"
    for design in _orthogonal_designs(counts).values():
        # Two levels of a range would show no curvature.
        if design.runs in sizes and (design.levels.max(axis=0)[is_range] >= 2).all() and _has_distinct_runs(design):
            return design, f"{aim}, and this array tries each range at three levels or more."
    return _latin_hypercube(counts, runs or enough, seed), f"{aim}, and no orthogonal array of that size fits."


def _auto_with_levels(counts: Counts, runs: int | None, seed: int) -> tuple[_CodedDesign, str] | None:
    """None if no balanced design has `runs` runs."""
    arrays, listed = _orthogonal_designs(counts), [count or 0 for count in counts]
    combinations, degrees_of_freedom = math.prod(listed), sum(listed) - len(listed)
    if runs:
        if runs != combinations and runs not in arrays:
            return None
        return _factorial(counts) if runs == combinations else arrays[runs], f"You asked for {runs} runs."
    for design in arrays.values():
        if degrees_of_freedom + 1 < design.runs < combinations and _has_distinct_runs(design):
            return design, "This is the smallest array that fits and leaves degrees of freedom for the error."
    if combinations <= max(_MAX_AUTO_ARRAY_RUNS, 2 * _enough_runs(counts)):
        return _factorial(counts), "No smaller array fits these levels and leaves degrees of freedom for the error."
    step = math.lcm(*listed) if math.lcm(*listed) <= 2 * _MAX_AUTO_ARRAY_RUNS else 1
    design = _latin_hypercube(counts, step * math.ceil(max(_enough_runs(counts), 2 * degrees_of_freedom) / step), seed)
    return design, f"No array fits, and a full factorial has {combinations:,} runs. The levels share the runs evenly."


def _has_distinct_runs(design: _CodedDesign) -> bool:
    return len(np.unique(design.levels, axis=0)) == design.runs


def _enough_runs(counts: Counts) -> int:
    return max(_MIN_RUNS, _RUNS_PER_FACTOR * len(counts), *(2 * (count or 0) for count in counts))


def _no_such_design(what: str, counts: Counts, runs: int) -> CutwiseError:
    arrays = _orthogonal_designs(counts)
    nearest = [size for size in arrays if size < runs][-1:] + [size for size in arrays if size >= runs][:1]
    plans = [f"{arrays[size].name} with {size} runs (--design L{size})" for size in nearest]
    if (combinations := math.prod(count or 2 for count in counts)) <= RUNS:
        plans.append(f"a full factorial with {combinations} runs (--design factorial)")
    plans.append("a D-optimal plan or a Latin hypercube of any size (--design optimal or lhs, with --runs N)")
    levels = listing((count or "any" for count in counts), 12)
    return CutwiseError(
        f"No {what} of {runs} runs fits {len(counts)} factors with {levels} levels. Use one of: {'; '.join(plans)}."
    )


def _factorial(counts: Counts, runs: int | None = None) -> _CodedDesign:
    """A range gets two levels, or as many as give `runs` runs."""
    listed, ranges = math.prod(count or 1 for count in counts), counts.count(None)
    per_range = max(2, round((runs / listed) ** (1 / ranges))) if runs and ranges else 2
    if runs and runs != listed * per_range**ranges:
        raise _no_such_design("full factorial", counts, runs)
    check_limit(listed * per_range**ranges, RUNS, "runs", "The full factorial", "Use an orthogonal array, or lhs.")
    return _CodedDesign("factorial", np.array(list(product(*(range(count or per_range) for count in counts)))))


def _latin_hypercube(counts: Counts, runs: int, seed: int) -> _CodedDesign:
    from scipy.stats import qmc

    if runs < (needed := max(count or 2 for count in counts)):
        raise CutwiseError(f"{runs} runs are too few for a factor with {needed} levels. Give --runs {needed} or more.")
    method = "random-cd" if len(counts) > 1 and runs > 2 and runs * len(counts) <= _MAX_CELLS_TO_OPTIMIZE else None
    points = qmc.LatinHypercube(len(counts), scramble=False, optimization=method, rng=seed).random(runs)
    return _CodedDesign("lhs", (points * [count or runs for count in counts]).astype(int))


def _response_surface_design(
    name: str, choices: Sequence[FactorValues], counts: Counts, runs: int | None
) -> _CodedDesign:
    """A face-centred central composite or a Box-Behnken design, repeated for each combination of categories."""
    import pydoe

    numeric = [k for k, choice in enumerate(choices) if not choice.is_category]
    categorical = [k for k in range(len(choices)) if k not in numeric]
    fewest, most = (2, 12) if name == "ccd" else (3, 16)
    if not fewest <= len(numeric) <= most:
        raise CutwiseError(f"A {name} design needs {fewest} to {most} numeric factors, not {len(numeric)}. Use auto.")
    for choice in (choices[k] for k in numeric if counts[k] not in (None, 3)):
        raise CutwiseError(
            f"A {name} design needs three levels of '{choice.header}'. Give three, or a range without --levels."
        )

    outer = pydoe.ccdesign(len(numeric), (0, 0), face="faced") if name == "ccd" else pydoe.bbdesign(len(numeric), 0)
    groups = _factorial([len(choices[k].texts) for k in categorical]).levels
    sizes = [len(groups) * (len(outer) + centres) for centres in range(1, _MAX_CENTRE_RUNS + 1)]
    if (runs := runs or sizes[_CENTRE_RUNS - 1]) not in sizes:
        nearest = min(sizes, key=lambda size: abs(size - runs))
        raise CutwiseError(f"No {name} design of these factors has {runs} runs. Use --runs {nearest}, or --design lhs.")
    check_limit(runs, RUNS, "runs", f"The {name} design", "Use fewer factors.")
    block = np.vstack([outer + 1, np.ones((runs // len(groups) - len(outer), len(numeric)))])
    levels = np.empty((runs, len(choices)), int)
    levels[:, numeric], levels[:, categorical] = np.tile(block, (len(groups), 1)), np.repeat(groups, len(block), axis=0)
    return _CodedDesign(name, levels)


def _orthogonal_designs(counts: Counts) -> dict[int, _CodedDesign]:
    """For each number of runs, in rising order, the array that fits with the most distinct runs and levels."""

    def merit(design: _CodedDesign) -> tuple[int, int, int]:
        highest = design.levels.max(axis=0)
        return len(np.unique(design.levels, axis=0)), highest.min(), highest.sum()

    best: dict[int, _CodedDesign] = {}
    for array in orthogonal_arrays():
        if (levels := assign_columns(array, counts)) is not None:
            design = _CodedDesign(array_name(array), levels)
            best[design.runs] = max(best.get(design.runs, design), design, key=merit)
    return best
