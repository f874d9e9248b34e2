"""The region of the trials, outside which a prediction gets a warning."""

from collections.abc import Sequence

import numpy as np

from cutwise.response import expressions as e
from cutwise.response.expressions import Expression
from cutwise.response.trials import Factor

_ELLIPSOID_MARGIN = 1.25  # a factor on the squared Mahalanobis distance of the farthest trial
_THINNEST = 0.01  # collinear inputs may leave their line by this share of their range
_GAP_FACTOR = 2.0  # a factor on the largest distance from a trial to its nearest neighbour
_MOST_NEIGHBOURS, _BLOCK_VALUES = 3000, 2**20
_MOST_SNAPPED = 500  # levels; with more, the nearest level is hardly a move


class TrialRegion:
    """Where the trials are: inside each input's range, inside an ellipsoid around them, and near one of them."""

    def __init__(self, factors: Sequence[Factor], settings: np.ndarray) -> None:
        self._is_category = np.array([bool(factor.categories) for factor in factors])
        self._trials = np.unique(settings, axis=0)
        self._levels = [np.unique(column) for column in self._trials.T]
        self._low, self._high = settings.min(axis=0), settings.max(axis=0)
        self._rounding = 1e-9 * np.abs(settings).max(axis=0)
        self._spans = np.where(self._high - self._low > self._rounding, self._high - self._low, np.inf)

        numbers = self._scaled_numbers(self._trials)
        self._centre = numbers.mean(axis=0)
        covariance = (numbers - self._centre).T @ (numbers - self._centre) / len(numbers)
        self._precision = np.linalg.inv(covariance + _THINNEST**2 * np.eye(len(covariance)))
        self._farthest = _ELLIPSOID_MARGIN * self._squared_mahalanobis(self._trials).max()
        if len(self._trials) > _MOST_NEIGHBOURS:
            self._trials = np.random.default_rng(0).permutation(self._trials)[:_MOST_NEIGHBOURS]
        self._widest_gap = _GAP_FACTOR * self._distance_to_trials(self._trials, rank=1).max()

    def flags(self, settings: np.ndarray) -> np.ndarray:
        """For each setting, whether each input is out of range, and last whether only their combination is new."""
        is_outside = (settings < self._low - self._rounding) | (settings > self._high + self._rounding)
        for k in np.flatnonzero(self._is_category):
            is_outside[:, k] = ~np.isin(settings[:, k], self._levels[k])
        inside = np.clip(settings, self._low, self._high)
        # A value between the levels of a plan is not in a gap, so each input first moves to its nearest level.
        pairs = zip(self._levels, inside.T, strict=True)
        snapped = np.column_stack([levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, x)] for levels, x in pairs])
        is_far = self._squared_mahalanobis(inside) > self._farthest
        is_far |= self._distance_to_trials(snapped) > self._widest_gap
        return np.column_stack([is_outside, is_far & ~is_outside.any(axis=1)])

    def flag_expressions(self, inputs: Sequence[Expression]) -> list[Expression]:
        """The same as `flags`, as expressions that are above 0 where a flag is set."""
        is_outside, numbers, snapped, marks = [], [], [], []
        for k, (value, levels) in enumerate(zip(inputs, self._levels, strict=True)):
            if self._is_category[k]:
                own = [e.equals(value, level) for level in levels]
                is_outside.append(e.row_total("sum", e.side_by_side("Region: categories", own)) < 0.5)
                marks += [mark / np.sqrt(2) for mark in own]
                continue
            low, high, span = self._low[k], self._high[k], self._spans[k]
            is_outside.append((value < low - self._rounding[k]) + (value > high + self._rounding[k]))
            numbers.append((e.apply("min", e.apply("max", value, low), high) - low) * (1 / span))
            if 1 < len(levels) <= _MOST_SNAPPED:
                is_above = e.step("Region: above each gap between levels", value > (levels[1:] + levels[:-1]) / 2)
                snapped.append(e.product(np.diff(levels) / span, is_above))
            else:
                snapped.append(numbers[-1])
        point = e.side_by_side("Region: nearest levels", [*snapped, *marks])
        gaps = e.step(
            "Region: squared distance to each trial", e.squared_distances(point, self._coordinates(self._trials))
        )
        is_far = e.row_total("least", gaps) > self._widest_gap**2
        if numbers:
            offsets = e.side_by_side(
                "Region: offsets", [own - at for own, at in zip(numbers, self._centre, strict=True)]
            )
            axes = e.step(
                "Region: along the ellipsoid's axes", e.product(np.linalg.cholesky(self._precision).T, offsets)
            )
            is_far += e.row_total("squares", axes) > self._farthest
        return [*is_outside, is_far * (e.row_total("sum", e.side_by_side("Region: outside", is_outside)) < 0.5)]

    def _squared_mahalanobis(self, settings: np.ndarray) -> np.ndarray:
        offsets = self._scaled_numbers(settings) - self._centre
        return np.einsum("ij,ij->i", offsets @ self._precision, offsets)

    def _distance_to_trials(self, settings: np.ndarray, rank: int = 0) -> np.ndarray:
        """The distance to the nearest trial, or with rank 1 to the second nearest."""
        points, trials = self._coordinates(settings), self._coordinates(self._trials)
        blocks = np.array_split(points, 1 + len(points) * len(trials) // _BLOCK_VALUES)
        norms = (trials**2).sum(axis=1)
        nearest = [np.partition(norms - 2 * block @ trials.T, rank, axis=1)[:, rank] for block in blocks]
        return np.sqrt(np.maximum(np.concatenate(nearest) + (points**2).sum(axis=1), 0))

    def _coordinates(self, settings: np.ndarray) -> np.ndarray:
        """Coordinates in which two categories are as far apart as the two ends of a range."""
        marks = [(settings[:, [k]] == self._levels[k]) / np.sqrt(2) for k in np.flatnonzero(self._is_category)]
        return np.column_stack([self._scaled_numbers(settings), *marks])

    def _scaled_numbers(self, settings: np.ndarray) -> np.ndarray:
        return ((settings - self._low) / self._spans)[:, ~self._is_category]
