"""The RBF, polynomial and sigmoid kernels, and kernel matrices that are computed row by row in bounded memory."""

import math
from typing import NamedTuple

import numpy as np

from cutwise.runtime.compiled import compiled, compiled_builder, compiled_loop, exp_of_negative, rough_exp

KERNELS = ("rbf", "poly", "sigmoid")
RBF, POLY, SIGMOID = range(3)
CACHE_BYTES = 768 * 2**20  # for kernel rows, shared among the threads
MAX_SINGLE_C = 1e3  # above this C, single-precision kernel values change the decisions noticeably
LANES = 16  # rows are padded to a multiple of this, so that every loop vectorises to its end


class Kernel(NamedTuple):
    """A kernel function. `kind` is its index in `KERNELS`."""

    kind: int
    gamma: float
    degree: int
    coef0: float


class TrainingPoints(NamedTuple):
    """Training rows sorted by class, with the part of the kernel that does not depend on C or gamma."""

    columns: np.ndarray  # (features, rows)
    starts: np.ndarray  # class c holds rows starts[c]:starts[c + 1]; a regression has one class
    pairwise: np.ndarray  # (rows, rows) from `fill_pairwise`; empty if the points are not tabulated
    single_pairwise: np.ndarray  # the same in single precision


def make_points(rows: np.ndarray, starts: np.ndarray, kind: int, *, is_tabulated: bool) -> TrainingPoints:
    """Tabulating pays when many values of gamma are tried on the same rows."""
    size = len(rows) * is_tabulated
    columns, pairwise = np.array(rows.T, dtype=np.float64, order="C"), np.empty((size, size))
    _tabulate(kind, columns, pairwise)
    return TrainingPoints(columns, starts, pairwise, pairwise.astype(np.float32))


@compiled
def _tabulate(kind: int, columns: np.ndarray, pairwise: np.ndarray) -> None:
    for row in range(len(pairwise)):
        fill_pairwise(kind, columns[:, row], columns, np.int64(0), pairwise[row])


@compiled_loop
def fill_pairwise(kind: int, point: np.ndarray, columns: np.ndarray, start: int, out: np.ndarray) -> None:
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
    """Turn squared distances (RBF) or dot products into kernel values."""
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
def fill_double(points: TrainingPoints, kernel: Kernel, row: int, start: int, out: np.ndarray) -> None:
    """Kernel values between one training row and the rows from `start` on."""
    if len(points.pairwise):
        apply_kernel(kernel, points.pairwise[row, start:], out)
    else:
        fill_pairwise(kernel.kind, points.columns[:, row], points.columns, start, out)
        apply_kernel(kernel, out, out)


@compiled_loop
def fill_single(points: TrainingPoints, kernel: Kernel, row: int, start: int, out: np.ndarray) -> None:
    """Like `fill_double` in single precision, only for an RBF kernel on tabulated points."""
    pairwise, rate = points.single_pairwise[row, start:], np.float32(-kernel.gamma)
    for k in range(len(out)):
        out[k] = rough_exp(rate * pairwise[k])


class KernelCache(NamedTuple):
    """Memory for the rows of several kernel matrices. The first axis is the matrix."""

    single: np.ndarray  # (matrices, slots, width), single precision
    double: np.ndarray  # the same in double precision; pages that are never written cost nothing
    half_diagonal: np.ndarray  # (matrices, width)
    slot_of: np.ndarray  # (matrices, width): the slot that holds each row, or -1
    row_in: np.ndarray  # (matrices, slots + 1): the row in each slot, or -1; then the next slot to use


