"""The solver of the SVM's dual problem, for classification and regression alike.

    minimise    alpha' K alpha / 2  -  target' alpha  +  epsilon * sum |alpha|
    subject to  sum alpha = 0  and  lower <= alpha <= upper

`alpha` holds the signed dual coefficients. In a classifier, a target of +1 has its coefficient in [0, C], a target of
-1 has it in [-C, 0], and epsilon is 0. In a regression, each is in [-C, C]. A held-out row has both bounds at 0.
A coefficient is free if it is neither 0 nor at a bound.

Most of the work is sequential minimal optimisation (SMO), with the second-order working set selection of
Fan, Chen and Lin (2005), Journal of Machine Learning Research 6, 1889-1918. At large C on overlapping classes, SMO
needs millions of steps. So whenever its steps have cost as much as one Cholesky factorisation, the solver takes
a Newton step on the free coefficients.
"""

import math
from typing import NamedTuple

import numpy as np

from cutwise.learn.cholesky import factorise
from cutwise.learn.svm.kernels import LANES, KernelCache, KernelMatrix, aligned_empty, find_row, make_cache, padded
from cutwise.runtime.compiled import compiled_loop, dot, larger, reinterpret

TOLERANCE = 1e-3  # of the KKT violation; libsvm's default
MAX_ROWS = 2**18  # a row's index must fit into the low bits of a float: see `_tagged`
_BLOCKED = 1e30  # the subgradient of a move that a bound forbids
_MAX_ROUNDS = 1000  # limits the work and not the time, so that results are repeatable
_MAX_FREE = 2048  # coefficients in a Newton step
_MAX_ACTIVE = 1024  # rows in the compact copy of the active set
_CLEARANCE = 3.0  # the least ratio of a held-out decision value to a loosened tolerance
_ROUNDING = 3e-7  # a curvature below this share of the diagonal is rounding noise
# Duplicate rows and rounding make K singular. A ridge as large as the rounding error only shortens the step.
_DOUBLE_RIDGE, _SINGLE_RIDGE = 1e-12, 3e-7


class DualProblem(NamedTuple):
    """The problem of the module docstring. Solving it changes `alpha` and `residual` in place."""

    matrix: KernelMatrix
    epsilon: float
    lower: np.ndarray
    upper: np.ndarray
    alpha: np.ndarray
    residual: np.ndarray  # target - K alpha


class Workspace(NamedTuple):
    """Scratch memory for one thread."""

    single: np.ndarray  # (3, width), single precision
    double: np.ndarray  # (4, width)
    members: np.ndarray  # the rows of the active set, or the free rows
    factor: np.ndarray  # the Cholesky factor of a Newton step
    active_cache: KernelCache


