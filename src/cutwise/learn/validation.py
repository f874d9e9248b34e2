"""Grouped cross-validation: folds, held-out predictions, a significance test, and intervals from held-out errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cutwise.runtime.parallel import parallel_map

Fold = tuple[np.ndarray, np.ndarray]  # the training rows and the test rows
Prediction = TypeVar("Prediction")

COVERAGE = 0.9  # of every prediction interval
_SIGNIFICANCE_LEVEL = 0.05
_MOST_FOR_LEAVE_ONE_OUT = 16  # groups
_VERY_MANY_GROUPS, _FOLDS_OF_VERY_MANY = 2000, 5
# Degrees of freedom. The errors within a group are strongly correlated, so a group gives only two.
_FREEDOM_PER_GROUP, _PRIOR_FREEDOM = 2, 3


def leave_groups_out(groups: np.ndarray, *, folds_of_many: int = 10) -> list[Fold]:
    """Folds that hold out each group once: alone, or with others if there are many. One group gives no folds."""
    names, numbers = np.unique(groups, return_inverse=True)
    many = folds_of_many if len(names) < _VERY_MANY_GROUPS else _FOLDS_OF_VERY_MANY
    return group_folds(numbers, len(names) if len(names) <= _MOST_FOR_LEAVE_ONE_OUT else many)


def shuffled_groups(keys: np.ndarray, seed: int) -> np.ndarray:
    """Number the distinct values or rows of `keys` at random, so that folds do not follow the pattern of a plan."""
    distinct, numbers = np.unique(keys, axis=0 if keys.ndim > 1 else None, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[numbers.ravel()]


def group_folds(numbers: np.ndarray, most: int) -> list[Fold]:
    """Divide groups that are numbered from 0 into at most `most` folds."""
    count = min(most, numbers.max(initial=-1) + 1)
    tests = (numbers % count == fold for fold in range(count if count > 1 else 0))
    return [(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in tests]


def held_out_predictions(
    label: str,
    folds: Sequence[Fold],
    fit_and_predict: Callable[[np.ndarray, np.ndarray], Sequence[Prediction]],
    *,
    jobs: int | None = 1,
) -> list[Prediction]:
    """Predict each row with a model that was fitted only on the training rows of its fold."""
    predictions: list[Any] = [None] * sum(len(testing) for _, testing in folds)
    results = parallel_map(label, lambda fold: fit_and_predict(*fold), folds, jobs=jobs)
    for (_, testing), result in zip(folds, results, strict=True):
        for row, prediction in zip(testing, result, strict=True):
            predictions[row] = prediction
    return predictions


def t_quantile(degrees_of_freedom: float, probability: float) -> float:
    from scipy.special import stdtrit  # prediction does not need SciPy

    return float(stdtrit(degrees_of_freedom, probability))


def is_significant(gains: np.ndarray) -> bool:
    """Whether the groups' mean gain over a baseline is above 0, by a one-sided t test at the 5 % level."""
    if len(gains) < 2:
        return False
    critical = t_quantile(len(gains) - 1, 1 - _SIGNIFICANCE_LEVEL)
    return bool(gains.mean() > critical * gains.std(ddof=1) / np.sqrt(len(gains)))


@dataclass(frozen=True)
class SqrtInterval:
    """A 90 % interval for a positive quantity whose error grows with its value.

    The interval has a constant half-width after the transform `sqrt(value + shift)`.
    """

    shift: float
    half_width: float = 0.0  # after the transform

    def transform(self, values: np.ndarray | float) -> np.ndarray:
        return np.sqrt(values + self.shift)

    def fit(self, errors: list[np.ndarray], *, prior: float, prior_groups: float) -> "SqrtInterval":
        """Set the half-width from each held-out group's `errors`, taken after the transform."""
        errors = [group for group in errors if len(group)]
        quantile = t_quantile(_PRIOR_FREEDOM + _FREEDOM_PER_GROUP * len(errors), (1 + COVERAGE) / 2)
        return SqrtInterval(self.shift, quantile * shrunk_deviation(errors, prior=prior, prior_groups=prior_groups))


def shrunk_deviation(errors: Sequence[np.ndarray], *, prior: float, prior_groups: float) -> float:
    """The RMS of groups of errors, shrunk towards `prior`, which has the weight of `prior_groups` groups."""
    measured = np.sqrt(np.mean([np.mean(group**2) for group in errors])) if errors else prior
    weight = len(errors) / (len(errors) + prior_groups)
    return float(max(measured, prior / 100) ** weight * prior ** (1 - weight))
