"""Training one machine."""

from itertools import combinations

import numpy as np

from cutwise.errors import CutwiseError, warn
from cutwise.learn.svm.kernels import RBF, Kernel
from cutwise.learn.svm.machine import Machine
from cutwise.learn.svm.matrix import CACHE_BYTES, MAX_ROUGH_C
from cutwise.learn.svm.parts import PartSolver, Rows
from cutwise.runtime.parallel import Workers

TOLERANCE = 1e-3  # libsvm's default
_FINE_TOLERANCE, _MOST_FINE_ROWS = 1e-4, 2500  # so few are solved more exactly than by libsvm, at little cost


def fit_machine(
    rows: np.ndarray,
    outcomes: np.ndarray,
    kernel: Kernel,
    settings: np.ndarray,
    *,
    jobs: int | None = 1,
    cache_bytes: int = CACHE_BYTES,
) -> Machine:
    """`settings` are C, gamma and epsilon. Integer outcomes are classes, and floats are a regression's targets."""
    (C, gamma, epsilon), is_regression = map(float, settings), outcomes.dtype.kind == "f"
    kernel, is_large = kernel._replace(gamma=gamma), len(rows) > _MOST_FINE_ROWS
    tolerance, is_exact = (
        TOLERANCE if is_large else _FINE_TOLERANCE,
        not (is_large and kernel.kind == RBF and C <= MAX_ROUGH_C),
    )
    if is_regression:
        problems = [(np.arange(len(rows)), outcomes)]
    else:
        members = [np.flatnonzero(outcomes == own) for own in np.unique(outcomes)]
        problems = [(np.r_[a, b], np.repeat([1.0, -1.0], [len(a), len(b)])) for a, b in combinations(members, 2)]

    weights, biases, is_solved = np.zeros((len(problems), len(rows))), np.zeros(len(problems)), True
    with Workers(jobs) as workers, np.errstate(all="ignore"):
        solver = PartSolver(kernel, epsilon, workers, cache_bytes, is_exact=is_exact)
        for k, (chosen, targets) in enumerate(problems):
            lower, upper = -C * (is_regression | (targets < 0)), C * (is_regression | (targets > 0))
            own = Rows(rows[chosen], lower, upper, np.zeros(len(chosen)), np.array(targets, np.float64))
            biases[k], is_own_solved = solver.solve(own, tolerance)
            weights[k, chosen], is_solved = own.weights, is_solved and is_own_solved

    if not (np.isfinite(weights).all() and np.isfinite(biases).all()):
        raise CutwiseError("The kernel's values overflow. Scale the inputs, or lower gamma or the degree.")
    if not is_solved:
        warn(f"The SVM at C = {C:.3g}, gamma = {gamma:.3g} stopped short of its optimum.")
    support = weights.any(axis=0)
    return Machine(kernel, rows[support].T, weights[:, support], biases)
