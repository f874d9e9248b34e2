"""An RBF regression for callers that do without scikit-learn."""

from dataclasses import dataclass

import numpy as np

from cutwise.learn.scaling import Scaling, ScalingMethod, fit_scaling
from cutwise.learn.svm.kernels import RBF, Kernel
from cutwise.learn.svm.machine import Machine
from cutwise.learn.svm.tuning import gamma_range, tune
from cutwise.learn.validation import group_folds, shuffled_groups
from cutwise.search.protocol import Search

C_RANGE, EPSILON_RANGE = (0.1, 1e3), (1e-3, 0.5)  # for a standardised target
FOLDS = 5


@dataclass(frozen=True)
class SupportRegression:
    inputs: Scaling
    target: Scaling
    machine: Machine

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.target.undo(self.machine.decisions(self.inputs(rows))[:, 0])


def fit_support_regression(
    rows: np.ndarray,
    targets: np.ndarray,
    search: str | Search,
    *,
    seed: int,
    scaling: ScalingMethod = "standard",
    ranges: tuple[tuple[float, float], ...] = (),
) -> SupportRegression:
    """`ranges` are those of C and gamma."""
    inputs, target = fit_scaling(rows, scaling), fit_scaling(targets[:, None], scaling)
    folds = group_folds(shuffled_groups(rows, seed), FOLDS)
    box = np.array([*(ranges or (C_RANGE, gamma_range(RBF, rows.shape[1]))), EPSILON_RANGE])
    machine, _ = tune(inputs(rows), target(targets), folds, Kernel(RBF, 1.0, 3, 0.0), box, search, seed=seed, jobs=1)
    return SupportRegression(inputs, target, machine)
