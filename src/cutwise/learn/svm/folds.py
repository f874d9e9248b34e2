"""One candidate over every fold and pair of classes."""

from typing import NamedTuple

import numpy as np

from cutwise.learn.svm.kernels import RBF, Kernel, Points, fill_exact, fill_rough
from cutwise.learn.svm.matrix import MAX_ROUGH_C, Matrix, Storage, clear, point_of
from cutwise.learn.svm.problem import Problem
from cutwise.learn.svm.solver import Workspace, solve
from cutwise.runtime.compiled import compiled_builder, compiled_loop, dot

_LOOSEST = 0.1
LOSS_DIGITS = 12  # equal error counts must give equal losses, however they were summed


class Task(NamedTuple):
    """What stays the same through a search. Rows are in the order of `points`."""

    points: Points
    targets: np.ndarray  # of a regression; empty for a classifier
    pairs: np.ndarray  # (pairs, 2) classes; a regression has the one pair (0, 0)
    train: np.ndarray  # (folds, rows): how often a row trains
    test: np.ndarray  # (folds, rows): its share of the loss
    tolerance: float


class Candidate(NamedTuple):
    kernel: Kernel
    C: float
    epsilon: float


class Solution(NamedTuple):
    """The first axis is the fold; if it has length 1, each fold overwrites the last."""

    weights: np.ndarray  # (folds, pairs, rows of a pair)
    biases: np.ndarray  # (folds, pairs)


@compiled_builder
def _pair_matrix(task: Task, kernel: Kernel, is_exact: bool, storage: Storage, pair: int) -> Matrix:
    starts, first, second = task.points.starts, task.pairs[pair, 0], task.pairs[pair, 1]
    first_size = starts[first + 1] - starts[first]
    size = first_size + (starts[second + 1] - starts[second] if second != first else 0)
    k = pair % len(storage.rough)
    return Matrix(
        task.points, kernel, is_exact, starts[first], first_size, starts[second], size,
        storage.rough[k], storage.exact[k], storage.half_diagonal[k], storage.slot_of[k], storage.row_in[k],
    )  # fmt: skip


@compiled_loop
def _target(task: Task, fold: int, matrix: Matrix, row: int) -> float:
    if len(task.targets):
        return task.targets[row]
    # A held-out row's is 0, so that its residual keeps even the tiniest decision value.
    return (1.0 if row < matrix.first_size else -1.0) * (task.train[fold, point_of(matrix, row)] > 0)


@compiled_loop
def _pose(task: Task, fold: int, C: float, problem: Problem, moved: np.ndarray) -> None:
    matrix, is_regression = problem.matrix, len(task.targets) > 0
    for row in range(matrix.size):
        bound, target = C * task.train[fold, point_of(matrix, row)], _target(task, fold, matrix, row)
        problem.lower[row] = -bound if is_regression or target < 0 else 0.0
        problem.upper[row] = bound if is_regression or target > 0 else 0.0
        problem.weights[row] = moved[row] = 0.0
        problem.residual[row] = target


@compiled_loop
def _start_from(weights: np.ndarray, their_C: float, C: float, problem: Problem, moved: np.ndarray) -> None:
    """Start from a nearby candidate's weights, scaled so that those at a bound stay there."""
    rows = support = bounded = 0
    for row in range(problem.matrix.size):
        rows += problem.upper[row] > problem.lower[row]
        support += weights[row] != 0
        bounded += abs(weights[row]) >= their_C
    # Where every row is a support vector, decisions hang on the bias's last digits, and so on the start.
    if support > 0.9 * rows:
        return
    for row in range(problem.matrix.size):
        weight = weights[row] / their_C * C if bounded or their_C > C else weights[row]
        moved[row] = min(max(weight, problem.lower[row]), problem.upper[row])


