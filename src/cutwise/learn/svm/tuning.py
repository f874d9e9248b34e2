"""The search for an SVM's hyperparameters by cross-validation, followed by training on every row.

With many rows, the search sees only a sample. Its best few candidates are then tried again on larger and larger ones.
Nothing here imports scikit-learn; the estimators of `learn.estimators` only check their input and call this module.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from cutwise.errors import CutwiseError, collecting_warnings
from cutwise.learn.scaling import Scaling, ScalingMethod, fit_scaling
from cutwise.learn.svm.cross_validation import CrossValidatedLoss, SearchHistory, make_folded_data
from cutwise.learn.svm.kernels import CACHE_BYTES, RBF, Kernel
from cutwise.learn.svm.solver import MAX_ROWS
from cutwise.learn.svm.training import SupportVectorMachine, fit_svm
from cutwise.learn.validation import Fold, group_folds, shuffled_groups
from cutwise.runtime.parallel import Workers, count_jobs
from cutwise.search.minimize import search_for_tuning
from cutwise.search.protocol import Search, run_search

Range = float | tuple[float, float]  # a fixed value, or the (low, high) range to search

C_RANGE, EPSILON_RANGE = (0.1, 1e3), (1e-3, 0.5)  # of a regression, for a standardised target
FOLDS = 5
TOO_FEW_FOLDS = "Cross-validation needs at least two folds, and at least two groups if groups are given."
_RBF_KERNEL = Kernel(RBF, gamma=1.0, degree=3, coef0=0.0)
_MAX_CLASSES = 200

# Rows in the sample that the search sees. A regression gets fewer, because its search tries ten times the candidates.
_CLASSIFIER_SAMPLE, _REGRESSION_SAMPLE = 1000, 350
_MAX_UNSAMPLED = 5  # data of up to this many times the sample's size is searched whole
_MAX_TEST_ROWS, _SAMPLE_GROWTH = 10_000, 3
# A sample of over a third of the rows costs as much as the final fit. It is taken only if the best
# C * gamma rose by more than the factor `_STILL_RISING` on the sample before.
_LAST_SHARE, _STILL_RISING = 1 / 3, 2.5
_FIRST_KEPT, _LATER_KEPT = 6, 2  # candidates that go on to the next sample
_MIN_DECADES_APART = 0.3  # between the candidates that are kept
# The optimum shifts as rows are added, so the best candidate climbs by these factors on C, gamma and epsilon.
_MOVES, _MAX_MOVES = np.array([(1, 0.5, 1), (1, 2, 1), (4, 1, 1), (1, 1, 0.3)]), 4
_PENALTY_OF_C = 0.005  # share of the loss per decade of C: of two similar candidates, the lower C trains far faster
# What the best of many candidates may gain by luck: in standard errors, and as shares of the errors and the variance.
_STANDARD_ERRORS, _FEWER_ERRORS, _LEAST_EXPLAINED = 3.0, 0.03, 0.002
_MAX_THREADS = 4  # for the larger samples, where each thread needs its own kernel cache


@dataclass(frozen=True)
class TuningOptions:
    """What to search and how. The fields are explained in `SVMClassifier` and `SVMRegressor`."""

    search: str | Search
    seed: int
    C: Range = C_RANGE
    gamma: Range | None = None
    epsilon: Range = EPSILON_RANGE
    kernel: Kernel = _RBF_KERNEL  # its own gamma is ignored
    scaling: ScalingMethod = "standard"
    jobs: int | None = 1


@dataclass(frozen=True)
class SupportVectorRegression:
    """A support vector regression (SVR) with its scalings. Calling it on (rows, features) predicts the target."""

    input_scaling: Scaling
    target_scaling: Scaling
    machine: SupportVectorMachine

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.target_scaling.inverse(self.machine.decision_values(self.input_scaling(rows))[:, 0])


def fit_svr(rows: np.ndarray, targets: np.ndarray, options: TuningOptions) -> SupportVectorRegression:
    """`tune_regression` with the default folds, and with the same scaling for the rows and the targets."""
    return tune_regression(rows, targets, regression_folds(rows, FOLDS, options.seed), options, options.scaling)[0]


def rehearse() -> None:
    """Run all the SVM's compiled code on a few rows."""
    rows = np.arange(8.0)[:, None]
    fit_svr(rows, rows[:, 0], TuningOptions("de", seed=0))(rows)


def regression_folds(rows: np.ndarray, most: int, seed: int, groups: np.ndarray | None = None) -> list[Fold]:
    """At most `most` shuffled folds. They keep each group together or, without groups, equal rows."""
    if groups is None:
        groups = rows if np.ptp(rows, axis=0).any() else np.arange(len(rows))
    if not (folds := group_folds(shuffled_groups(groups, seed), most)):
        raise CutwiseError(TOO_FEW_FOLDS)
    return folds


