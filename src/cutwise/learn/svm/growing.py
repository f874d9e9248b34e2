"""Tuning on many rows: the search sees a sample, and its best few are tried again on larger and larger ones."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from cutwise.errors import collecting_warnings
from cutwise.learn.svm.kernels import Kernel
from cutwise.learn.svm.matrix import CACHE_BYTES
from cutwise.learn.svm.training import fit_machine
from cutwise.learn.validation import Fold
from cutwise.runtime.parallel import Workers, count_jobs
from cutwise.search.protocol import Trail

_SEARCHED_ROWS, _SEARCHED_TARGETS = 1000, 350  # a regression's search tries ten times as many candidates
_MOST_SEARCHED_WHOLE = 5  # such samples
_TESTED_ROWS, _GROWTH = 10_000, 3
# A sample of over a third of the rows costs as much as the final fit. It is taken while C * gamma is still rising.
_LAST_SHARE, _UTMOST_SHARE, _CLOSER = 1 / 3, 1.0, 2.5
_FIRST_KEPT, _LATER_KEPT = 6, 2
_APART = 0.3  # decades, between candidates that are kept
# The best moves as rows are added, so it climbs by these factors on C, gamma and epsilon.
_MOVES = np.array([(1, 0.5, 1), (1, 2, 1), (4, 1, 1), (1, 1, 0.3)])
_MOST_MOVES = 4
_COST_OF_C = 0.005  # of the loss, for each decade: of two that score alike, the lower C trains far faster
_MOST_AT_ONCE = 4


def needs_samples(outcomes: np.ndarray) -> bool:
    return len(outcomes) > _MOST_SEARCHED_WHOLE * _first_size(outcomes)


def _first_size(outcomes: np.ndarray) -> int:
    return _SEARCHED_TARGETS if outcomes.dtype.kind == "f" else _SEARCHED_ROWS


def first_sample(outcomes: np.ndarray, folds: Sequence[Fold], seed: int) -> tuple[np.ndarray, list[Fold]]:
    """The rows to search on, and the folds among them."""
    sample = _sample(np.arange(len(outcomes)), outcomes, _first_size(outcomes), seed)
    sample = np.union1d(sample, [side[0] for fold in folds[:1] for side in fold])  # so that one fold is left at least
    among = [[np.searchsorted(sample, side[np.isin(side, sample)]) for side in fold] for fold in folds]
    return sample, [(training, testing) for training, testing in among if len(training) and len(testing)]


def retry_on_more_rows(
    rows: np.ndarray,
    outcomes: np.ndarray,
    folds: Sequence[Fold],
    kernel: Kernel,
    ranges: np.ndarray,
    trail: Trail,
    *,
    seed: int,
    jobs: int | None,
) -> Trail:
    """Each round takes the next fold. A candidate keeps its latest loss, and all but the winner count as dropped."""
    points, losses, alive = trail.points, trail.losses.copy(), np.flatnonzero(~trail.dropped)
    lowest, highest = np.pad(ranges, [(0, 3 - len(ranges)), (0, 0)]).T
    size, is_closing_in = _first_size(outcomes), True
    with Workers(min(count_jobs(jobs), _MOST_AT_ONCE)) as workers:
        for step in count():
            size *= _GROWTH
            if step > 1 and size > (_UTMOST_SHARE if is_closing_in else _LAST_SHARE) * len(rows):
                break
            training, testing = folds[step % len(folds)]
            fold = _sample(training, outcomes, size, seed), _sample(testing, outcomes, _TESTED_ROWS, seed)
            alive = np.array(_best_apart(points, losses, alive, _LATER_KEPT if step else _FIRST_KEPT))
            losses[alive], best = _losses(rows, outcomes, fold, kernel, points[alive], workers), -1
            before = points[alive[0], :2].prod()
            for _ in range(_MOST_MOVES):
                earlier, best = best, _best_apart(points, losses, alive, 1)[0]
                moves = np.unique(np.clip(points[best] * _MOVES, lowest, highest), axis=0)
                moves = moves[~np.isclose(moves[:, None], points[alive], rtol=0.2, atol=0).all(axis=2).any(axis=1)]
                if best == earlier or not len(moves):
                    break
                alive, points = np.r_[alive, len(points) + np.arange(len(moves))], np.vstack([points, moves])
                losses = np.append(losses, _losses(rows, outcomes, fold, kernel, moves, workers))
            is_closing_in = points[_best_apart(points, losses, alive, 1)[0], :2].prod() > _CLOSER * before
    return Trail(points, losses, np.arange(len(points)) != _best_apart(points, losses, alive, 1)[0])


def _losses(
    rows: np.ndarray, outcomes: np.ndarray, fold: Fold, kernel: Kernel, candidates: np.ndarray, workers: Workers
) -> list[float]:
    seen, known, new, truth = (values[side] for side in fold for values in (rows, outcomes))

    def loss(settings: np.ndarray) -> float:
        with collecting_warnings():  # a candidate that stops short is scored as it is
            machine = fit_machine(seen, known, kernel, settings, cache_bytes=CACHE_BYTES // _MOST_AT_ONCE)
        if truth.dtype.kind == "f":
            return float(np.mean((machine.decisions(new)[:, 0] - truth) ** 2))
        return float(np.mean(np.unique(known)[machine.classify(new)] != truth))

    return workers.map(loss, list(candidates))


def _best_apart(points: np.ndarray, losses: np.ndarray, among: np.ndarray, most: int) -> list[int]:
    places, kept = np.log10(points[:, :2]), list[int]()
    for k in among[np.lexsort([places[among, 0], losses[among] * (1 + _COST_OF_C) ** places[among, 0]])].tolist():
        if len(kept) < most and all(np.abs(places[k] - places[other]).max() >= _APART for other in kept):
            kept.append(k)
    return kept


def _sample(among: np.ndarray, outcomes: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At random, with each class in its share and at least once."""
    shuffled = np.random.default_rng(seed).permutation(among)
    classes = np.zeros(len(among), int) if outcomes.dtype.kind == "f" else outcomes[shuffled]
    sizes, order = np.bincount(classes), np.argsort(classes, kind="stable")
    shares = (np.arange(len(among)) - np.repeat(np.cumsum(sizes) - sizes, sizes)) / sizes[classes[order]]
    return np.sort(shuffled[order[np.argsort(shares, kind="stable")[:most]]])
