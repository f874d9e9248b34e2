"""Validation that holds groups out, with everything learned inside each fold."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy import stats

from cutwise.learn.splits import Fold
from cutwise.runtime import progress

Prediction = TypeVar("Prediction")

_CHANCE = 0.05


def held_out_predictions(
    label: str,
    folds: Sequence[Fold],
    fit_and_predict: Callable[[np.ndarray, np.ndarray], Sequence[Prediction]],
) -> list[Prediction]:
    """Each row's prediction by a model that was given only its fold's training rows."""
    predictions: list[Any] = [None] * sum(len(testing) for _, testing in folds)
    advance = progress.stage(label, len(folds))
    for training, testing in folds:
        for row, prediction in zip(testing, fit_and_predict(training, testing), strict=True):
            predictions[row] = prediction
        advance()
    return predictions


def is_beyond_luck(gains: np.ndarray) -> bool:
    """Whether the groups' gains over a baseline are above 0, by a one-sided t test at 5 %."""
    margin = stats.t.ppf(1 - _CHANCE, len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > margin)
