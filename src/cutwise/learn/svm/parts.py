"""One programme of any size, solved a part at a time in bounded memory.

The rows that are least settled form a part, which is solved with the other weights held. A part that is still large
is split in the same way, so the many rows that are far from the margin are seldom looked at.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cutwise.learn.svm.kernels import Kernel, Points, make_points
from cutwise.learn.svm.machine import Machine
from cutwise.learn.svm.matrix import Matrix, Storage, clear, make_storage
from cutwise.learn.svm.problem import Problem
from cutwise.learn.svm.solver import Workspace, make_workspace, solve
from cutwise.runtime.compiled import compiled
from cutwise.runtime.parallel import Workers

_SMALLEST_PART, _SHRINKING = 2048, 4
_ROOM = 1.5  # for the free rows in a part: one that cannot hold them all zigzags
_OF_GAP = 0.05  # a part is not worth solving more exactly than this share of what is left
_MOST_PARTS = 5000  # a cap on work, never on time


@dataclass(frozen=True)
class Rows:
    """The programme of problem.py. Solving it changes `weights` and `residual`."""

    points: np.ndarray  # (rows, features)
    lower: np.ndarray
    upper: np.ndarray
    weights: np.ndarray
    residual: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(values[chosen] for values in vars(self).values()))


class PartSolver:
    def __init__(self, kernel: Kernel, epsilon: float, workers: Workers, cache_bytes: int, *, is_exact: bool) -> None:
        self._kernel, self._epsilon, self._workers, self._cache_bytes = kernel, float(epsilon), workers, cache_bytes
        self._is_exact, self._width, self._parts = is_exact, 0, 0
        self._space: Any = None

    def solve(self, rows: Rows, tolerance: float) -> tuple[float, bool]:
        """The bias, and whether `tolerance` was reached."""
        self._parts = 0
        return self._solve(rows, tolerance)

    def _solve(self, rows: Rows, tolerance: float) -> tuple[float, bool]:
        count = len(rows.points)
        while count > _ROOM * _SMALLEST_PART:
            floors, ceilings = self._demands(rows)
            is_free = (rows.lower < rows.weights) & (rows.weights < rows.upper) & (rows.weights != 0)
            gap, size = (
                floors.max() - ceilings.min(),
                int(max(_SMALLEST_PART, count / _SHRINKING, _ROOM * is_free.sum())),
            )
            if not gap >= tolerance or self._parts >= _MOST_PARTS:
                bias = floors[is_free].mean() if is_free.any() else (floors.max() + ceilings.min()) / 2
                return float(bias), bool(gap < tolerance)
            if _ROOM * size > count:
                break
            self._improve(rows, _least_settled(floors, ceilings, is_free, size), max(0.9 * tolerance, _OF_GAP * gap))
        return self._solve_whole(rows, tolerance)

    def _demands(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The floor and the ceiling that each row puts on the bias."""
        weights, epsilon = rows.weights, self._epsilon
        floors = np.where(weights < rows.upper, rows.residual - np.where(weights >= 0, epsilon, -epsilon), -np.inf)
        ceilings = np.where(weights > rows.lower, rows.residual + np.where(weights <= 0, epsilon, -epsilon), np.inf)
        return floors, ceilings

    def _improve(self, rows: Rows, chosen: np.ndarray, tolerance: float) -> None:
        part, others = rows[chosen], np.delete(np.arange(len(rows.points)), chosen)
        self._parts += 1
        self._solve(part, tolerance)
        change = part.weights - rows.weights[chosen]
        rows.weights[chosen], rows.residual[chosen] = part.weights, part.residual
        moved = Machine(self._kernel, part.points[change != 0].T, change[None, change != 0], np.zeros(1))
        blocks = np.array_split(rows.points[others], self._workers.count)
        rows.residual[others] -= np.concatenate(self._workers.map(moved.decisions, blocks))[:, 0]

    def _solve_whole(self, rows: Rows, tolerance: float) -> tuple[float, bool]:
        count = len(rows.points)
        if not count <= self._width <= max(2 * count, _ROOM * _SMALLEST_PART):
            self._width, self._space = count, None
            self._space = make_storage(1, count, self._cache_bytes, is_exact=self._is_exact), make_workspace(count)
        points = make_points(rows.points, np.array([0, count]), self._kernel.kind, is_tabulated=False)
        arrays = rows.lower, rows.upper, rows.weights, rows.residual
        bias, is_solved = _solve_rows(
            points, self._kernel, self._is_exact, self._epsilon, *arrays, *self._space, tolerance
        )
        self._parts += 0 if is_solved else _MOST_PARTS // 10
        return bias, is_solved


def _least_settled(floors: np.ndarray, ceilings: np.ndarray, is_free: np.ndarray, count: int) -> np.ndarray:
    """The free rows, then in turn those with the highest floors and the lowest ceilings."""
    ranks = np.where(is_free, -1, np.inf)
    for demands in (-floors, ceilings):
        order = np.argsort(demands, kind="stable")[:count]
        order = order[np.isfinite(demands[order])]
        ranks[order] = np.minimum(ranks[order], np.arange(len(order)))
    return np.sort(np.argsort(ranks, kind="stable")[:count])


@compiled
def _solve_rows(
    points: Points,
    kernel: Kernel,
    is_exact: bool,
    epsilon: float,
    lower: np.ndarray,
    upper: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    store: Storage,
    work: Workspace,
    tolerance: float,
) -> tuple[float, bool]:
    size, start = len(weights), np.int64(0)
    matrix = Matrix(
        points, kernel, is_exact, int(start), size, int(start), size,
        store.rough[0], store.exact[0], store.half_diagonal[0], store.slot_of[0], store.row_in[0],
    )  # fmt: skip
    clear(matrix)
    return solve(Problem(matrix, epsilon, lower, upper, weights, residual), work, weights.copy(), tolerance, tolerance)
