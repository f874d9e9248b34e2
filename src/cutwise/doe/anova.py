"""A linear model fitted by least squares, with its analysis of variance (ANOVA), coefficients and diagnostics.

Each sum of squares is adjusted for all other terms (type III), so that a missing run favours none of them.

References
----------
Montgomery (2017), Design and Analysis of Experiments, 9th edition, chapters 5 to 11.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
from scipy.special import fdtrc, stdtrit

from cutwise.doe.terms import CONSTANT, Coding, Term, product_name
from cutwise.learn.validation import COVERAGE

SIGNIFICANCE_LEVEL = 0.05
_ROUNDING = 1e-20  # a sum of squares below this share of the total is none
_FULL_LEVERAGE = 1 - 1e-9


@dataclass(frozen=True)
class AnovaRow:
    """A row of the analysis of variance. F and p are None if there is no error to test against."""

    source: str
    degrees_of_freedom: int
    sum_of_squares: float
    mean_square: float | None
    contribution_percent: float | None
    f: float | None
    p: float | None

    @property
    def is_significant(self) -> bool:
        return self.p is not None and self.p < SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class Coefficient:
    term: str
    coefficient: float
    standard_error: float | None
    t: float | None
    p: float | None


class LinearFit:
    """The least-squares fit of `values` at `settings`. The settings must be able to separate the terms."""

    def __init__(self, coding: Coding, terms: Sequence[Term], settings: np.ndarray, values: np.ndarray) -> None:
        self.coding, self.terms, self.settings, self.values = coding, list(terms), settings, values
        centred = (values - values.mean()) * (np.ptp(values) > 1e-12 * np.abs(values).max())
        self.basis, upper = np.linalg.qr(coding.matrix(terms, settings))
        self._whitening = np.linalg.inv(upper)  # W, where W W' is the inverse of X'X
        self.coefficients = self._whitening @ (centred @ self.basis)
        self.coefficients[0] += values.mean()
        self.total_squares, self.error_df = float(centred @ centred), len(values) - len(upper)
        residuals = centred - self.basis @ (centred @ self.basis)
        self.residuals = residuals * (residuals @ residuals > _ROUNDING * self.total_squares)
        self.error = self._row("error", self.error_df, float(self.residuals @ self.residuals))
        self.total = self._row("total", len(values) - 1, self.total_squares)
        ends = np.cumsum([1, *map(coding.width, terms)])
        self.places = dict(zip(terms, map(slice, ends, ends[1:]), strict=True))  # among the coefficients
        self.is_undetermined = np.zeros(len(values), bool)  # only a row whose result is a bound can be

    def with_terms(self, terms: Sequence[Term]) -> "LinearFit":
        return LinearFit(self.coding, terms, self.settings, self.values)

    def effect(self, term: Term, settings: np.ndarray) -> np.ndarray:
        """What one term adds to the prediction at each setting."""
        return self.coding.columns(term, settings) @ self.coefficients[self.places[term]]

    def row(self, term: Term) -> AnovaRow:
        own, whitening = self.coefficients[self.places[term]], self._whitening[self.places[term]]
        squares = float(own @ np.linalg.solve(whitening @ whitening.T, own))
        return self._row(self.coding.name(term), len(own), squares, self.error)

    def whole_model(self) -> AnovaRow:
        df = self.total.degrees_of_freedom - self.error_df
        return self._row("model", df, self.total_squares - self.error.sum_of_squares, self.error)

    def error_parts(self) -> list[AnovaRow]:
        """The lack of fit and the pure error, which is the scatter of a setting's repeats within a block."""
        groups = np.unique(self.settings, axis=0, return_inverse=True)[1].ravel()
        if not 0 < (pure_df := len(groups) - int(groups.max()) - 1) < self.error_df:
            return []
        means = (np.bincount(groups, self.residuals) / np.bincount(groups))[groups]
        pure = self._row("pure error", pure_df, float(np.sum((self.residuals - means) ** 2)))
        return [self._row("lack of fit", self.error_df - pure_df, float(means @ means), pure), pure]

    def anova(self) -> list[AnovaRow]:
        return [*map(self.row, self.terms), self.error, *self.error_parts(), self.total]

    @property
    def leverages(self) -> np.ndarray:
        return (self.basis**2).sum(axis=1)

    def held_out(self) -> np.ndarray:
        """What the other rows predict for each row, and the ends of that interval; NaN if they cannot: (3, rows)."""
        spare = np.where(self.leverages > _FULL_LEVERAGE, np.nan, 1 - self.leverages)
        errors, df = self.residuals / spare, self.error_df - 1
        variances = np.maximum(self.error.sum_of_squares - errors * self.residuals, 0) / df / spare
        return self.values - errors + np.outer([0, -1, 1], stdtrit(df, (1 + COVERAGE) / 2) * np.sqrt(variances))

    def r2(self) -> tuple[float | None, float | None, float | None]:
        """R2, adjusted R2, and predicted R2, which is from the errors when each run in turn is left out (PRESS)."""
        if not self.total_squares:
            return None, None, None
        unexplained, leverages = self.error.sum_of_squares / self.total_squares, self.leverages
        adjusted = 1 - unexplained * self.total.degrees_of_freedom / self.error_df if self.error_df else None
        if leverages.max() > _FULL_LEVERAGE:
            return 1 - unexplained, adjusted, None
        return (
            1 - unexplained,
            adjusted,
            1 - float(np.sum((self.residuals / (1 - leverages)) ** 2)) / self.total_squares,
        )

    def standard_errors(self, weights: np.ndarray) -> np.ndarray | None:
        """For each row of `weights`, that of the weighted sum of the coefficients."""
        if self.error.mean_square is None:
            return None
        return np.linalg.norm(weights @ self._whitening, axis=1) * self.error.mean_square**0.5

    def coded_coefficients(self) -> list[Coefficient]:
        return self._coefficient_rows(self._column_parts(), np.eye(len(self.coefficients)))

    def uncoded_coefficients(self) -> list[Coefficient]:
        """The same equation in the units of the table, found by multiplying out each (x - centre) / half range."""
        quantities = {own.factor.name: own for own in self.coding.factors if own.is_quantity}
        weights = {parts: np.zeros(len(self.coefficients)) for parts in self._column_parts()}
        for column, parts in enumerate(list(weights)):
            sums = [
                [(name, 1 / own.half_range), ("", -own.centre / own.half_range)]
                if (own := quantities.get(name))
                else [(name, 1.0)]
                for name in parts
            ]
            for summands in product(*sums):
                if weight := prod(weight for _, weight in summands):
                    names = tuple(name for name, _ in summands if name)
                    weights.setdefault(names, np.zeros(len(self.coefficients)))[column] += weight
        return self._coefficient_rows(list(weights), np.array(list(weights.values())))

    def _column_parts(self) -> list[tuple[str, ...]]:
        return [parts for term in (CONSTANT, *self.terms) for parts in self.coding.column_parts(term)]

    def _coefficient_rows(self, parts: list[tuple[str, ...]], weights: np.ndarray) -> list[Coefficient]:
        values, rows = (weights @ self.coefficients).tolist(), []
        errors = self.standard_errors(weights)
        for k, (names, value) in enumerate(zip(parts, values, strict=True)):
            error = None if errors is None else float(errors[k])
            t = value / error if error else None
            p = None if t is None else float(fdtrc(1, self.error_df, t**2))
            rows.append(Coefficient(product_name(names), value, error, t, p))
        return rows

    def _row(self, source: str, df: int, squares: float, error: AnovaRow | None = None) -> AnovaRow:
        squares *= squares > _ROUNDING * self.total_squares
        mean_square, f, p = squares / df if df else None, None, None
        if error and error.mean_square and mean_square is not None:
            f = mean_square / error.mean_square
            p = float(fdtrc(df, error.degrees_of_freedom, f))
        contribution = 100 * squares / self.total_squares if self.total_squares else None
        return AnovaRow(source, df, squares, mean_square, contribution, f, p)
