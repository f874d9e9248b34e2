"""The self-tuning SVM regressor, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import validate_data

from cutwise.learn.scaling import ScalingMethod, fit_scaling
from cutwise.learn.splits import RandomState, draw_seed, regression_folds
from cutwise.learn.svm.estimator import Range, TunedSVM
from cutwise.learn.svm.regression import C_RANGE, EPSILON_RANGE, FOLDS
from cutwise.search.protocol import Search


class SVMRegressor(RegressorMixin, TunedSVM):
    """An epsilon-SVR that scales its data and searches for C, gamma and epsilon by cross-validation.

    The parameters are those of `SVMClassifier`, but for these.

    Parameters
    ----------
    C, epsilon : a number to fix, or a (low, high) range to search
        They apply to the standardised target, or to the target as given if `scaling` is None.
    cv : a number of shuffled folds, a splitter, or a list of (train, test) indices
        With a number, equal rows of X stay in one fold, or else the `groups` given to `fit` do.

    Attributes
    ----------
    C_, gamma_, epsilon_ : the best candidate
    history_ : a polars DataFrame of `C`, `gamma`, `epsilon`, `loss` and `dropped`, a row for each candidate
        The loss is the folds' mean squared error, on the scaled target.
    best_score_ : 1 less the lowest loss, which is about R2. The search chose it, so it is not a validation figure.
    """

    def __init__(
        self,
        search: str | Search = "fish",
        *,
        kernel: str = "rbf",
        C: Range = C_RANGE,
        gamma: Range | None = None,
        epsilon: Range = EPSILON_RANGE,
        degree: int = 3,
        coef0: float = 1.0,
        scaling: ScalingMethod = "standard",
        cv: Any = FOLDS,
        n_jobs: int | None = -1,
        random_state: RandomState = 0,
    ) -> None:
        self.search = search
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.epsilon = epsilon
        self.degree = degree
        self.coef0 = coef0
        self.scaling = scaling
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Search, then train on every row. X is (rows, features)."""
        rows, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        check_consistent_length(rows, groups)
        targets, seed = targets.astype(np.float64), draw_seed(self.random_state)
        self.target_scaling_ = fit_scaling(targets[:, None], self.scaling and "standard")
        folds = regression_folds(self.cv, rows, targets, groups, seed=seed)
        self._tune(rows, self.target_scaling_(targets), folds, seed, epsilon=self.epsilon)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        rows = self._scaled(X)
        return self.target_scaling_.undo(self.machine_.decisions(rows)[:, 0])
