"""Each output's error at settings held out, with the whole fit repeated inside each fold."""

from dataclasses import dataclass

import numpy as np

from cutwise.learn.validation import held_out_groups, held_out_predictions, is_beyond_luck, shuffled_groups
from cutwise.response.coding import fit_coding
from cutwise.response.needs import unmet_need
from cutwise.response.surfaces import Recipe, fit_surface
from cutwise.response.trials import Trials


@dataclass(frozen=True)
class Figures:
    """Errors and the width are in the output's unit."""

    rmse: float
    r2: float | None  # None if the output never varies
    baseline_rmse: float  # of the training rows' mean
    linear_rmse: float | None  # None where that method cannot be used
    power_rmse: float | None
    coverage: float
    width: float
    has_skill: bool  # closer than the mean, by more than luck gives
    rows: int
    settings: int
    folds: int


@dataclass(frozen=True)
class Validation:
    figures: Figures
    held_out: np.ndarray  # (3, measured rows): predicted, low, high


def validate_output(recipe: Recipe, trials: Trials, output: int, *, jobs: int | None) -> Validation:
    rows = trials.measured(output)
    settings, values = trials.settings[rows], trials.values[rows, output]
    groups = shuffled_groups(fit_coding(trials.factors, settings)(settings), recipe.seed)
    folds, label = held_out_groups(groups), f"Validating {trials.output_names[output]}"

    def held_out(own: Recipe, jobs: int | None) -> np.ndarray:
        def fit_and_predict(training: np.ndarray, testing: np.ndarray) -> list[np.ndarray]:
            surface = fit_surface(own, trials.factors, settings[training], values[training])
            return list(surface(settings[testing], with_interval=True).T)

        return np.array(held_out_predictions(label, folds, fit_and_predict, jobs=jobs)).T

    def error_of(predicted: np.ndarray) -> float:
        return float(np.sqrt(np.mean((predicted - values) ** 2)))

    def simple_error(method: str) -> float | None:
        return None if unmet_need(method, trials, output) else error_of(held_out(Recipe(method), 1)[0])

    predicted, low, high = results = held_out(recipe, jobs)
    means = np.array(held_out_predictions(label, folds, lambda seen, new: [values[seen].mean()] * len(new)))
    # Sizes of errors, not squares: one large gain would drown the evidence of many small ones.
    gains = np.bincount(groups, np.abs(means - values) - np.abs(predicted - values)) / np.bincount(groups)
    rmse, rounding = error_of(predicted), 1e-9 * np.abs(values).max()
    varies = np.ptp(values) > rounding
    figures = Figures(
        rmse=rmse,
        r2=1 - (rmse / float(values.std())) ** 2 if varies else None,
        baseline_rmse=error_of(means),
        linear_rmse=simple_error("linear"),
        power_rmse=simple_error("power"),
        coverage=float(np.mean((low - rounding <= values) & (values <= high + rounding))),
        width=float(np.mean(high - low)),
        has_skill=bool(varies and rmse < values.std() and is_beyond_luck(gains)),
        rows=len(rows),
        settings=len(gains),
        folds=len(folds),
    )
    return Validation(figures, results)
