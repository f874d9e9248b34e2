"""The analysis of variance if some results are only bounds, as the life of a tool whose test was stopped.

The model is fitted by maximum likelihood, and each term is tested by the likelihood ratio (LR) of the models with and
without it. With n exact results, its sum of squares is that of the error times `exp(LR / n) - 1`. If no result is a
bound, that is the adjusted sum of squares. So the F test keeps its allowance for a small plan, which chi-square lacks.

References
----------
Tobin (1958), Estimation of relationships for limited dependent variables.
"""

from collections.abc import Sequence

import numpy as np

from cutwise.doe.anova import AnovaRow, LinearFit
from cutwise.doe.terms import Coding, Term
from cutwise.learn.least_squares import TobitFit, normal_hazard, tobit

_COLLINEAR = 1e-7


class CensoredFit(LinearFit):
    """In `values`, each bound is replaced by the result that the model expects beyond it."""

    def __init__(
        self, coding: Coding, terms: Sequence[Term], settings: np.ndarray, values: np.ndarray, censoring: np.ndarray
    ) -> None:
        self._recorded, self.censoring, self._rows = values, censoring, dict[Term, AnovaRow]()
        self._matrix, self._unit = coding.matrix(terms, settings), float(values.std()) or 1.0
        self._fit, exact = self._fit_without(slice(0)), self._matrix[censoring == 0]
        means, deviation = (
            values.mean() + self._unit * self._matrix @ self._fit.weights,
            self._unit * self._fit.deviation,
        )

        # If every run at a level was stopped, the likelihood grows for ever with its mean. The bound stands in for it.
        _, sizes, axes = np.linalg.svd(exact, full_matrices=False)
        spanned = axes[sizes > _COLLINEAR * sizes.max()]
        is_undetermined = np.abs(self._matrix - self._matrix @ spanned.T @ spanned).max(axis=1) > _COLLINEAR
        beyond = censoring * (means - values) / deviation
        beyond = np.where(is_undetermined, np.minimum(beyond, 0), beyond)
        super().__init__(coding, terms, settings, values + censoring * deviation * (beyond + normal_hazard(-beyond)))

        self.is_undetermined, self.error_df = is_undetermined, len(exact) - len(spanned)
        self._is_tested = bool(self.error_df and self.error.sum_of_squares)
        if self._is_tested:
            squares = len(exact) * deviation**2
            self.total_squares = squares * self._ratio_without(slice(1, None))
            self.total = self._row("total", len(values) - 1, self.total_squares)
            variances, axes = np.linalg.eigh(self._fit.covariance)
            self._errors = axes * np.sqrt(np.maximum(variances, 0) * len(exact) / self.error_df) * self._unit
        self.error = self._row("error", self.error_df, squares if self._is_tested else 0.0)

    def with_terms(self, terms: Sequence[Term]) -> LinearFit:
        return CensoredFit(self.coding, terms, self.settings, self._recorded, self.censoring)

    def row(self, term: Term) -> AnovaRow:
        if not self._is_tested:
            return super().row(term)
        if term not in self._rows:
            squares = self.error.sum_of_squares * (self._ratio_without(self.places[term]) - 1)
            self._rows[term] = self._row(self.coding.name(term), self.coding.width(term), squares, self.error)
        return self._rows[term]

    def error_parts(self) -> list[AnovaRow]:
        return []

    def r2(self) -> tuple[None, None, None]:
        return None, None, None

    def standard_errors(self, weights: np.ndarray) -> np.ndarray | None:
        if not self._is_tested or self.is_undetermined.any():
            return None
        return np.linalg.norm(weights @ self._errors, axis=1)

    def _fit_without(self, columns: slice) -> TobitFit:
        targets = (self._recorded - self._recorded.mean()) / self._unit
        return tobit(np.delete(self._matrix, columns, axis=1), targets, self.censoring)

    def _ratio_without(self, columns: slice) -> float:
        """`exp(LR / n)`, which in least squares is the ratio of the two models' squared errors."""
        ratio = 2 * max(self._fit.log_likelihood - self._fit_without(columns).log_likelihood, 0)
        return float(np.exp(ratio / np.sum(self.censoring == 0)))


def fit_terms(
    coding: Coding, terms: Sequence[Term], settings: np.ndarray, values: np.ndarray, censoring: np.ndarray | None
) -> LinearFit:
    """`censoring` is 1 where the true result is above the value, -1 where it is below, and otherwise 0."""
    if censoring is None or not censoring.any():
        return LinearFit(coding, terms, settings, values)
    return CensoredFit(coding, terms, settings, values, censoring)
