"""The RBF, polynomial and sigmoid kernels, a row at a time."""

import math
from typing import NamedTuple

import numpy as np

from cutwise.runtime.compiled import compiled, compiled_loop
from cutwise.runtime.exponentials import exp_of_negative, rough_exp

KERNELS = ("rbf", "poly", "sigmoid")
RBF, POLY, SIGMOID = range(3)


class Kernel(NamedTuple):
    kind: int
    gamma: float
    degree: int
    coef0: float


class Points(NamedTuple):
    """Training rows sorted by class, with the part of the kernel that no C or gamma changes."""

    columns: np.ndarray  # (features, rows)
    starts: np.ndarray  # class c holds rows starts[c]:starts[c + 1]; a regression has one class
    pairwise: np.ndarray  # what `measure` gives for each row; empty if each is needed only once
    rough_pairwise: np.ndarray  # the same in single precision


def make_points(rows: np.ndarray, starts: np.ndarray, kind: int, *, is_tabulated: bool) -> Points:
    size = len(rows) * is_tabulated
    columns, pairwise = np.array(rows.T, dtype=np.float64, order="C"), np.empty((size, size))
    _tabulate(kind, columns, pairwise)
    return Points(columns, starts, pairwise, pairwise.astype(np.float32))


@compiled
def _tabulate(kind: int, columns: np.ndarray, pairwise: np.ndarray) -> None:
    for row in range(len(pairwise)):
        measure(kind, columns[:, row], columns, np.int64(0), pairwise[row])


@compiled_loop
def measure(kind: int, point: np.ndarray, columns: np.ndarray, start: int, out: np.ndarray) -> None:
    """Squared distances (RBF) or dot products from `point` to the rows from `start` on."""
    for k in range(len(out)):
        out[k] = 0.0
    grouped = len(point) // 4 * 4 if kind == RBF else 0
    for feature in range(0, grouped, 4):  # four at a time, to read and write `out` less often
        a, b, c, d = point[feature], point[feature + 1], point[feature + 2], point[feature + 3]
        first, second = columns[feature, start:], columns[feature + 1, start:]
        third, fourth = columns[feature + 2, start:], columns[feature + 3, start:]
        for k in range(len(out)):
            out[k] += (first[k] - a) ** 2 + (second[k] - b) ** 2 + (third[k] - c) ** 2 + (fourth[k] - d) ** 2
    for feature in range(grouped, len(point)):
        value = point[feature]
        others = columns[feature, start:]
        if kind == RBF:
            for k in range(len(out)):
                out[k] += (others[k] - value) * (others[k] - value)
        else:
            for k in range(len(out)):
                out[k] += others[k] * value


@compiled_loop
def apply_kernel(kernel: Kernel, pairwise: np.ndarray, out: np.ndarray) -> None:
    """Turn what `measure` gives into kernel values."""
    if kernel.kind == RBF:
        for k in range(len(out)):
            out[k] = exp_of_negative(-kernel.gamma * pairwise[k])
    elif kernel.kind == POLY:
        for k in range(len(out)):
            out[k] = (kernel.gamma * pairwise[k] + kernel.coef0) ** kernel.degree
    else:
        for k in range(len(out)):
            out[k] = math.tanh(kernel.gamma * pairwise[k] + kernel.coef0)


@compiled_loop
def fill_exact(points: Points, kernel: Kernel, row: int, start: int, out: np.ndarray) -> None:
    """Kernel values between one training row and the rows from `start` on."""
    if len(points.pairwise):
        apply_kernel(kernel, points.pairwise[row, start:], out)
    else:
        measure(kernel.kind, points.columns[:, row], points.columns, start, out)
        apply_kernel(kernel, out, out)


@compiled_loop
def fill_rough(points: Points, kernel: Kernel, row: int, start: int, out: np.ndarray) -> None:
    """The same in single precision, for an RBF kernel on tabulated points."""
    pairwise, rate = points.rough_pairwise[row, start:], np.float32(-kernel.gamma)
    for k in range(len(out)):
        out[k] = rough_exp(rate * pairwise[k])
