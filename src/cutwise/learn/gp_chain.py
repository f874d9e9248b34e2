"""The likelihood of a Gaussian process's hyperparameters, and a Metropolis chain on it, in compiled code.

A draw is one vector of hyperparameters. It starts with the seven that all columns share (`TARGET_POWER` to `SQUARES`).
Then come each column's Box-Cox power, each column's weight in the linear term, and each column's inverse squared
length scale.

Of a censored target only a bound is known. The chain also samples its excess: how far the standardised target lies
beyond that bound.

References
----------
Metropolis, Rosenbluth, Rosenbluth, Teller and Teller (1953), Equation of state calculations by fast computing machines.
Tanner and Wong (1987), The calculation of posterior distributions by data augmentation.
Neal (2003), Slice sampling.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cutwise.learn.cholesky import factorise
from cutwise.learn.scaling import box_cox
from cutwise.runtime.compiled import compiled, compiled_loop, exp_of_negative

TARGET_POWER, NOISE, LACK_OF_FIT, LINEAR, QUADRATIC, RBF, SQUARES, SHARED = range(
    8
)  # places in a draw, and their count

CONSTANT_VARIANCE = 1.0
_LEAST_POWER = 1e-9  # a Box-Cox power this small gives the logarithm
_LEAST_NOISE = 1e-10  # relative to the largest variance, so that the covariance can be factorised
_FIRST_COUNTED = 12  # the sweep from which the mean and the variance of the chain are kept
_CROSSING, _WIDENING = -0.5, 1.25  # the correlation of a crossing step's ends, and a factor on its standard deviation
_TRADE_SCALE = 4.0  # of a step in the log of the ratio


def kernel(constant: Any, dot: Any, rbf: Any, squares: Any, linear: Any, quadratic: Any, rbf_variance: Any) -> Any:
    """The covariance, from the weighted dot product of two rows, their RBF correlation and the term of the squares."""
    return constant + dot * (linear + quadratic * dot) + rbf_variance * rbf + squares


# The likelihood compiles the same formulas that prediction applies to arrays, where numba is not loaded.
compiled_kernel, _compiled_box_cox = compiled_loop(kernel), compiled_loop(box_cox)


class LikelihoodData(NamedTuple):
    """The training rows as the likelihood takes them. Positive columns and targets are given as their logs."""

    columns: np.ndarray  # (columns, settings), none constant
    targets: np.ndarray  # for each row
    setting_of: np.ndarray  # for each row
    repeats: np.ndarray  # for each setting
    is_positive: np.ndarray  # for each column, then for the target
    censoring: np.ndarray  # for each row: 1 if the true target is above the given one, -1 if below, and otherwise 0


class Chain(NamedTuple):
    """The arrays of one run of the chain. The run updates `z` and `proposal_scales`, and fills in the last three."""

    directions: np.ndarray  # (directions, hyperparameters)
    z: np.ndarray  # the position along each direction; its prior is standard normal
    proposal_scales: np.ndarray  # for each direction
    traded: np.ndarray  # for two variances that may stand in for each other: the direction and the place of each
    proposals: np.ndarray  # (sweeps, directions + trades), standard normal
    acceptance_draws: np.ndarray  # (sweeps, directions + trades), each -log(u) for a uniform u
    slice_draws: np.ndarray  # (sweeps, slice steps, censored rows, 2), uniform
    draws: np.ndarray  # (sweeps, hyperparameters)
    states: np.ndarray  # (sweeps, directions + censored rows): `z`, then the excesses
    likelihoods: np.ndarray  # the log likelihood after each sweep


class LikelihoodWorkspace(NamedTuple):
    """Buffers for the likelihood. A step changes few Box-Cox powers, so the results of each power are kept."""

    powers: np.ndarray  # the powers that the buffers hold: for each column, then for the target
    products: np.ndarray  # (columns, pairs of settings), with the pairs along the upper triangle
    squared_gaps: np.ndarray  # (columns, pairs of settings)
    square_products: np.ndarray  # (columns, pairs of settings), of each value's square less 1
    sums: np.ndarray  # (3, pairs of settings): the weighted sums of the three arrays above
    means: np.ndarray  # each setting's mean target; then the sum of squares about the means, and the log Jacobian
    values: np.ndarray  # one transformed column, or the whitened unit vector of one setting
    targets: np.ndarray  # the transformed targets, with their excesses
    excesses: np.ndarray  # for each row; 0 unless it is censored
    system: np.ndarray  # the covariance matrix, with the means as a last column


def make_workspace(data: LikelihoodData) -> LikelihoodWorkspace:
    columns, size = data.columns.shape
    pairs, rows = size * (size + 1) // 2, len(data.targets)
    shapes = *[(columns, pairs)] * 3, (3, pairs), size + 2, size, rows, rows, size * (size + 1)
    return LikelihoodWorkspace(np.full(columns + 1, np.nan), *map(np.zeros, shapes))


@compiled
def run_chain(
    chain: Chain,
    position: np.ndarray,
    warm_up: int,
    first_crossing: int,
    data: LikelihoodData,
    work: LikelihoodWorkspace,
) -> None:
    """Take Metropolis-Hastings steps along one direction at a time, from the `position` that `chain.z` gives.

    From the sweep `first_crossing` on, two steps in three tend to cross the mean so far, so that their errors cancel.
    The others are a random walk. A sweep ends with its trades. The data decides only whether a step is accepted, so
    rounding in the data (another unit) does not move the draws.
    """
    proposed, z, scales = np.empty(len(position)), chain.z, chain.proposal_scales
    means, variances = np.zeros(len(z)), np.ones(len(z))
    _constrain(position, chain.draws[0])
    current = log_likelihood(data, chain.draws[0], work)
    for sweep in range(len(chain.draws)):
        draw = chain.draws[sweep]
        for k in range(len(z)):
            normal, crosses = chain.proposals[sweep, k], sweep >= first_crossing and (sweep + k) % 3 > 0
            step, log_ratio = scales[k] * normal, 0.0
            if crosses:
                deviation = _WIDENING * math.sqrt(variances[k])
                old = (z[k] - means[k]) / deviation
                new = _CROSSING * old + math.sqrt(1 - _CROSSING**2) * normal
                step, log_ratio = (new - old) * deviation, (new**2 - old**2) / 2
            for place in range(len(position)):
                proposed[place] = position[place] + step * chain.directions[k, place]
            _constrain(proposed, draw)
            likelihood = log_likelihood(data, draw, work)
            log_ratio -= step * (z[k] + step / 2)
            is_accepted = likelihood - current + log_ratio > -chain.acceptance_draws[sweep, k]
            if is_accepted:
                position, proposed, current = proposed, position, likelihood
                z[k] += step
            if sweep < warm_up and not crosses:
                scales[k] = min(scales[k] * 1.15, 3.0) if is_accepted else scales[k] / 1.1
            if sweep >= _FIRST_COUNTED:
                count, gap = sweep - _FIRST_COUNTED + 1, z[k] - means[k]
                means[k] += gap / count
                variances[k] += (gap * (z[k] - means[k]) - variances[k]) / (count + 1)
        for k in range(len(z), chain.proposals.shape[1]):
            log_ratio = _trade_variance(chain, position, chain.proposals[sweep, k], proposed)
            _constrain(proposed, draw)
            likelihood = log_likelihood(data, draw, work)
            if likelihood - current + log_ratio > -chain.acceptance_draws[sweep, k]:
                for pair in range(2):
                    direction, place = chain.traded[pair, 0], chain.traded[pair, 1]
                    z[direction] += (proposed[place] - position[place]) / chain.directions[direction, place]
                position, proposed, current = proposed, position, likelihood
        _constrain(position, draw)
        if chain.slice_draws.shape[2] and current > -np.inf:
            log_likelihood(data, draw, work)  # the last proposal may have left its own factorisation
            _sample_excesses(data, draw[NOISE], chain.slice_draws[sweep], work)
            _update_targets(data, draw[TARGET_POWER], work)
            current = log_likelihood(data, draw, work)
        state, place = chain.states[sweep], len(z)
        for k in range(len(z)):
            state[k] = z[k]
        for row in range(len(data.targets)):
            if data.censoring[row]:
                state[place] = work.excesses[row]
                place += 1
        chain.likelihoods[sweep] = current


@compiled_loop
def _trade_variance(chain: Chain, position: np.ndarray, normal: float, proposed: np.ndarray) -> float:
    """Propose another ratio of two variances, with the same sum. Return the log of the ratio of the priors.

    Scatter may be either noise or fine detail, and steps in one variance seldom get from one to the other.
    """
    first, second = chain.traded[0, 1], chain.traded[1, 1]
    old = position[first] - position[second]
    new, log_ratio = old + _TRADE_SCALE * normal, 0.0
    for place in range(len(position)):
        proposed[place] = position[place]
    proposed[second] += math.log((1 + math.exp(old)) / (1 + math.exp(new)))
    proposed[first] = proposed[second] + new
    for k in range(2):
        direction, place = chain.traded[k, 0], chain.traded[k, 1]
        step = (proposed[place] - position[place]) / chain.directions[direction, place]
        log_ratio -= step * (chain.z[direction] + step / 2)
    return log_ratio


@compiled_loop
def _sample_excesses(data: LikelihoodData, noise: float, uniforms: np.ndarray, work: LikelihoodWorkspace) -> None:
    """Move each censored target by a slice step on its conditional distribution, which is a truncated normal."""
    size, system, unit = len(data.repeats), work.system, work.values
    for step in range(len(uniforms)):
        place = 0
        for row, setting in enumerate(data.setting_of):
            if not data.censoring[row]:
                continue
            side, share = data.censoring[row], 1 / data.repeats[setting]
            precision, slope = (1 - share) / noise, (work.targets[row] - work.means[setting]) / noise
            for k in range(setting, size):
                unit[k] = share if k == setting else 0.0
            for k in range(setting, size):  # forward substitution: the change of the whitened means with this target
                unit[k] /= system[k * (size + 2)]
                for later in range(k + 1, size):
                    unit[later] -= unit[k] * system[k * (size + 1) + later]
                precision += unit[k] ** 2
                slope += unit[k] * system[k * (size + 1) + size]
            root = math.sqrt(precision)
            score = side * slope / root
            radius = math.sqrt(score**2 - 2 * math.log(1 - uniforms[step, place, 0]))
            lowest = max(-radius, score - work.excesses[row] * root)
            change = (lowest + uniforms[step, place, 1] * (radius - lowest) - score) / root
            work.excesses[row] += change
            work.targets[row] += side * change
            work.means[setting] += side * change * share
            for k in range(setting, size):
                system[k * (size + 1) + size] += side * change * unit[k]
            place += 1


@compiled_loop
def _constrain(position: np.ndarray, draw: np.ndarray) -> None:
    """Turn an unconstrained position into a draw: clip the powers, and take `exp` of the rest."""
    columns, largest = (len(position) - SHARED) // 3, 1.0
    for k in range(len(position)):
        is_power = k == TARGET_POWER or SHARED <= k < SHARED + columns
        draw[k] = min(max(position[k], _LEAST_POWER), 1.0) if is_power else math.exp(position[k])
        if not is_power and k < SHARED + 2 * columns:
            largest = max(largest, draw[k])
    draw[NOISE] += _LEAST_NOISE * largest**2


@compiled_loop
def log_likelihood(data: LikelihoodData, draw: np.ndarray, work: LikelihoodWorkspace) -> float:
    """The log marginal likelihood of the targets under one draw, up to a constant."""
    columns, size = data.columns.shape
    dots, distances, squares = work.sums[0], work.sums[1], work.sums[2]
    if work.powers[columns] != draw[TARGET_POWER]:
        _update_targets(data, draw[TARGET_POWER], work)
    for k in range(len(dots)):
        dots[k] = distances[k] = squares[k] = 0.0
    for column in range(columns):
        if work.powers[column] != draw[SHARED + column]:
            _update_column(data, column, draw[SHARED + column], work)
        weight, inverse_length = draw[SHARED + columns + column], draw[SHARED + 2 * columns + column]
        products, squared_gaps = work.products[column], work.squared_gaps[column]
        for k in range(len(dots)):
            dots[k] += weight * products[k]
        for k in range(len(dots) if draw[RBF] else 0):
            distances[k] += inverse_length * squared_gaps[k]
        square_weight, square_products = weight * draw[SQUARES], work.square_products[column]
        for k in range(len(dots) if square_weight else 0):
            squares[k] += square_weight * square_products[k]
    covariances, linear, quadratic, rbf_variance = dots, draw[LINEAR], draw[QUADRATIC], draw[RBF]
    for k in range(len(dots) if rbf_variance else 0):
        distances[k] = exp_of_negative(-0.5 * distances[k])
    for k in range(len(dots)):
        covariances[k] = compiled_kernel(
            CONSTANT_VARIANCE, dots[k], distances[k], squares[k], linear, quadratic, rbf_variance
        )

    start = 0
    for row in range(size):
        source, out = covariances[start:], work.system[row * (size + 2) :]
        for k in range(size - row):
            out[k] = source[k]
        out[0] += draw[LACK_OF_FIT] + draw[NOISE] / data.repeats[row]
        out[size - row] = work.means[row]
        start += size - row
    if not factorise(work.system, size, size + 1):
        return -np.inf
    repeat_squares, log_jacobian = work.means[-2], work.means[-1]
    total = log_jacobian - (repeat_squares / draw[NOISE] + (len(data.targets) - size) * math.log(draw[NOISE])) / 2
    for row in range(size):
        total -= math.log(work.system[row * (size + 2)]) + work.system[row * (size + 1) + size] ** 2 / 2
    return total


@compiled_loop
def _update_column(data: LikelihoodData, column: int, power: float, work: LikelihoodWorkspace) -> None:
    size, start = data.columns.shape[1], 0
    work.powers[column] = power
    _transform(data.columns[column], data.is_positive[column], power, work.values)
    for first in range(size):
        value, later = work.values[first], work.values[first:size]
        products, squared_gaps = work.products[column, start:], work.squared_gaps[column, start:]
        for k in range(len(later)):
            products[k], squared_gaps[k] = value * later[k], (value - later[k]) ** 2
        square_products = work.square_products[column, start:]
        for k in range(len(later)):
            square_products[k] = (value**2 - 1) * (later[k] ** 2 - 1)
        start += len(later)


@compiled_loop
def _update_targets(data: LikelihoodData, power: float, work: LikelihoodWorkspace) -> None:
    means, values = work.means, work.targets
    work.powers[-1] = power
    for k in range(len(means)):
        means[k] = 0.0
    log_deviation = math.log(_transform(data.targets, data.is_positive[-1], power, values))
    for row, setting in enumerate(data.setting_of):
        if data.censoring[row]:
            values[row] += data.censoring[row] * work.excesses[row]
        else:
            means[-1] += (power - 1) * data.targets[row] - log_deviation
        means[setting] += values[row] / data.repeats[setting]
    for row, setting in enumerate(data.setting_of):
        means[-2] += (values[row] - means[setting]) ** 2


@compiled_loop
def _transform(source: np.ndarray, is_positive: bool, power: float, out: np.ndarray) -> float:
    """Write the standardised Box-Cox transform to `out`. Return the standard deviation that it divided by."""
    count, mean, squares = len(source), 0.0, 0.0
    for k in range(count):
        out[k] = _compiled_box_cox(source[k], power) if is_positive else source[k]
        mean += out[k] / count
    for k in range(count):
        squares += (out[k] - mean) ** 2
    deviation = math.sqrt(squares / count)
    for k in range(count):
        out[k] = (out[k] - mean) / deviation
    return deviation
