"""The self-tuning SVM classifier, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from cutwise.errors import CutwiseError
from cutwise.learn.scaling import ScalingMethod
from cutwise.learn.splits import RandomState, classification_folds, draw_seed
from cutwise.learn.svm.estimator import Range, TunedSVM
from cutwise.search.protocol import Search


class SVMClassifier(ClassifierMixin, TunedSVM):
    """A one-against-one SVM that scales its inputs and searches for C and gamma by cross-validation.

    Parameters
    ----------
    search : "de", "fish", "pso", "ga", "grid", or a configured search
        It moves in (log10 C, log10 gamma).
    kernel : "rbf", "poly" or "sigmoid"
        `exp(-gamma |x - z|^2)`, `(gamma x.z + coef0)^degree` or `tanh(gamma x.z + coef0)`.
    C, gamma : a number to fix, or a (low, high) range to search
        Gamma applies to the scaled inputs. By default its range is 1e-3 to 1e2 for RBF and 1e-3 to 1
        for the others, over the number of features.
    scaling : "standard", "minmax" or None
    cv : a number of stratified folds, a splitter, or a list of (train, test) indices
        With a number, `groups` given to `fit` are kept whole.
    n_jobs : threads, or -1 for all cores. It never changes a result.

    Attributes
    ----------
    C_, gamma_ : the best candidate
    best_score_ : its mean fold accuracy. The search chose it, so it is not a validation figure.
    history_ : a polars DataFrame of `C`, `gamma`, `loss` and `dropped`, a row for each candidate
        A dropped candidate was left once it could not win; its loss is a lower bound.
    """

    def __init__(
        self,
        search: str | Search = "de",
        *,
        kernel: str = "rbf",
        C: Range = (1e-2, 1e5),
        gamma: Range | None = None,
        degree: int = 3,
        coef0: float = 0.0,
        scaling: ScalingMethod = "standard",
        cv: Any = 4,
        n_jobs: int | None = -1,
        random_state: RandomState = 0,
    ) -> None:
        self.search = search
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.scaling = scaling
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Search, then train on every row. X is (rows, features); `groups` names each row's tool."""
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        check_consistent_length(rows, groups)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise CutwiseError(f"Every row is of one class, {self.classes_[0]}. A classifier needs two or more.")
        self._tune(rows, classes, classification_folds(self.cv, rows, classes, groups), draw_seed(self.random_state))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class that `decision_function` puts first, as scikit-learn's SVC does with `break_ties=True`."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """As scikit-learn's SVC: the margin for two classes; else each class's votes, with margins as ties."""
        rows = self._scaled(X)
        votes, margins = self.machine_.tally(rows)
        return margins[:, 1] if len(self.classes_) == 2 else votes + margins / (3 * (np.abs(margins) + 1))
