"""Finding results that lie far from what the other trials predict, as 36 does where 3.6 was meant."""

import numpy as np

from cutwise.learn.validation import COVERAGE, t_quantile
from cutwise.response.trials import Trials, fit_encoding

_FAR_IN_HALF_WIDTHS, _FAR_IN_DEVIATIONS = 3.0, 0.75  # of a row's 90 % interval, and of all values
_FEWEST_FREEDOM = 3  # of the pure error, for it to judge a repeat
_REWEIGHTINGS = 25


def far_off(trials: Trials, output: int, held_out: np.ndarray) -> np.ndarray:
    """The places of such results among the measured rows, worst first. `held_out` is from the cross-validation."""
    rows = trials.measured(output)
    settings, values, sides = trials.settings[rows], trials.values[rows, output], trials.censoring[rows, output]
    if values.min() > 0 and np.nanmin(held_out) > 0:  # a tenth of the right value is as far off as ten times it
        values, held_out = np.log(values), np.log(held_out)
    predicted, low, high = held_out
    errors = np.nan_to_num(np.where(sides * (predicted - values) > 0, 0, values - predicted))
    half_widths = np.where(errors > 0, high - predicted, predicted - low) + 1e-9 * np.abs(values).max()
    is_large = (np.abs(errors) > half_widths) & (np.abs(errors) > _FAR_IN_DEVIATIONS * _std_of_others(values))
    if not is_large.any():
        return np.flatnonzero(is_large)
    gaps, pure_half_widths = _against_repeats(settings, values)
    is_far = (np.abs(errors) > _FAR_IN_HALF_WIDTHS * half_widths) | (gaps > _FAR_IN_HALF_WIDTHS * pure_half_widths)
    is_confirmed = gaps < np.abs(errors) / 3
    # A wrong result also spoils the predictions of its neighbours. A robust line tells which of them is at fault.
    is_at_fault = _robust_residuals(fit_encoding(trials.factors, settings)(settings), values) * errors > errors**2 / 2
    places = np.flatnonzero(is_large & is_far & is_at_fault & ~is_confirmed)
    return places[np.argsort(-np.abs(errors[places]))]


def _std_of_others(values: np.ndarray) -> np.ndarray:
    squares, count = (values - values.mean()) ** 2, len(values)
    return np.sqrt(np.maximum(squares.sum() - squares * count / (count - 1), 0) / (count - 1))


def _against_repeats(settings: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distance from the mean of its repeats, and the half-width that the others' pure error gives it.

    Both are NaN where there are too few repeats.
    """
    _, setting_of, repeats = np.unique(settings, axis=0, return_inverse=True, return_counts=True)
    setting_of, freedom = setting_of.ravel(), len(values) - len(repeats) - 1
    residuals = values - (np.bincount(setting_of, values) / repeats)[setting_of]
    inflation = np.where(repeats > 1, repeats / np.maximum(repeats - 1, 1), np.nan)[setting_of]
    variances = np.maximum(residuals @ residuals - inflation * residuals**2, 0) / max(freedom, 1)
    quantile = t_quantile(freedom, (1 + COVERAGE) / 2) if freedom >= _FEWEST_FREEDOM else np.nan
    return inflation * np.abs(residuals), quantile * np.sqrt(inflation * variances)


def _robust_residuals(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The residuals from the line of least absolute deviations, found by reweighted least squares."""
    rows, weights = np.column_stack([np.ones(len(values)), columns]), np.ones(len(values))
    for _ in range(_REWEIGHTINGS):
        residuals = values - rows @ np.linalg.lstsq(rows * weights[:, None], values * weights)[0]
        weights = (np.abs(residuals) + 1e-3 * values.std()) ** -0.5
    return residuals
