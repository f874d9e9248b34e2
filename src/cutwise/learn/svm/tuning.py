"""The search for an SVM's settings, and the machine that has them."""

from collections.abc import Sequence

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.learn.svm.growing import first_sample, needs_samples, retry_on_more_rows
from cutwise.learn.svm.kernels import RBF, Kernel
from cutwise.learn.svm.machine import Machine
from cutwise.learn.svm.pair_steps import MAX_ROWS
from cutwise.learn.svm.scoring import CrossValidatedLoss, make_task, settings_at
from cutwise.learn.svm.training import fit_machine
from cutwise.learn.validation import Fold
from cutwise.runtime.parallel import Workers
from cutwise.search.named import search_for_tuning
from cutwise.search.protocol import Search, Trail, run_search

_MAX_CLASSES = 200


def gamma_range(kind: int, features: int) -> tuple[float, float]:
    """For standardised inputs."""
    return 1e-3 / features, (1e2 if kind == RBF else 1.0) / features


def tune(
    rows: np.ndarray,
    outcomes: np.ndarray,
    folds: Sequence[Fold],
    kernel: Kernel,
    ranges: np.ndarray,
    search: str | Search,
    *,
    seed: int,
    jobs: int | None,
) -> tuple[Machine, Trail]:
    """Search, then train on every row. The trail's points are (C, gamma, epsilon).

    Integer outcomes are classes, numbered from 0 with none missing; floats are a regression's targets.
    `ranges` has a (low, high) row for C, for gamma and, in a regression, for epsilon.
    """
    chosen, folds = search_for_tuning(search, dimensions=len(ranges)), _checked(outcomes, folds)
    is_large = needs_samples(outcomes)
    sample, own_folds = first_sample(outcomes, folds, seed) if is_large else (slice(None), folds)
    with Workers(jobs) as workers:
        loss = CrossValidatedLoss(
            make_task(rows[sample], outcomes[sample], own_folds, kernel.kind), kernel, ranges, workers
        )
        trail = run_search(chosen, loss, np.log10(np.maximum(ranges, 1e-300)), seed=seed)
    del loss  # and with it the search's kernel rows
    trail = Trail(settings_at(trail.points, ranges), trail.losses, trail.dropped)
    if is_large:
        trail = retry_on_more_rows(rows, outcomes, folds, kernel, ranges, trail, seed=seed, jobs=jobs)
    return fit_machine(rows, outcomes, kernel, trail.points[trail.best], jobs=jobs), trail


def _checked(outcomes: np.ndarray, folds: Sequence[Fold]) -> list[Fold]:
    """The folds as row numbers."""
    if len(outcomes) > MAX_ROWS:
        raise CutwiseError(f"An SVM takes at most {MAX_ROWS:,} rows, not {len(outcomes):,}. Train on a sample.")
    if outcomes.dtype.kind != "f" and outcomes.max() >= _MAX_CLASSES:
        raise CutwiseError(f"An SVM takes at most {_MAX_CLASSES} classes, not {outcomes.max() + 1}. Merge some.")
    every = np.arange(len(outcomes))
    numbered = [(every[training], every[testing]) for training, testing in folds]
    for number, fold in enumerate(numbered, start=1):
        if not all(map(len, fold)):
            raise CutwiseError(f"Fold {number} has no rows to train on, or none to test on.")
    return numbered
