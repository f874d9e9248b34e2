"""The methods that can be written down: a line, a quadratic and a power law."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from cutwise.learn.kriging.blend import LARGEST_LOG, LOWEST_SHARE, as_logs
from cutwise.learn.least_squares import Design, Spread
from cutwise.response.coding import NUMBER, Coding
from cutwise.response.factors import Factor

EQUATIONS = ("linear", "quadratic", "power")
_ALONE = -1


@dataclass(frozen=True)
class Terms:
    pairs: np.ndarray  # (terms, 2): the columns that each multiplies; the second may be _ALONE
    lowest: np.ndarray  # for each column: where its log stops, or -inf if it is taken as it is

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        values = np.column_stack([as_logs(np.maximum(columns, self.lowest), self.lowest > 0), np.ones(len(columns))])
        return values[:, self.pairs[:, 0]] * values[:, self.pairs[:, 1]]


def choose_terms(method: str, coding: Coding, columns: np.ndarray) -> Terms:
    """A category shifts the result from that of its factor's first. Two levels cannot show a square."""
    numeric = np.flatnonzero(coding.categories == NUMBER).tolist()
    is_first = np.diff(coding.owners, prepend=-1) != 0
    pairs = [(column, _ALONE) for column in range(len(is_first)) if column in numeric or not is_first[column]]
    if method == "quadratic":
        bends = {column for column in numeric if len(np.unique(columns[:, column])) > 2}
        pairs += [(a, b) for a, b in combinations_with_replacement(numeric, 2) if a != b or a in bends]
    least = columns.min(axis=0)
    lowest = np.where((least > 0) & (method == "power"), LOWEST_SHARE * least, -np.inf)
    return Terms(np.array(pairs, np.int64).reshape(-1, 2), lowest)


@dataclass(frozen=True)
class Equation:
    terms: Terms
    is_power: bool  # the sum is then the log of the result
    intercept: float
    slopes: np.ndarray
    spread: Spread

    def predict(self, columns: np.ndarray, *, with_interval: bool) -> np.ndarray:
        terms = self.terms(columns)
        sums = self.intercept + terms @ self.slopes
        results = self.spread.around(sums, terms) if with_interval else sums[None]
        return np.exp(np.minimum(results, LARGEST_LOG)) if self.is_power else results

    def text(self, name: str, unit: float, coding: Coding, factors: Sequence[Factor]) -> str:
        """In the table's own units. `[tool = B]` is 1 for that category, else 0."""
        labels = [
            factors[owner].name
            if category == NUMBER
            else f"[{factors[owner].name} = {factors[owner].categories[category]}]"
            for owner, category in zip(coding.owners, coding.categories, strict=True)
        ]
        units = np.append(np.where(coding.categories == NUMBER, coding.units, 1), 1)
        if self.is_power:
            return f"{name} = {self._product(unit, labels, units)}"
        text = f"{name} = {self.intercept * unit:.6g}"
        for (first, second), slope in zip(self.terms.pairs, self.slopes * unit, strict=True):
            term = labels[first] + ("" if second == _ALONE else "^2" if second == first else f" * {labels[second]}")
            value = slope / units[first] / units[second]
            text += f" {'-' if value < 0 else '+'} {abs(value):.6g} * {term}"
        return text

    def _product(self, unit: float, labels: list[str], units: np.ndarray) -> str:
        log_size, parts = self.intercept, []
        for column, slope in zip(self.terms.pairs[:, 0], self.slopes, strict=True):
            if self.terms.lowest[column] > 0:
                log_size -= slope * np.log(abs(units[column]))
                parts.append(f"{labels[column] if units[column] > 0 else f'(-{labels[column]})'}^{slope:.5g}")
            else:
                parts.append(f"exp({slope / units[column]:.5g} * {labels[column]})")
        size = f"{unit * np.exp(log_size):.6g}" if abs(log_size) < LARGEST_LOG else f"{unit:.6g} * exp({log_size:.8g})"
        return " * ".join([size, *parts])


def fit_equation(method: str, coding: Coding, columns: np.ndarray, targets: np.ndarray) -> Equation:
    terms, is_power = choose_terms(method, coding, columns), method == "power"
    rows, targets = terms(columns), np.log(targets) if is_power else targets
    design = Design(rows)
    intercept, slopes = design.solve(targets)
    errors, freedom = targets - intercept - rows @ slopes, max(len(rows) - design.rank, 1)
    spread = design.spread(float(np.sqrt(errors @ errors / freedom)), freedom, targets)
    return Equation(terms, is_power, intercept, slopes, spread)
