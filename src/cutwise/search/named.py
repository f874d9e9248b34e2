"""What a search's name stands for."""

from collections.abc import Mapping

from cutwise.errors import CutwiseError, listing
from cutwise.search.evolution import DifferentialEvolution
from cutwise.search.grid import GridSearch
from cutwise.search.protocol import Search

SEARCHES = {"de": DifferentialEvolution, "grid": GridSearch}


def search_for_tuning(search: str | Search) -> Search:
    """A name gives the search at its own defaults, which suit a model's two or three settings."""
    return _choose(search, {name: make() for name, make in SEARCHES.items()})


def search_for_budget(search: str | Search, *, budget: int, dimensions: int) -> Search:
    """A name gives the search sized to spend `budget` evaluations well."""
    population = max(4, min(10 * dimensions, max(budget // 75, 20), budget // 4))
    side = int(budget ** (1 / dimensions) + 1e-9)
    if search == "grid" and side < 2:
        raise CutwiseError(f"A grid in {dimensions} dimensions needs a budget of {2**dimensions}. Use 'de'.")
    evolution = DifferentialEvolution(
        population=population, generations=budget // population, mutation=0.6, crossover=0.8
    )
    return _choose(search, {"de": evolution, "grid": GridSearch(points=max(side, 2))})


def _choose(search: str | Search, by_name: Mapping[str, Search]) -> Search:
    if isinstance(search, Search):
        return search
    if isinstance(search, str) and search in by_name:
        return by_name[search]
    raise CutwiseError(f"Unknown search {search!r}. Give a configured search, or one of: {listing(by_name)}.")
