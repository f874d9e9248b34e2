"""What a fitted surface says about each input."""

import numpy as np

from cutwise.response.surfaces import Surface
from cutwise.response.trials import Trials

_SOBOL_POINTS = 512
_STEPS = 25
_AVERAGED_TRIALS = 60


def levels_of(trials: Trials, factor: int) -> np.ndarray:
    """Each category, or even steps over the range."""
    tried = trials.settings[:, factor]
    return np.unique(tried if trials.factors[factor].categories else np.linspace(tried.min(), tried.max(), _STEPS))


def variance_shares(surface: Surface, trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """Sobol's indices for each input, alone and with its interactions, the inputs being uniform over their ranges."""
    from scipy import stats

    is_category, count = np.array([bool(factor.categories) for factor in trials.factors]), len(trials.factors)
    low, high = trials.settings.min(axis=0), trials.settings.max(axis=0)

    def predict(shares: np.ndarray) -> np.ndarray:
        settings = low + shares[:count].T * (high - low + is_category)
        return surface(np.where(is_category, np.floor(settings), settings))

    # SciPy fails on a single input, so there is one more, which does nothing.
    indices = stats.sobol_indices(func=predict, n=_SOBOL_POINTS, dists=[stats.uniform()] * (count + 1), rng=0)
    alone = np.clip(indices.first_order[:count], 0, 1)
    return alone, np.clip(indices.total_order[:count], alone, 1)


def main_effect(surface: Surface, trials: Trials, factor: int) -> np.ndarray:
    """At each of the factor's levels, the mean prediction over the other inputs' tried settings."""
    others, levels = np.unique(trials.settings, axis=0), levels_of(trials, factor)
    others = np.random.default_rng(0).permutation(others)[:_AVERAGED_TRIALS]
    settings = np.tile(others, (len(levels), 1))
    settings[:, factor] = np.repeat(levels, len(others))
    return surface(settings).reshape(len(levels), -1).mean(axis=1)


def typical_setting(trials: Trials) -> np.ndarray:
    """Each input's middle value among those tried, or its commonest category."""
    return np.array([
        np.bincount(tried.astype(int)).argmax() if factor.categories else np.sort(tried)[len(tried) // 2]
        for factor, tried in zip(trials.factors, trials.settings.T, strict=True)
    ], np.float64)  # fmt: skip


def surface_over(surface: Surface, trials: Trials, across: int, up: int) -> np.ndarray:
    """(levels up, levels across), the other inputs being typical."""
    x, y = np.meshgrid(levels_of(trials, across), levels_of(trials, up))
    settings = np.tile(typical_setting(trials), (x.size, 1))
    settings[:, across], settings[:, up] = x.ravel(), y.ravel()
    return surface(settings).reshape(x.shape)
