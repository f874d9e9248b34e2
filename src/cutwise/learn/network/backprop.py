"""Back-propagation."""

from dataclasses import dataclass

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.learn.network.model import forward, units_of

_FIRST_WEIGHTS = 0.5


@dataclass(frozen=True, kw_only=True)
class BackPropagation:
    """Gradient descent with momentum, on all rows at once. It trains networks, and drives nothing else."""

    epochs: int = 1000
    rate: float = 0.1
    momentum: float = 0.9

    def __post_init__(self) -> None:
        if not (self.epochs >= 1 and 0 < self.rate <= 1 and 0 <= self.momentum < 1):
            raise CutwiseError(f"Back-propagation needs an epoch, a rate in (0, 1] and momentum in [0, 1), not {self}.")

    def train(self, size: int, rows: np.ndarray, targets: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The best `size` weights met, and the lowest loss after each epoch."""
        weights = np.random.default_rng(seed).uniform(-_FIRST_WEIGHTS, _FIRST_WEIGHTS, size)
        # The loss curves more steeply with each hidden unit, and a step past 1 / curvature would diverge.
        rate = min(self.rate, 1 / (1 + len(units_of(weights, rows.shape[1])) / 2))
        best, losses, step = weights, np.full(self.epochs + 1, np.inf), np.zeros(size)
        for epoch in range(self.epochs):
            loss, slope = loss_and_gradient(weights, rows, targets)
            best, losses[epoch + 1] = (weights, loss) if loss < losses[epoch] else (best, losses[epoch])
            step = self.momentum * step - rate * slope
            weights = weights + step
        return best, losses[1:]


def loss_and_gradient(weights: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    hidden, output = forward(weights, rows)
    errors, gradient = output - targets, np.empty_like(weights)
    inner = errors[:, None] * units_of(weights, rows.shape[1])[:, -1] * hidden * (1 - hidden)
    units = units_of(gradient, rows.shape[1])
    units[:, 0], units[:, 1:-1], units[:, -1], gradient[-1] = (
        inner.sum(0),
        inner.T @ rows,
        errors @ hidden,
        errors.sum(),
    )
    return float(errors @ errors) / len(rows), gradient * (2 / len(rows))