def tune_regression(
    rows: np.ndarray, targets: np.ndarray, folds: Sequence[Fold], options: TuningOptions, target_scaling: ScalingMethod
) -> tuple[SupportVectorRegression, SearchHistory]:
    """Scale the targets, and then `tune`."""
    target = fit_scaling(targets[:, None], target_scaling)
    inputs, machine, history = tune(rows, target(targets), folds, options)
    return SupportVectorRegression(inputs, target, machine), history


def tune(
    rows: np.ndarray, outcomes: np.ndarray, folds: Sequence[Fold], options: TuningOptions
) -> tuple[Scaling, SupportVectorMachine, SearchHistory]:
    """Scale the rows, search, and train on every row.

    Integer outcomes are classes, numbered from 0 with none missing; floats are a regression's targets.
    """
    is_regression, kernel, seed = outcomes.dtype.kind == "f", options.kernel, options.seed
    ranges, scaling = _ranges(options, rows.shape[1], is_regression), fit_scaling(rows, options.scaling)
    search = search_for_tuning(options.search, dimensions=len(ranges))
    rows, folds = scaling(rows), _checked_folds(outcomes, folds)
    size = _REGRESSION_SAMPLE if is_regression else _CLASSIFIER_SAMPLE
    is_large = len(rows) > _MAX_UNSAMPLED * size
    sample, own_folds = _first_sample(outcomes, folds, size, seed) if is_large else (slice(None), folds)
    with Workers(options.jobs) as workers:
        loss = CrossValidatedLoss(make_folded_data(rows[sample], outcomes[sample], own_folds, kernel), ranges, workers)
        run_search(search, loss, np.log10(np.maximum(ranges, 1e-300)), seed=seed)
    history = loss.history()
    del loss  # frees the table of distances before the final fit
    if is_large:
        history = _retry_on_more_rows(rows, outcomes, folds, options, ranges, history, size)
    return scaling, fit_svm(rows, outcomes, kernel, history.candidates[history.best], jobs=options.jobs), history


def _ranges(options: TuningOptions, features: int, is_regression: bool) -> np.ndarray:
    """A (low, high) row for C, for gamma and, in a regression, for epsilon."""
    usual_gamma = 1e-3 / features, (1e2 if options.kernel.kind == RBF else 1.0) / features
    gamma = usual_gamma if options.gamma is None else options.gamma
    ranges = [_checked_range("C", options.C), _checked_range("gamma", gamma)]
    return np.array([*ranges, _checked_range("epsilon", options.epsilon)] if is_regression else ranges)


def _checked_range(name: str, value: Range) -> tuple[float, float]:
    ends = np.ravel(value)
    is_numbers = ends.dtype.kind in "iuf" and len(ends) in (1, 2)
    if not is_numbers or not (0 < ends[0] <= ends[-1] < np.inf or (name == "epsilon" and not ends.any())):
        raise CutwiseError(f"{name} must be a positive number or a (low, high) range, not {value!r}.")
    return float(ends[0]), float(ends[-1])


def _checked_folds(outcomes: np.ndarray, folds: Sequence[Fold]) -> list[Fold]:
    """The folds as row indices, after checking that the solver can take the data."""
    if len(outcomes) > MAX_ROWS:
        raise CutwiseError(f"An SVM takes at most {MAX_ROWS:,} rows, not {len(outcomes):,}. Train on a sample.")
    if outcomes.dtype.kind != "f" and outcomes.max() >= _MAX_CLASSES:
        raise CutwiseError(
            f"An SVM takes at most {_MAX_CLASSES} classes, not {outcomes.max() + 1}. Merge some of them."
        )
    every = np.arange(len(outcomes))
    numbered = [(every[training], every[testing]) for training, testing in folds]
    for number, fold in enumerate(numbered, start=1):
        if not all(map(len, fold)):
            raise CutwiseError(f"Fold {number} has no rows to train on, or none to test on. Check `cv`.")
    return numbered


def _first_sample(outcomes: np.ndarray, folds: Sequence[Fold], size: int, seed: int) -> tuple[np.ndarray, list[Fold]]:
    """The rows to search on, and the folds among them."""
    sample = _sample(np.arange(len(outcomes)), outcomes, size, seed)
    sample = np.union1d(sample, [side[0] for fold in folds[:1] for side in fold])  # so that at least one fold is left
    among = [[np.searchsorted(sample, side[np.isin(side, sample)]) for side in fold] for fold in folds]
    return sample, [(training, testing) for training, testing in among if len(training) and len(testing)]


