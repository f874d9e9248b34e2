"""The papers' machines, the SVR and the network, with intervals from folds of their own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cutwise.learn.least_squares import Design, Spread
from cutwise.learn.network.model import Network
from cutwise.learn.network.training import Trainer, train_network
from cutwise.learn.svm.regression import SupportRegression, fit_support_regression
from cutwise.learn.validation import group_folds, shuffled_groups
from cutwise.search.protocol import Search

_CALIBRATING_FOLDS = 4


@dataclass(frozen=True)
class Calibrated:
    """A machine that knows no error of its own. Its interval has the shape of a line's."""

    machine: SupportRegression | Network
    spread: Spread

    def predict(self, columns: np.ndarray, *, with_interval: bool) -> np.ndarray:
        predicted = self.machine(columns)
        return self.spread.around(predicted, columns) if with_interval else predicted[None]


def fit_svr(columns: np.ndarray, targets: np.ndarray, search: str | Search, seed: int) -> Calibrated:
    return _calibrated(lambda x, y: fit_support_regression(x, y, search, seed=seed), columns, targets, seed)


def fit_network(columns: np.ndarray, targets: np.ndarray, search: Trainer, seed: int) -> Calibrated:
    return _calibrated(lambda x, y: train_network(x, y, search, seed=seed)[0], columns, targets, seed)


def _calibrated(
    train: Callable[[np.ndarray, np.ndarray], SupportRegression | Network],
    columns: np.ndarray,
    targets: np.ndarray,
    seed: int,
) -> Calibrated:
    groups, design = shuffled_groups(columns, seed), Design(columns)
    errors = np.concatenate([
        train(columns[training], targets[training])(columns[testing]) - targets[testing]
        for training, testing in group_folds(groups, _CALIBRATING_FOLDS)
    ])  # fmt: skip
    # Held-out errors already hold a typical row's leverage.
    deviation = np.sqrt(np.mean(errors**2) / (1 + design.rank / len(targets)))
    return Calibrated(train(columns, targets), design.spread(float(deviation), int(groups.max()), targets))
