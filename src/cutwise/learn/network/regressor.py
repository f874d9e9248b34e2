"""The network, as a scikit-learn estimator."""

import numbers
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import validate_data

from cutwise.errors import CutwiseError
from cutwise.learn.network.model import Network
from cutwise.learn.network.training import HIDDEN, WEIGHT_LIMIT, Trainer, train_network
from cutwise.learn.rows import new_rows
from cutwise.learn.splits import RandomState, draw_seed


class NetworkRegressor(RegressorMixin, BaseEstimator):
    """One hidden layer of logistic units and a linear output, on data that it scales to [-1, 1].

    Parameters
    ----------
    search : "pso", "ga", "de", "fish", "backprop", a configured search, or a `BackPropagation`
        It minimises the mean squared error over the weights and biases.
    hidden : the number of hidden units
    weight_limit : a search keeps each weight within plus and minus this. A smaller one gives a smoother network.

    Attributes
    ----------
    loss_curve_ : the lowest training error on the scaled target, after each generation or epoch
    loss_ : its last value
    """

    network_: Network
    loss_curve_: np.ndarray

    def __init__(
        self,
        search: Trainer = "pso",
        *,
        hidden: int = HIDDEN,
        weight_limit: float = WEIGHT_LIMIT,
        random_state: RandomState = 0,
    ) -> None:
        self.search = search
        self.hidden = hidden
        self.weight_limit = weight_limit
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """X is (rows, features)."""
        if not (isinstance(self.hidden, numbers.Integral) and self.hidden >= 1 and 0 < self.weight_limit < 1e6):
            raise CutwiseError("A network needs a whole number of hidden units from 1 up, and a positive weight limit.")
        rows, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self.network_, self.loss_curve_ = train_network(
            rows,
            targets.astype(np.float64),
            self.search,
            hidden=int(self.hidden),
            weight_limit=self.weight_limit,
            seed=draw_seed(self.random_state),
        )
        self.loss_ = float(self.loss_curve_[-1])
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        rows = new_rows(self, X, "network_")
        return self.network_(rows)
