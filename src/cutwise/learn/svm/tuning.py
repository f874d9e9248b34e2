"""The cross-validated loss of an SVM, as an objective that any search can drive."""

import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from cutwise.learn.svm.folds import LOSS_DIGITS, Candidate, Solution, solve_folds
from cutwise.learn.svm.matrix import make_storage
from cutwise.learn.svm.solver import make_workspace
from cutwise.learn.svm.training import CACHE_BYTES, NO_START, TrainingSet
from cutwise.runtime.parallel import Workers
from cutwise.search.protocol import Batch, Scores

_REMEMBERED_BYTES = 64 * 2**20
_NEAR = 1.5  # in decades


class CrossValidatedLoss:
    """Scores points (log10 C, log10 gamma, ...).

    A candidate starts from the weights of the nearest one in an earlier batch, never in its own, so
    that no score depends on which thread finished first.
    """

    def __init__(
        self, training: TrainingSet, candidates_at: Callable[[np.ndarray], list[Candidate]], workers: Workers
    ) -> None:
        self._training, self._candidates_at, self._workers = training, candidates_at, workers
        self._scratch = threading.local()
        self._folds = len(training.task.train)
        capacity = _REMEMBERED_BYTES // (8 * self._folds * len(training.task.pairs) * training.width)
        self._solved: deque[tuple[float, float, Solution]] = deque(maxlen=capacity if capacity >= 16 else 0)

    def __call__(self, batch: Batch) -> Scores:
        # Weights change least along constant C * gamma, and fastest with gamma.
        places = batch.points[:, :2] @ np.array([[1.0, 0.0], [1.0, 1.5]])
        starts, cutoffs = self._nearest_solutions(places), batch.cutoffs.tolist()
        candidates = self._candidates_at(batch.points)
        # The slowest go first, so that no thread is left alone with one at the end.
        order = np.argsort(-batch.points[:, 0], kind="stable").tolist()
        outcomes = self._workers.map(lambda k: self._score(candidates[k], cutoffs[k], starts[k]), order)

        losses, dropped = np.empty(len(order)), np.empty(len(order), bool)
        for k, (loss, folds_solved, solution) in zip(order, outcomes, strict=True):
            losses[k], dropped[k] = round(loss, LOSS_DIGITS), folds_solved < self._folds
            if folds_solved and np.isfinite(loss):
                self._solved.append((places[k, 0], places[k, 1], solution))
        return Scores(np.where(dropped, np.maximum(losses, batch.cutoffs), losses), dropped)

    def _nearest_solutions(self, places: np.ndarray) -> list[Solution]:
        if not self._solved:
            return [NO_START] * len(places)
        along, across, solutions = zip(*self._solved, strict=True)
        distances = np.hypot(places[:, :1] - along, places[:, 1:] - across)
        nearest = zip(distances.argmin(axis=1).tolist(), distances.min(axis=1).tolist(), strict=True)
        return [solutions[k] if distance < _NEAR else NO_START for k, distance in nearest]

    def _score(self, candidate: Candidate, cutoff: float, start: Solution) -> tuple[float, int, Solution]:
        training, scratch = self._training, self._scratch
        if not hasattr(scratch, "work"):
            budget = CACHE_BYTES // self._workers.count
            scratch.storage = make_storage(len(training.task.pairs), training.width, budget)
            scratch.work = make_workspace(training.width)
        solution = training.empty_solution(self._folds if self._solved.maxlen else 1, candidate.C)
        loss, folds, _ = solve_folds(training.task, candidate, cutoff, start, solution, scratch.storage, scratch.work)
        return loss, folds, solution
