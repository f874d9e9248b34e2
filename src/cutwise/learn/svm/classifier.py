"""The self-tuning SVM classifier, as a scikit-learn estimator."""

import numbers
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cutwise.errors import CutwiseError
from cutwise.learn.scaling import ScalingMethod, fit_scaling
from cutwise.learn.splits import classification_folds
from cutwise.learn.svm.folds import Candidate
from cutwise.learn.svm.kernels import KERNELS, RBF, Kernel
from cutwise.learn.svm.training import fit_machine, make_training_set
from cutwise.learn.svm.tuning import CrossValidatedLoss
from cutwise.runtime.parallel import Workers
from cutwise.search.named import search_for_tuning
from cutwise.search.protocol import Search, run_search

Range = float | tuple[float, float]


class SVMClassifier(ClassifierMixin, BaseEstimator):
    """A one-against-one SVM that scales its inputs and searches for C and gamma by cross-validation.

    Parameters
    ----------
    search : "de", "grid", or a configured search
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
        random_state: int | np.random.RandomState | None = 0,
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
        kernel = self._kernel()
        widest = 1e2 if kernel.kind == RBF else 1.0
        gamma = (1e-3 / rows.shape[1], widest / rows.shape[1]) if self.gamma is None else self.gamma
        box = np.array([_range("C", self.C), _range("gamma", gamma)])

        def settings_at(points: np.ndarray) -> np.ndarray:
            return np.clip(10.0**points, box[:, 0], box[:, 1])  # a fixed value stays exact

        def candidates_at(points: np.ndarray) -> list[Candidate]:
            return [Candidate(kernel._replace(gamma=gamma), C, 0.0) for C, gamma in settings_at(points).tolist()]

        self.scaling_ = fit_scaling(rows, self.scaling)
        folds = classification_folds(self.cv, rows, classes, groups)
        training = make_training_set(self.scaling_(rows), classes, kind=kernel.kind, folds=folds)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        with Workers(self.n_jobs) as workers:
            loss = CrossValidatedLoss(training, candidates_at, workers)
            trail = run_search(search_for_tuning(self.search), loss, np.log10(box), seed=seed)

        [best] = candidates_at(trail.points[[trail.best]])
        self.machine_ = fit_machine(training, best)
        self.C_, self.gamma_, self.best_score_ = (
            best.C,
            best.kernel.gamma,
            1 - float(trail.losses[trail.best]),
        )
        tried = settings_at(trail.points)
        self.history_ = pl.DataFrame(
            {"C": tried[:, 0], "gamma": tried[:, 1], "loss": trail.losses, "dropped": trail.dropped}
        )
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        rows = self._scaled(X)
        return self.classes_[self.machine_.classify(rows)]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """As scikit-learn's SVC: the margin for two classes; else each class's votes, with margins as ties."""
        rows = self._scaled(X)
        votes, margins = self.machine_.tally(rows)
        return margins[:, 1] if len(self.classes_) == 2 else votes + margins / (3 * (np.abs(margins) + 1))

    def _scaled(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "machine_")
        return self.scaling_(validate_data(self, X, dtype=np.float64, reset=False))

    def _kernel(self) -> Kernel:
        if self.kernel not in KERNELS:
            raise CutwiseError(f"Unknown kernel {self.kernel!r}. Use one of: {', '.join(KERNELS)}.")
        if not (isinstance(self.degree, numbers.Integral) and self.degree >= 1 and np.isfinite(self.coef0)):
            raise CutwiseError("The degree must be a whole number from 1 up, and coef0 a finite number.")
        return Kernel(KERNELS.index(self.kernel), 1.0, int(self.degree), float(self.coef0))


def _range(name: str, value: Range) -> tuple[float, float]:
    ends = np.ravel(value)
    if ends.dtype.kind not in "iuf" or len(ends) not in (1, 2) or not 0 < ends[0] <= ends[-1] < np.inf:
        raise CutwiseError(f"{name} must be a positive number or a (low, high) range, not {value!r}.")
    return float(ends[0]), float(ends[-1])
