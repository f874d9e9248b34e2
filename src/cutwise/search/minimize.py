"""Minimising a Python function over a box."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cutwise.errors import CutwiseError
from cutwise.search.named import search_for_budget
from cutwise.search.protocol import Batch, Scores, Search, run_search


@dataclass(frozen=True)
class Minimum:
    x: np.ndarray
    fun: float
    nfev: int
    history: pl.DataFrame  # a row per evaluation: x0, x1, ..., loss


def minimize(
    function: Callable[[np.ndarray], float],
    bounds: ArrayLike,
    search: str | Search = "de",
    budget: int = 2000,
    seed: int = 0,
) -> Minimum:
    """The lowest value of `function` found in at most `budget` calls.

    `bounds` is a (low, high) pair for each coordinate, and no call is outside them. A NaN counts as
    worse than any number. A named search is sized to the budget; a configured one may end sooner.
    """
    box = np.asarray(bounds, dtype=np.float64)
    if box.shape[1:] != (2,) or not len(box) or not np.isfinite(box).all() or (box[:, 0] > box[:, 1]).any():
        raise CutwiseError("Bounds must be a finite (low, high) pair for each coordinate, with low <= high.")
    if budget < 1:
        raise CutwiseError(f"The budget must be at least 1, not {budget}.")

    def objective(batch: Batch) -> Scores:
        losses = np.array([function(point) for point in batch.points.copy()], dtype=np.float64)
        return Scores(losses.reshape(len(batch.points)), np.zeros(len(losses), bool))

    chosen = search_for_budget(search, budget=int(budget), dimensions=len(box))
    trail = run_search(chosen, objective, box, seed=seed, budget=int(budget))
    if np.isnan(trail.losses).all():
        raise CutwiseError(f"The function gave NaN at all {len(trail.losses)} points tried.")
    history = pl.DataFrame({f"x{k}": values for k, values in enumerate(trail.points.T)} | {"loss": trail.losses})
    return Minimum(trail.points[trail.best], float(trail.losses[trail.best]), len(history), history)
