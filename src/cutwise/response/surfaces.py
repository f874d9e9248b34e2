"""One output as a function of the settings, by any method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.learn.kriging.blend import LOWEST_SHARE, Blend
from cutwise.learn.kriging.draws import BLEND, PLAIN_KRIGING, Beliefs
from cutwise.learn.kriging.sampling import fit_blend
from cutwise.response.coding import Coding, fit_coding, in_units, unit_of
from cutwise.response.equations import EQUATIONS, Equation, fit_equation
from cutwise.response.factors import Factor
from cutwise.response.machines import Calibrated, fit_network, fit_svr

METHODS = ("auto", "svr", "network", "kriging", "quadratic", "power", "linear")
_SEARCHES = {"svr": ("fish", "de", "pso", "ga", "grid"), "network": ("pso", "ga", "backprop", "de", "fish")}


@dataclass(frozen=True)
class Recipe:
    method: str = "auto"
    search: Any = None  # a name or a configured search; None is the method's paper's
    seed: int = 0
    beliefs: Beliefs = BLEND  # of the method 'auto'

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise CutwiseError(f"Unknown method '{self.method}'. Use one of: {listing(METHODS)}.")
        names = _SEARCHES.get(self.method)
        if names is None and self.search is not None:
            raise CutwiseError(f"The method '{self.method}' has no search. Leave it out, or use svr or network.")
        if names and self.search is None:
            object.__setattr__(self, "search", names[0])
        if names and isinstance(self.search, str) and self.search not in names:
            raise CutwiseError(f"The search for '{self.method}' cannot be '{self.search}'. Use: {listing(names)}.")


@dataclass(frozen=True)
class Surface:
    coding: Coding
    unit: float  # of the output, inside the core
    floor: float | None  # in that unit: a quantity that never changed sign is not predicted to
    core: Blend | Equation | Calibrated

    def __call__(self, settings: np.ndarray, *, with_interval: bool = False) -> np.ndarray:
        """(1, settings): the predictions. With the interval, (3, settings): then its low and high ends."""
        results = self.core.predict(self.coding(settings), with_interval=with_interval)
        results = (results if self.floor is None else np.maximum(results, self.floor)) * self.unit
        return np.array([results[0], results.min(axis=0), results.max(axis=0)]) if with_interval else results


def fit_surface(recipe: Recipe, factors: Sequence[Factor], settings: np.ndarray, values: np.ndarray) -> Surface:
    coding, unit = fit_coding(factors, settings), float(unit_of(values))
    columns, targets = coding(settings), in_units(values, unit)
    # In one order, so that sorting the table changes nothing.
    order = np.lexsort([targets, *columns.T])
    floor = LOWEST_SHARE * float(targets.min()) if targets.min() >= 0 else None
    return Surface(coding, unit, floor, _fit_core(recipe, coding, columns[order], targets[order]))


def _fit_core(
    recipe: Recipe, coding: Coding, columns: np.ndarray, targets: np.ndarray
) -> Blend | Equation | Calibrated:
    if recipe.method in EQUATIONS:
        return fit_equation(recipe.method, coding, columns, targets)
    if np.ptp(targets) < 1e-9 or not len(coding.owners):
        return fit_equation("linear", coding, columns, targets)
    if recipe.method in _SEARCHES:
        return (fit_svr if recipe.method == "svr" else fit_network)(columns, targets, recipe.search, recipe.seed)
    beliefs = recipe.beliefs if recipe.method == "auto" else PLAIN_KRIGING
    return fit_blend(columns, targets, coding.owners, seed=recipe.seed, beliefs=beliefs)
