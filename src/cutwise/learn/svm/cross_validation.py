"""The cross-validated loss of an SVM's hyperparameters, as an objective that any search can minimise.

Three things make it fast. The folds share one kernel matrix. Each candidate has a warm start from the dual coefficients
of a nearby one. A candidate is dropped as soon as its loss reaches the cutoff that the search gave for it.
"""

import threading
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cutwise.learn.svm import kernels
from cutwise.learn.svm.kernels import Kernel, KernelCache, KernelMatrix, TrainingPoints, point_of
from cutwise.learn.svm.solver import TOLERANCE, DualProblem, Workspace, make_workspace, solve
from cutwise.learn.validation import Fold
from cutwise.runtime.compiled import compiled, compiled_loop, dot
from cutwise.runtime.parallel import Workers
from cutwise.search.protocol import Batch

_LOOSEST_TOLERANCE = 0.1  # of a classifier whose held-out decisions are all clear
_LOSS_DIGITS = 12  # equal error counts must give equal losses, in whatever order they were summed
_WARM_START_DECADES = 1.5  # a candidate that is further away is no useful start
_WARM_START_BYTES = 64 * 2**20
_MIN_SLOTS, _MAX_SLOTS = 16, 512  # candidates kept for warm starts
_MIN_ROWS_FOR_THREADS = 60  # with fewer, handing a candidate to a thread takes as long as solving it


class SearchHistory(NamedTuple):
    """Every candidate that was tried, in order."""

    candidates: np.ndarray  # rows of (C, gamma, epsilon)
    losses: np.ndarray
    dropped: np.ndarray  # True where the evaluation stopped at the cutoff, so that the loss is a lower bound

    @property
    def best(self) -> int:
        """The index of the lowest loss that is neither dropped nor NaN; the first of them on a tie."""
        return int(np.argmin(np.where(self.dropped | np.isnan(self.losses), np.inf, self.losses)))


class FoldedData(NamedTuple):
    """The data, kernel and folds, which stay the same throughout a search. Rows are in the order of `points`."""

    points: TrainingPoints
    kernel: Kernel  # each candidate replaces its gamma
    targets: np.ndarray  # of a regression; empty for a classifier
    pairs: np.ndarray  # (pairs, 2) classes; a regression has the one pair (0, 0)
    train: np.ndarray  # (folds, rows): how many times the row is in the training set
    test: np.ndarray  # (folds, rows): the row's share of the loss


class _Scratch(NamedTuple):
    """One thread's memory. If the solutions have room for only one fold, each fold overwrites the one before."""

    alpha: np.ndarray  # (folds, pairs, rows of a pair)
    biases: np.ndarray  # (folds, pairs)
    votes: np.ndarray  # (rows, classes)
    kernel_row: np.ndarray  # (rows,): one row's kernel values with the rows of all classes
    cache: KernelCache
    work: Workspace


class _WarmStarts(NamedTuple):
    """The dual coefficients of earlier candidates. The first axis is the slot."""

    alpha: np.ndarray  # (slots, folds, pairs, rows of a pair)
    keys: np.ndarray  # (slots, 3): C, or 0 if the slot is unused, and two coordinates for `_nearest`


