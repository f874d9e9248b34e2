"""What a search's name stands for, in each kind of work."""

from collections.abc import Mapping
from typing import TypeVar

from cutwise.errors import CutwiseError, listing
from cutwise.search.evolution import DifferentialEvolution
from cutwise.search.fish_swarm import FishSwarm
from cutwise.search.genetic import GeneticAlgorithm
from cutwise.search.grid import GridSearch
from cutwise.search.particle_swarm import ParticleSwarm
from cutwise.search.protocol import Search

Named = TypeVar("Named")

SEARCHES = {
    "de": DifferentialEvolution,
    "fish": FishSwarm,
    "pso": ParticleSwarm,
    "ga": GeneticAlgorithm,
    "grid": GridSearch,
}


def search_for_tuning(search: str | Search, *, dimensions: int) -> Search:
    """A name gives a search that suits a model's two or three settings: its paper's, where one tunes an SVM."""
    return choose(
        search,
        {
            "de": DifferentialEvolution(),
            "fish": FishSwarm(),
            "pso": ParticleSwarm(particles=15, generations=14, speed_limit=0.3),
            "ga": GeneticAlgorithm(population=15, generations=14),
            "grid": GridSearch(points=15 if dimensions < 3 else 8),
        },
    )


def search_for_budget(search: str | Search, *, budget: int, dimensions: int) -> Search:
    """A name gives the search sized to spend `budget` evaluations well."""
    size = max(4, min(10 * dimensions, max(budget // 75, 20), budget // 4))
    side = int(budget ** (1 / dimensions) + 1e-9)
    if search == "grid" and side < 2:
        raise CutwiseError(f"A grid in {dimensions} dimensions needs a budget of {2**dimensions}. Use 'de'.")
    return choose(
        search,
        {
            "de": DifferentialEvolution(population=size, generations=budget // size, mutation=0.6, crossover=0.8),
            "fish": _narrowing_fish(budget),
            "pso": ParticleSwarm(particles=size, generations=budget // size, speed_limit=0.2),
            "ga": GeneticAlgorithm(population=size, generations=budget // size),
            "grid": GridSearch(points=max(side, 2)),
        },
    )


def _narrowing_fish(budget: int) -> FishSwarm:
    """The paper's fish never narrow their view, and end little better than points drawn at random."""
    fish, tries, last_view = max(3, budget // 500), 10, min(40 / budget, 0.2)
    generations = budget / (fish * 1.5 * tries)  # roughly: the budget ends the search
    shrink = last_view ** (1 / generations)
    return FishSwarm(
        fish=fish, generations=budget, tries=tries, crowding=1.0, visual=0.8, step=0.8, shrink=max(shrink, 0.5)
    )


def choose(search: str | Search, by_name: Mapping[str, Named]) -> Search | Named:
    if isinstance(search, Search):
        return search
    if isinstance(search, str) and search in by_name:
        return by_name[search]
    raise CutwiseError(f"Unknown search {search!r}. Give a configured search, or one of: {listing(by_name)}.")
