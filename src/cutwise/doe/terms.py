"""The terms of a linear model of an experiment: how each factor is coded, and the columns of each term.

A factor is either a quantity, with one column in coded units, or a set of levels with sum-to-zero contrasts.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, product

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts, as_tuple, find_column, require_column
from cutwise.response.trials import Factor

Term = tuple[int, ...]  # the factors that are multiplied, in order: (0,) is A, (0, 1) is A*B and (0, 0) is A^2
CONSTANT: Term = ()
BLOCK: Term = (-1,)  # a block is the last factor
CURVATURE: Term = (-2,)  # marks the centre runs of a two-level plan, which cannot tell its squares apart

_MODELS = ("auto", "main", "interactions", "quadratic")
MOST_LEVELS = 500  # of all factors together
_LOW_WORDS = ("-", "\u2212", "low", "lo")  # the level that is coded -1
_MOST_MISSING = 0.25  # the share of an array's runs that may be missing
_MOST_UNREPEATED_LEVELS = 6
_SYMMETRY_TOLERANCE = 0.02  # in coded units, since typed settings are rounded
_COLLINEAR = 1e-7


@dataclass(frozen=True)
class CodedFactor:
    factor: Factor
    levels: np.ndarray  # the values that were tried, from low to high
    is_quantity: bool

    @cached_property
    def centre(self) -> float:
        return float(self.levels[0] + self.levels[-1]) / 2

    @cached_property
    def half_range(self) -> float:
        """One coded unit. In a composite plan, it reaches the corners of the cube, and the axial runs lie beyond."""
        offsets = (self.levels - self.centre) / (half := float(np.ptp(self.levels)) / 2)
        is_symmetric = len(offsets) == 5 and np.abs(offsets + offsets[::-1]).max() < _SYMMETRY_TOLERANCE
        return float(self.levels[3] - self.levels[1]) / 2 if is_symmetric else half

    def label(self, value: float) -> float | str:
        return self.factor.categories[int(value)] if self.factor.categories else float(value)

    def columns(self, values: np.ndarray) -> np.ndarray:
        if self.is_quantity:
            return (values[:, None] - self.centre) / self.half_range
        return self._contrasts[(values[:, None] == self.levels).argmax(axis=1)]

    @property
    def column_names(self) -> list[str]:
        if self.is_quantity:
            return [self.factor.name]
        labels = map(self.label, self.levels[self._contrasts.argmax(axis=0)])
        return [f"{self.factor.name}[{label if isinstance(label, str) else f'{label:.12g}'}]" for label in labels]

    @cached_property
    def _contrasts(self) -> np.ndarray:
        """A row for each level. The last level is minus the sum of the others, but of two, the high one is +1."""
        count = len(self.levels)
        if count == 2:
            return np.array([[-1.0], [1.0]])
        return np.vstack([np.eye(count - 1), -np.ones(count - 1)])


@dataclass(frozen=True)
class Coding:
    """Turns settings, with a number for each factor and then for the block, into the columns of terms."""

    factors: tuple[CodedFactor, ...]
    has_block: bool

    @classmethod
    def of(cls, factors: Sequence[Factor], settings: np.ndarray, *, has_block: bool) -> "Coding":
        """Every numeric factor as a quantity."""
        pairs = zip(factors, settings.T, strict=True)
        return cls(
            tuple(CodedFactor(factor, _levels_of(factor, x), not factor.categories) for factor, x in pairs), has_block
        )

    def with_levels(self) -> "Coding":
        """Each factor that has three values or more as a set of levels, as in Taguchi's analysis."""
        factors = (replace(own, is_quantity=own.is_quantity and len(own.levels) == 2) for own in self.factors)
        return replace(self, factors=tuple(factors))

    @property
    def inputs(self) -> range:
        return range(len(self.factors) - self.has_block)

    @property
    def quantities(self) -> list[int]:
        return [k for k in self.inputs if self.factors[k].is_quantity]

    @property
    def main_effects(self) -> list[Term]:
        return [BLOCK] * self.has_block + [(k,) for k in self.inputs]

    @property
    def squares(self) -> list[Term]:
        return [(k, k) for k in self.quantities if len(self.factors[k].levels) > 2]

    def interactions(self, order: int = 2) -> list[Term]:
        return list(combinations(self.inputs, order))

    def coded(self, settings: np.ndarray) -> np.ndarray:
        """The quantities in coded units."""
        return self.matrix([(k,) for k in self.quantities], settings)[:, 1:]

    def is_centre(self, settings: np.ndarray) -> np.ndarray:
        """Whether each factor of three levels or more is at its middle one, which a machine's steps may have moved."""
        middles = {k: np.median(self.factors[k].levels) for k, _ in self.squares}
        return (settings[:, list(middles)] == list(middles.values())).all(axis=1)

    def columns(self, term: Term, settings: np.ndarray) -> np.ndarray:
        if term == CURVATURE:
            return self.is_centre(settings)[:, None].astype(float)
        parts = (self.factors[k].columns(settings[:, k]) for k in term)
        return reduce(_products, parts) if term else np.ones((len(settings), 1))

    def matrix(self, terms: Sequence[Term], settings: np.ndarray) -> np.ndarray:
        """The constant, then the columns of each term."""
        return np.hstack([self.columns(term, settings) for term in (CONSTANT, *terms)])

    def width(self, term: Term) -> int:
        """The term's degrees of freedom."""
        sets = [] if term == CURVATURE else [self.factors[k] for k in term if not self.factors[k].is_quantity]
        return int(np.prod([len(factor.levels) - 1 for factor in sets]))

    def name(self, term: Term) -> str:
        return "curvature" if term == CURVATURE else product_name([self.factors[k].factor.name for k in term])

    def column_parts(self, term: Term) -> list[tuple[str, ...]]:
        """For each column of the term, the names of the columns that are multiplied."""
        return [("curvature",)] if term == CURVATURE else list(product(*(self.factors[k].column_names for k in term)))


