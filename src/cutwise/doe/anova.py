"""Main effects by least squares. In a balanced plan these are the plain level means and sums of squares."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc


@dataclass(frozen=True)
class Variance:
    """A row of the analysis of variance. F and p are None where no runs are left for the error."""

    degrees_of_freedom: int
    sum_of_squares: float
    contribution_percent: float | None
    f: float | None = None
    p: float | None = None


@dataclass(frozen=True)
class Effect:
    factor: str
    levels: list[float | str]
    means: list[float]
    range: float
    rank: int  # 1 has the widest range
    variance: Variance


@dataclass(frozen=True)
class MainEffects:
    mean: float
    effects: list[Effect]
    error: Variance
    total: Variance


def _marks(places: np.ndarray) -> list[np.ndarray]:
    """For each factor, a column for each level but the last, coded so that the levels' effects sum to 0."""
    return [np.vstack([np.eye(own.max()), -np.ones(own.max())])[own] for own in places.T]


def are_separable(places: np.ndarray) -> bool:
    """Whether the rows tell every level's effect from every other's. `places` is (rows, factors), from 0."""
    terms = 1 + int(places.max(axis=0).sum())
    return (
        terms <= len(places) and np.linalg.matrix_rank(np.hstack([np.ones((len(places), 1)), *_marks(places)])) == terms
    )


def main_effects(levels: dict[str, list[float | str]], places: np.ndarray, values: np.ndarray) -> MainEffects:
    """A factor's sum of squares is what the fit loses without it, so that a missing run favours no factor."""
    blocks, centred = _marks(places), values - values.mean()
    centred = centred * (np.ptp(values) > 1e-12 * np.abs(values).max())
    design = np.hstack([np.ones((len(values), 1)), *blocks])
    inverse = np.linalg.inv(design.T @ design)
    weights = inverse @ (design.T @ centred)
    total, spare = float(centred @ centred), len(values) - design.shape[1]
    unexplained = float(np.sum((centred - design @ weights) ** 2))
    unexplained *= unexplained > 1e-20 * total

    def variance(freedom: int, squares: float, *, is_tested: bool = False) -> Variance:
        f = (squares / freedom) / (unexplained / spare) if is_tested and spare and unexplained else None
        p = None if f is None else float(fdtrc(freedom, spare, f))
        return Variance(freedom, squares, 100 * squares / total if total else None, f, p)

    mean, means, variances = float(values.mean() + weights[0]), [], []
    for own in np.split(np.arange(1, len(weights)), np.cumsum([block.shape[1] for block in blocks])[:-1]):
        means.append(mean + np.append(weights[own], -weights[own].sum()))
        squares = float(weights[own] @ np.linalg.solve(inverse[np.ix_(own, own)], weights[own]))
        variances.append(variance(len(own), squares, is_tested=True))
    ranges = [float(np.ptp(own)) for own in means]
    effects = [
        Effect(name, levels[name], own.tolist(), width, 1 + sum(other > width * (1 + 1e-9) for other in ranges), row)
        for name, own, width, row in zip(levels, means, ranges, variances, strict=True)
    ]
    return MainEffects(mean, effects, variance(spare, unexplained), variance(len(values) - 1, total))
