"""What the self-tuning classifier and regressor share."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from cutwise.errors import CutwiseError
from cutwise.learn.rows import new_rows
from cutwise.learn.scaling import ScalingMethod, fit_scaling
from cutwise.learn.svm.kernels import KERNELS, Kernel
from cutwise.learn.svm.tuning import gamma_range, tune
from cutwise.learn.validation import Fold
from cutwise.search.protocol import Search

Range = float | tuple[float, float]


class TunedSVM(BaseEstimator):
    search: str | Search
    kernel: str
    C: Range
    gamma: Range | None
    degree: int
    coef0: float
    scaling: ScalingMethod
    cv: Any
    n_jobs: int | None

    def _tune(self, rows: np.ndarray, outcomes: np.ndarray, folds: Sequence[Fold], seed: int, **more: Range) -> None:
        """Scale, search and train. Each setting searched is left under its name, with an underscore."""
        kernel = self._kernel()
        gamma = gamma_range(kernel.kind, rows.shape[1]) if self.gamma is None else self.gamma
        ranges = {"C": self.C, "gamma": gamma, **more}
        box = np.array([_range(*named) for named in ranges.items()])
        self.scaling_ = fit_scaling(rows, self.scaling)
        self.machine_, trail = tune(
            self.scaling_(rows), outcomes, folds, kernel, box, self.search, seed=seed, jobs=self.n_jobs
        )
        tried = dict(zip(ranges, trail.points.T, strict=False))
        for name, values in tried.items():
            setattr(self, f"{name}_", float(values[trail.best]))
        self.best_score_ = 1 - float(trail.losses[trail.best])
        self.history_ = pl.DataFrame(tried | {"loss": trail.losses, "dropped": trail.dropped})

    def _scaled(self, X: ArrayLike) -> np.ndarray:
        rows = new_rows(self, X, "machine_")
        return self.scaling_(rows)

    def _kernel(self) -> Kernel:
        if self.kernel not in KERNELS:
            raise CutwiseError(f"Unknown kernel {self.kernel!r}. Use one of: {', '.join(KERNELS)}.")
        if not (isinstance(self.degree, numbers.Integral) and self.degree >= 1 and np.isfinite(self.coef0)):
            raise CutwiseError("The degree must be a whole number from 1 up, and coef0 a finite number.")
        return Kernel(KERNELS.index(self.kernel), 1.0, int(self.degree), float(self.coef0))


def _range(name: str, value: Range) -> tuple[float, float]:
    ends = np.ravel(value)
    is_numbers = ends.dtype.kind in "iuf" and len(ends) in (1, 2)
    if not is_numbers or not (0 < ends[0] <= ends[-1] < np.inf or (name == "epsilon" and not ends.any())):
        raise CutwiseError(f"{name} must be a positive number or a (low, high) range, not {value!r}.")
    return float(ends[0]), float(ends[-1])
