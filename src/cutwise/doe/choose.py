"""Which plan answers a request, and why; or the nearest plans that exist."""

import math
import re
from collections.abc import Sequence

import numpy as np

from cutwise.doe.designs import Design, factorial, latin_hypercube, orthogonal_designs, three_level_design
from cutwise.errors import CutwiseError, listing
from cutwise.io.limits import RUNS
from cutwise.response.optimum.choices import Choice

_RUNS_PER_FACTOR, _FEWEST_RUNS = 5, 9  # for a model of ranges
_LARGEST_CHOSEN_ARRAY = 50
_WHAT = {
    "ccd": "A central composite plan, with its axial runs on the faces so that none leaves the bounds.",
    "bbd": "A Box-Behnken plan: no run has every factor at an extreme.",
    "factorial": "Every combination of the levels.",
    "lhs": "A Latin hypercube: each range is cut in as many parts as there are runs, and each part is tried once.",
    "array": "An orthogonal array: for any two factors, every pair of levels is tried equally often.",
}


def choose_design(
    name: str, choices: Sequence[Choice], *, runs: int | None, levels: int | None, seed: int
) -> tuple[Design, str]:
    """`levels` is how many to take from each range."""
    wanted, kind = [len(choice.texts) or levels for choice in choices], name.strip().lower()
    if kind == "auto":
        return _automatic(wanted, runs, seed)
    if kind in ("ccd", "bbd"):
        if levels not in (None, 3):
            raise CutwiseError(f"A {kind} plan has three levels, not {levels}. Leave --levels out.")
        return three_level_design(kind, choices, runs), _WHAT[kind]
    if kind == "lhs":
        return latin_hypercube(wanted, runs or _enough_runs(wanted), seed), _WHAT[kind]
    if kind == "factorial":
        design = _factorial_of(wanted, runs)
        if design is None:
            raise _impossible("factorial plan", wanted, runs or 0)
        return design, _WHAT[kind]
    if not (match := re.fullmatch(r"l([0-9]{1,6})", kind)):
        raise CutwiseError(f"Unknown design '{name[:40]}'. Use auto, an array such as L25, lhs, ccd, bbd or factorial.")
    if runs not in (None, size := int(match[1])):
        raise CutwiseError(f"{kind.upper()} has {size} runs, not {runs}. Leave --runs out, or use --repeats.")
    for design in orthogonal_designs(wanted):
        if design.runs == size:
            return design, _WHAT["array"]
    raise _impossible("orthogonal array", wanted, size)


def _automatic(wanted: Sequence[int | None], runs: int | None, seed: int) -> tuple[Design, str]:
    is_range = np.array([count is None for count in wanted])
    # A range at two levels shows no curvature, and a repeated run teaches less than a new one.
    arrays = [
        design
        for design in orthogonal_designs(wanted)
        if (design.levels.max(axis=0)[is_range] >= 2).all() and len(np.unique(design.levels, axis=0)) == design.runs
    ]
    if is_range.any():
        enough = _enough_runs(wanted)
        sizes = [runs] if runs else range(enough, min(2 * enough, _LARGEST_CHOSEN_ARRAY) + 1)
        aim = f"{runs} runs were asked for" if runs else f"A model of these factors needs about {enough} runs or more"
        for design in (own for own in arrays if own.runs in sizes):
            return design, f"{aim}, and this array tries each range at three levels or more. {_WHAT['array']}"
        return latin_hypercube(wanted, runs or enough, seed), f"{aim}, and no array of that size fits. {_WHAT['lhs']}"

    counts = [count or 0 for count in wanted]
    combinations, effects = math.prod(counts), sum(counts) - len(counts)
    if runs:
        for design in (own for own in orthogonal_designs(wanted) if own.runs == runs != combinations):
            return design, f"{runs} runs were asked for, and this array has them. {_WHAT['array']}"
        if runs != combinations:
            raise _impossible("balanced plan", wanted, runs)
        return factorial(counts), f"{runs} runs were asked for. {_WHAT['factorial']}"
    for design in (own for own in arrays if effects + 1 < own.runs < combinations):
        return design, f"This is the smallest array that fits, with runs to spare for the error. {_WHAT['array']}"
    if combinations <= max(_LARGEST_CHOSEN_ARRAY, 2 * _enough_runs(wanted)):
        return factorial(counts), f"No smaller array fits these levels with runs to spare. {_WHAT['factorial']}"
    step = math.lcm(*counts) if math.lcm(*counts) <= 2 * _LARGEST_CHOSEN_ARRAY else 1
    design = latin_hypercube(wanted, step * math.ceil(max(_enough_runs(wanted), 2 * effects) / step), seed)
    return design, f"No array fits, and every combination would take {combinations:,} runs. Each level gets its share."


def _enough_runs(wanted: Sequence[int | None]) -> int:
    return max(_FEWEST_RUNS, _RUNS_PER_FACTOR * len(wanted), *(2 * (count or 0) for count in wanted))


def _factorial_of(wanted: Sequence[int | None], runs: int | None) -> Design | None:
    """Ranges get two levels, or as many as `runs` allows."""
    listed, ranges = math.prod(count or 1 for count in wanted), wanted.count(None)
    each = max(2, round((runs / listed) ** (1 / ranges))) if runs and ranges else 2
    return factorial([count or each for count in wanted]) if runs in (None, listed * each**ranges) else None


def _impossible(what: str, wanted: Sequence[int | None], runs: int) -> CutwiseError:
    designs = orthogonal_designs(wanted)
    nearest = [own for own in designs if own.runs < runs][-1:] + [own for own in designs if own.runs >= runs][:1]
    plans = [f"{own.name} in {own.runs} runs (--design L{own.runs})" for own in nearest]
    if (combinations := math.prod(count or 2 for count in wanted)) <= RUNS:
        plans.append(f"every combination in {combinations} runs (--design factorial)")
    plans.append("a Latin hypercube of any size, less balanced (--design lhs --runs N)")
    levels = listing((count or "any" for count in wanted), 12)
    return CutwiseError(
        f"No {what} of {runs} runs fits {len(wanted)} factors with {levels} levels. The nearest: {'; '.join(plans)}."
    )
