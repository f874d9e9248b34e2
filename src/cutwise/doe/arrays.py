"""Orthogonal arrays: which exist, which of their columns the factors take, and the order of their levels."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations

import numpy as np

Counts = Sequence[int | None]  # each factor's number of levels, or None for a range that may take any number

_MAX_STARTS, _STARTS_TIMES_FACTORS = 8, 32  # of the search for the lowest discrepancy


@cache
def orthogonal_arrays() -> list[np.ndarray]:
    """pydoe's arrays and the mixed-level arrays derived from them, the smallest first."""
    import pydoe

    listed = {name: np.array(pydoe.get_orthogonal_array(name)) for name in pydoe.list_orthogonal_arrays()}
    return sorted([*listed.values(), *_mixed_level_arrays(listed)], key=len)


def _mixed_level_arrays(listed: dict[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Two two-level columns and their interaction can replace one four-level column, and the other way round."""
    l8 = listed["L8(2^7)"]
    is_free = [len(np.unique(np.column_stack([l8[:, :2], column]), axis=0)) == 8 for column in l8.T]
    yield np.column_stack([2 * l8[:, 0] + l8[:, 1], l8[:, is_free]])
    for array in (listed["L16(4^5)"], listed["L32(2^1 4^9)"]):
        for kept in range(array.shape[1] - 1, array.shape[1] - int(np.sum(array.max(axis=0) == 3)), -1):
            yield np.column_stack([array[:, :kept], *(listed["L4(2^3)"][column] for column in array[:, kept:].T)])


def array_name(array: np.ndarray) -> str:
    """Taguchi's name for an array, such as L18(2^1 3^7)."""
    levels, counts = np.unique(array.max(axis=0) + 1, return_counts=True)
    return f"L{len(array)}({' '.join(f'{level}^{count}' for level, count in zip(levels, counts, strict=True))})"


def assign_columns(array: np.ndarray, counts: Counts) -> np.ndarray | None:
    """A column of the array for each factor, or None if the factors do not fit.

    A column can serve a factor whose number of levels divides its own, and a range gets the most levels that remain.
    Among such columns, the one with minimum moment aberration is taken (Xu, 2003, Statistica Sinica 13), so that as
    far as possible no factor is aliased with the interaction of two others.
    """
    chosen = _assign_in_turn(array, counts)
    # Half of the columns of a two-level array are a fold-over, which has resolution IV. One at a time, it is missed.
    if (
        chosen is None
        or array.max() > 1
        or (folded := _assign_in_turn(array[:, array[0] != array[-1]], counts)) is None
    ):
        return chosen
    return min(chosen, folded, key=lambda levels: _moments((levels[:, None] == levels).sum(axis=2)))


def _moments(coincidences: np.ndarray) -> tuple[int, int]:
    return int(np.sum(coincidences**3)), int(np.sum(coincidences**4))


def _assign_in_turn(array: np.ndarray, counts: Counts) -> np.ndarray | None:
    sizes, chosen, coincidences = array.max(axis=0) + 1, {}, np.zeros((len(array), len(array)), np.int64)
    free = list(range(array.shape[1]))
    for factor in sorted(range(len(counts)), key=lambda k: -(counts[k] or 0)):
        levels = counts[factor]
        if not (fitting := [k for k in free if sizes[k] % (levels or 1) == 0]):
            return None
        # A range takes a six-level column only if no other is left.
        size = sizes[fitting].min() if levels else sizes[fitting].max(where=sizes[fitting] < 6, initial=0) or 6
        columns = {k: array[:, k] % (levels or size) for k in fitting if sizes[k] == size}
        totals = {k: coincidences + (column[:, None] == column) for k, column in columns.items()}
        best = min(columns, key=lambda k: _moments(totals[k]))
        chosen[factor], coincidences = columns[best], totals[best]
        free.remove(best)
    return np.column_stack([chosen[factor] for factor in range(len(counts))])


def minimize_discrepancy(levels: np.ndarray) -> np.ndarray:
    """Renumber each column's levels so that the runs fill the design space evenly. The array stays orthogonal.

    In the textbook L25, three columns lie on two planes, so no model can learn the curvature between those planes.
    """
    from scipy.stats import qmc

    counts, rng = levels.max(axis=0) + 1, np.random.default_rng(0)

    def discrepancy(array: np.ndarray) -> float:
        return round(float(qmc.discrepancy((array + 0.5) / counts)), 12)

    def descend(array: np.ndarray) -> np.ndarray:
        previous = np.inf
        while (current := discrepancy(array)) < previous:
            for k in np.flatnonzero(counts > 2):
                is_column = np.arange(len(counts)) == k
                orders = (np.array(order) for order in permutations(range(counts[k])) if order[0] < order[-1])
                array = min((np.where(is_column, order[array[:, [k]]], array) for order in orders), key=discrepancy)
            previous = current
        return array

    starts = [
        np.column_stack([rng.permutation(count)[column] for count, column in zip(counts, levels.T, strict=True)])
        for _ in range(min(_MAX_STARTS, _STARTS_TIMES_FACTORS // len(counts)) - 1)
    ]
    return min(map(descend, [levels, *starts]), key=discrepancy)
