"""The search protocol: a search proposes batches of points, and is told their losses."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np


@dataclass(frozen=True)
class Batch:
    points: np.ndarray  # (points, dimensions)
    cutoffs: np.ndarray  # from its cutoff up, a point's exact loss does not matter


@dataclass(frozen=True)
class Scores:
    losses: np.ndarray
    dropped: np.ndarray  # left at the cutoff, so the loss is a lower bound


Objective = Callable[[Batch], Scores]
Proposals = Generator[Batch, np.ndarray, None]


@runtime_checkable
class Search(Protocol):
    def propose(self, lower: np.ndarray, upper: np.ndarray, random: np.random.Generator) -> Proposals:
        """Yield batches inside the box, and receive each one's losses. A failed point's is infinite."""
        ...


@dataclass(frozen=True)
class Trail:
    """Every point tried, in order."""

    points: np.ndarray
    losses: np.ndarray
    dropped: np.ndarray

    @property
    def best(self) -> int:
        """The first of the best."""
        return int(np.argmin(np.where(self.dropped | np.isnan(self.losses), np.inf, self.losses)))


def without_cutoffs(points: np.ndarray) -> Batch:
    return Batch(points, np.full(len(points), np.inf))


def search_steps(
    search: Search, objective: Objective, box: np.ndarray, *, seed: int, budget: int | None = None
) -> Iterator[tuple[np.ndarray, Scores]]:
    """Each batch's points, which the search may then reuse, and their scores.

    It runs until the search ends or `budget` points are tried. `box` has a (low, high) row per dimension.
    """
    lower, upper = box.T
    if np.array_equal(lower, upper):
        budget = 1
    proposals = search.propose(lower, upper, np.random.default_rng(seed))
    batch, tried = next(proposals), 0
    while True:
        if budget is not None:
            batch = Batch(batch.points[: budget - tried], batch.cutoffs[: budget - tried])
        scores = objective(batch)
        yield batch.points, scores
        tried += len(batch.points)
        if tried == budget:
            return
        try:
            batch = proposals.send(np.fmin(scores.losses, np.inf))  # NaN becomes infinite
        except StopIteration:
            return


def run_search(search: Search, objective: Objective, box: np.ndarray, *, seed: int, budget: int | None = None) -> Trail:
    steps = search_steps(search, objective, box, seed=seed, budget=budget)
    kept = [(points.copy(), scores.losses, scores.dropped) for points, scores in steps]
    return Trail(*map(np.concatenate, zip(*kept, strict=True)))
