"""The mean squared error of a whole population of networks, in one compiled call."""

import numpy as np

from cutwise.runtime.compiled import compiled
from cutwise.runtime.exponentials import rough_exp
from cutwise.runtime.instructions import larger

_BLOCK = 256  # networks whose values stay in the nearest cache


@compiled
def population_losses(population: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`population` has a row of weights for each network. Loops run across the networks, in single precision."""
    size, inputs = population.shape[1], rows.shape[1]
    losses = np.zeros(len(population))
    weights = np.zeros((size, _BLOCK), np.float32)
    total, output = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    for first in range(0, len(population), _BLOCK):
        count = min(_BLOCK, len(population) - first)
        width = (count + 31) // 32 * 32  # no slow scalar tail
        for k in range(count):
            for weight in range(size):
                weights[weight, k] = population[first + k, weight]
        for row in range(len(rows)):
            target = np.float32(targets[row])
            for k in range(width):
                output[k] = weights[size - 1, k] - target
            for unit in range(0, size - 1, inputs + 2):
                for k in range(width):
                    total[k] = weights[unit, k]
                for column in range(inputs):
                    value = np.float32(rows[row, column])
                    for k in range(width):
                        total[k] += value * weights[unit + 1 + column, k]
                for k in range(width):
                    decay = rough_exp(-larger(total[k], np.float32(-60)))
                    output[k] += weights[unit + 1 + inputs, k] / (np.float32(1) + decay)
            for k in range(count):
                losses[first + k] += output[k] * output[k]
    for k in range(len(losses)):
        losses[k] /= len(rows)
    return losses