def _levels_of(factor: Factor, values: np.ndarray) -> np.ndarray:
    levels = np.unique(values)
    is_reversed = factor.categories and len(levels) == 2 and factor.categories[int(levels[1])].lower() in _LOW_WORDS
    return levels[::-1] if is_reversed else levels


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each column of one times each column of the other."""
    return (first[:, :, None] * second[:, None]).reshape(len(first), first.shape[1] * second.shape[1])


def product_name(names: Sequence[str]) -> str:
    powers = (name + (f"^{names.count(name)}" if names.count(name) > 1 else "") for name in dict.fromkeys(names))
    return "*".join(powers) or "constant"


def is_within(term: Term, other: Term) -> bool:
    """Whether `other` is a product of `term` and further factors."""
    return term != other and all(term.count(k) <= other.count(k) for k in term)


def estimable(coding: Coding, terms: Sequence[Term], settings: np.ndarray) -> list[Term]:
    """The terms that the settings can tell apart from the constant and from the terms before them."""
    basis, kept = np.full((len(settings), 1), len(settings) ** -0.5), []
    for term in terms:
        if basis.shape[1] + coding.width(term) > len(settings):
            continue
        columns = coding.columns(term, settings)
        for _ in range(2):  # the second pass removes the rounding errors of the first
            columns = columns - basis @ (basis.T @ columns)
        axes, sizes, _ = np.linalg.svd(columns, full_matrices=False)
        if sizes.min() > _COLLINEAR * len(settings) ** 0.5:
            basis = np.hstack([basis, axes])
            kept.append(term)
    return kept


def separates_levels(coding: Coding, settings: np.ndarray) -> bool:
    """Whether every level of every factor can have an effect of its own."""
    if sum(len(factor.levels) for factor in coding.factors) > MOST_LEVELS:
        return False
    return estimable(coding.with_levels(), coding.main_effects, np.unique(settings, axis=0)) == coding.main_effects


def is_array(coding: Coding, settings: np.ndarray) -> bool:
    """Whether the plan is a factorial or an orthogonal array, apart from missing runs, and no response-surface plan."""
    distinct, repeats = np.unique(settings[:, coding.inputs], axis=0, return_counts=True)
    if not separates_levels(coding, settings):
        return False
    if len(coding.inputs) == 1:
        return len(distinct) < len(settings) or len(distinct) <= _MOST_UNREPEATED_LEVELS
    is_centre = coding.is_centre(distinct)
    if len(coding.squares) > 1 and is_centre.any() and repeats[is_centre].min() > repeats[~is_centre].max() == 1:
        return False
    return all(table.mean() >= (1 - _MOST_MISSING) * table.max() for table in pair_counts(distinct))


def pair_counts(settings: np.ndarray) -> list[np.ndarray]:
    """For each two factors, how often each pair of their levels occurs."""
    indicators = [(column[:, None] == np.unique(column)).astype(float) for column in settings.T]
    return [first.T @ second for first, second in combinations(indicators, 2)]


def curvature_terms(coding: Coding, settings: np.ndarray) -> list[Term]:
    """The squares or, in a two-level plan with centre runs, their one common term."""
    is_centre, squares = coding.is_centre(settings), coding.squares
    is_two_level = all(len(np.unique(settings[~is_centre, k])) == 2 for k, _ in squares)
    return [CURVATURE] if len(squares) > 1 and is_centre.any() and is_two_level else squares


def split_terms(terms: Texts) -> tuple[str | None, list[str]]:
    """The name of a standard model, or else None, and the items of the list. A comma in brackets is part of a name."""
    items = [item.strip() for text in as_tuple(terms) for item in re.split(r",(?![^\[(]*[\])])", text)]
    items = list(filter(None, items)) or ["auto"]
    return items[0].lower() if len(items) == 1 and items[0].lower() in _MODELS else None, items


def parse_terms(texts: Sequence[str], coding: Coding) -> list[Term]:
    """Parse terms such as `A`, `A*B`, `A:B`, `A^2` and `A*A`."""
    headers, terms = [coding.factors[k].factor.header for k in coding.inputs], []
    for text in texts:
        source, term = f"--terms '{text[:80]}'", []
        is_input = find_column(headers, text, source=source) is not None
        if not is_input and text.lower() == "curvature":
            terms.append(CURVATURE)
            continue
        for part in [text] if is_input else re.split(r"(?<!\*)\*(?!\*)|:", text):
            power = None if is_input else re.fullmatch(r"(.+?)(?:\^|\*\*)\s*([23])\s*", part)
            fix = 'These are the inputs that vary. Give auto, main, interactions, quadratic or a list like "A,B,A*B".'
            header = require_column(headers, (power[1] if power else part).strip(), source=source, fix=fix)
            term += [headers.index(header)] * (int(power[2]) if power else 1)
        for k in (k for k in term if term.count(k) > 1 and not coding.factors[k].is_quantity):
            raise CutwiseError(f"{source}: '{headers[k]}' has categories, which have no square. Leave this term out.")
        terms.append(tuple(sorted(term)))
    return list(dict.fromkeys(terms))
