"""Cross-validation of a response model. Each fold holds out whole settings, and repeats the whole fit.

Some plans cannot spare a setting: without its centre, a composite plan says nothing about curvature. The runs of such
a setting are held out one at a time, as in the PRESS statistic.

References
----------
Allen (1974), The relationship between variable selection and data augmentation and a method for prediction.
"""

from dataclasses import dataclass

import numpy as np

from cutwise.learn.least_squares import DesignMatrix
from cutwise.learn.validation import Fold, group_folds, is_significant, leave_groups_out, shuffled_groups
from cutwise.response.blocks import fit_trials
from cutwise.response.equations import MOST_PLAN_SETTINGS, EquationMethod, design_of
from cutwise.response.methods import METHODS, FitOptions, unmet_need
from cutwise.response.trials import Factor, Trials, fit_encoding
from cutwise.runtime.parallel import parallel_map

_MOST_PLAN_INPUTS = 30
_MOST_FOLDS = 64  # of a method that is not an equation
# Leverages among the distinct settings. At 1, the other settings say nothing about this one.
_ESSENTIAL, _ESSENTIAL_CENTRE, _ESSENTIAL_SINGLE_CENTRE = 0.99, 0.8, 0.95


@dataclass(frozen=True)
class ValidationScores:
    """The cross-validated scores of one output. Each RMSE, and the width, is in the output's unit."""

    rmse: float
    r2: float | None  # None if the output never varies
    baseline_rmse: float  # of always predicting the mean of the training rows
    linear_rmse: float | None  # None if that method cannot be used
    power_rmse: float | None
    coverage: float  # the share of rows inside their 90 % prediction interval
    width: float  # the mean width of that interval
    has_skill: bool  # whether the error is significantly lower than the baseline's
    rows: int
    settings: int
    folds: int
    held_out_by: str  # "setting", or "run" if the repeats of some setting were held out one at a time
    censored: int  # the number of rows with a result like >30


@dataclass(frozen=True)
class OutputValidation:
    scores: ValidationScores
    held_out: np.ndarray  # (3, measured rows): the predictions and the ends of their intervals; NaN if never held out


def validate_output(options: FitOptions, trials: Trials, output: int, *, jobs: int | None) -> OutputValidation:
    """Cross-validate one output, together with its baselines: the mean, a straight line and a power law.

    A censored row adds to the errors if a prediction is on the wrong side of its bound, but never to the number of
    rows, so it cannot make a model look better.
    """
    rows = trials.measured(output)
    settings, all_values = trials.settings[rows], trials.values[rows, output]
    groups = shuffled_groups(fit_encoding(trials.factors, settings)(settings), options.seed)
    folds, by_run = _folds(options.method, trials, settings, groups)
    baselines = [method for method in ("linear", "power") if not unmet_need(method, trials, output)]
    blocks = np.zeros(len(rows)) if trials.blocks is None else trials.blocks[rows]

    def fit_and_predict(fold: Fold) -> np.ndarray:
        """For each test row: the prediction, the ends of its interval, the mean, and each baseline's prediction."""
        training, testing = rows[fold[0]], rows[fold[1]]
        own = fit_trials(options, trials, output, training).at_trials(trials, testing, with_interval=True)
        others = [
            fit_trials(FitOptions(name), trials, output, training).at_trials(trials, testing) for name in baselines
        ]
        # The mean is that of the row's block, or else a shift between blocks would pass for skill.
        means = np.full(len(testing), all_values[fold[0]].mean())
        for block in np.intersect1d(blocks[fold[0]], blocks[fold[1]]):
            means[blocks[fold[1]] == block] = all_values[fold[0]][blocks[fold[0]] == block].mean()
        return np.vstack([own, means, *others])

    results = np.full((4 + len(baselines), len(rows)), np.nan)
    tested = np.concatenate([testing for _, testing in folds])
    label = f"Validating {trials.output_names[output]}"
    results[:, tested] = np.hstack(parallel_map(label, fit_and_predict, folds, jobs=jobs))
    tested.sort()
    values, sides = all_values[tested], trials.censoring[rows[tested], output]
    predicted, low, high, means, *simpler = results[:, tested]

    def errors_of(predicted: np.ndarray) -> np.ndarray:
        return np.where(sides * (predicted - values) > 0, 0, np.abs(predicted - values))

    def rmse_of(predicted: np.ndarray) -> float:
        return float(np.sqrt(np.sum(errors_of(predicted) ** 2) / np.sum(sides == 0)))

    baseline_rmses = dict(zip(baselines, map(rmse_of, simpler), strict=True))
    # The test uses absolute errors. With squared errors, one large gain would hide many small ones.
    # It counts each setting once, unless the whole plan is validated by run.
    unit_of = tested if by_run.all() else np.unique(groups[tested], return_inverse=True)[1]
    gains = np.bincount(unit_of, errors_of(means) - errors_of(predicted)) / np.bincount(unit_of)
    rmse, deviation, rounding = rmse_of(predicted), rmse_of(values.mean()), 1e-9 * np.abs(values).max()
    varies = deviation > rounding
    is_missed = ((values < low - rounding) & (sides <= 0)) | ((values > high + rounding) & (sides >= 0))
    scores = ValidationScores(
        rmse=rmse,
        r2=1 - (rmse / deviation) ** 2 if varies else None,
        baseline_rmse=rmse_of(means),
        linear_rmse=baseline_rmses.get("linear"),
        power_rmse=baseline_rmses.get("power"),
        coverage=float(np.mean(~is_missed[(sides == 0) | is_missed])),
        width=float(np.mean((high - low)[sides == 0])),
        has_skill=bool(varies and rmse < min(deviation, rmse_of(means)) and is_significant(gains)),
        rows=len(rows),
        settings=int(groups.max()) + 1,
        folds=len(folds),
        held_out_by="run" if by_run.any() else "setting",
        censored=int(np.count_nonzero(trials.censoring[:, output])),
    )
    return OutputValidation(scores, results[:3])


