"""The point of a space with the lowest loss among those that meet every limit, for a cheap batched function."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from cutwise.response.optimum.space import Space
from cutwise.search.evolution import DifferentialEvolution
from cutwise.search.protocol import Batch, Scores, run_search

# Settings to a row for each: its loss, then the amount by which it misses each limit.
Score = Callable[[np.ndarray], np.ndarray]

_SCANNED, _MOST_CORNERS, _MOST_LISTED = 512, 1024, 20_000
_GENERATIONS = 40
_MOST_ROUNDS, _MOST_POLISHED_NEIGHBOURS = 8, 12
_ROUGH_STEPS, _MOST_STEPS = 20, 30
_STEP = 1e-4  # for slopes
_CLEARANCE = 1e-6  # the polish stays this far inside a limit, in that limit's spread
_MISSED = 1e3  # above the arcsinh of any number


def scan_points(space: Space, random: np.random.Generator) -> np.ndarray:
    if space.size <= _MOST_LISTED:
        return space.corners(_MOST_LISTED, random)
    return np.vstack([space.corners(_MOST_CORNERS, random), random.random((_SCANNED, len(space.levels)))])


def spreads_of(scores: np.ndarray) -> np.ndarray:
    """A typical size for each column's differences, which its wild values do not set."""
    spreads = []
    for own in scores.T:
        finite = own[np.isfinite(own)]
        sizes = np.abs(finite - np.median(finite)) if len(finite) else finite
        spreads.append(np.median(sizes[sizes > 0]) if sizes.any() else 1.0)
    return np.array(spreads)


def misses_of(excesses: np.ndarray, *losses: np.ndarray) -> np.ndarray:
    """For each row, 0 if it meets every limit. Where a limit or a loss has no value, the miss is vast."""
    excesses = np.column_stack([excesses, *(0 * own for own in losses)])
    return np.nan_to_num(np.maximum(excesses, 0), nan=1e100, posinf=1e100).sum(axis=1)


def seek(score: Score, space: Space, starts: np.ndarray, *, seed: int, is_rough: bool = False) -> np.ndarray:
    """The best point, or the nearest miss. `starts` are points worth a look. A rough search only polishes the best."""
    seeker = _Seeker(score, space, np.vstack([starts, scan_points(space, np.random.default_rng(seed))]))
    if space.size > _MOST_LISTED and is_rough:
        seeker.settle(rounds=1, steps=_ROUGH_STEPS, tolerance=1e-4)
    elif space.size > _MOST_LISTED:
        seeker.evolve(seed)
        seeker.settle(rounds=_MOST_ROUNDS, steps=_MOST_STEPS, tolerance=1e-8)
    return seeker.best


class _Seeker:
    """Keeps the best point that any of its steps has scored."""

    def __init__(self, score: Score, space: Space, points: np.ndarray) -> None:
        self._score, self._space = score, space
        scores = score(space.settings_at(points))
        self._spreads, self._lowest, self.best = spreads_of(scores), np.inf, points[0]
        self._rank(points, scores / self._spreads)

    def evolve(self, seed: int) -> None:
        def objective(batch: Batch) -> Scores:
            return Scores(self._rank(batch.points, self._scores(batch.points)), np.zeros(len(batch.points), bool))

        varying = int(np.sum(self._space.counts > 1))
        search = DifferentialEvolution(
            population=int(np.clip(10 * varying, 20, 80)),
            generations=_GENERATIONS,
            mutation=0.6,
            crossover=0.8,
            first=tuple(self.best),
        )
        run_search(search, objective, self._space.search_box, seed=seed)

    def settle(self, *, rounds: int, steps: int, tolerance: float) -> None:
        """Polish the ranges, and try each other level and each wall, until nothing gains."""
        options = {"maxiter": steps, "ftol": tolerance}
        for _ in range(rounds):
            self._polish(self.best, options)
            if self._lowest >= _MISSED:
                self._polish(self.best, options, for_miss=True)
            before, (neighbours, is_level) = self._lowest, self._neighbours()
            ranks = self._rank(neighbours, self._scores(neighbours))
            # Another level may be better only once the ranges have made room for it.
            for point in neighbours[is_level][np.argsort(ranks[is_level])[:_MOST_POLISHED_NEIGHBOURS]]:
                self._polish(point, options)
            if self._lowest > before - 1e-6:
                return

    def _scores(self, points: np.ndarray) -> np.ndarray:
        return self._score(self._space.settings_at(points)) / self._spreads

    def _rank(self, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """One number for each point: any that meets the limits comes before any that does not."""
        misses = misses_of(scores[:, 1:], scores[:, 0])
        ranks = np.where(misses > 0, _MISSED + np.arcsinh(misses), np.arcsinh(scores[:, 0]))
        if ranks.min() < self._lowest:
            self._lowest, self.best = ranks.min(), np.clip(points[ranks.argmin()], 0, 1)
        return ranks

    def _neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        points, is_level = [], []
        for k, (count, is_range) in enumerate(zip(self._space.counts, self._space.is_range, strict=True)):
            own = min(int(self.best[k] * count), count - 1)
            for mark in [0, 1] if is_range else (np.delete(np.arange(count), own) + 0.5) / count:
                points.append(np.where(np.arange(len(self.best)) == k, mark, self.best))
                is_level.append(not is_range)
        return np.array(points), np.array(is_level)

    def _polish(self, start: np.ndarray, options: dict[str, float], *, for_miss: bool = False) -> None:
        from scipy.optimize import minimize

        free = np.flatnonzero(self._space.is_range)
        steps = _STEP * np.eye(len(start))[free]

        @lru_cache(maxsize=2)
        def local(place: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            """The scores and their slopes, from one batch."""
            point = start.copy()
            point[free] = place
            points = np.clip(np.vstack([point, point + steps, point - steps]), 0, 1)
            scores = self._scores(points)
            self._rank(points, scores)
            scores = misses_of(scores[:, 1:])[:, None] if for_miss else scores
            ahead, behind = np.split(np.nan_to_num(scores[1:], nan=_MISSED), 2)
            widths = np.subtract(*np.split(points[1:], 2)).sum(axis=1)
            return np.nan_to_num(scores[0], nan=_MISSED), (ahead - behind).T / widths

        limits = {
            "type": "ineq",
            "fun": lambda x: -local(tuple(x))[0][1:] - _CLEARANCE,
            "jac": lambda x: -local(tuple(x))[1][1:],
        }
        if len(free):
            minimize(
                lambda x: (local(tuple(x))[0][0], local(tuple(x))[1][0].copy()),
                start[free],
                jac=True,
                method="SLSQP",
                bounds=[(0, 1)] * len(free),
                constraints=[limits] if len(self._spreads) > 1 and not for_miss else [],
                options=options,
            )
