"""The solver: rounds of pair steps, with a Newton step whenever they have cost as much as one."""

from typing import NamedTuple

import numpy as np

from cutwise.learn.svm.matrix import LANES, Matrix, Storage, aligned_empty, load_row, make_storage, padded
from cutwise.learn.svm.newton_step import MAX_FREE, take_newton_step
from cutwise.learn.svm.pair_steps import take_pair_steps
from cutwise.learn.svm.problem import BLOCKED, Problem, is_free, move_weights, tolls
from cutwise.runtime.compiled import compiled_loop
from cutwise.runtime.instructions import larger

_MAX_NARROWED = 1024
_CLEARANCE = 3.0
_MAX_ROUNDS = 1000  # a cap on work, never on time, so that results repeat


class Workspace(NamedTuple):
    """Scratch memory for one thread."""

    single: np.ndarray  # (3, width), single precision
    double: np.ndarray  # (4, width)
    members: np.ndarray
    factor: np.ndarray
    narrowed: Storage


def make_workspace(rows: int) -> Workspace:
    width, free = (rows // LANES + 1) * LANES, min(rows, MAX_FREE)
    return Workspace(
        aligned_empty((3, width), np.float32),
        aligned_empty((4, width), np.float64),
        np.empty(width, np.int64),
        np.empty(free * (free + 2)),
        make_storage(1, min(rows // 2 + 1, _MAX_NARROWED), budget=2**30),
    )


@compiled_loop
def _survey(problem: Problem) -> tuple[float, float, int, float]:
    """The range of biases that rows ask for, the number of free rows, and the bias.

    At the optimum the highest floor that any row puts under the bias is below the lowest ceiling.
    """
    floor = negative_ceiling = -BLOCKED
    free, total = 0, 0.0
    for row in range(problem.matrix.size):
        rise, fall = tolls(problem.weights[row], problem.lower[row], problem.upper[row], problem.epsilon)
        floor = larger(floor, problem.residual[row] - rise)
        negative_ceiling = larger(negative_ceiling, -problem.residual[row] - fall)
        free += is_free(problem, row)
        total += problem.residual[row] - rise if is_free(problem, row) else 0.0
    return floor, -negative_ceiling, free, total / free if free else (floor - negative_ceiling) / 2


@compiled_loop
def _find_unsettled(problem: Problem, floor: float, ceiling: float, members: np.ndarray) -> int:
    """List the rows that could be part of an improving pair, and count them."""
    count = 0
    for row in range(problem.matrix.size):
        rise, fall = tolls(problem.weights[row], problem.lower[row], problem.upper[row], problem.epsilon)
        members[count] = row
        count += (problem.residual[row] - rise >= ceiling) | (problem.residual[row] + fall <= floor)
    return count


@compiled_loop
def _step_narrowed(
    problem: Problem, work: Workspace, size: int, level: float, tolerance: float, moved: np.ndarray
) -> int:
    """Pair steps on a compact copy of the first `size` members, which makes each step cheaper."""
    whole, store, members = problem.matrix, work.narrowed, work.members
    part = Matrix(
        whole.points, whole.kernel, whole.is_exact, size, size, size, size,
        store.rough[0], store.exact[0], store.half_diagonal[0], store.slot_of[0], store.row_in[0],
    )  # fmt: skip
    lower, upper, weights, residual = work.double[0], work.double[1], work.double[2], work.double[3]
    for i in range(size):
        row = members[i]
        slot = whole.slot_of[row]
        if slot < 0:
            slot = load_row(whole, row, slot)
        source, out = whole.rough[slot], part.rough[i]
        for k in range(size):
            out[k] = source[np.uint64(members[k])]
        for k in range(size, padded(size)):
            out[k] = 0
        part.slot_of[i], part.half_diagonal[i] = i, whole.half_diagonal[row]
        lower[i], upper[i] = problem.lower[row], problem.upper[row]
        weights[i], residual[i] = problem.weights[row], problem.residual[row]
    for k in range(size, padded(size)):
        part.half_diagonal[k] = 0

    narrowed = Problem(part, problem.epsilon, lower, upper, weights, residual)
    steps = take_pair_steps(narrowed, work.single, level, tolerance, 3 * size + 10, weights)
    for i in range(size):
        moved[members[i]] = weights[i]
    return steps


@compiled_loop
def _closest_call(problem: Problem, bias: float) -> float:
    """The smallest size of a classifier's decision on a held-out row."""
    negative = -BLOCKED
    for row in range(problem.matrix.size):
        is_held_out = problem.lower[row] == problem.upper[row]
        negative = larger(negative, -abs(bias - problem.residual[row]) if is_held_out else -BLOCKED)
    return -negative


@compiled_loop
def solve(problem: Problem, work: Workspace, moved: np.ndarray, finest: float, loosest: float) -> tuple[float, bool]:
    """Solve from the feasible weights in `moved`. Returns the bias, and whether the tolerance was reached.

    The stopping rule is libsvm's: no pair of rows violates optimality by more than the tolerance. That is
    `finest`, or up to `loosest` while it stays far below every held-out decision, of which only the sign counts.
    """
    size = problem.matrix.size
    effort = 0.0  # spent on pair steps since the last Newton step
    for _ in range(_MAX_ROUNDS):
        move_weights(problem, moved)
        floor, ceiling, free, bias = _survey(problem)
        tolerance = max(finest, min(loosest, _closest_call(problem, bias) / _CLEARANCE)) if loosest > finest else finest
        if floor - ceiling < tolerance:
            return bias, True
        if 1 < free <= MAX_FREE and effort > 0.05 * free * free * (free + 100):
            take_newton_step(problem, work.factor, work.double, work.members, bias, moved)
            effort = 0.0
            continue
        active = _find_unsettled(problem, floor, ceiling, work.members)
        if active <= min(size // 2, _MAX_NARROWED):
            steps = _step_narrowed(problem, work, active, bias, 0.9 * tolerance, moved)
        else:
            active = size
            steps = take_pair_steps(problem, work.single, bias, 0.9 * tolerance, size + 10, moved)
        effort += steps * (active + 150)
    move_weights(problem, moved)
    return _survey(problem)[3], False
