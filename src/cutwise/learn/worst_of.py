"""Bayesian regression of a target that is the highest of several linear members, when no row says which that was.

A Gibbs sampler gives each row to one member. For the other members the row is an upper bound, which enters their
normal posteriors by expectation propagation. The sampler starts with more noise, so that it can leave a bad start.

References
----------
Minka (2001), Expectation propagation for approximate Bayesian inference.
"""

import math
from typing import NamedTuple

import numpy as np

from cutwise.runtime.compiled import compiled, compiled_loop, dot

_SWEEPS = 40
_FIRST_FACTOR, _FIRST_VARIANCE = 30.0, 0.003  # by which the noise is raised in the first sweep


class WorstOf(NamedTuple):
    weights: np.ndarray  # (members, features)
    covariances: np.ndarray  # (members, features, features)
    log_densities: np.ndarray  # of each target, given the other rows


def sample_worst_of(
    features: np.ndarray,
    noise: np.ndarray,
    targets: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray],
    *,
    chains: int,
    seed: int,
) -> WorstOf:
    """The posterior of each member's weights, as one normal distribution over the ends of the chains.

    `features` has the shape (members, rows, features), and the variances `noise` have (members, rows). `prior` has
    the mean and the standard deviation of each feature's weight.
    """
    weights = np.tile(prior[0], (chains, len(features), 1))
    covariances = np.tile(np.diag(prior[1] ** 2), (chains, len(features), 1, 1))
    uniforms, densities = np.random.default_rng(seed).random((chains, _SWEEPS, len(targets))), []
    for own in zip(weights, covariances, uniforms, strict=True):
        densities.append(_run_chain(features, noise, targets, *own))
    gaps = weights - weights.mean(axis=0)
    covariances += gaps[..., None] * gaps[..., None, :]
    return WorstOf(weights.mean(axis=0), covariances.mean(axis=0), np.mean(densities, axis=0))


@compiled
def _run_chain(
    features: np.ndarray,
    noise: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    covariances: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    """Update `weights` and `covariances`, and return each row's log density in the last sweep."""
    members, rows, size = features.shape
    precisions, shifts = np.zeros((members, rows)), np.zeros((members, rows))  # what each row adds to each member
    gains, work, densities = np.empty((members, size)), np.empty((members, 6)), np.empty(rows)
    for sweep in range(len(uniforms)):
        heat = (1 - sweep / (len(uniforms) - 1)) ** 4
        for row in range(rows):
            total, log_below = 0.0, 0.0
            for k in range(members):
                own = features[k, row]
                for j in range(size):
                    gains[k, j] = dot(covariances[k, j], own)
                mean, variance = dot(weights[k], own), dot(gains[k], own)
                # The member's prediction without this row.
                spread = variance / max(1 - variance * precisions[k, row], 1e-9)
                centre = mean + spread * (mean * precisions[k, row] - shifts[k, row])
                error = noise[k, row] * (1 + heat * _FIRST_FACTOR) + heat * _FIRST_VARIANCE
                deviation = math.sqrt(spread + error)
                z = (targets[row] - centre) / deviation
                hazard = _hazard(z)
                total += hazard / deviation  # the odds that this member was the highest
                if not heat:
                    log_below -= z * z / 2 + math.log(hazard * math.sqrt(2 * math.pi)) if z < 6 else 0.0
                share = min(hazard * (hazard + z), 0.9999)
                left = deviation**2 - share * spread
                work[k, 0], work[k, 1], work[k, 2], work[k, 3] = mean, variance, error, total
                work[k, 4], work[k, 5] = share / left, (share * centre - hazard * deviation) / left
            densities[row], highest = log_below + math.log(total), 0
            while highest < members - 1 and work[highest, 3] < uniforms[sweep, row] * total:
                highest += 1
            work[highest, 4], work[highest, 5] = 1 / work[highest, 2], targets[row] / work[highest, 2]
            for k in range(members):
                precision, shift = work[k, 4] - precisions[k, row], work[k, 5] - shifts[k, row]
                precisions[k, row], shifts[k, row] = work[k, 4], work[k, 5]
                scale = 1 / max(1 + precision * work[k, 1], 1e-9)
                _update(
                    weights[k], covariances[k], gains[k], scale * (shift - precision * work[k, 0]), scale * precision
                )
    return densities


@compiled_loop
def _hazard(z: float) -> float:
    """The standard normal density over its distribution function. It is never 0."""
    if z < -20:
        return -z - 1 / z
    z = min(z, 30.0)
    return math.exp(-z * z / 2) * math.sqrt(2 / math.pi) / math.erfc(-z / math.sqrt(2))


@compiled_loop
def _update(weights: np.ndarray, covariance: np.ndarray, gain: np.ndarray, step: float, shrinkage: float) -> None:
    for j in range(len(gain)):
        weights[j] += step * gain[j]
        row, factor = covariance[j], shrinkage * gain[j]
        for k in range(len(gain)):
            row[k] -= factor * gain[k]
