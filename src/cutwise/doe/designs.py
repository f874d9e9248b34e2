"""Each kind of plan, as the level of each factor in each run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from cutwise.doe.arrays import assign, catalogue, name_of
from cutwise.errors import CutwiseError
from cutwise.io.limits import RUNS, check_limit
from cutwise.response.optimum.choices import Choice

_CENTRE_RUNS, _MOST_CENTRE_RUNS = 3, 12
_MOST_CELLS_TO_SPREAD = 2_000


@dataclass(frozen=True)
class Design:
    name: str
    levels: np.ndarray  # (runs, factors), from 0
    is_stratified: bool = False  # a range is cut in equal parts and set at their middles, not from end to end
    is_array: bool = False

    @property
    def runs(self) -> int:
        return len(self.levels)


def orthogonal_designs(wanted: Sequence[int | None]) -> list[Design]:
    """Of each size, the array that fits with the most distinct runs and levels. The smallest is first."""
    best: dict[int, tuple[tuple[int, int, int], Design]] = {}
    for array in catalogue():
        if (levels := assign(array, wanted)) is not None:
            merit = len(np.unique(levels, axis=0)), int(levels.max(axis=0).min()), int(levels.max(axis=0).sum())
            if len(array) not in best or merit > best[len(array)][0]:
                best[len(array)] = merit, Design(name_of(array), levels, is_array=True)
    return [design for _, design in best.values()]


def factorial(counts: Sequence[int]) -> Design:
    check_limit(math.prod(counts), RUNS, "runs", "The factorial plan", "Use an orthogonal array, or lhs.")
    return Design("factorial", np.array(list(product(*map(range, counts)))))


def latin_hypercube(wanted: Sequence[int | None], runs: int, seed: int) -> Design:
    from scipy.stats import qmc

    if runs < (fewest := max(count or 2 for count in wanted)):
        raise CutwiseError(f"{runs} runs cannot try {fewest} levels. Give --runs {fewest} or more.")
    spreading = "random-cd" if len(wanted) > 1 and runs > 2 and runs * len(wanted) <= _MOST_CELLS_TO_SPREAD else None
    points = qmc.LatinHypercube(len(wanted), scramble=False, optimization=spreading, rng=seed).random(runs)
    return Design("lhs", (points * [count or runs for count in wanted]).astype(int), is_stratified=True)


def three_level_design(name: str, choices: Sequence[Choice], runs: int | None) -> Design:
    """A faced central composite or a Box-Behnken plan, repeated for each combination of categories."""
    import pydoe

    numeric = [k for k, choice in enumerate(choices) if not choice.is_category]
    others = [k for k in range(len(choices)) if k not in numeric]
    fewest, most = (2, 12) if name == "ccd" else (3, 16)
    if not fewest <= len(numeric) <= most:
        raise CutwiseError(f"A {name} plan takes {fewest} to {most} numeric factors, not {len(numeric)}. Use auto.")
    for choice in (choices[k] for k in numeric if len(choices[k].numbers) not in (0, 3)):
        raise CutwiseError(f"A {name} plan sets '{choice.header}' at three levels. Give three, or a range.")

    edge = pydoe.ccdesign(len(numeric), (0, 0), face="faced") if name == "ccd" else pydoe.bbdesign(len(numeric), 0)
    groups = factorial([len(choices[k].texts) for k in others]).levels
    sizes = [len(groups) * (len(edge) + centres) for centres in range(1, _MOST_CENTRE_RUNS + 1)]
    if runs is not None and runs not in sizes:
        nearest = min(sizes, key=lambda size: abs(size - runs))
        raise CutwiseError(
            f"No {name} plan of these factors has {runs} runs. The nearest has {nearest}. "
            "Ask for that, or use --design lhs."
        )
    size = runs or sizes[_CENTRE_RUNS - 1]
    check_limit(size, RUNS, "runs", f"The {name} plan", "Use fewer factors.")
    block = np.vstack([edge + 1, np.ones((size // len(groups) - len(edge), len(numeric)))])
    levels = np.empty((size, len(choices)), int)
    levels[:, numeric], levels[:, others] = np.tile(block, (len(groups), 1)), np.repeat(groups, len(block), axis=0)
    return Design(name, levels)
