"""Rows and folds in the form that the solver takes, and the fitting of one machine on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cutwise.errors import CutwiseError, warn
from cutwise.learn.svm.batches import CONVERGED, make_memory, solve_candidates
from cutwise.learn.svm.folds import Solution, Task
from cutwise.learn.svm.kernels import Kernel, make_points
from cutwise.learn.svm.machine import Machine
from cutwise.learn.svm.matrix import Storage, make_storage
from cutwise.learn.svm.pair_steps import MAX_ROWS
from cutwise.learn.svm.solver import Workspace, make_workspace
from cutwise.learn.validation import Fold

CACHE_BYTES = 768 * 2**20  # for kernel rows, shared among the threads
MAX_CLASSES = 200
SEARCH_TOLERANCE = 1e-3  # libsvm's default
_FINAL_TOLERANCE = 1e-4


@dataclass(frozen=True)
class TrainingSet:
    task: Task
    width: int  # rows in the largest pair of classes

    def make_space(self, folds: int, cache_bytes: int) -> tuple[Solution, Storage, Workspace]:
        """What one thread solves in."""
        pairs = len(self.task.pairs)
        solution = Solution(np.zeros((folds, pairs, self.width)), np.zeros((folds, pairs)))
        # A single fold uses each pair's matrix once, so they can take turns.
        matrices = pairs if len(self.task.train) > 1 else 1
        return solution, make_storage(matrices, self.width, cache_bytes), make_workspace(self.width)


def make_training_set(rows: np.ndarray, outcomes: np.ndarray, *, kind: int, folds: Sequence[Fold] = ()) -> TrainingSet:
    """Integer outcomes are classes, numbered from 0 with none missing; floats are a regression's targets."""
    if len(rows) > MAX_ROWS:
        raise CutwiseError(f"An SVM takes at most {MAX_ROWS:,} rows, not {len(rows):,}. Train on a sample.")
    is_regression = outcomes.dtype.kind == "f"
    classes = np.zeros(len(rows), int) if is_regression else outcomes
    sizes = np.bincount(classes)
    if len(sizes) > MAX_CLASSES:
        raise CutwiseError(f"An SVM takes at most {MAX_CLASSES} classes, not {len(sizes)}. Merge some.")
    order = np.argsort(classes, kind="stable")

    train, test = np.zeros((2, len(folds), len(rows)))
    position = np.argsort(order)
    for fold, (training, testing) in enumerate(folds):
        if not (len(position[training]) and len(position[testing])):
            raise CutwiseError(f"Fold {fold + 1} has no rows to train on, or none to test on.")
        train[fold] = np.bincount(position[training], minlength=len(rows))
        test[fold] = np.bincount(position[testing], minlength=len(rows))
        test[fold] /= test[fold].sum() * len(folds)

    points = make_points(rows[order], np.cumsum([0, *sizes], dtype=np.int64), kind)
    targets = np.array(outcomes if is_regression else [], dtype=np.float64)
    pairs = np.array(list(combinations(range(len(sizes)), 2)) or [(0, 0)], dtype=np.int64)
    task = Task(points, targets, pairs, train, test, SEARCH_TOLERANCE, False)
    return TrainingSet(task, int(np.sort(sizes)[-2:].sum()))


def fit_machine(training: TrainingSet, kernel: Kernel, C: float, gamma: float, epsilon: float) -> Machine:
    """Train on every row, in double precision."""
    points, rows = training.task.points, training.task.points.columns.shape[1]
    task = training.task._replace(
        train=np.ones((1, rows)), test=np.zeros((1, rows)), tolerance=_FINAL_TOLERANCE, is_exact=True
    )
    solution, storage, work = TrainingSet(task, training.width).make_space(1, CACHE_BYTES)
    candidates, outcomes = np.array([[C, gamma, epsilon]], np.float64), np.empty((1, 3))
    no_memory = make_memory(1, 0, 0, 0)
    solve_candidates(
        task, kernel, candidates, np.full(1, np.inf), 0, 1, no_memory, 0, solution, storage, work, outcomes
    )
    if not (np.isfinite(solution.weights).all() and np.isfinite(solution.biases).all()):
        raise CutwiseError("The kernel's values overflow. Scale the inputs, or lower gamma or the degree.")
    if not outcomes[0, CONVERGED]:
        warn(f"The SVM at C = {C:.3g}, gamma = {gamma:.3g} stopped short of its optimum.")

    weights = np.zeros((len(task.pairs), rows))
    for pair, classes in enumerate(task.pairs):
        members = np.concatenate([np.arange(points.starts[c], points.starts[c + 1]) for c in np.unique(classes)])
        weights[pair, members] = solution.weights[0, pair, : len(members)]
    support = weights.any(axis=0)
    kernel = kernel._replace(gamma=float(gamma))
    return Machine(kernel, points.columns[:, support], weights[:, support], solution.biases[0])
