"""Predictions of quantities that are defined by a formula, such as the cost of a part, with their intervals.

Each output's predictive distribution is sampled and put through the formula. The outputs' errors count as independent.
"""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.response.fitted import FittedResponse
from cutwise.response.formula import Formula
from cutwise.response.methods import Surface
from cutwise.response.trials import Cells
from cutwise.units import join_header, split_header

_SAMPLES, _BLOCK = 2000, 500
_LEVELS = (0.5, 0.8, 0.95, 0.99)  # the intervals between whose ends a distribution is interpolated


def predict_with_defined(
    fitted: FittedResponse, cells: Cells, defined: Mapping[str, Formula], level: float
) -> pl.DataFrame:
    """The table of `predict_table`, with each defined quantity before the predictions.

    A quantity Q that depends on an output is followed by `Q_low` and `Q_high`.
    """
    table, trials = fitted.predict_table(cells, level=level), fitted.trials
    if not defined:
        return table
    settings, added = trials.settings_of(cells), []
    inputs = dict(zip((factor.header for factor in trials.factors), settings.T, strict=True))
    values = inputs | dict(zip(trials.outputs, fitted.predict(settings)[0].T, strict=True))
    for header, formula in defined.items():
        if header in table.columns:
            raise CutwiseError(f"--define: {cells.source} already has a column '{header}'. Choose another name.")
        added.append(pl.Series(header, np.broadcast_to(formula(values), len(settings)), nan_to_null=True))
        names = interval_headers(header)
        if formula.uses & set(trials.outputs) and not {*names} & {*defined, *table.columns}:
            blocks = np.array_split(settings, 1 + len(settings) // _BLOCK)
            ends = np.hstack([_interval(fitted, formula, block, level) for block in blocks])
            added += [pl.Series(name, end, nan_to_null=True) for name, end in zip(names, ends, strict=True)]
    columns = table.get_columns()
    return pl.DataFrame([*columns[: cells.table.width], *added, *columns[cells.table.width :]])


def interval_headers(header: str) -> list[str]:
    name, unit = split_header(header)
    return [join_header(f"{name}_{end}", unit) for end in ("low", "high")]


def _interval(fitted: FittedResponse, formula: Formula, settings: np.ndarray, level: float) -> np.ndarray:
    """The low and the high ends, of shape (2, settings). They are NaN where the formula is often undefined."""
    trials, random = fitted.trials, np.random.default_rng(0)
    values = dict(zip((factor.header for factor in trials.factors), settings.T, strict=True))
    for header, surface in zip(trials.outputs, fitted.surfaces, strict=True):
        if header in formula.uses:
            values[header] = random.permutation(_quantiles(surface, settings, level))
    samples, tail = formula(values), (1 - level) / 2
    is_defined = np.isnan(samples).mean(axis=0) < tail
    ends = np.nanquantile(np.where(is_defined, samples, 0), [tail, 1 - tail], axis=0, method="hazen")
    return np.where(is_defined, ends, np.nan)


def _quantiles(surface: Surface, settings: np.ndarray, level: float) -> np.ndarray:
    """Evenly spaced quantiles of a new measurement at each setting: (samples, settings)."""
    levels, normal = np.union1d(_LEVELS, level), np.vectorize(NormalDist().inv_cdf)
    _, lows, highs = np.stack([surface(settings, with_interval=True, level=own) for own in levels], axis=1)
    known, wanted = normal((1 + np.r_[-levels[::-1], levels]) / 2), normal((np.arange(_SAMPLES) + 0.5) / _SAMPLES)
    return np.column_stack([np.interp(wanted, known, ends) for ends in np.vstack([lows[::-1], highs]).T])
