"""The response methods that give an equation: a straight line, a quadratic polynomial and a power law."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from cutwise.learn.least_squares import DesignMatrix, PredictionInterval
from cutwise.learn.scaling import LARGEST_LOG, log_floors, log_where
from cutwise.learn.validation import COVERAGE, leave_groups_out
from cutwise.response.trials import NUMERIC, Encoding, Factor, Trials, fit_encoding

if TYPE_CHECKING:
    from cutwise.response.methods import FitOptions, Observations

MOST_PLAN_SETTINGS = 100  # a larger table is not taken for a plan, and is always validated by setting
_MOST_TERMS = 1500
ONE = -1  # in place of a second column, for a first-order term


@dataclass(frozen=True)
class EquationTerms:
    """Turns encoded columns into the terms of an equation. Each term is the product of two columns."""

    pairs: np.ndarray  # (terms, 2)
    log_floors: np.ndarray  # for each column; -inf if its log is not taken

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        values = log_where(np.maximum(columns, self.log_floors), self.log_floors > 0)
        values = np.column_stack([values, np.ones(len(columns))])
        return values[:, self.pairs[:, 0]] * values[:, self.pairs[:, 1]]


@dataclass(frozen=True)
class Equation:
    """An intercept plus a weighted sum of terms. In a power law, this sum is the log of the output."""

    terms: EquationTerms
    is_power: bool
    intercept: float
    coefficients: np.ndarray
    interval: PredictionInterval

    def predict(self, columns: np.ndarray, *, with_interval: bool, level: float = COVERAGE) -> np.ndarray:
        terms = self.terms(columns)
        sums = self.intercept + terms @ self.coefficients
        results = self.interval.around(sums, terms, level) if with_interval else sums[None]
        return np.exp(np.minimum(results, LARGEST_LOG)) if self.is_power else results


@dataclass
class EquationMethod:
    """Fits an equation by least squares. This is a `cutwise.response.methods.Method`."""

    description: str
    is_quadratic: bool = False
    is_power: bool = False
    is_equation: bool = True
    takes_censored: bool = True
    searches: tuple[str, ...] = ()

    def unmet_need(self, trials: Trials, output: int) -> str | None:
        values, settings = trials.values[:, output], trials.distinct_settings(output)
        if self.is_power and np.nanmin(values) <= 0 <= np.nanmax(values):
            return (
                f"{trials.source}, data row {trials.rows[np.nanargmin(values)]}, column '{trials.outputs[output]}': "
                f"a power law cannot reach 0 or change sign, but this value is {np.nanmin(values):g}. "
                "Use another method."
            )
        encoding = fit_encoding(trials.factors, settings)
        terms = self.terms(encoding, columns := encoding(settings))
        needs = f"{trials.describe(output)}, and {self.description} has {len(terms.pairs) + 1:,} terms"
        if len(terms.pairs) > _MOST_TERMS:
            return f"{needs}. The limit is {_MOST_TERMS:,} terms. Use fewer inputs, or the method 'auto'."
        rank, is_exact = DesignMatrix(terms(columns)).rank, ~np.isnan(values) & (trials.censoring[:, output] == 0)
        blocks = 1 if trials.blocks is None else len(np.unique(trials.blocks[trials.measured(output)]))
        is_repeated = np.unique(trials.settings[is_exact], axis=0, return_counts=True)[1] > 1
        if len(settings) > MOST_PLAN_SETTINGS:
            is_short = rank >= min(len(training) for training, _ in leave_groups_out(np.arange(len(settings))))
        else:
            is_short = rank == len(settings) and not is_repeated.all()
        if is_short or rank + blocks >= len(trials.measured(output)):
            return f"{needs}. Add trials, so that it can be fitted and cross-validated, or use the method 'auto'."
        exact_rows = terms(encoding(trials.settings[is_exact]))
        if trials.censoring[:, output].any() and (len(exact_rows) <= rank or DesignMatrix(exact_rows).rank < rank):
            return (
                f"{needs}. The {len(exact_rows)} results without > or < do not determine them all. "
                "Add trials that run to their end, or use the method 'auto'."
            )
        return None

    def fit(self, encoding: Encoding, observed: "Observations", options: "FitOptions") -> Equation:
        terms = self.terms(encoding, observed.columns)
        rows, targets = terms(observed.columns), np.log(observed.targets) if self.is_power else observed.targets
        design = DesignMatrix(rows)
        degrees_of_freedom = max(int(np.sum(observed.censoring == 0)) - design.rank - observed.block_effects, 1)
        if observed.censoring.any():
            return Equation(
                terms, self.is_power, *design.solve_censored(targets, observed.censoring, degrees_of_freedom)
            )
        intercept, coefficients = design.solve(targets)
        residuals = targets - intercept - rows @ coefficients
        residual_std = float(np.sqrt(residuals @ residuals / degrees_of_freedom))
        interval = design.interval(residual_std, degrees_of_freedom, targets)
        return Equation(terms, self.is_power, intercept, coefficients, interval)

    def terms(self, encoding: Encoding, columns: np.ndarray) -> EquationTerms:
        """A factor's first category is the reference, and has no term. A square needs at least three levels."""
        numeric = np.flatnonzero(encoding.categories == NUMERIC).tolist()
        is_first = np.diff(encoding.factor_of, prepend=-1) != 0
        pairs = [(column, ONE) for column in range(len(is_first)) if column in numeric or not is_first[column]]
        if self.is_quadratic:
            squared = {column for column in numeric if len(np.unique(columns[:, column])) > 2}
            pairs += [(a, b) for a, b in combinations_with_replacement(numeric, 2) if a != b or a in squared]
        floors = np.where(self.is_power, log_floors(columns), -np.inf)
        return EquationTerms(np.array(pairs, np.int64).reshape(-1, 2), floors)


def design_of(equation: EquationMethod, factors: Sequence[Factor], settings: np.ndarray) -> np.ndarray:
    """The value of each of the equation's terms at each setting."""
    encoding = fit_encoding(factors, settings)
    return equation.terms(encoding, columns := encoding(settings))(columns)
