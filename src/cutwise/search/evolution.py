"""Differential evolution."""

from dataclasses import dataclass

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.search.protocol import Batch, Proposals, without_cutoffs


@dataclass(frozen=True, kw_only=True)
class DifferentialEvolution:
    """DE/rand/1/bin. It tries `population * (generations + 1)` points. The defaults are the wear paper's.

    Each member's trial takes each coordinate, with chance `crossover` and at least once, from the
    mutant `a + mutation * (b - c)` of three other members, reflected at the walls. The trial replaces
    the member only if its loss is strictly lower. `first` is a point to put in the first population.
    """

    population: int = 20
    generations: int = 10
    mutation: float = 1.0
    crossover: float = 0.5
    first: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if not (self.population >= 4 and self.generations >= 0 and 0 < self.mutation <= 2 and 0 <= self.crossover <= 1):
            raise CutwiseError(
                "Differential evolution needs a population of at least 4, generations from 0 up, "
                f"mutation in (0, 2] and crossover in [0, 1], not {self}."
            )

    def propose(self, lower: np.ndarray, upper: np.ndarray, random: np.random.Generator) -> Proposals:
        members = random.uniform(lower, upper, (self.population, len(lower)))
        if self.first is not None:
            if len(self.first) != len(lower):
                raise CutwiseError(f"The first point needs {len(lower)} coordinates, not {len(self.first)}.")
            members[0] = np.clip(self.first, lower, upper)
        losses = yield without_cutoffs(members)

        everyone = np.arange(self.population)
        for _ in range(self.generations):
            base, plus, minus = members[_three_others(self.population, random)]
            mutants = _reflected(base + self.mutation * (plus - minus), lower, upper)
            crossed = random.random(members.shape) < self.crossover
            crossed[everyone, random.integers(len(lower), size=self.population)] = True
            trials = np.where(crossed, mutants, members)
            trial_losses = yield Batch(trials, losses)
            better = trial_losses < losses
            members, losses = (
                np.where(better[:, None], trials, members),
                np.where(better, trial_losses, losses),
            )


def _three_others(size: int, random: np.random.Generator) -> np.ndarray:
    """(3, size): for each member, three others that differ from it and from each other."""
    taken = np.arange(size)[None]
    for count in range(1, 4):
        pick = random.integers(size - count, size=size)
        for earlier in np.sort(taken, axis=0):
            pick += pick >= earlier
        taken = np.vstack([taken, pick])
    return taken[1:]


def _reflected(points: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    points = np.where(points < lower, 2 * lower - points, points)
    return np.clip(np.where(points > upper, 2 * upper - points, points), lower, upper)
