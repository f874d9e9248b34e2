"""A fitted response model: a surface for each output, and the trials behind them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from cutwise.io.tables import typed
from cutwise.learn.network.training import name_of
from cutwise.response.equations import EQUATIONS, Equation
from cutwise.response.factors import Cells, read_settings
from cutwise.response.needs import check_needs, unmet_need
from cutwise.response.region import Region, warnings_of
from cutwise.response.surfaces import Recipe, Surface, fit_surface
from cutwise.response.trials import Trials
from cutwise.response.validate import Figures, Validation, validate_output
from cutwise.runtime.algebra import one_thread_each
from cutwise.runtime.spreading import spread
from cutwise.units import join_header, split_header

_PARTS = ("predicted", "low", "high")


@dataclass(frozen=True)
class FittedResponse:
    trials: Trials
    method: str
    search: str | None
    seed: int
    surfaces: list[Surface]
    validation: list[Validation]  # for each output; empty until `validated`

    def __post_init__(self) -> None:
        if len(self.surfaces) != len(self.trials.outputs) or len(self.validation) not in (0, len(self.surfaces)):
            raise ValueError("the model's parts do not fit its outputs")

    @property
    def figures(self) -> dict[str, Figures]:
        return {name: own.figures for name, own in zip(self.trials.output_names, self.validation, strict=True)}

    def validated(self, recipe: Recipe, *, jobs: int | None) -> "FittedResponse":
        outputs = range(len(self.surfaces))
        with one_thread_each():
            return replace(self, validation=[validate_output(recipe, self.trials, own, jobs=jobs) for own in outputs])

    def settings_of(self, cells: Cells) -> np.ndarray:
        return read_settings(self.trials.factors, cells, other_names=self.trials.output_names)

    def predict(self, settings: np.ndarray, *, with_interval: bool = False) -> np.ndarray:
        """(1 or 3, settings, outputs): the predictions, then the interval's ends."""
        return np.stack([surface(settings, with_interval=with_interval) for surface in self.surfaces], axis=2)

    def warnings(self, settings: np.ndarray) -> list[str]:
        return warnings_of(self.trials.factors, np.any([region.flags(settings) for region in self._regions], axis=0))

    def predict_table(self, cells: Cells) -> pl.DataFrame:
        """The table's own columns, then `Y_predicted`, `Y_low` and `Y_high` for each output, and `warning`."""
        settings = self.settings_of(cells)
        results, added = self.predict(settings, with_interval=True), []
        for output, (name, unit) in enumerate(map(split_header, self.trials.outputs)):
            added += [
                pl.Series(join_header(f"{name}_{part}", unit), results[k, :, output]) for k, part in enumerate(_PARTS)
            ]
        added.append(pl.Series("warning", self.warnings(settings), pl.String))
        taken, given = {column.name for column in added}, []
        for column in cells.table:
            header = column.name
            while header in taken or (header != column.name and header in cells.table.columns):
                header = f"given {header}"
            taken.add(header)
            given.append(typed(column).alias(header))
        return pl.DataFrame([*given, *added])

    def equation(self, output: int) -> str | None:
        """The model itself if it can be written down; else the power law nearest the trials, if there is one."""
        trials, surface = self.trials, self.surfaces[output]
        if self.method not in EQUATIONS:
            if unmet_need("power", trials, output):
                return None
            surface = _fit_output(Recipe("power"), trials, output)
        assert isinstance(surface.core, Equation)
        return surface.core.text(trials.output_names[output], surface.unit, surface.coding, trials.factors)

    @cached_property
    def _regions(self) -> list[Region]:
        """One for each set of rows that some output was measured in."""
        trials = self.trials
        return [Region(trials.factors, trials.settings[rows]) for rows in np.unique(~np.isnan(trials.values.T), axis=0)]


def fit_response(trials: Trials, recipe: Recipe, *, jobs: int | None) -> FittedResponse:
    check_needs(recipe.method, trials)
    outputs = range(len(trials.outputs))
    with one_thread_each():
        surfaces = spread("Fitting", lambda output: _fit_output(recipe, trials, output), outputs, jobs=jobs)
    return FittedResponse(trials, recipe.method, name_of(recipe.search), recipe.seed, surfaces, [])


def _fit_output(recipe: Recipe, trials: Trials, output: int) -> Surface:
    rows = trials.measured(output)
    return fit_surface(recipe, trials.factors, trials.settings[rows], trials.values[rows, output])
