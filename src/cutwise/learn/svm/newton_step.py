"""An exact step on the weights that are between their bounds.

At large C on overlapping classes, pair steps zigzag down a narrow valley millions of times.
One Cholesky factorisation crosses it.
"""

import math

import numpy as np

from cutwise.learn.cholesky import factorise
from cutwise.learn.svm.matrix import load_row
from cutwise.learn.svm.problem import Problem, is_free, stops
from cutwise.runtime.compiled import compiled_loop, dot

MAX_FREE = 2048

# Duplicate rows and rounding make K singular. A ridge as large as the rounding only shortens the step.
_EXACT_RIDGE = 1e-12
_ROUGH_RIDGE = 3e-7


@compiled_loop
def _remove(matrix: np.ndarray, size: int, width: int, gone: int) -> None:
    """Drop one variable from the factor, by Givens rotations."""
    for i in range(gone + 1):
        row = matrix[i * width + gone : i * width + size + 2]
        for k in range(len(row) - 1):
            row[k] = row[k + 1]
    for i in range(gone, size - 1):
        # `carry` has been shifted left already; `below` is shifted as it is rotated.
        carry = matrix[i * width + i : i * width + size + 1]
        below = matrix[(i + 1) * width + i : (i + 1) * width + size + 2]
        scale = 1 / math.sqrt(carry[0] * carry[0] + below[1] * below[1])
        cosine, sine = carry[0] * scale, below[1] * scale
        for k in range(len(carry)):
            upper, lower = carry[k], below[k + 1]
            carry[k] = cosine * upper + sine * lower
            below[k] = cosine * lower - sine * upper


@compiled_loop
def _fill_system(problem: Problem, free: np.ndarray, level: float, ridge: float, system: np.ndarray) -> None:
    """The upper triangle of K among the free rows, then a column of their gains and one of ones."""
    matrix, size = problem.matrix, len(free)
    for i in range(size):
        row, later, out = free[i], free[i:], system[i * (size + 2) + i :]
        slot = matrix.slot_of[row]
        if slot < 0:
            slot = load_row(matrix, row, slot)
        for k in range(len(later)):
            column = np.uint64(later[k])
            out[k] = matrix.exact[slot, column] if matrix.is_exact else matrix.rough[slot, column]
        out[0] += ridge * abs(out[0])
        out[size - i] = problem.residual[row] - math.copysign(problem.epsilon, problem.weights[row]) - level
        out[size - i + 1] = 1.0


@compiled_loop
def _find_direction(factor: np.ndarray, size: int, width: int, direction: np.ndarray) -> None:
    """The step to the minimum over the free rows, among those that keep the sum of the weights."""
    along = length = drift = 0.0
    for i in range(size):
        along += factor[i * width + size] * factor[i * width + size + 1]
        length += factor[i * width + size + 1] * factor[i * width + size + 1]
    for i in range(size - 1, -1, -1):
        row = factor[i * width + i : i * width + size + 2]
        row[-2] -= along / length * row[-1]
        direction[i] = (row[-2] - dot(row[1:-2], direction[i + 1 :])) * (1 / row[0])
        drift += direction[i]
    for i in range(size):
        direction[i] -= drift / size


@compiled_loop
def take_newton_step(
    problem: Problem,
    factor: np.ndarray,
    vectors: np.ndarray,
    free: np.ndarray,
    level: float,
    moved: np.ndarray,
) -> None:
    """Minimise over the free weights in `moved`, fixing each one that meets a bound on the way.

    `factor`, `vectors` and `free` are scratch space.
    """
    weights, floor, ceiling, direction = vectors[0], vectors[1], vectors[2], vectors[3]
    size = np.int64(0)
    for row in range(problem.matrix.size):
        if is_free(problem, row):
            free[size], weights[size] = row, moved[row]
            floor[size], ceiling[size] = stops(moved[row], problem.lower[row], problem.upper[row])
            size += 1
    width = size + 2
    ridge = (_EXACT_RIDGE if problem.matrix.is_exact else _ROUGH_RIDGE) * math.sqrt(size)
    while True:
        _fill_system(problem, free[:size], level, ridge, factor)
        if factorise(factor, size, width):
            break
        ridge *= 30  # a sigmoid kernel need not be positive definite
        if ridge > 1:
            return

    while size > 1:
        _find_direction(factor, size, width, direction)
        share, blocker = 1.0, -1
        for i in range(size):
            room = (ceiling[i] if direction[i] > 0 else floor[i]) - weights[i]
            if abs(room) < share * abs(direction[i]):
                share, blocker = room / direction[i], i
        for i in range(size):
            weights[i] = min(max(weights[i] + share * direction[i], floor[i]), ceiling[i])
            factor[i * width + size] *= 1 - share
        if blocker < 0:
            break

        moved[free[blocker]] = ceiling[blocker] if direction[blocker] > 0 else floor[blocker]
        _remove(factor, size, width, blocker)
        size -= 1
        for i in range(blocker, size):
            free[i], weights[i] = free[i + 1], weights[i + 1]
            floor[i], ceiling[i] = floor[i + 1], ceiling[i + 1]

    for i in range(size):
        moved[free[i]] = weights[i]
