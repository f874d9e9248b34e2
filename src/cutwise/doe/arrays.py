"""Orthogonal arrays: in any two columns, every pair of levels comes equally often."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations

import numpy as np

_MOST_STARTS, _STARTS_TIMES_FACTORS = 8, 32


@cache
def catalogue() -> list[np.ndarray]:
    """pydoe's arrays, and the mixed ones that follow from them, the smallest first. Levels count from 0."""
    import pydoe

    listed = {name: np.array(pydoe.get_orthogonal_array(name)) for name in pydoe.list_orthogonal_arrays()}
    return sorted([*listed.values(), *_mixed(listed)], key=len)


def _mixed(listed: dict[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Two two-level columns and their interaction are one four-level column, and the other way round."""
    eight = listed["L8(2^7)"]
    is_free = [len(np.unique(np.column_stack([eight[:, :2], own]), axis=0)) == 8 for own in eight.T]
    yield np.column_stack([2 * eight[:, 0] + eight[:, 1], eight[:, is_free]])
    for array in (listed["L16(4^5)"], listed["L32(2^1 4^9)"]):
        for kept in range(array.shape[1] - 1, array.shape[1] - int(np.sum(array.max(axis=0) == 3)), -1):
            yield np.column_stack([array[:, :kept], *(listed["L4(2^3)"][own] for own in array[:, kept:].T)])


def name_of(array: np.ndarray) -> str:
    levels, counts = np.unique(array.max(axis=0) + 1, return_counts=True)
    return f"L{len(array)}({' '.join(f'{level}^{count}' for level, count in zip(levels, counts, strict=True))})"


def assign(array: np.ndarray, wanted: Sequence[int | None]) -> np.ndarray | None:
    """A column for each factor, with its `wanted` number of levels or, for None, the most that are left.

    A column serves any factor whose levels divide its own. None if the factors do not fit.
    """
    sizes, chosen, alike = array.max(axis=0) + 1, {}, np.zeros((len(array), len(array)), np.int64)
    free = list(range(array.shape[1]))
    for factor in sorted(range(len(wanted)), key=lambda k: -(wanted[k] or 0)):
        levels = wanted[factor]
        fitting = [k for k in free if sizes[k] % (levels or 1) == 0]
        if not fitting:
            return None
        # One six-level column among three-level ones is for a factor that asks for it.
        size = sizes[fitting].min() if levels else sizes[fitting].max(where=sizes[fitting] < 6, initial=0) or 6
        columns = {k: array[:, k] % (levels or size) for k in fitting if sizes[k] == size}
        # Xu's minimum moment aberration: rows are least alike when no factor is another pair's interaction.
        likeness = {k: alike + (own[:, None] == own) for k, own in columns.items()}
        best = min(columns, key=lambda k: (np.sum(likeness[k] ** 3), np.sum(likeness[k] ** 4)))
        chosen[factor], alike = columns[best], likeness[best]
        free.remove(best)
    return np.column_stack([chosen[factor] for factor in range(len(wanted))])


def spread_out(levels: np.ndarray) -> np.ndarray:
    """The same array with each column's levels renumbered, so that its runs fill the box as evenly as they can.

    As printed, three columns of an L25 lie on two planes, and no model can learn the curvature between them.
    """
    from scipy.stats import qmc

    counts, random = levels.max(axis=0) + 1, np.random.default_rng(0)

    def unevenness(own: np.ndarray) -> float:
        return round(float(qmc.discrepancy((own + 0.5) / counts)), 12)

    def improved(own: np.ndarray) -> np.ndarray:
        before = np.inf
        while (now := unevenness(own)) < before:
            for k in np.flatnonzero(counts > 2):
                is_own = np.arange(len(counts)) == k
                orders = (np.array(order) for order in permutations(range(counts[k])) if order[0] < order[-1])
                own = min((np.where(is_own, order[own[:, [k]]], own) for order in orders), key=unevenness)
            before = now
        return own

    starts = [
        np.column_stack([random.permutation(count)[own] for count, own in zip(counts, levels.T, strict=True)])
        for _ in range(min(_MOST_STARTS, _STARTS_TIMES_FACTORS // len(counts)) - 1)
    ]
    return min(map(improved, [levels, *starts]), key=unevenness)
