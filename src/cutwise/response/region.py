"""Where the trials are, so that a prediction elsewhere is flagged."""

from collections.abc import Sequence

import numpy as np

from cutwise.response.factors import Factor

OUTSIDE = "outside_training"
_ROUNDING = 1e-9
_ELLIPSOID_MARGIN = 1.25  # on the farthest trial's squared Mahalanobis distance
_THINNEST = 0.01  # of a range: collinear inputs may stray this far from their line
_HOLE = 2.0  # in the widest gap between a trial and its nearest neighbour
_MOST_NEIGHBOURS = 3000  # each setting is compared with each of them
_BLOCK_VALUES = 2**20


class Region:
    """Each input's range, the ellipsoid that holds the trials, and the neighbourhood of the trials within it."""

    def __init__(self, factors: Sequence[Factor], settings: np.ndarray) -> None:
        self._is_category = np.array([bool(factor.categories) for factor in factors])
        self._trials = np.unique(settings, axis=0)
        self._levels = [np.unique(column) for column in self._trials.T]
        self._low, self._high = settings.min(axis=0), settings.max(axis=0)
        self._slack = _ROUNDING * np.abs(settings).max(axis=0)
        self._spans = np.where(self._high - self._low > self._slack, self._high - self._low, np.inf)

        numbers = self._scaled(self._trials)[:, ~self._is_category]
        self._centre = numbers.mean(axis=0)
        spread = (numbers - self._centre).T @ (numbers - self._centre) / len(numbers)
        self._inverse = np.linalg.inv(spread + _THINNEST**2 * np.eye(len(spread)))
        self._farthest = _ELLIPSOID_MARGIN * self._from_centre(self._trials).max()
        if len(self._trials) > _MOST_NEIGHBOURS:
            self._trials = np.random.default_rng(0).permutation(self._trials)[:_MOST_NEIGHBOURS]
        self._widest_gap = self._to_trials(self._trials, rank=1).max()

    def flags(self, settings: np.ndarray) -> np.ndarray:
        """(settings, inputs + 1): each input out of its range; last, only their combination is new."""
        alone = (settings < self._low - self._slack) | (settings > self._high + self._slack)
        for column in np.flatnonzero(self._is_category):
            alone[:, column] = ~np.isin(settings[:, column], self._levels[column])
        inside = np.clip(settings, self._low, self._high)
        # Between the levels of a plan is not a hole in it, so each input first moves to its nearest level.
        snapped = np.column_stack(
            [own[np.searchsorted((own[1:] + own[:-1]) / 2, x)] for own, x in zip(self._levels, inside.T, strict=True)]
        )
        together = (self._from_centre(inside) > self._farthest) | (self._to_trials(snapped) > _HOLE * self._widest_gap)
        return np.column_stack([alone, together & ~alone.any(axis=1)])

    def _scaled(self, settings: np.ndarray) -> np.ndarray:
        return (settings - self._low) / self._spans

    def _from_centre(self, settings: np.ndarray) -> np.ndarray:
        offsets = self._scaled(settings)[:, ~self._is_category] - self._centre
        return np.einsum("ij,ij->i", offsets @ self._inverse, offsets)

    def _to_trials(self, settings: np.ndarray, rank: int = 0) -> np.ndarray:
        """The distance to the nearest trial, or with rank 1 to the next. Another category is a whole range away."""
        points, trials = self._placed(settings), self._placed(self._trials)
        blocks = np.array_split(points, 1 + len(points) * len(trials) // _BLOCK_VALUES)
        lengths = (trials**2).sum(axis=1)
        nearest = [np.partition(lengths - 2 * block @ trials.T, rank, axis=1)[:, rank] for block in blocks]
        return np.sqrt(np.maximum(np.concatenate(nearest) + (points**2).sum(axis=1), 0))

    def _placed(self, settings: np.ndarray) -> np.ndarray:
        marks = [(settings[:, [k]] == self._levels[k]) / np.sqrt(2) for k in np.flatnonzero(self._is_category)]
        return np.column_stack([self._scaled(settings)[:, ~self._is_category], *marks])


def warnings_of(factors: Sequence[Factor], flags: np.ndarray) -> list[str]:
    codes = [*(f"{OUTSIDE}:{factor.name}" for factor in factors), OUTSIDE]
    warnings = [""] * len(flags)
    for row, column in np.argwhere(flags).tolist():
        warnings[row] = f"{warnings[row]} {codes[column]}".lstrip()
    return warnings
