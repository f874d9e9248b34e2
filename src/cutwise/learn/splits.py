"""Folds that keep together what belongs together."""

import numbers
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import check_random_state

from cutwise.errors import CutwiseError
from cutwise.learn.validation import Fold, group_folds, shuffled_groups

RandomState = int | np.random.RandomState | None

_TOO_FEW = "Cross-validation needs at least two folds, and two groups if groups are given."


def draw_seed(random_state: RandomState) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def regression_folds(
    cv: Any, rows: np.ndarray, targets: np.ndarray, groups: ArrayLike | None, *, seed: int
) -> list[Fold]:
    """Folds from what scikit-learn takes as `cv`. A number shuffles, and keeps groups, or else equal rows, together."""
    if not isinstance(cv, numbers.Integral):
        return list(check_cv(cv).split(rows, targets, groups))
    if groups is None:
        groups = rows if np.ptp(rows, axis=0).any() else np.arange(len(rows))
    if not (folds := group_folds(shuffled_groups(np.asarray(groups), seed), int(cv))):
        raise CutwiseError(_TOO_FEW)
    return folds


def classification_folds(cv: Any, rows: np.ndarray, classes: np.ndarray, groups: ArrayLike | None) -> list[Fold]:
    """Folds from what scikit-learn takes as `cv`. A number is lowered if there is too little to split."""
    if not isinstance(cv, numbers.Integral):
        return list(check_cv(cv, classes, classifier=True).split(rows, classes, groups))
    parts = len(rows) if groups is None else len(np.unique(np.asarray(groups)))
    if min(int(cv), parts) < 2:
        raise CutwiseError(_TOO_FEW)
    folds = min(int(cv), parts)
    can_stratify = np.bincount(classes).max() >= folds
    if groups is None:
        splitter = StratifiedKFold if can_stratify else KFold
    else:
        splitter = StratifiedGroupKFold if can_stratify else GroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # it is simply missing from some folds
        return [fold for fold in splitter(folds).split(rows, classes, groups) if len(fold[1])]