def make_workspace(rows: int) -> Workspace:
    width, free = (rows // LANES + 1) * LANES, min(rows, _MAX_FREE)
    return Workspace(
        aligned_empty((3, width), np.float32),
        aligned_empty((4, width), np.float64),
        np.empty(width, np.int64),
        np.empty(free * (free + 2)),
        make_cache(1, min(rows // 2 + 1, _MAX_ACTIVE), budget=2**30),
    )


@compiled_loop
def solve(
    problem: DualProblem, work: Workspace, new_alpha: np.ndarray, finest: float, loosest: float
) -> tuple[float, bool]:
    """Solve from the feasible coefficients in `new_alpha`. Return the bias, and whether the solver converged.

    As in libsvm, it stops when the largest KKT violation is below a tolerance. The tolerance is `finest`. It may rise
    to `loosest` while it is far below every held-out decision value, because only the signs of those matter.
    """
    size = problem.matrix.size
    effort = 0.0  # spent on SMO steps since the last Newton step
    for _ in range(_MAX_ROUNDS):
        _set_alpha(problem, new_alpha, work.members)
        floor, ceiling, free, bias = _check_kkt(problem)
        tolerance = finest
        if loosest > finest:
            tolerance = max(finest, min(loosest, _smallest_decision(problem, bias) / _CLEARANCE))
        if floor - ceiling < tolerance:
            return bias, True
        if 1 < free <= _MAX_FREE and effort > 0.05 * free * free * (free + 100):
            _newton_step(problem, work, bias, new_alpha)
            effort = 0.0
            continue
        active = _find_active_set(problem, floor, ceiling, work.members)
        if active <= min(size // 2, _MAX_ACTIVE):
            steps = _smo_on_active_set(problem, work, active, bias, 0.9 * tolerance, new_alpha)
        else:
            active = size
            steps = _smo_steps(problem, work.single, bias, 0.9 * tolerance, size + 10, new_alpha)
        effort += steps * (active + 150)
    _set_alpha(problem, new_alpha, work.members)
    return _check_kkt(problem)[3], False


@compiled_loop
def _subgradients(value: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """The one-sided derivatives of the epsilon term and the bounds, for raising a coefficient and for lowering it.

    Per unit, raising it improves the objective by `residual - rise`, and lowering it by `-residual - fall`.
    """
    rise = _BLOCKED if value >= upper else (epsilon if value >= 0 else -epsilon)
    fall = _BLOCKED if value <= lower else (epsilon if value <= 0 else -epsilon)
    return rise, fall


@compiled_loop
def _step_bounds(value: float, lower: float, upper: float) -> tuple[float, float]:
    """The interval in which a coefficient can move before it meets a bound, or the kink of |alpha| at zero."""
    return (0.0 if value > 0 else lower), (0.0 if value < 0 else upper)


@compiled_loop
def _is_free(problem: DualProblem, row: int) -> bool:
    value = problem.alpha[row]
    return (problem.lower[row] < value) & (value < problem.upper[row]) & (value != 0)


@compiled_loop
def _snap_to_bounds(problem: DualProblem, alpha: np.ndarray) -> None:
    """Remove rounding errors at the bounds. They would make a coefficient count as free, and decide the bias."""
    rounding = 0.0
    for row in range(problem.matrix.size):
        rounding = larger(rounding, 1e-11 * abs(alpha[row]))
    for row in range(problem.matrix.size):
        value, lower, upper = alpha[row], problem.lower[row], problem.upper[row]
        value = lower if value - lower < rounding else value
        value = upper if upper - value < rounding else value
        alpha[row] = 0.0 if abs(value) < rounding else value


@compiled_loop
def _set_alpha(problem: DualProblem, alpha: np.ndarray, changed: np.ndarray) -> None:
    """Set new coefficients, and update every residual in double precision. `changed` is scratch memory."""
    matrix, residual = problem.matrix, problem.residual
    _snap_to_bounds(problem, alpha)
    count = 0
    for row in range(matrix.size):
        changed[np.uint64(count)] = row
        count += alpha[row] != problem.alpha[row]
    for place in range(0, count, 2):  # two rows at a time, to read and write the residuals less often
        i, j = changed[place], changed[min(place + 1, count - 1)]
        first_change, problem.alpha[i] = alpha[i] - problem.alpha[i], alpha[i]
        second_change, problem.alpha[j] = alpha[j] - problem.alpha[j], alpha[j]
        first = find_row(matrix, i, -1)
        second = find_row(matrix, j, first)
        if matrix.is_double:
            for k in range(len(residual)):
                residual[k] -= first_change * matrix.double[first, k] + second_change * matrix.double[second, k]
        else:
            for k in range(len(residual)):
                residual[k] -= first_change * matrix.single[first, k] + second_change * matrix.single[second, k]


@compiled_loop
def _check_kkt(problem: DualProblem) -> tuple[float, float, int, float]:
    """The floor and the ceiling that the KKT conditions put on the bias, the number of free rows, and the bias.

    The largest KKT violation is `floor - ceiling`. At the optimum it is zero or less.
    """
    floor = negative_ceiling = -_BLOCKED
    free, total = 0, 0.0
    for row in range(problem.matrix.size):
        rise, fall = _subgradients(problem.alpha[row], problem.lower[row], problem.upper[row], problem.epsilon)
        own_floor, is_free = problem.residual[row] - rise, _is_free(problem, row)
        floor = larger(floor, own_floor)
        negative_ceiling = larger(negative_ceiling, -problem.residual[row] - fall)
        free += is_free
        total += own_floor * is_free  # with a branch here, the loop would not vectorise
    return floor, -negative_ceiling, free, total / free if free else (floor - negative_ceiling) / 2


@compiled_loop
def _find_active_set(problem: DualProblem, floor: float, ceiling: float, members: np.ndarray) -> int:
    """List in `members` the rows that belong to a pair that violates the KKT conditions, and count them."""
    for row in range(problem.matrix.size):  # by itself, this loop vectorises
        rise, fall = _subgradients(problem.alpha[row], problem.lower[row], problem.upper[row], problem.epsilon)
        members[row] = (problem.residual[row] - rise >= ceiling) | (problem.residual[row] + fall <= floor)
    count = 0
    for row in range(problem.matrix.size):
        is_active, members[np.uint64(count)] = members[row], row
        count += is_active
    return count


@compiled_loop
def _smo_on_active_set(
    problem: DualProblem, work: Workspace, size: int, level: float, tolerance: float, new_alpha: np.ndarray
) -> int:
    """Take SMO steps on a compact copy of the `size` rows of the active set, where each step is cheaper."""
    whole, cache, members = problem.matrix, work.active_cache, work.members
    space = cache.single[0], cache.double[0], cache.half_diagonal[0], cache.slot_of[0], cache.row_in[0]
    part = KernelMatrix(whole.points, whole.kernel, whole.is_double, size, size, size, size, *space)
    lower, upper, alpha, residual = work.double[0], work.double[1], work.double[2], work.double[3]
    for i in range(size):
        row = members[i]
        source, out = whole.single[find_row(whole, row, -1)], part.single[i]
        for k in range(size):
            out[k] = source[np.uint64(members[k])]
        for k in range(size, padded(size)):
            out[k] = 0
        part.slot_of[i], part.half_diagonal[i] = i, whole.half_diagonal[row]
        lower[i], upper[i] = problem.lower[row], problem.upper[row]
        alpha[i], residual[i] = problem.alpha[row], problem.residual[row]
    for k in range(size, padded(size)):
        part.half_diagonal[k] = 0

    active = DualProblem(part, problem.epsilon, lower, upper, alpha, residual)
    steps = _smo_steps(active, work.single, level, tolerance, 3 * size + 10, alpha)
    for i in range(size):
        new_alpha[members[i]] = alpha[i]
    return steps


@compiled_loop
def _smallest_decision(problem: DualProblem, bias: float) -> float:
    """The smallest absolute decision value of a classifier on any held-out row."""
    negative = -_BLOCKED
    for row in range(problem.matrix.size):
        is_held_out = problem.lower[row] == problem.upper[row]
        negative = larger(negative, -abs(bias - problem.residual[row]) if is_held_out else -_BLOCKED)
    return -negative


@compiled_loop
def _tagged(value: float, row: int, row_bits: int) -> float:
    """`value` with `row` in its lowest bits, so that one vectorised maximum finds both the value and its row."""
    return reinterpret(np.int32(reinterpret(value, np.int32) & ~row_bits | row), np.float32)


@compiled_loop
def _smo_steps(
    problem: DualProblem, scratch: np.ndarray, level: float, tolerance: float, limit: int, new_alpha: np.ndarray
) -> int:
    """Improve `new_alpha` until the KKT violation is below `tolerance`, and return the number of steps taken.

    The loops run in single precision, so residuals are kept relative to `level`, an estimate of the bias.
    Their rounding errors do not reach the result, because `solve` recomputes the residuals afterwards.
    """
    matrix, lower, upper, epsilon = problem.matrix, problem.lower, problem.upper, problem.epsilon
    rows, half_diagonal = matrix.single, matrix.half_diagonal
    residual, rise, fall = scratch[0], scratch[1], scratch[2]
    size, width = np.uint64(matrix.size), padded(matrix.size)
    row_bits = np.int32(LANES - 1)
    while row_bits < width:
        row_bits = np.int32(2 * row_bits + 1)
    best = np.float32(-_BLOCKED)
    for k in range(matrix.size):
        residual[k] = problem.residual[k] - level
        rise[k], fall[k] = _subgradients(new_alpha[k], lower[k], upper[k], epsilon)
    for k in range(matrix.size, width):
        residual[k], rise[k], fall[k] = 0, _BLOCKED, _BLOCKED
    for k in range(width):
        best = larger(best, _tagged(residual[k] - rise[k], np.int32(k), row_bits))

    for steps in range(limit):
        i = np.uint64(reinterpret(best, np.int32) & row_bits)
        if i >= size:  # only after an overflow
            return steps
        first = find_row(matrix, np.int64(i), -1)
        row_i = rows[np.uint64(first)]
        top, own = residual[i] - rise[i], half_diagonal[i]
        min_curvature = np.float32(_ROUNDING * abs(own) + 1e-20)

        # Second-order selection: the partner is the row with which one step gains most.
        best = violation = np.float32(0)
        for k in range(width):
            gap = larger(top - residual[k] - fall[k], np.float32(0))
            violation = larger(violation, gap)
            gain = gap * gap / larger(own + half_diagonal[k] - row_i[k], min_curvature)
            best = larger(best, _tagged(gain, np.int32(k), row_bits))
        j = np.uint64(reinterpret(best, np.int32) & row_bits)
        if violation < tolerance or j >= size:
            return steps
        row_j = rows[np.uint64(find_row(matrix, np.int64(j), first))]

        curvature = larger(own + half_diagonal[j] - row_i[j], min_curvature)
        step = np.float64((top - residual[j] - fall[j]) / (curvature + curvature))
        ceiling = _step_bounds(new_alpha[i], lower[i], upper[i])[1]
        floor = _step_bounds(new_alpha[j], lower[j], upper[j])[0]
        room_i, room_j = ceiling - new_alpha[i], new_alpha[j] - floor
        step = min(step, min(room_i, room_j))
        new_alpha[i] = ceiling if step >= room_i else new_alpha[i] + step
        new_alpha[j] = floor if step >= room_j else new_alpha[j] - step
        rise[i], fall[i] = _subgradients(new_alpha[i], lower[i], upper[i], epsilon)
        rise[j], fall[j] = _subgradients(new_alpha[j], lower[j], upper[j], epsilon)

        # Take the step, and find the row that now gains most by rising.
        length = np.float32(step)
        shift = top - length * (row_i[i] - row_j[i])
        best = np.float32(-_BLOCKED)
        for k in range(width):
            value = residual[k] - shift - length * (row_i[k] - row_j[k])
            residual[k] = value
            best = larger(best, _tagged(value - rise[k], np.int32(k), row_bits))
    return limit


@compiled_loop
def _remove_variable(matrix: np.ndarray, size: int, width: int, index: int) -> None:
    """Remove one variable from the Cholesky factor, by Givens rotations."""
    for i in range(index + 1):
        row = matrix[i * width + index : i * width + size + 2]
        for k in range(len(row) - 1):
            row[k] = row[k + 1]
    for i in range(index, size - 1):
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
def _fill_system(problem: DualProblem, free: np.ndarray, level: float, ridge: float, system: np.ndarray) -> None:
    """The upper triangle of K among the free rows, then a column of their gains, then a column of ones."""
    matrix, size = problem.matrix, len(free)
    for i in range(size):
        row, later, out = free[i], free[i:], system[i * (size + 2) + i :]
        slot = find_row(matrix, row, -1)
        for k in range(len(later)):
            column = np.uint64(later[k])
            out[k] = matrix.double[slot, column] if matrix.is_double else matrix.single[slot, column]
        out[0] += ridge * abs(out[0])
        out[size - i] = problem.residual[row] - math.copysign(problem.epsilon, problem.alpha[row]) - level
        out[size - i + 1] = 1.0


@compiled_loop
def _find_direction(factor: np.ndarray, size: int, width: int, direction: np.ndarray) -> None:
    """The step to the minimum over the free rows, among those that keep the sum of the coefficients."""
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
def _newton_step(problem: DualProblem, work: Workspace, level: float, new_alpha: np.ndarray) -> None:
    """Minimise exactly over the free coefficients in `new_alpha`, fixing each one that meets a bound on the way."""
    factor, free = work.factor, work.members
    alpha, floor, ceiling, direction = work.double[0], work.double[1], work.double[2], work.double[3]
    size = np.int64(0)
    for row in range(problem.matrix.size):
        if _is_free(problem, row):
            free[size], alpha[size] = row, new_alpha[row]
            floor[size], ceiling[size] = _step_bounds(new_alpha[row], problem.lower[row], problem.upper[row])
            size += 1
    width = size + 2
    ridge = (_DOUBLE_RIDGE if problem.matrix.is_double else _SINGLE_RIDGE) * math.sqrt(size)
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
            room = (ceiling[i] if direction[i] > 0 else floor[i]) - alpha[i]
            if abs(room) < share * abs(direction[i]):
                share, blocker = room / direction[i], i
        for i in range(size):
            alpha[i] = min(max(alpha[i] + share * direction[i], floor[i]), ceiling[i])
            factor[i * width + size] *= 1 - share
        if blocker < 0:
            break

        new_alpha[free[blocker]] = ceiling[blocker] if direction[blocker] > 0 else floor[blocker]
        _remove_variable(factor, size, width, blocker)
        size -= 1
        for i in range(blocker, size):
            free[i], alpha[i] = free[i + 1], alpha[i + 1]
            floor[i], ceiling[i] = floor[i + 1], ceiling[i + 1]

    for i in range(size):
        new_alpha[free[i]] = alpha[i]
