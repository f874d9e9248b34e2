"""The artificial fish swarm."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.search.protocol import Batch, Proposals, without_cutoffs


@dataclass(frozen=True, kw_only=True)
class FishSwarm:
    """Fish that swarm, follow and forage. The defaults are the grinder-bed paper's.

    Each generation a fish makes two moves and keeps the better: up to `step` toward the centre of its
    n neighbours, and toward the best of them, each if `food there / n > crowding * its own`. Otherwise
    it forages: it looks at up to `tries` random points and steps toward the first that is better, or,
    finding none, moves at random within `visual`.

    `visual` and `step` are fractions of each side of the box. Both are multiplied by `shrink` each generation.
    """

    fish: int = 5
    generations: int = 50
    tries: int = 5
    crowding: float = 0.618
    visual: float = 0.5
    step: float = 0.1
    shrink: float = 1.0

    def __post_init__(self) -> None:
        fractions = (self.visual, self.step, self.shrink)
        if not (min(self.fish, self.tries, self.generations + 1) >= 1 and 0 <= self.crowding < np.inf) or not all(
            0 < fraction <= 1 for fraction in fractions
        ):
            raise CutwiseError(
                "A fish swarm needs at least 1 fish and 1 try, generations and crowding from 0 up, "
                f"and visual, step and shrink in (0, 1], not {self}."
            )

    def propose(self, lower: np.ndarray, upper: np.ndarray, random: np.random.Generator) -> Proposals:
        places = random.uniform(lower, upper, (self.fish, len(lower)))
        losses = yield without_cutoffs(places)
        everyone, visual = np.arange(self.fish), self.visual * (upper - lower)
        is_ranked = False
        for _ in range(self.generations):
            sees = (np.abs(places[:, None] - places) <= visual).all(axis=2)
            sees[everyone, everyone] = False
            crowds = sees.sum(axis=1)
            leaders = np.where(sees, np.argsort(np.argsort(losses)), self.fish).argmin(axis=1)
            centres = np.clip(sees @ places / np.maximum(crowds, 1)[:, None], lower, upper)
            at_centres = losses[leaders]  # the centre of one neighbour is that neighbour
            if (several := crowds > 1).any():
                at_centres[several] = yield without_cutoffs(centres[several])

            # From here on there are two rows for each fish: its swarming, then its following.
            starts, aims = np.concatenate([places, places]), np.concatenate([centres, places[leaders]])
            compared = np.array([losses, at_centres, losses[leaders]])
            is_ranked = is_ranked or bool((compared < 0).any())
            food = _food_by_rank(compared) if is_ranked else 1 / (1 + compared)
            is_drawn = ((crowds > 0) & (food[1:] > self.crowding * crowds * food[0])).ravel()
            looks = np.clip(starts + visual * random.uniform(-1, 1, (self.tries + 1, *starts.shape)), lower, upper)
            lost = yield from _forage(np.flatnonzero(~is_drawn), looks[1:], np.concatenate([losses, losses]), aims)

            moves = _stepped(starts, aims, visual * (self.step / self.visual), random)
            moves[lost] = looks[0, lost]
            moves = np.clip(moves, lower, upper)
            after = yield without_cutoffs(moves)
            kept = everyone + self.fish * (after[self.fish :] < after[: self.fish])
            places, losses, visual = moves[kept], after[kept], visual * self.shrink


def _food_by_rank(losses: np.ndarray) -> np.ndarray:
    """For losses that may be negative: how many are no better."""
    return np.where(losses < np.inf, losses.size - np.searchsorted(np.sort(losses, axis=None), losses), 0)


def _forage(
    hungry: np.ndarray, looks: np.ndarray, losses: np.ndarray, aims: np.ndarray
) -> Generator[Batch, np.ndarray, np.ndarray]:
    """Aim each hungry fish at the first better point that it sees. Returns those that saw none."""
    for look in looks:
        if not len(hungry):
            break
        points, own = look[hungry], losses[hungry]
        aims[hungry] = points
        hungry = hungry[(yield Batch(points, own)) >= own]
    return hungry


def _stepped(starts: np.ndarray, aims: np.ndarray, step: np.ndarray, random: np.random.Generator) -> np.ndarray:
    steps_away = (np.abs(aims - starts) / np.maximum(step, np.finfo(float).tiny)).max(axis=1)
    return starts + (aims - starts) * (random.random(len(starts)) / np.maximum(steps_away, 1))[:, None]
