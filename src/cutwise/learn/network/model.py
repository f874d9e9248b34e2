"""A network with one hidden layer of logistic units and a linear output."""

from dataclasses import dataclass

import numpy as np

from cutwise.learn.scaling import Scaling


@dataclass(frozen=True)
class Network:
    inputs: Scaling
    target: Scaling
    weights: np.ndarray  # for each hidden unit its bias, a weight for each input and its output weight; then a bias

    def __post_init__(self) -> None:
        if self.weights.ndim != 1 or len(self.weights) % (len(self.inputs.offset) + 2) != 1:
            raise ValueError("the network's weights do not fit its inputs")

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.target.undo(forward(self.weights, self.inputs(rows))[1])


def count_weights(inputs: int, hidden: int) -> int:
    return hidden * (inputs + 2) + 1


def units_of(weights: np.ndarray, inputs: int) -> np.ndarray:
    """A view with a row for each hidden unit."""
    return weights[:-1].reshape(-1, inputs + 2)


def forward(weights: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hidden units' values, and the output."""
    units = units_of(weights, rows.shape[1])
    hidden = 0.5 + 0.5 * np.tanh((rows @ units[:, 1:-1].T + units[:, 0]) / 2)  # the logistic, with no overflow
    return hidden, hidden @ units[:, -1] + weights[-1]
