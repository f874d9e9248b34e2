"""Sequential minimal optimisation, with second-order choice of the pair.

The loops run in single precision, eight values to an instruction. Their rounding does not reach the
answer: the solver recomputes the residuals in double precision after each visit.
"""

import numpy as np

from cutwise.learn.svm.matrix import LANES, load_row, padded
from cutwise.learn.svm.problem import BLOCKED, Problem, stops, tolls
from cutwise.runtime.compiled import compiled_loop
from cutwise.runtime.instructions import larger, reinterpret

MAX_ROWS = 2**18  # row numbers share a float's 23 bits with the value that they tag
_ROUNDING = 3e-7  # a curvature below this share of the diagonal is noise


@compiled_loop
def _tagged(value: float, row: int, row_bits: int) -> float:
    """`value` with `row` in its lowest bits, so that one maximum finds both."""
    return reinterpret(np.int32(reinterpret(value, np.int32) & ~row_bits | row), np.float32)


@compiled_loop
def take_pair_steps(
    problem: Problem, scratch: np.ndarray, level: float, tolerance: float, limit: int, moved: np.ndarray
) -> int:
    """Improve the weights in `moved` until the gap is under `tolerance`; return the steps taken.

    `level` is near the bias. Residuals are kept relative to it, where single precision is finest.
    """
    matrix, lower, upper, epsilon = problem.matrix, problem.lower, problem.upper, problem.epsilon
    rows, half_diagonal = matrix.rough, matrix.half_diagonal
    residual, rise, fall = scratch[0], scratch[1], scratch[2]
    width = padded(matrix.size)
    row_bits = np.int32(LANES - 1)
    while row_bits < width:
        row_bits = np.int32(2 * row_bits + 1)
    best = np.float32(-BLOCKED)
    for k in range(matrix.size):
        residual[k] = problem.residual[k] - level
        rise[k], fall[k] = tolls(moved[k], lower[k], upper[k], epsilon)
    for k in range(matrix.size, width):
        residual[k], rise[k], fall[k] = 0, BLOCKED, BLOCKED
    for k in range(width):
        best = larger(best, _tagged(residual[k] - rise[k], np.int32(k), row_bits))

    for steps in range(limit):
        i = np.uint64(reinterpret(best, np.int32) & row_bits)
        if i >= matrix.size:  # only after an overflow
            return steps
        first = matrix.slot_of[i]
        if first < 0:
            first = load_row(matrix, np.int64(i), first)
        row_i = rows[np.uint64(first)]
        top, own = residual[i] - rise[i], half_diagonal[i]
        flattest = np.float32(_ROUNDING * abs(own) + 1e-20)

        # The partner is the row with which one step gains most.
        best = widest = np.float32(0)
        for k in range(width):
            gap = larger(top - residual[k] - fall[k], np.float32(0))
            widest = larger(widest, gap)
            gain = gap * gap / larger(own + half_diagonal[k] - row_i[k], flattest)
            best = larger(best, _tagged(gain, np.int32(k), row_bits))
        j = np.uint64(reinterpret(best, np.int32) & row_bits)
        if widest < tolerance or j >= matrix.size:
            return steps
        second = matrix.slot_of[j]
        if second < 0:
            second = load_row(matrix, np.int64(j), first)
        row_j = rows[np.uint64(second)]

        curvature = larger(own + half_diagonal[j] - row_i[j], flattest)
        step = np.float64((top - residual[j] - fall[j]) / (curvature + curvature))
        ceiling, floor = stops(moved[i], lower[i], upper[i])[1], stops(moved[j], lower[j], upper[j])[0]
        room_i, room_j = ceiling - moved[i], moved[j] - floor
        step = min(step, min(room_i, room_j))
        moved[i] = ceiling if step >= room_i else moved[i] + step
        moved[j] = floor if step >= room_j else moved[j] - step
        rise[i], fall[i] = tolls(moved[i], lower[i], upper[i], epsilon)
        rise[j], fall[j] = tolls(moved[j], lower[j], upper[j], epsilon)

        # Take the step, and find the row that now gains most by rising.
        length = np.float32(step)
        shift = top - length * (row_i[i] - row_j[i])
        best = np.float32(-BLOCKED)
        for k in range(width):
            value = residual[k] - shift - length * (row_i[k] - row_j[k])
            residual[k] = value
            best = larger(best, _tagged(value - rise[k], np.int32(k), row_bits))
    return limit
