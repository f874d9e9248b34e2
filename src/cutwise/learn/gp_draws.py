"""The posterior under each draw of the hyperparameters, in compiled code, for searches that predict few rows."""

import math

import numpy as np

from cutwise.learn.gp_chain import CONSTANT_VARIANCE, LINEAR, QUADRATIC, RBF, SHARED, SQUARES, compiled_kernel
from cutwise.runtime.compiled import compiled, dot, exp_of_negative


@compiled
def predict_draws(
    points: np.ndarray, training: np.ndarray, draws: np.ndarray, weights: np.ndarray, whitening: np.ndarray
) -> np.ndarray:
    """The mean, and one standard deviation below and above it: (draws, rows, 3).

    The first axis of each argument is the draw. `points` (rows, columns) and `training` (columns, settings) are
    standardised. `weights` and `whitening` are those of an exact `Posterior`.
    """
    count, columns, size = training.shape
    results = np.empty((count, points.shape[1], 3))
    dots, distances, squares, whitened = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for index in range(count):
        draw = draws[index]
        linear, quadratic, rbf = draw[LINEAR], draw[QUADRATIC], draw[RBF]
        for row in range(points.shape[1]):
            own_dot = own_squares = 0.0
            for k in range(size):
                dots[k] = distances[k] = squares[k] = whitened[k] = 0.0
            for column in range(columns):
                value, others = points[index, row, column], training[index, column]
                weight, inverse_length = draw[SHARED + columns + column], draw[SHARED + 2 * columns + column]
                for k in range(size):
                    dots[k] += weight * value * others[k]
                    distances[k] += inverse_length * (value - others[k]) ** 2
                square = weight * draw[SQUARES] * (value**2 - 1)
                for k in range(size if square else 0):
                    squares[k] += square * (others[k] ** 2 - 1)
                own_dot, own_squares = own_dot + weight * value**2, own_squares + square * (value**2 - 1)
            for k in range(size):
                correlation = exp_of_negative(-0.5 * distances[k])
                dots[k] = compiled_kernel(CONSTANT_VARIANCE, dots[k], correlation, squares[k], linear, quadratic, rbf)
            variance = compiled_kernel(CONSTANT_VARIANCE, own_dot, 1.0, own_squares, linear, quadratic, rbf)
            for k in range(size):
                factor, share = whitening[index, k], dots[k]
                for later in range(size):
                    whitened[later] += share * factor[later]
            mean, deviation = dot(dots, weights[index]), math.sqrt(max(variance - dot(whitened, whitened), 0.0))
            results[index, row, 0], results[index, row, 1] = mean, mean - deviation
            results[index, row, 2] = mean + deviation
    return results
