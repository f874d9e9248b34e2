"""A fitted response model: its predictions, its warnings about extrapolation, and the effect of each input.

`ResponseModel` and the `cutwise response` commands both call this module, which does not import scikit-learn.

References
----------
Sobol' (2001), Global sensitivity indices for nonlinear mathematical models and their Monte Carlo estimates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.tables import infer_type
from cutwise.learn.gp_sampling import SampledGaussianProcess
from cutwise.learn.network import search_name
from cutwise.learn.validation import COVERAGE
from cutwise.response import expressions as e
from cutwise.response.blocks import check_blocks, fit_trials
from cutwise.response.equation_text import EquationText
from cutwise.response.expressions import Expression
from cutwise.response.failures import FailureModel
from cutwise.response.far_off import far_off
from cutwise.response.methods import METHODS, FitOptions, Surface, check_needs, unmet_need
from cutwise.response.region import TrialRegion
from cutwise.response.trials import PREDICTION_SUFFIXES, Cells, Trials
from cutwise.response.validation import OutputValidation, ValidationScores, validate_output
from cutwise.runtime.parallel import parallel_map, single_threaded_blas
from cutwise.units import join_header, split_header

OUTSIDE, MAY_FAIL = "outside_training", "may_fail"  # the codes of the warnings
_SOBOL_POINTS, _AVERAGED_SETTINGS = 512, 60


@dataclass(frozen=True)
class FittedResponse:
    """A surface for each output, with the trials that it was fitted on."""

    trials: Trials
    method: str
    search: str | None
    seed: int
    surfaces: list[Surface]
    validation: list[OutputValidation]  # for each output; empty until `validated` is called

    def __post_init__(self) -> None:
        if len(self.surfaces) != len(self.trials.outputs) or len(self.validation) not in (0, len(self.surfaces)):
            raise ValueError("the model's parts do not match its outputs")
        if self.method not in METHODS:
            raise ValueError(f"the method '{self.method[:40]}' is unknown")

    @property
    def scores(self) -> dict[str, ValidationScores]:
        return dict(zip(self.trials.output_names, (result.scores for result in self.validation), strict=True))

    @property
    def equations(self) -> dict[str, str | None]:
        """For each output, the model's own equation. For other methods, the best-fitting power law, or None."""
        return {name: f"{name} = {text.natural()}" if text else None for name, text in self._equation_texts.items()}

    @property
    def coded_equations(self) -> dict[str, str | None]:
        """The same equations, with each input measured from the centre of the trials."""
        return {name: f"{name} = {text.coded()}" if text else None for name, text in self._equation_texts.items()}

    @cached_property
    def _equation_texts(self) -> dict[str, EquationText | None]:
        trials, texts = self.trials, dict.fromkeys(self.trials.output_names)
        for output, (name, surface) in enumerate(zip(trials.output_names, self.surfaces, strict=True)):
            if not METHODS[self.method].is_equation:
                if unmet_need("power", trials, output):
                    continue
                surface = _fit_output(FitOptions("power"), trials, output)
            texts[name] = EquationText(surface, trials.factors, trials.distinct_settings(output))
        return texts

    @cached_property
    def far_off_results(self) -> dict[str, list[dict[str, float]]]:
        """For each output, the results that lie far from their held-out prediction, as a typing error does."""
        trials, found = self.trials, {}
        for output, (name, result) in enumerate(zip(trials.output_names, self.validation, strict=True)):
            rows, places = trials.measured(output), far_off(trials, output, result.held_out)
            found[name] = [
                {
                    "row": int(trials.rows[row]),
                    "value": float(trials.values[row, output]),
                    "predicted": float(predicted),
                }
                for row, predicted in zip(rows[places], result.held_out[0, places], strict=True)
            ]
        return found

    @cached_property
    def sketches(self) -> list[Surface]:
        """Surfaces that are nearly the same, and faster where that is possible."""
        return [
            replace(surface, predictor=own.with_few_draws())
            if isinstance(own := surface.predictor, SampledGaussianProcess)
            else surface
            for surface in self.surfaces
        ]

    @cached_property
    def failures(self) -> FailureModel:
        return FailureModel(self.trials.factors, self.trials.settings, self.trials.failed_settings)

    @single_threaded_blas()
    def validated(self, options: FitOptions, *, jobs: int | None) -> "FittedResponse":
        """A copy with the results of cross-validation. `options` must be those that the model was fitted with."""
        outputs = range(len(self.surfaces))
        return replace(self, validation=[validate_output(options, self.trials, k, jobs=jobs) for k in outputs])

    def predict(self, settings: np.ndarray, *, with_interval: bool = False, level: float = COVERAGE) -> np.ndarray:
        """The predictions and, if asked for, the low and high ends of their intervals: (1 or 3, settings, outputs)."""
        return np.stack(
            [surface(settings, with_interval=with_interval, level=level) for surface in self.surfaces], axis=2
        )

    def predict_table(self, cells: Cells, *, level: float = COVERAGE) -> pl.DataFrame:
        """The table's own columns, then `Y_predicted`, `Y_low` and `Y_high` for each output, then `warning`."""
        settings = self.trials.settings_of(cells)
        added = [
            pl.Series(join_header(f"{name}_{suffix}", unit), values)
            for (name, unit), surface in zip(map(split_header, self.trials.outputs), self.surfaces, strict=True)
            for suffix, values in zip(
                PREDICTION_SUFFIXES, surface(settings, with_interval=True, level=level), strict=True
            )
        ]
        added.append(pl.Series("warning", self._warnings(settings), pl.String))
        taken, given = {column.name for column in added}, []
        for column in cells.table:
            header = column.name
            while header in taken or (header != column.name and header in cells.table.columns):
                header = f"given {header}"
            taken.add(header)
            given.append(infer_type(column).alias(header))
        return pl.DataFrame([*given, *added])

    def sobol_indices(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        """The first-order and the total Sobol index of each input, with the inputs uniform over their ranges."""
        from scipy import stats

        is_category = np.array([bool(factor.categories) for factor in self.trials.factors])
        low, high, count = self.trials.settings.min(axis=0), self.trials.settings.max(axis=0), len(is_category)

        def predict(shares: np.ndarray) -> np.ndarray:
            settings = low + shares[:count].T * (high - low + is_category)
            return self.surfaces[output](np.where(is_category, np.floor(settings), settings))

        # SciPy fails on a single input, so it gets one more input, which has no effect.
        indices = stats.sobol_indices(func=predict, n=_SOBOL_POINTS, dists=[stats.uniform()] * (count + 1), rng=0)
        first_order = np.clip(indices.first_order[:count], 0, 1)
        return first_order, np.clip(indices.total_order[:count], first_order, 1)

    def main_effect(self, output: int, factor: int) -> np.ndarray:
        """At each level of the factor, the mean prediction over the tried settings of the other inputs."""
        others, levels = np.unique(self.trials.settings, axis=0), self.trials.levels(factor)
        others = np.random.default_rng(0).permutation(others)[:_AVERAGED_SETTINGS]
        settings = np.tile(others, (len(levels), 1))
        settings[:, factor] = np.repeat(levels, len(others))
        return self.surfaces[output](settings).reshape(len(levels), -1).mean(axis=1)

    def grid(self, output: int, across: int, up: int) -> np.ndarray:
        """Predictions over the levels of two factors, with the others at their typical values: (up, across)."""
        x, y = np.meshgrid(self.trials.levels(across), self.trials.levels(up))
        settings = np.tile(self.trials.typical_setting(), (x.size, 1))
        settings[:, across], settings[:, up] = x.ravel(), y.ravel()
        return self.surfaces[output](settings).reshape(x.shape)

    def warning_expressions(self, inputs: Sequence[Expression]) -> dict[str, Expression]:
        """By the code of each warning, an expression that is above 0 where `predict_table` gives it."""
        by_code = zip(*(region.flag_expressions(inputs) for region in self._regions), strict=True)
        flags = [e.row_total("sum", e.side_by_side("Warning", own)) for own in by_code]
        flags += [self.failures.flag_expression(inputs)] if self.failures.has_failures else []
        return dict(zip(self._codes, flags, strict=False))

    @property
    def _codes(self) -> list[str]:
        return [*(f"{OUTSIDE}:{factor.name}" for factor in self.trials.factors), OUTSIDE, MAY_FAIL]

    def _warnings(self, settings: np.ndarray) -> list[str]:
        codes = self._codes
        flags = np.any([region.flags(settings) for region in self._regions], axis=0)
        flags = np.column_stack([flags, self.failures.may_fail(settings)])
        return [" ".join(compress(codes, row)) for row in flags.tolist()]

    @cached_property
    def _regions(self) -> list[TrialRegion]:
        """One region for each set of rows in which some output was measured."""
        row_sets = np.unique(~np.isnan(self.trials.values.T), axis=0)
        return [TrialRegion(self.trials.factors, self.trials.settings[rows]) for rows in row_sets]


@single_threaded_blas()
def fit_response(trials: Trials, options: FitOptions, *, jobs: int | None) -> FittedResponse:
    """Check that the method suits every output, and fit each one. The result is not yet cross-validated."""
    check_needs(options.method, trials)
    check_blocks(options.method, trials)
    surfaces = parallel_map("Fitting", partial(_fit_output, options, trials), range(len(trials.outputs)), jobs=jobs)
    return FittedResponse(trials, options.method, search_name(options.search), options.seed, surfaces, [])


def _fit_output(options: FitOptions, trials: Trials, output: int) -> Surface:
    return fit_trials(options, trials, output, trials.measured(output)).average


def interval_level(level: float) -> float:
    """The level of an interval as a share. It may be given as a share or in percent."""
    share = level / 100 if level > 1 else level
    if not 0.5 <= share <= 0.999 + 1e-12:
        raise CutwiseError(f"The level of an interval must be from 0.5 to 0.999, or from 50 to 99.9%, not {level:g}.")
    return share
