"""The cross-validated loss of an SVM's settings, as an objective that any search can drive."""

import threading
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from cutwise.learn.svm.batches import FOLDS_SOLVED, LOSS, make_memory, solve_candidates
from cutwise.learn.svm.folds import LOSS_DIGITS, Solution, Task
from cutwise.learn.svm.kernels import Kernel, make_points
from cutwise.learn.svm.matrix import CACHE_BYTES, make_storage
from cutwise.learn.svm.solver import make_workspace
from cutwise.learn.svm.training import TOLERANCE
from cutwise.learn.validation import Fold
from cutwise.runtime.parallel import Workers
from cutwise.search.protocol import Batch, Scores

_REMEMBERED_BYTES = 64 * 2**20
_FEWEST_SLOTS, _MOST_SLOTS = 16, 512
_FEWEST_ROWS_FOR_THREADS = 60  # below it, handing a candidate to a thread takes as long as solving it


def make_task(rows: np.ndarray, outcomes: np.ndarray, folds: Sequence[Fold], kind: int) -> Task:
    """Integer outcomes are classes, numbered from 0 with none missing; floats are a regression's targets."""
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
    points = make_points(rows[order], starts, kind, is_tabulated=True)
    targets = np.array(outcomes if is_regression else [], dtype=np.float64)
    pairs = np.array(list(combinations(range(len(sizes)), 2)) or [(0, 0)], dtype=np.int64)
    return Task(points, targets, pairs, train, test, TOLERANCE)


def settings_at(points: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Rows of (C, gamma, epsilon) from their logs. A fixed value stays exact."""
    settings = np.zeros((len(points), 3))
    settings[:, : len(ranges)] = np.minimum(np.maximum(10.0**points, ranges[:, 0]), ranges[:, 1])
    return settings


class CrossValidatedLoss:
    """Scores points (log10 C, log10 gamma[, log10 epsilon])."""

    def __init__(self, task: Task, kernel: Kernel, ranges: np.ndarray, workers: Workers) -> None:
        self._task, self._kernel, self._ranges, self._workers = task, kernel, ranges, workers
        self._scratch, self._remembered = threading.local(), 0
        self._width = int(np.sort(np.diff(task.points.starts))[-2:].sum())  # rows in the largest pair of classes
        folds, pairs = len(task.train), len(task.pairs)
        slots = min(_REMEMBERED_BYTES // (8 * folds * pairs * self._width), _MOST_SLOTS)
        slots, self._folds_kept = (slots, folds) if slots >= _FEWEST_SLOTS else (1, 1)
        self._memory = make_memory(slots, self._folds_kept, pairs, self._width)

    def __call__(self, batch: Batch) -> Scores:
        candidates, outcomes = settings_at(batch.points, self._ranges), np.empty((len(batch.points), 2))
        cutoffs, (folds, rows) = np.array(batch.cutoffs, np.float64), self._task.train.shape
        if self._workers.count == 1 or rows < _FEWEST_ROWS_FOR_THREADS:
            self._solve(candidates, cutoffs, 0, len(candidates), outcomes)
        else:
            # The slowest go first, so that no thread is left alone with one at the end.
            order = np.argsort(-candidates[:, 0], kind="stable").tolist()
            self._workers.map(lambda k: self._solve(candidates, cutoffs, k, k + 1, outcomes), order)
        self._remembered += min(len(candidates), len(self._memory.settings) // 2)
        losses, dropped = outcomes[:, LOSS].round(LOSS_DIGITS), outcomes[:, FOLDS_SOLVED] < folds
        return Scores(np.maximum(losses, cutoffs, out=losses, where=dropped), dropped)

    def _solve(self, candidates: np.ndarray, cutoffs: np.ndarray, first: int, last: int, outcomes: np.ndarray) -> None:
        task, own = self._task, self._scratch
        if not hasattr(own, "space"):
            shape = self._folds_kept, len(task.pairs)
            # A single fold uses each pair's matrix once, so they can take turns.
            matrices, budget = len(task.pairs) if len(task.train) > 1 else 1, CACHE_BYTES // self._workers.count
            solution = Solution(np.zeros((*shape, self._width)), np.zeros(shape))
            own.space = solution, make_storage(matrices, self._width, budget), make_workspace(self._width)
        solve_candidates(
            task, self._kernel, candidates, cutoffs, first, last, self._memory, self._remembered, *own.space, outcomes
        )