class KernelMatrix(NamedTuple):
    """The kernel matrix of the rows of two classes, or of all rows of a regression. Rows are computed on demand."""

    points: TrainingPoints
    kernel: Kernel
    is_double: bool  # otherwise only `single` is filled
    first_start: int
    first_size: int
    second_start: int
    size: int
    single: np.ndarray
    double: np.ndarray
    half_diagonal: np.ndarray
    slot_of: np.ndarray
    row_in: np.ndarray


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Like `np.empty`, starting on a cache line so that no vector load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def make_cache(matrices: int, rows: int, budget: int, *, is_double: bool = True) -> KernelCache:
    """Room for every matrix if `budget` bytes allow it. Otherwise the matrices take turns in one smaller space."""
    width, bytes_per_value = -(-rows // LANES) * LANES, 4 + 8 * is_double
    if matrices * rows * width * bytes_per_value > budget:
        matrices = 1
    slots = max(2, min(rows, budget // (bytes_per_value * width)))
    return KernelCache(
        aligned_empty((matrices, slots, width), np.float32),
        aligned_empty((matrices, slots if is_double else 1, width), np.float64),
        aligned_empty((matrices, width), np.float32),
        np.empty((matrices, width), np.int64),
        np.empty((matrices, slots + 1), np.int64),
    )


@compiled_builder
def kernel_matrix(
    points: TrainingPoints, kernel: Kernel, is_double: bool, cache: KernelCache, pair: int, first: int, second: int
) -> KernelMatrix:
    """The matrix of the classes `first` and `second`, in the cache's space for `pair`. A regression's are both 0."""
    starts, k = points.starts, pair % len(cache.single)
    first_size = starts[first + 1] - starts[first]
    size = first_size + (starts[second + 1] - starts[second] if second != first else 0)
    space = cache.single[k], cache.double[k], cache.half_diagonal[k], cache.slot_of[k], cache.row_in[k]
    return KernelMatrix(points, kernel, is_double, starts[first], first_size, starts[second], size, *space)


@compiled_loop
def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@compiled_loop
def point_of(matrix: KernelMatrix, row: int) -> int:
    """The index among the training points of a row of the matrix."""
    return row + (matrix.first_start if row < matrix.first_size else matrix.second_start - matrix.first_size)


@compiled_loop
def clear(matrix: KernelMatrix) -> None:
    """Discard the cached rows, which may belong to another kernel, and compute the diagonal."""
    diagonal = matrix.double[0]
    columns = matrix.points.columns
    for row in range(len(diagonal)):
        matrix.slot_of[row] = -1
        diagonal[row] = 0.0
    if matrix.kernel.kind != RBF:
        for row in range(matrix.size):
            for feature in range(len(columns)):
                diagonal[row] += columns[feature, point_of(matrix, row)] ** 2
    apply_kernel(matrix.kernel, diagonal, diagonal)
    for row in range(len(diagonal)):
        matrix.half_diagonal[row] = diagonal[row] / 2
    for slot in range(len(matrix.row_in) - 1):
        matrix.row_in[slot] = -1
    matrix.row_in[-1] = 0


@compiled_loop
def find_row(matrix: KernelMatrix, row: int, keep: int) -> int:
    """The slot that holds a row, which is computed first if need be. The slot `keep` is not overwritten."""
    slot = matrix.slot_of[row]
    return slot if slot >= 0 else _load_row(matrix, row, keep)


@compiled_loop
def _load_row(matrix: KernelMatrix, row: int, keep: int) -> int:
    """Compute a row into the oldest slot other than `keep`, and return the slot."""
    slots = len(matrix.single)
    slot = matrix.row_in[-1]
    if slot == keep:
        slot = (slot + 1) % slots
    matrix.row_in[-1] = slot + 1 if slot + 1 < slots else 0
    if matrix.row_in[slot] >= 0:
        matrix.slot_of[matrix.row_in[slot]] = -1
    matrix.row_in[slot], matrix.slot_of[row] = row, slot

    points, kernel, point, split = matrix.points, matrix.kernel, point_of(matrix, row), matrix.first_size
    single, double = matrix.single[slot], matrix.double[slot if matrix.is_double else 0]
    if matrix.is_double or not len(points.pairwise):
        fill_double(points, kernel, point, matrix.first_start, double[:split])
        fill_double(points, kernel, point, matrix.second_start, double[split : matrix.size])
        for k in range(matrix.size):
            single[k] = double[k] + 1e-26  # avoids denormal numbers, which are slow
    else:
        fill_single(points, kernel, point, matrix.first_start, single[:split])
        fill_single(points, kernel, point, matrix.second_start, single[split : matrix.size])
    for k in range(matrix.size, padded(matrix.size)):
        single[k] = 0
    return slot