def _retry_on_more_rows(
    rows: np.ndarray,
    outcomes: np.ndarray,
    folds: Sequence[Fold],
    options: TuningOptions,
    ranges: np.ndarray,
    history: SearchHistory,
    size: int,
) -> SearchHistory:
    """Try the best candidates on ever larger samples than `size`, each time from the next fold.

    Each candidate keeps its latest loss, and all but the winner are marked as dropped.
    """
    points, losses, alive = history.candidates, history.losses.copy(), np.flatnonzero(~history.dropped)
    lowest, highest = np.pad(ranges, [(0, 3 - len(ranges)), (0, 0)]).T
    kernel, seed, is_rising = options.kernel, options.seed, True
    with Workers(min(count_jobs(options.jobs), _MAX_THREADS)) as workers:
        for step in count():
            size *= _SAMPLE_GROWTH
            if step > 1 and size > (1 if is_rising else _LAST_SHARE) * len(rows):
                break
            training, testing = folds[step % len(folds)]
            fold = _sample(training, outcomes, size, seed), _sample(testing, outcomes, _MAX_TEST_ROWS, seed)
            alive = np.array(_best_apart(points, losses, alive, _LATER_KEPT if step else _FIRST_KEPT))
            losses[alive], best = _losses(rows, outcomes, fold, kernel, points[alive], workers), -1
            if step and not _beats_constant(losses[alive].min(), outcomes[fold[0]], outcomes[fold[1]]):
                # Luck alone chose these candidates. A smooth one is no worse, and trains many times faster.
                smooth = np.clip(np.minimum(points[alive[0]], (1, 1 / rows.shape[1], np.inf)), lowest, highest)
                alive, points = np.array([len(points)]), np.vstack([points, smooth])
                losses = np.append(losses, _losses(rows, outcomes, fold, kernel, smooth[None], workers))
                break
            before = points[alive[0], :2].prod()
            for _ in range(_MAX_MOVES):
                earlier, best = best, _best_apart(points, losses, alive, 1)[0]
                moves = np.unique(np.clip(points[best] * _MOVES, lowest, highest), axis=0)
                moves = moves[~np.isclose(moves[:, None], points[alive], rtol=0.2, atol=0).all(axis=2).any(axis=1)]
                if best == earlier or not len(moves):
                    break
                alive, points = np.r_[alive, len(points) + np.arange(len(moves))], np.vstack([points, moves])
                losses = np.append(losses, _losses(rows, outcomes, fold, kernel, moves, workers))
            is_rising = points[_best_apart(points, losses, alive, 1)[0], :2].prod() > _STILL_RISING * before
    return SearchHistory(points, losses, np.arange(len(points)) != _best_apart(points, losses, alive, 1)[0])


def _beats_constant(loss: float, known: np.ndarray, truth: np.ndarray) -> bool:
    """Whether a loss on `truth` is clearly under that of always predicting the mean, or the commonest class."""
    if truth.dtype.kind == "f":
        return bool(loss < (1 - _LEAST_EXPLAINED) * np.mean((truth - known.mean()) ** 2))
    errors = truth != np.bincount(known).argmax()
    luck = _STANDARD_ERRORS * errors.std() / np.sqrt(len(errors))
    return bool(loss < errors.mean() - min(luck, _FEWER_ERRORS * errors.mean()))  # the second counts for rare classes


def _losses(
    rows: np.ndarray, outcomes: np.ndarray, fold: Fold, kernel: Kernel, candidates: np.ndarray, workers: Workers
) -> list[float]:
    """Each candidate's error rate, or mean squared error, on one fold."""
    seen, known, new, truth = (values[side] for side in fold for values in (rows, outcomes))

    def loss(candidate: np.ndarray) -> float:
        with collecting_warnings():  # a candidate that does not converge is scored as it is
            machine = fit_svm(seen, known, kernel, candidate, cache_bytes=CACHE_BYTES // _MAX_THREADS)
        if truth.dtype.kind == "f":
            return float(np.mean((machine.decision_values(new)[:, 0] - truth) ** 2))
        return float(np.mean(np.unique(known)[machine.classify(new)] != truth))

    return workers.map(loss, list(candidates))


def _best_apart(points: np.ndarray, losses: np.ndarray, among: np.ndarray, most: int) -> list[int]:
    """The indices of at most `most` of the best candidates, skipping any that is close to a better one."""
    logs, kept = np.log10(points[:, :2]), list[int]()
    for k in among[np.lexsort([logs[among, 0], losses[among] * (1 + _PENALTY_OF_C) ** logs[among, 0]])].tolist():
        if len(kept) < most and all(np.abs(logs[k] - logs[other]).max() >= _MIN_DECADES_APART for other in kept):
            kept.append(k)
    return kept


def _sample(among: np.ndarray, outcomes: np.ndarray, most: int, seed: int) -> np.ndarray:
    """A stratified random sample of the rows `among`, with every class in it."""
    shuffled = np.random.default_rng(seed).permutation(among)
    classes = np.zeros(len(among), int) if outcomes.dtype.kind == "f" else outcomes[shuffled]
    sizes, order = np.bincount(classes), np.argsort(classes, kind="stable")
    shares = (np.arange(len(among)) - np.repeat(np.cumsum(sizes) - sizes, sizes)) / sizes[classes[order]]
    return np.sort(shuffled[order[np.argsort(shares, kind="stable")[:most]]])
