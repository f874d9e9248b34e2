"""How likely the data is under one draw of the settings. `blend.py` predicts with the same model."""

import math
from typing import NamedTuple

import numpy as np

from cutwise.learn.cholesky import factorise
from cutwise.learn.kriging.draws import LINEAR, MISFIT, NOISE, QUADRATIC, SHARED, SMOOTH, TARGET_POWER
from cutwise.runtime.compiled import compiled_loop
from cutwise.runtime.exponentials import exp_of_negative


class Sample(NamedTuple):
    """Rows at distinct settings. What can be warped is given as its logarithm."""

    columns: np.ndarray  # (columns, settings), none constant
    targets: np.ndarray  # for each row
    setting_of: np.ndarray  # for each row
    repeats: np.ndarray  # for each setting
    can_warp: np.ndarray  # for each column, then the target


class Scratch(NamedTuple):
    """A step changes few powers, so what follows from each is kept. Pairs run along the upper triangle."""

    powers: np.ndarray  # those that the rest was computed at: each column's, then the target's
    products: np.ndarray  # (columns, pairs)
    gaps: np.ndarray  # (columns, pairs), squared
    means: np.ndarray  # of each setting's targets; then their squares about those, and the warp's log Jacobian
    values: np.ndarray
    sums: np.ndarray  # (2, pairs)
    system: np.ndarray


def make_scratch(sample: Sample) -> Scratch:
    columns, size = sample.columns.shape
    pairs = size * (size + 1) // 2
    return Scratch(
        np.full(columns + 1, np.nan), np.empty((columns, pairs)), np.empty((columns, pairs)), np.empty(size + 2),
        np.empty(len(sample.targets)), np.empty((2, pairs)), np.empty(size * (size + 1)),
    )  # fmt: skip


@compiled_loop
def _warp(source: np.ndarray, can_warp: bool, power: float, out: np.ndarray) -> float:
    """Box-Cox, then standardise. Returns the log of the Jacobian, but for a constant."""
    count, mean, squares, stretch = len(source), 0.0, 0.0, 0.0
    for k in range(count):
        out[k] = math.expm1(power * source[k]) / power if can_warp else source[k]
        mean += out[k] / count
        stretch += (power - 1) * source[k]
    for k in range(count):
        squares += (out[k] - mean) ** 2
    spread = math.sqrt(squares / count)
    for k in range(count):
        out[k] = (out[k] - mean) / spread
    return stretch - count * math.log(spread)


@compiled_loop
def _place_column(sample: Sample, column: int, power: float, scratch: Scratch) -> None:
    size, start = sample.columns.shape[1], 0
    _warp(sample.columns[column], sample.can_warp[column], power, scratch.values)
    for first in range(size):
        own, later = scratch.values[first], scratch.values[first:size]
        products, gaps = scratch.products[column, start:], scratch.gaps[column, start:]
        for k in range(len(later)):
            products[k], gaps[k] = own * later[k], (own - later[k]) ** 2
        start += len(later)


@compiled_loop
def _place_targets(sample: Sample, power: float, scratch: Scratch) -> None:
    means, values, within = scratch.means, scratch.values, 0.0
    for k in range(len(means)):
        means[k] = 0.0
    means[-1] = _warp(sample.targets, sample.can_warp[-1], power, values)
    for row, setting in enumerate(sample.setting_of):
        means[setting] += values[row] / sample.repeats[setting]
    for row, setting in enumerate(sample.setting_of):
        within += (values[row] - means[setting]) ** 2
    means[-2] = within


@compiled_loop
def log_evidence(sample: Sample, draw: np.ndarray, scratch: Scratch) -> float:
    """The log density of the targets, but for a constant."""
    columns, size = sample.columns.shape
    trend, distance = scratch.sums[0], scratch.sums[1]
    if scratch.powers[columns] != draw[TARGET_POWER]:
        scratch.powers[columns] = draw[TARGET_POWER]
        _place_targets(sample, draw[TARGET_POWER], scratch)
    for k in range(len(trend)):
        trend[k] = distance[k] = 0.0
    for column in range(columns):
        if scratch.powers[column] != draw[SHARED + column]:
            scratch.powers[column] = draw[SHARED + column]
            _place_column(sample, column, draw[SHARED + column], scratch)
        weight, waviness = draw[SHARED + columns + column], draw[SHARED + 2 * columns + column]
        products, gaps = scratch.products[column], scratch.gaps[column]
        for k in range(len(trend)):
            trend[k] += weight * products[k]
        for k in range(len(trend)):
            distance[k] += waviness * gaps[k]
    linear, quadratic, smooth = draw[LINEAR], draw[QUADRATIC], draw[SMOOTH]
    for k in range(len(trend)):
        trend[k] = 1 + trend[k] * (linear + quadratic * trend[k]) + smooth * exp_of_negative(-0.5 * distance[k])

    start = 0
    for row in range(size):
        source, out = trend[start:], scratch.system[row * (size + 2) :]
        for k in range(size - row):
            out[k] = source[k]
        out[0] += draw[MISFIT] + draw[NOISE] / sample.repeats[row]
        out[size - row] = scratch.means[row]
        start += size - row
    if not factorise(scratch.system, size, size + 1):
        return -np.inf
    total = (
        scratch.means[-1] - (scratch.means[-2] / draw[NOISE] + (len(sample.targets) - size) * math.log(draw[NOISE])) / 2
    )
    for row in range(size):
        total -= math.log(scratch.system[row * (size + 2)]) + scratch.system[row * (size + 1) + size] ** 2 / 2
    return total
