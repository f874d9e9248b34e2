"""Particle swarm optimisation."""

from dataclasses import dataclass

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.search.protocol import Proposals, without_cutoffs


@dataclass(frozen=True, kw_only=True)
class ParticleSwarm:
    """A swarm that tries `particles * (generations + 1)` points. The defaults are the cutting-force paper's.

    `v = w v + cognitive r1 (own best - x) + social r2 (swarm best - x)`, then `x = x + v`, with r1 and r2
    uniform in [0, 1] for each coordinate. The inertia w falls linearly from `inertia[0]` to `inertia[1]`.
    Each generation the worst particle is put at the swarm's best. `speed_limit` is a fraction of each side
    of the box, and a particle that meets a wall stays on it until it is drawn away.
    """

    particles: int = 250
    generations: int = 350
    cognitive: float = 0.8
    social: float = 1.6
    inertia: tuple[float, float] = (1.0, 0.01)
    speed_limit: float = 0.1

    def __post_init__(self) -> None:
        pulls = (self.cognitive, self.social, *self.inertia)
        if not (self.particles >= 2 and self.generations >= 0 and 0 < self.speed_limit <= 1) or not (
            len(pulls) == 4 and all(0 <= pull <= 4 for pull in pulls)
        ):
            raise CutwiseError(
                "A particle swarm needs at least 2 particles, generations from 0 up, a speed limit in (0, 1], "
                f"and cognitive, social and two inertias in [0, 4], not {self}."
            )

    def propose(self, lower: np.ndarray, upper: np.ndarray, random: np.random.Generator) -> Proposals:
        places = random.uniform(lower, upper, (self.particles, len(lower)))
        own_best, own_losses = places.copy(), (yield without_cutoffs(places)).copy()
        losses, speeds = own_losses, np.zeros_like(places)
        # Whole arrays and work in place: broadcasting along short rows would cost more than a network's loss.
        lower, upper = np.tile(lower, (self.particles, 1)), np.tile(upper, (self.particles, 1))
        fastest, slowest = self.speed_limit * (upper - lower), self.speed_limit * (lower - upper)
        pull, shares = np.empty_like(places), np.empty((2, *places.shape), np.float32)
        factors = np.array([self.cognitive, self.social], np.float32)[:, None, None]
        for inertia in np.linspace(*self.inertia, self.generations):
            leader, worst = own_losses.argmin(), losses.argmax()
            places[worst] = own_best[worst] = own_best[leader]
            own_losses[worst] = own_losses[leader]

            speeds *= inertia
            random.random(dtype=np.float32, out=shares)
            shares *= factors
            for aim, share in zip((own_best, own_best[leader]), shares, strict=True):
                speeds += np.multiply(np.subtract(aim, places, out=pull), share, out=pull)
            np.minimum(np.maximum(speeds, slowest, out=speeds), fastest, out=speeds)
            places = places + speeds
            np.minimum(np.maximum(places, lower, out=places), upper, out=places)

            # No cutoffs: the worst particle is only known from exact losses.
            losses = yield without_cutoffs(places)
            better = losses < own_losses
            own_best[better], own_losses[better] = places[better], losses[better]