@compiled_loop
def _vote_of_others(
    task: Task, kernel_row: np.ndarray, own: int, weights: np.ndarray, biases: np.ndarray, votes: np.ndarray
) -> None:
    """Add a row's votes from the pairs that its own class is not in."""
    starts = task.points.starts
    for pair in range(len(task.pairs)):
        first, second = task.pairs[pair, 0], task.pairs[pair, 1]
        if own != first and own != second:
            decision = biases[pair] + dot(kernel_row[starts[first] : starts[first + 1]], weights[pair])
            later_weights = weights[pair, starts[first + 1] - starts[first] :]
            decision += dot(kernel_row[starts[second] : starts[second + 1]], later_weights)
            votes[first if decision > 0 else second] += 1


@compiled_loop
def _vote_error(
    task: Task,
    fold: int,
    kernel: Kernel,
    is_exact: bool,
    weights: np.ndarray,
    biases: np.ndarray,
    votes: np.ndarray,
    exact_row: np.ndarray,
    rough_row: np.ndarray,
) -> float:
    """The fold's share of the error. `votes` comes with those of the pairs that each row is in."""
    starts, classes, error = task.points.starts, votes.shape[1], 0.0
    for own in range(classes):
        for row in range(starts[own], starts[own + 1]):
            if task.test[fold, row] == 0 or votes[row, own] == classes - 1:
                continue
            # A class that lost a pair may still win the vote, unless it lost most of them.
            if 2 * votes[row, own] >= classes - 1:
                if is_exact:
                    fill_exact(task.points, kernel, row, starts[0], exact_row)
                    _vote_of_others(task, exact_row, own, weights, biases, votes[row])
                else:
                    fill_rough(task.points, kernel, row, starts[0], rough_row)
                    _vote_of_others(task, rough_row, own, weights, biases, votes[row])
            winner = 0
            for other in range(classes):
                if votes[row, other] > votes[row, winner]:
                    winner = other
            if winner != own or 2 * votes[row, own] < classes - 1:
                error += task.test[fold, row]
    return error


@compiled_builder
def solve_folds(
    task: Task,
    candidate: Candidate,
    cutoff: float,
    start: np.ndarray,
    start_C: float,
    out: Solution,
    storage: Storage,
    work: Workspace,
) -> tuple[float, int]:
    """The held-out loss, and the folds solved.

    The loss is the mean over the folds of the error rate, or of the squared error. Once it reaches
    `cutoff` the remaining folds are left out. `start` has weights found at `start_C`, for all folds or none.
    """
    kernel, rows, width = candidate.kernel, task.train.shape[1], out.weights.shape[2]
    is_exact = candidate.C > MAX_ROUGH_C or kernel.kind != RBF
    lower, upper, residual, moved = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    exact_row, rough_row = np.empty(rows), np.empty(rows, np.float32)
    votes = np.empty((rows, len(task.points.starts) - 1), np.int32)
    loss = 0.0
    for fold in range(len(task.train)):
        if loss >= cutoff - 10.0**-LOSS_DIGITS:
            return loss, fold
        weights, biases = out.weights[fold % len(out.weights)], out.biases[fold % len(out.weights)]
        votes.fill(0)
        for pair in range(len(task.pairs)):
            matrix = _pair_matrix(task, kernel, is_exact, storage, pair)
            if fold == 0 or len(storage.rough) < len(task.pairs):
                clear(matrix)
            problem = Problem(matrix, candidate.epsilon, lower, upper, weights[pair], residual[: matrix.size])
            _pose(task, fold, candidate.C, problem, moved)
            if fold < len(start):
                _start_from(start[fold, pair], start_C, candidate.C, problem, moved)
            biases[pair], _ = solve(problem, work, moved, task.tolerance, 0.0 if len(task.targets) else _LOOSEST)

            # Held-out rows have residuals too, so their predictions cost nothing.
            for row in range(matrix.size):
                if len(task.targets):
                    loss += task.test[fold, row] * (residual[row] - biases[pair]) ** 2
                else:
                    decision = biases[pair] + (_target(task, fold, matrix, row) - residual[row])
                    votes[point_of(matrix, row), task.pairs[pair, 0 if decision > 0 else 1]] += 1
        if not len(task.targets):
            loss += _vote_error(task, fold, kernel, is_exact, weights, biases, votes, exact_row, rough_row)
    return loss, len(task.train)
