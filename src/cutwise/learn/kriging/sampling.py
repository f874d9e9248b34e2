"""Draws of the settings, each as often as the data and the beliefs make it likely."""

import math

import numpy as np

from cutwise.learn.kriging.blend import SAMPLED_SETTINGS, Blend, as_logs
from cutwise.learn.kriging.draws import BLEND, LOG_POWER, NOISE, SHARED, TARGET_POWER, Beliefs, prior_of
from cutwise.learn.kriging.evidence import Sample, Scratch, log_evidence, make_scratch
from cutwise.runtime.compiled import compiled, compiled_loop

_LATER_SETTINGS, _FEWEST_LATER, _MOST_LATER, _LATER_WORK = (240, 480), 8, 32, 2e10
_FEWEST_SWEEPS, _MOST_SWEEPS, _WORK = 64, 256, 1.5e9  # the work is in multiplications
_FEWEST_DRAWS, _MOST_DRAWS, _KEPT_VALUES = 4, 32, 2e6
_LEAST_NOISE = 1e-10  # of the largest variance, so that the kernel can be factorised


def fit_blend(
    columns: np.ndarray, targets: np.ndarray, owners: np.ndarray, *, seed: int, beliefs: Beliefs = BLEND
) -> Blend:
    """`columns` is (rows, columns), none constant. Positive columns and targets should be near 1 in size."""
    settings, setting_of = np.unique(columns, axis=0, return_inverse=True)
    can_warp, random = np.append(settings.min(axis=0), targets.min()) > 0, np.random.default_rng(seed)
    setting_of, count = setting_of.ravel(), len(settings)
    centre, directions = prior_of(beliefs, owners, can_warp, has_repeats=len(targets) > count)
    z, strides = np.zeros(len(directions)), np.full(len(directions), 1.5)

    def sweep_work(size: int) -> float:
        return len(directions) * size**2 * (size / 6 + len(owners) + 10)

    def walk(size: int, sweeps: int, warm_up: int) -> np.ndarray:
        """The chain goes on, on so many settings. Gives the draws after the warm-up."""
        sample, shape = _sample_of(settings, targets, setting_of, can_warp, random, size), (sweeps, len(directions))
        jumps, luck, chain = random.normal(size=shape), random.exponential(size=shape), np.empty((sweeps, len(centre)))
        _run_chain(
            sample, centre + z @ directions, directions, z, strides, jumps, luck, warm_up, make_scratch(sample), chain
        )
        return chain[warm_up:]

    size = min(count, SAMPLED_SETTINGS)
    sweeps = int(np.clip(_WORK / sweep_work(size), _FEWEST_SWEEPS, _MOST_SWEEPS))
    draws = walk(size, sweeps, sweeps // 4)
    # A large table shows finer structure, and its own noise more exactly, than so few of its settings do.
    for size in _LATER_SETTINGS:
        if 3 * size <= count and (sweeps := min(int(_LATER_WORK / sweep_work(size)), _MOST_LATER)) >= _FEWEST_LATER:
            draws = walk(size, sweeps, sweeps // 2)
    kept = int(np.clip(_KEPT_VALUES / count**2, _FEWEST_DRAWS, _MOST_DRAWS))
    return Blend(settings, targets, setting_of, draws[np.linspace(0, len(draws) - 1, kept).astype(int)])


def _sample_of(
    settings: np.ndarray,
    targets: np.ndarray,
    setting_of: np.ndarray,
    can_warp: np.ndarray,
    random: np.random.Generator,
    most: int,
) -> Sample:
    if len(settings) > most:
        # With the extremes, nothing that varies becomes constant.
        ends = [*settings.argmin(axis=0), *settings.argmax(axis=0), *setting_of[[targets.argmin(), targets.argmax()]]]
        order = np.lexsort([random.random(len(settings)), ~np.isin(np.arange(len(settings)), ends)])
        chosen = np.sort(order[: max(most, len(set(ends)))])
        rows = np.isin(setting_of, chosen)
        settings, targets, setting_of = settings[chosen], targets[rows], np.searchsorted(chosen, setting_of[rows])
    columns, repeats = np.ascontiguousarray(as_logs(settings, can_warp[:-1]).T), np.bincount(setting_of)
    return Sample(columns, as_logs(targets, can_warp[-1]), setting_of.astype(np.int64), repeats * 1.0, can_warp)


@compiled_loop
def _settle(free: np.ndarray, draw: np.ndarray) -> None:
    """Cut the powers, and turn the rest from logs into variances."""
    columns, largest = (len(free) - SHARED) // 3, 1.0
    for k in range(len(free)):
        is_power = k == TARGET_POWER or SHARED <= k < SHARED + columns
        draw[k] = min(max(free[k], LOG_POWER), 1.0) if is_power else math.exp(free[k])
        if not is_power and k < SHARED + 2 * columns:
            largest = max(largest, draw[k])
    draw[NOISE] += _LEAST_NOISE * largest**2


@compiled
def _run_chain(
    sample: Sample,
    free: np.ndarray,
    directions: np.ndarray,
    z: np.ndarray,
    strides: np.ndarray,
    jumps: np.ndarray,
    luck: np.ndarray,
    warm_up: int,
    scratch: Scratch,
    chain: np.ndarray,
) -> None:
    """Metropolis steps along one direction at a time, from `free`, which `z` gives. `chain` gets each sweep's draw.

    The data decides only whether a step is taken, so its rounding, and with it its units, do not move the draws.
    """
    trial = np.empty(len(free))
    _settle(free, chain[0])
    current = log_evidence(sample, chain[0], scratch)
    for sweep in range(len(chain)):
        for k in range(len(directions)):
            step = strides[k] * jumps[sweep, k]
            for place in range(len(free)):
                trial[place] = free[place] + step * directions[k, place]
            _settle(trial, chain[sweep])
            proposed = log_evidence(sample, chain[sweep], scratch)
            is_taken = proposed - current - step * (z[k] + step / 2) > -luck[sweep, k]
            if is_taken:
                free, trial, current = trial, free, proposed
                z[k] += step
            if sweep < warm_up:
                strides[k] = min(strides[k] * 1.15, 3.0) if is_taken else strides[k] / 1.1
        _settle(free, chain[sweep])
