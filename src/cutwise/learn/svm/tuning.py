"""The search for an SVM's settings, by its cross-validated loss."""

import threading

import numpy as np

from cutwise.learn.svm.batches import FOLDS_SOLVED, LOSS, make_memory, solve_candidates
from cutwise.learn.svm.folds import LOSS_DIGITS
from cutwise.learn.svm.kernels import RBF, Kernel
from cutwise.learn.svm.machine import Machine
from cutwise.learn.svm.training import CACHE_BYTES, TrainingSet, fit_machine
from cutwise.runtime.parallel import Workers
from cutwise.search.named import search_for_tuning
from cutwise.search.protocol import Batch, Scores, Search, Trail, run_search

_REMEMBERED_BYTES = 64 * 2**20
_FEWEST_SLOTS, _MOST_SLOTS = 16, 512
_FEWEST_ROWS_FOR_THREADS = 60  # below it, handing a candidate to a thread takes as long as solving it


def gamma_range(kind: int, features: int) -> tuple[float, float]:
    """For standardised inputs."""
    return 1e-3 / features, (1e2 if kind == RBF else 1.0) / features


def tune(
    training: TrainingSet, kernel: Kernel, ranges: np.ndarray, search: str | Search, *, seed: int, jobs: int | None
) -> tuple[Machine, Trail]:
    """Search, then train on every row. The trail's points are (C, gamma, epsilon).

    `ranges` has a (low, high) row for C, for gamma and, in a regression, for epsilon.
    """
    chosen = search_for_tuning(search, dimensions=len(ranges))
    with Workers(jobs) as workers:
        loss = CrossValidatedLoss(training, kernel, ranges, workers)
        trail = run_search(chosen, loss, np.log10(np.maximum(ranges, 1e-300)), seed=seed)
    tried = loss.settings_at(trail.points)
    return fit_machine(training, kernel, *tried[trail.best]), Trail(tried, trail.losses, trail.dropped)


class CrossValidatedLoss:
    """Scores points (log10 C, log10 gamma[, log10 epsilon]), as an objective that any search can drive."""

    def __init__(self, training: TrainingSet, kernel: Kernel, ranges: np.ndarray, workers: Workers) -> None:
        self._training, self._kernel, self._workers = training, kernel, workers
        self._lowest, self._highest = ranges.T
        self._scratch, self._remembered = threading.local(), 0
        self._folds, pairs = len(training.task.train), len(training.task.pairs)
        slots = min(_REMEMBERED_BYTES // (8 * self._folds * pairs * training.width), _MOST_SLOTS)
        slots, self._folds_kept = (slots, self._folds) if slots >= _FEWEST_SLOTS else (1, 1)
        self._memory = make_memory(slots, self._folds_kept, pairs, training.width)

    def settings_at(self, points: np.ndarray) -> np.ndarray:
        """Rows of (C, gamma, epsilon). A fixed value stays exact."""
        settings = np.zeros((len(points), 3))
        settings[:, : len(self._lowest)] = np.minimum(np.maximum(10.0**points, self._lowest), self._highest)
        return settings

    def __call__(self, batch: Batch) -> Scores:
        candidates, outcomes = self.settings_at(batch.points), np.empty((len(batch.points), 3))
        cutoffs = np.array(batch.cutoffs, np.float64)
        if self._workers.count == 1 or self._training.task.train.shape[1] < _FEWEST_ROWS_FOR_THREADS:
            self._solve(candidates, cutoffs, 0, len(candidates), outcomes)
        else:
            # The slowest go first, so that no thread is left alone with one at the end.
            order = np.argsort(-candidates[:, 0], kind="stable").tolist()
            self._workers.map(lambda k: self._solve(candidates, cutoffs, k, k + 1, outcomes), order)
        self._remembered += min(len(candidates), len(self._memory.settings) // 2)
        losses, dropped = outcomes[:, LOSS].round(LOSS_DIGITS), outcomes[:, FOLDS_SOLVED] < self._folds
        return Scores(np.maximum(losses, cutoffs, out=losses, where=dropped), dropped)

    def _solve(self, candidates: np.ndarray, cutoffs: np.ndarray, first: int, last: int, outcomes: np.ndarray) -> None:
        training, own = self._training, self._scratch
        if not hasattr(own, "space"):
            own.space = training.make_space(self._folds_kept, CACHE_BYTES // self._workers.count)
        solve_candidates(
            training.task, self._kernel, candidates, cutoffs, first, last,
            self._memory, self._remembered, *own.space, outcomes,
        )  # fmt: skip
