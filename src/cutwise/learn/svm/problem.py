"""The one quadratic programme behind classification and regression.

    minimise  w' K w / 2  -  target' w  +  epsilon * sum |w|
    subject to  sum w = 0  and  lower <= w <= upper

A classifier has targets of +1 with w in [0, C], targets of -1 with w in [-C, 0], and no epsilon.
A regression has w in [-C, C]. A held-out row has both bounds at 0.
"""

from typing import NamedTuple

import numpy as np

from cutwise.learn.svm.matrix import Matrix, load_row
from cutwise.runtime.compiled import compiled_loop
from cutwise.runtime.instructions import larger

BLOCKED = 1e30  # the toll on a move that a bound forbids


class Problem(NamedTuple):
    matrix: Matrix
    epsilon: float
    lower: np.ndarray
    upper: np.ndarray
    weights: np.ndarray
    residual: np.ndarray  # target - K w


@compiled_loop
def tolls(weight: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """What the epsilon term and the bounds charge for raising a weight, and for lowering it.

    Raising it gains `residual - toll` per unit, and lowering it `-residual - toll`.
    """
    rise = BLOCKED if weight >= upper else (epsilon if weight >= 0 else -epsilon)
    fall = BLOCKED if weight <= lower else (epsilon if weight <= 0 else -epsilon)
    return rise, fall


@compiled_loop
def stops(weight: float, lower: float, upper: float) -> tuple[float, float]:
    """How far down and up a weight can go before a bound, or the kink of |w| at zero."""
    return (0.0 if weight > 0 else lower), (0.0 if weight < 0 else upper)


@compiled_loop
def is_free(problem: Problem, row: int) -> bool:
    weight = problem.weights[row]
    return (problem.lower[row] < weight) & (weight < problem.upper[row]) & (weight != 0)


@compiled_loop
def _snap_to_bounds(problem: Problem, weights: np.ndarray) -> None:
    """A weight that only rounding keeps off its bound would count as free, and decide the bias."""
    rounding = 0.0
    for row in range(problem.matrix.size):
        rounding = larger(rounding, 1e-11 * abs(weights[row]))
    for row in range(problem.matrix.size):
        weight, lower, upper = weights[row], problem.lower[row], problem.upper[row]
        weight = lower if weight - lower < rounding else weight
        weight = upper if upper - weight < rounding else weight
        weights[row] = 0.0 if abs(weight) < rounding else weight


@compiled_loop
def move_weights(problem: Problem, weights: np.ndarray) -> None:
    """Set new weights, and bring every residual up to date."""
    matrix, residual = problem.matrix, problem.residual
    _snap_to_bounds(problem, weights)
    for row in range(matrix.size):
        change = weights[row] - problem.weights[row]
        if change == 0:
            continue
        problem.weights[row] = weights[row]
        slot = matrix.slot_of[row]
        if slot < 0:
            slot = load_row(matrix, row, slot)
        if matrix.is_exact:
            for k in range(len(residual)):
                residual[k] -= change * matrix.exact[slot, k]
        else:
            for k in range(len(residual)):
                residual[k] -= change * matrix.rough[slot, k]
