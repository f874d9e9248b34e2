"""A genetic algorithm on real numbers."""

from dataclasses import dataclass

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.search.protocol import Batch, Proposals, without_cutoffs

_OVERSHOOT = 0.5  # of the gap between two parents, on either side
_FIRST_SPREAD, _LAST_SPREAD = 0.2, 0.002  # of a mutation, in sides of the box


@dataclass(frozen=True, kw_only=True)
class GeneticAlgorithm:
    """Tournaments of two, blend crossover and normal mutation. It tries `population * (generations + 1)` points.

    With chance `crossover` a child is a blend of two parents, else a copy of one. `mutations` is how
    many of its coordinates then change, on average; the changes narrow over the generations. The
    best of parents and children together live on.
    """

    population: int = 250
    generations: int = 350
    crossover: float = 0.9
    mutations: float = 0.5

    def __post_init__(self) -> None:
        if not (self.population >= 2 and self.generations >= 0 and 0 <= self.crossover <= 1 and self.mutations >= 0):
            raise CutwiseError(
                "A genetic algorithm needs a population of at least 2, generations and mutations from 0 up, "
                f"and crossover in [0, 1], not {self}."
            )

    def propose(self, lower: np.ndarray, upper: np.ndarray, random: np.random.Generator) -> Proposals:
        size, genes = self.population, len(lower)
        members = random.uniform(lower, upper, (size, genes))
        losses = yield without_cutoffs(members)
        for spread in np.geomspace(_FIRST_SPREAD, _LAST_SPREAD, self.generations):
            fittest = np.argsort(losses, kind="stable")[:size]
            members, losses = members[fittest], losses[fittest]
            mothers, fathers = members[random.integers(size, size=(2, 2, size)).min(axis=0)]
            blend = random.uniform(-_OVERSHOOT, 1 + _OVERSHOOT, (size, genes))
            blend[random.random(size) >= self.crossover] = 0
            children = mothers + blend * (fathers - mothers)
            changed = random.binomial(size * genes, min(self.mutations / genes, 1))
            child, gene = random.integers(size, size=changed), random.integers(genes, size=changed)
            children[child, gene] += random.normal(0, spread, changed) * (upper - lower)[gene]
            children = np.clip(children, lower, upper, out=children)
            of_children = yield Batch(children, np.full(size, losses[-1]))
            members, losses = np.concatenate([members, children]), np.concatenate([losses, of_children])
