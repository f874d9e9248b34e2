"""An output that is the worst of members which share their load, such as the highest stress in a redundant truss.

Each input is taken to size one member. On logarithms, that member's result is linear: it improves with its own size,
and changes less with the others. The model is used only where it predicts the runs better than a smooth one does.
"""

from dataclasses import dataclass, replace

import numpy as np

from cutwise.doe.history import RunHistory
from cutwise.doe.members import limited_side, positive_inputs
from cutwise.doe.region import Region
from cutwise.learn.worst_of import WorstOf, sample_worst_of
from cutwise.response.members import MOST_RUNS

_FEWEST_INPUTS, _MOST_INPUTS = 3, 30
_STEEPEST = 3  # the exponent of a member's own size: 1 for an area, 2 for a plate's thickness, 3 for a diameter
# The prior on logarithms, in units of that exponent:
_BELOW_WORST, _LEVEL_DEVIATION, _SLOPE_DEVIATION = 0.5, 0.5, 0.4
_EXACT, _LINEAR_MISFIT, _SQUARE_MISFIT = 1e-3, 0.01, 0.1  # the error at the centre, and its growth with the distance


@dataclass(frozen=True)
class SizedMembers:
    inputs: list[int]
    centre: np.ndarray  # the values of those inputs around which the members are linear
    spans: np.ndarray
    exponent: float  # negative if the worst member is the lowest
    level: float  # the output near the centre
    rows: np.ndarray  # the runs that it is fitted to
    posterior: WorstOf | None = None

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        """The prediction, and one standard deviation below and above it: (3, members, settings)."""
        assert self.posterior
        features, noise = self.features(settings)
        means = (features @ self.posterior.weights[..., None])[..., 0]
        deviations = np.sqrt(np.maximum(np.vecdot(features @ self.posterior.covariances, features), 0) + noise)
        logs = self.exponent * means + abs(self.exponent) * np.multiply.outer([0, -1, 1], deviations)
        return self.level * np.exp(logs.clip(-100, 100))

    def features(self, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each member and setting: 1, its own size and all sizes, and the variance of the linear model's error."""
        sizes = settings[:, self.inputs].clip(1e-3 * self.centre)
        # A thin member takes little load from the others, however much thinner it gets.
        own, others = np.log(sizes / self.centre).T, np.log((sizes + self.spans) / (self.centre + self.spans))
        features = np.ones((*own.shape, len(own) + 2))
        features[..., 1], features[..., 2:] = own, others
        squares = (others**2).sum(axis=1)
        curvature = _SQUARE_MISFIT**2 * (squares**2 / len(own) + own**4 / 4)
        return features, _EXACT**2 + _LINEAR_MISFIT**2 * squares + curvature

    @property
    def log_densities(self) -> np.ndarray:
        """Of the output's logarithm in each of the `rows`, given the other rows."""
        assert self.posterior
        return self.posterior.log_densities - np.log(abs(self.exponent))


def fit_sized_members(
    history: RunHistory, region: Region, header: str, *, chains: int, seed: int
) -> SizedMembers | None:
    """None means that the output cannot be of this kind."""
    rows, side = region.rows[history.is_solved[region.rows]][:MOST_RUNS], limited_side(history, header)
    inputs, varied = positive_inputs(history, rows), np.count_nonzero(np.ptp(history.settings[rows], axis=0))
    if not (side and len(region.centres) == 1 and _FEWEST_INPUTS <= len(inputs) == varied <= _MOST_INPUTS):
        return None
    sizes, values = history.settings[rows][:, inputs], history.values_of(header)[rows]
    # If all sizes grow by one factor, every member improves by the same power of it.
    slopes = np.linalg.lstsq(np.c_[np.log(sizes), np.ones(len(rows))], np.log(values))[0][:-1]
    exponent = side * float(np.clip(np.round(-side * slopes.sum()), 1, _STEEPEST))
    spans = np.ptp(history.settings[:, inputs], axis=0)
    members = SizedMembers(inputs, region.centres[0, inputs], spans, exponent, values[0], rows)
    means = np.r_[-_BELOW_WORST, -1, np.zeros(len(inputs))]
    prior = means, np.r_[_LEVEL_DEVIATION, np.full(len(inputs) + 1, _SLOPE_DEVIATION)]
    targets = np.log(values / values[0]) / exponent
    posterior = sample_worst_of(*members.features(history.settings[rows]), targets, prior, chains=chains, seed=seed)
    return replace(members, posterior=posterior)