class CrossValidatedLoss:
    """The objective of a search. Its points are (log10 C, log10 gamma), with log10 epsilon for a regression."""

    def __init__(self, data: FoldedData, ranges: np.ndarray, workers: Workers) -> None:
        self._data, self._ranges, self._workers = data, ranges, workers
        self._threads, self._remembered, self._batches = threading.local(), 0, list[SearchHistory]()
        width = int(np.sort(np.diff(data.points.starts))[-2:].sum())  # rows in the largest pair of classes
        folds, pairs = len(data.train), len(data.pairs)
        slots = min(_WARM_START_BYTES // (8 * folds * pairs * width), _MAX_SLOTS)
        slots, folds_kept = (slots, folds) if slots >= _MIN_SLOTS else (1, 1)
        self._warm = _WarmStarts(np.empty((slots, folds_kept, pairs, width)), np.zeros((slots, 3)))

    def __call__(self, batch: Batch) -> np.ndarray:
        data, (low, high), count = self._data, self._ranges.T, len(batch.points)
        candidates, cutoffs, outcomes = np.zeros((count, 3)), np.full(count, batch.cutoffs, float), np.empty((count, 2))
        candidates[:, : len(low)] = np.minimum(np.maximum(10.0**batch.points, low), high)  # a fixed value stays exact

        def evaluate(chosen: np.ndarray) -> None:
            scratch = self._scratch()
            _solve_candidates(data, candidates, cutoffs, chosen, self._warm, self._remembered, scratch, outcomes)

        folds, rows = data.train.shape
        if self._workers.count == 1 or rows < _MIN_ROWS_FOR_THREADS:
            evaluate(np.arange(count))
        else:
            # A large C is slowest. Those go first, so that the threads finish at about the same time.
            self._workers.map(evaluate, list(np.argsort(-candidates[:, 0], kind="stable")[:, None]))
        self._remembered += min(count, len(self._warm.keys) // 2)
        losses, dropped = outcomes[:, 0].round(_LOSS_DIGITS), outcomes[:, 1] < folds
        np.maximum(losses, cutoffs, out=losses, where=dropped)
        self._batches.append(SearchHistory(candidates, losses, dropped))
        return losses

    def history(self) -> SearchHistory:
        return SearchHistory(*map(np.concatenate, zip(*self._batches, strict=True)))

    def _scratch(self) -> _Scratch:
        """The calling thread's memory, which is allocated on its first call."""
        if not hasattr(self._threads, "scratch"):
            (folds, rows), classes = self._data.train.shape, len(self._data.points.starts) - 1
            _, pairs, width = shape = self._warm.alpha.shape[1:]
            # A single fold uses each pair's matrix once, so they can take turns.
            cache = kernels.make_cache(pairs if folds > 1 else 1, width, kernels.CACHE_BYTES // self._workers.count)
            arrays = np.zeros(shape), np.zeros(shape[:2]), np.empty((rows, classes), np.int32), np.empty(rows)
            self._threads.scratch = _Scratch(*arrays, cache, make_workspace(width))
        return self._threads.scratch


def make_folded_data(rows: np.ndarray, outcomes: np.ndarray, folds: Sequence[Fold], kernel: Kernel) -> FoldedData:
    """Sort the rows by class, and tabulate their distances or dot products for this kernel.

    Integer outcomes are classes, numbered from 0 with none missing; floats are a regression's targets.
    """
    is_regression = outcomes.dtype.kind == "f"
    classes = np.zeros(len(rows), int) if is_regression else outcomes
    sizes, order = np.bincount(classes), np.argsort(classes, kind="stable")
    train, test = np.zeros((2, len(folds), len(rows)))
    position = np.argsort(order)
    for fold, (training, testing) in enumerate(folds):
        train[fold] = np.bincount(position[training], minlength=len(rows))
        test[fold] = np.bincount(position[testing], minlength=len(rows))
        test[fold] /= test[fold].sum() * len(folds)

    starts = np.cumsum([0, *sizes], dtype=np.int64)
    points = kernels.make_points(rows[order], starts, kernel.kind, is_tabulated=True)
    targets = np.array(outcomes if is_regression else [], dtype=np.float64)
    pairs = np.array(list(combinations(range(len(sizes)), 2)) or [(0, 0)], dtype=np.int64)
    return FoldedData(points, kernel, targets, pairs, train, test)


@compiled
def _solve_candidates(
    data: FoldedData,
    candidates: np.ndarray,
    cutoffs: np.ndarray,
    chosen: np.ndarray,
    warm: _WarmStarts,
    remembered: int,
    scratch: _Scratch,
    outcomes: np.ndarray,
) -> None:
    """Solve the `chosen` rows of `candidates`, which are (C, gamma, epsilon).

    Each row of `outcomes` gets the loss and the number of folds solved. The loss is the mean over the folds of the
    error rate, or of the squared error. Once it reaches the candidate's cutoff, the remaining folds are skipped.

    `remembered` counts the candidates kept from earlier batches. No warm start comes from the same batch, so no score
    depends on which thread finishes first.
    """
    # The three loops stand together, because each level of calls above `solve` adds seconds to the time of compiling.
    slots, width, cache = len(warm.keys), scratch.alpha.shape[2], scratch.cache
    new, loosest = min(len(candidates), slots // 2), 0.0 if len(data.targets) else _LOOSEST_TOLERANCE
    lower, upper, residual, new_alpha = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    for k in chosen:
        C, gamma, epsilon = candidates[k, 0], candidates[k, 1], candidates[k, 2]
        kernel = Kernel(data.kernel.kind, gamma, data.kernel.degree, data.kernel.coef0)
        is_double = C > kernels.MAX_SINGLE_C or kernel.kind != kernels.RBF
        # The coefficients change least along a line of constant C * gamma, and fastest with gamma.
        along, across = np.log10(C * gamma), 1.5 * np.log10(gamma)
        near = _nearest(warm.keys[: remembered + new], remembered % slots, new, along, across)
        loss, fold = 0.0, np.int64(0)
        while fold < len(data.train) and not loss >= cutoffs[k] - 10.0**-_LOSS_DIGITS:
            kept = fold % len(scratch.alpha)
            scratch.votes.fill(0)
            for pair in range(len(data.pairs)):
                first, second = data.pairs[pair, 0], data.pairs[pair, 1]
                matrix = kernels.kernel_matrix(data.points, kernel, is_double, cache, pair, first, second)
                if fold == 0 or len(cache.single) < len(data.pairs):
                    kernels.clear(matrix)
                problem = DualProblem(matrix, epsilon, lower, upper, scratch.alpha[kept, pair], residual[: matrix.size])
                _set_up_fold(data, fold, C, problem, new_alpha)
                if near >= 0 and fold < len(scratch.alpha):
                    _warm_start(warm.alpha[near, fold, pair], warm.keys[near, 0], C, problem, new_alpha)
                scratch.biases[kept, pair] = bias = solve(problem, scratch.work, new_alpha, TOLERANCE, loosest)[0]
                loss += _predict_held_out(data, fold, pair, problem, bias, scratch.votes)
            if not len(data.targets):
                loss += _vote_error(data, fold, kernel, is_double, scratch)
            fold += 1
        outcomes[k, 0], outcomes[k, 1] = loss, fold
        if k < new:
            slot = (remembered + k) % slots
            _copy_solved(scratch.alpha, fold, warm.alpha[slot])
            warm.keys[slot, 0] = C if fold and loss < np.inf else 0.0
            warm.keys[slot, 1], warm.keys[slot, 2] = along, across


@compiled_loop
def _nearest(keys: np.ndarray, first_new: int, new: int, along: float, across: float) -> int:
    """The nearest slot in use, other than the `new` ones from `first_new` on, or -1."""
    nearest, shortest = -1, _WARM_START_DECADES**2
    for slot in range(len(keys)):
        distance = (keys[slot, 1] - along) ** 2 + (keys[slot, 2] - across) ** 2
        if distance < shortest and keys[slot, 0] > 0 and (slot - first_new) % len(keys) >= new:
            nearest, shortest = slot, distance
    return nearest


@compiled_loop
def _copy_solved(alpha: np.ndarray, solved: int, out: np.ndarray) -> None:
    """Copy the coefficients of the first `solved` folds, and set those of the other folds to 0."""
    for fold in range(out.shape[0]):
        for pair in range(out.shape[1]):
            for row in range(out.shape[2]):
                out[fold, pair, row] = alpha[fold, pair, row] if fold < solved else 0.0


@compiled_loop
def _predict_held_out(
    data: FoldedData, fold: int, pair: int, problem: DualProblem, bias: float, votes: np.ndarray
) -> float:
    """Return a regression's share of the loss, or add a pair's votes and return 0.

    Held-out rows have residuals too, so their predictions cost nothing.
    """
    matrix, residual, loss = problem.matrix, problem.residual, 0.0
    for row in range(matrix.size):
        if len(data.targets):
            loss += data.test[fold, row] * (residual[row] - bias) ** 2
        else:
            decision = bias + (_target(data, fold, matrix, row) - residual[row])
            votes[point_of(matrix, row), data.pairs[pair, 0 if decision > 0 else 1]] += 1
    return loss


@compiled_loop
def _target(data: FoldedData, fold: int, matrix: KernelMatrix, row: int) -> float:
    if len(data.targets):
        return data.targets[row]
    # A held-out row's target is 0, so that its residual keeps even a tiny decision value.
    return (1.0 if row < matrix.first_size else -1.0) * (data.train[fold, point_of(matrix, row)] > 0)


@compiled_loop
def _set_up_fold(data: FoldedData, fold: int, C: float, problem: DualProblem, new_alpha: np.ndarray) -> None:
    """Set the bounds and targets of one fold, with all coefficients at 0."""
    matrix, is_regression = problem.matrix, len(data.targets) > 0
    for row in range(matrix.size):
        bound, target = C * data.train[fold, point_of(matrix, row)], _target(data, fold, matrix, row)
        problem.lower[row] = -bound if is_regression or target < 0 else 0.0
        problem.upper[row] = bound if is_regression or target > 0 else 0.0
        problem.alpha[row] = new_alpha[row] = 0.0
        problem.residual[row] = target


@compiled_loop
def _warm_start(alpha: np.ndarray, start_C: float, C: float, problem: DualProblem, new_alpha: np.ndarray) -> None:
    """Start from a nearby candidate's coefficients, scaled so that those at a bound stay there."""
    rows = support = bounded = 0
    for row in range(problem.matrix.size):
        rows += problem.upper[row] > problem.lower[row]
        support += alpha[row] != 0
        bounded += abs(alpha[row]) >= start_C
    # If nearly every row is a support vector, the decisions depend on the last digits of the bias,
    # which a warm start would change.
    if support > 0.9 * rows:
        return
    for row in range(problem.matrix.size):
        value = alpha[row] / start_C * C if bounded or start_C > C else alpha[row]
        new_alpha[row] = min(max(value, problem.lower[row]), problem.upper[row])


@compiled_loop
def _vote_of_others(data: FoldedData, fold: int, row: int, own: int, scratch: _Scratch) -> None:
    """Add a row's votes from the pairs that its own class is not in."""
    starts, kernel_row, kept = data.points.starts, scratch.kernel_row, fold % len(scratch.alpha)
    alpha, biases, votes = scratch.alpha[kept], scratch.biases[kept], scratch.votes[row]
    for pair in range(len(data.pairs)):
        first, second = data.pairs[pair, 0], data.pairs[pair, 1]
        if own != first and own != second:
            decision = biases[pair] + dot(kernel_row[starts[first] : starts[first + 1]], alpha[pair])
            second_alpha = alpha[pair, starts[first + 1] - starts[first] :]
            decision += dot(kernel_row[starts[second] : starts[second + 1]], second_alpha)
            votes[first if decision > 0 else second] += 1


@compiled_loop
def _vote_error(data: FoldedData, fold: int, kernel: Kernel, is_double: bool, scratch: _Scratch) -> float:
    """The fold's share of the error rate. On entry, each row has only the votes of the pairs with its own class."""
    starts, votes, classes, error = data.points.starts, scratch.votes, scratch.votes.shape[1], 0.0
    for own in range(classes):
        for row in range(starts[own], starts[own + 1]):
            if data.test[fold, row] == 0 or votes[row, own] == classes - 1:
                continue
            # A class that lost a pair may still win the vote, unless it lost most of them.
            if 2 * votes[row, own] >= classes - 1:
                if is_double:
                    kernels.fill_double(data.points, kernel, row, starts[0], scratch.kernel_row)
                else:
                    kernels.fill_single(data.points, kernel, row, starts[0], scratch.kernel_row)
                _vote_of_others(data, fold, row, own, scratch)
            if votes[row].argmax() != own or 2 * votes[row, own] < classes - 1:
                error += data.test[fold, row]
    return error
