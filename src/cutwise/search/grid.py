"""Grid search."""

from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.search.protocol import Batch, Proposals

_BATCH = 32


@dataclass(frozen=True, kw_only=True)
class GridSearch:
    """Every combination of `points` evenly spaced values a side, walls included."""

    points: int = 15

    def __post_init__(self) -> None:
        if self.points < 2:
            raise CutwiseError(f"A grid needs at least 2 points a side, not {self.points}.")

    def propose(self, lower: np.ndarray, upper: np.ndarray, random: np.random.Generator) -> Proposals:
        nodes = product(*(np.unique(side) for side in np.linspace(lower, upper, self.points).T))
        best = np.inf
        while batch := list(islice(nodes, _BATCH)):
            losses = yield Batch(np.array(batch), np.full(len(batch), best))
            best = min(best, losses.min())
