"""Several goals: the boxes in which a further run would add hypervolume.

References
----------
Emmerich, Giannakoglou and Naujoks (2006), Single- and multiobjective evolutionary optimization assisted by Gaussian
random field metamodels.
"""

from collections.abc import Sequence

import numpy as np

from cutwise.response.search import non_dominated

_MARGIN = 0.1  # the hypervolume counts up to this share of each goal's range beyond the worst value on the front
_BLOCK_VALUES = 2**18


class OpenRegion:
    """The losses that no row of `front` beats, as disjoint boxes. `expected` has losses that may yet be reached."""

    def __init__(self, front: np.ndarray, expected: np.ndarray, scales: np.ndarray) -> None:
        reached = np.vstack([front, expected])
        reached = reached[non_dominated(np.round(reached / scales, 3))]  # a tiny gain does not stretch the front
        spans = np.ptp(reached, axis=0)
        reference = reached.max(axis=0) + _MARGIN * np.where(spans > 0.01 * scales, spans, scales)
        lows, highs = np.full((1, len(reference)), -np.inf), reference[None]
        for point in front[non_dominated(front)]:
            is_cut = (point < highs).all(axis=1)
            low, high, pieces = lows[is_cut], highs[is_cut], [(lows[~is_cut], highs[~is_cut])]
            for goal, value in enumerate(point):
                is_below = low[:, goal] < value
                pieces.append((low[is_below], np.where(np.arange(len(point)) == goal, value, high[is_below])))
                low[:, goal] = np.maximum(low[:, goal], value)
            lows, highs = map(np.vstack, zip(*pieces, strict=True))
        sides = [np.unique(ends, return_inverse=True) for ends in np.vstack([lows, highs]).T]
        self.edges = [edges[1:] for edges, _ in sides]  # for each goal, the finite ends of the boxes, in order
        self._ends = [np.split(places, 2) for _, places in sides]

    def gain(self, shortfalls: Sequence[np.ndarray]) -> np.ndarray:
        """The expected hypervolume improvement of each setting, whose goals are taken to be independent.

        For each goal, `shortfalls` has E[max(edge - loss, 0)], of shape (edges, settings).
        """
        padded, total = [np.vstack([0 * own[:1], own]) for own in shortfalls], np.zeros(shortfalls[0].shape[1])
        block = max(1, _BLOCK_VALUES // len(total))
        for start in range(0, len(self._ends[0][0]), block):
            boxes = slice(start, start + block)
            sides = [own[high[boxes]] - own[low[boxes]] for own, (low, high) in zip(padded, self._ends, strict=True)]
            total += np.prod(sides, axis=0).sum(axis=0)
        return np.maximum(total, 0)