def _folds(method: str, trials: Trials, settings: np.ndarray, groups: np.ndarray) -> tuple[list[Fold], np.ndarray]:
    """The folds, and whether each row is held out without its repeats. `groups` numbers each row's setting."""
    distinct, repeats = settings[np.unique(groups, return_index=True)[1]], np.bincount(groups)
    if len(distinct) > MOST_PLAN_SETTINGS or len(trials.factors) > _MOST_PLAN_INPUTS:
        return leave_groups_out(groups), np.zeros(len(groups), bool)
    is_centre = _is_centre(trials, distinct)
    line, quadratic = EquationMethod("a line"), EquationMethod("a quadratic", is_quadratic=True)
    if isinstance(equation := METHODS[method], EquationMethod):
        own = curved = DesignMatrix(design_of(equation, trials.factors, distinct))
        is_tight = own.rank >= len(distinct) - 1
    else:  # other methods need a line's settings, and the centre. Two-level plans are made for interactions too.
        has_two_levels = all(len(np.unique(column)) <= 2 for column in distinct[~is_centre].T)
        factors = [Factor(factor.header) for factor in trials.factors] if has_two_levels else trials.factors
        own, curved = (DesignMatrix(design_of(terms, factors, distinct)) for terms in (line, quadratic))
        is_tight = has_two_levels and curved.rank >= len(distinct) - 1
    leverages = curved.leverages
    is_essential = is_tight | (own.leverages > _ESSENTIAL) | (is_centre & (leverages > _ESSENTIAL_CENTRE))
    by_run = (is_essential & (repeats > 1))[groups]
    # A single centre run of a rotatable plan cannot be predicted from the others at all, so it is never held out.
    is_kept = is_centre & (repeats == 1) & (leverages > _ESSENTIAL_SINGLE_CENTRE) & (np.median(leverages) < 0.9)

    order = np.lexsort([by_run * np.arange(len(groups)), groups])
    units = np.empty(len(groups), np.int64)
    units[order] = np.cumsum(by_run[order] | (np.diff(groups[order], prepend=-1) != 0)) - 1
    if isinstance(equation, EquationMethod) and (by_run.any() or 2 * own.rank > len(distinct)):
        folds = group_folds(units, 2 * MOST_PLAN_SETTINGS)
    elif by_run.any() or (is_centre & (repeats > np.median(repeats))).any():
        folds = group_folds(units, _MOST_FOLDS)
    else:
        folds = leave_groups_out(groups)
    kept = np.flatnonzero(is_kept[groups])
    folds = [(np.union1d(training, kept), np.setdiff1d(testing, kept)) for training, testing in folds]
    return [fold for fold in folds if len(fold[1])], by_run


def _is_centre(trials: Trials, distinct: np.ndarray) -> np.ndarray:
    """Whether each setting has every numeric input at the middle one of its three or five levels."""
    numeric = [column for factor, column in zip(trials.factors, distinct.T, strict=True) if not factor.categories]
    pairs = [(column, levels) for column in numeric if len(levels := np.unique(column)) > 1]
    middles = [(column == np.median(levels)) & (len(levels) in (3, 5)) for column, levels in pairs]
    return np.all(middles, axis=0) if middles else np.zeros(len(distinct), bool)
