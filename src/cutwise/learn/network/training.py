"""Training a network on data scaled to [-1, 1]."""

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.learn.network.backprop import BackPropagation
from cutwise.learn.network.losses import population_losses
from cutwise.learn.network.model import Network, count_weights
from cutwise.learn.scaling import fit_scaling
from cutwise.runtime.compiled import read_only
from cutwise.search.evolution import DifferentialEvolution
from cutwise.search.genetic import GeneticAlgorithm
from cutwise.search.named import SEARCHES, choose, search_for_budget
from cutwise.search.particle_swarm import ParticleSwarm
from cutwise.search.protocol import Batch, Scores, Search, search_steps

Trainer = str | Search | BackPropagation

TRAINERS = SEARCHES | {"backprop": BackPropagation}
HIDDEN, WEIGHT_LIMIT = 6, 2.0
_MOST_WEIGHTS = 20_000
_FISH_BUDGET = 10_000  # fish look one point at a time, so each costs more than a particle


def train_network(
    rows: np.ndarray,
    targets: np.ndarray,
    search: Trainer,
    *,
    hidden: int = HIDDEN,
    weight_limit: float = WEIGHT_LIMIT,
    seed: int,
) -> tuple[Network, np.ndarray]:
    """The network, and the lowest mean squared error on the scaled targets after each batch or epoch."""
    size = count_weights(rows.shape[1], hidden)
    if size > _MOST_WEIGHTS:
        raise CutwiseError(f"A network takes at most {_MOST_WEIGHTS:,} weights, not {size:,}. Use fewer hidden units.")
    inputs, target = fit_scaling(rows, "symmetric"), fit_scaling(targets[:, None], "symmetric")
    rows, targets = read_only(inputs(rows)), read_only(target(targets))
    trainer = _trainer(search, size)
    if isinstance(trainer, BackPropagation):
        weights, losses = trainer.train(size, rows, targets, seed)
        return Network(inputs, target, weights), losses

    def objective(batch: Batch) -> Scores:
        return Scores(population_losses(read_only(batch.points), rows, targets), np.zeros(len(batch.points), bool))

    weights, lowest = np.zeros(size), [np.inf]
    for points, scores in search_steps(
        trainer, objective, np.tile([-weight_limit, weight_limit], (size, 1)).astype(np.float64), seed=seed,
        budget=_FISH_BUDGET if search == "fish" else None,
    ):  # fmt: skip
        if scores.losses[best := scores.losses.argmin()] < lowest[-1]:
            weights = points[best].copy()
        lowest.append(min(scores.losses[best], lowest[-1]))
    return Network(inputs, target, weights), np.array(lowest[1:])


def name_of(search: Trainer | None) -> str | None:
    """None for a search that is not one of ours."""
    return search if isinstance(search, str) else {kind: name for name, kind in TRAINERS.items()}.get(type(search))


def _trainer(search: Trainer, size: int) -> Search | BackPropagation:
    if isinstance(search, BackPropagation):
        return search
    by_name: dict[str, Search | BackPropagation] = {
        "pso": ParticleSwarm(),
        "ga": GeneticAlgorithm(),
        "backprop": BackPropagation(),
        "de": DifferentialEvolution(population=100, generations=875, mutation=0.4, crossover=0.9),
        "fish": search_for_budget("fish", budget=_FISH_BUDGET, dimensions=size),
    }
    return choose(search, by_name)
