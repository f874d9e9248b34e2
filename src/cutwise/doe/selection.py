"""Choosing the terms of an analysis: those that the user names, or those that the plan supports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np
from scipy.special import fdtrc

from cutwise.doe.anova import SIGNIFICANCE_LEVEL, LinearFit
from cutwise.doe.censored import fit_terms
from cutwise.doe.terms import (
    BLOCK,
    CURVATURE,
    MOST_LEVELS,
    Coding,
    Term,
    curvature_terms,
    estimable,
    is_array,
    is_within,
    parse_terms,
    split_terms,
)
from cutwise.errors import CutwiseError, listing
from cutwise.io.limits import check_limit

_MOST_CELLS = 5e6  # rows times columns, of a model that `auto` may choose
_MOST_FULL_FACTORS = 5  # a repeated factorial of so many factors gets the interactions of every order
_MOST_ALIASED_FACTORS = 8  # with more, aliases are listed only up to two-factor interactions
_LEAST_PARTIAL = 0.2  # the correlation of a partial alias; a missing run or two gives less
_EVEN_WEIGHT = 1.0  # of the factors together in the choice of terms, beside 1 for their main effects
_PAIRED_CANDIDATES, _LEVEL_OF_PAIRS = 10, 0.01
_POOLED_SHARE = 0.25  # of the total degrees of freedom


@dataclass(frozen=True)
class Selection:
    full: LinearFit  # before pooling
    fit: LinearFit
    left_out: list[Term]  # asked for, but the plan cannot separate them from the others

    @property
    def pooled(self) -> list[Term]:
        return [term for term in self.full.terms if term not in self.fit.terms]


def select_terms(
    texts: Sequence[str], coding: Coding, settings: np.ndarray, values: np.ndarray, censoring: np.ndarray, source: str
) -> Selection:
    """Fit the model that `--terms` asks for. `coding` has every numeric factor as a quantity."""
    kind, texts = split_terms(texts)
    listed, distinct = [] if kind else parse_terms(texts, coding), np.unique(settings, axis=0)
    has_square = kind == "quadratic" or any(term == CURVATURE or len(set(term)) < len(term) for term in listed)
    if not has_square and is_array(coding, settings):
        coding = coding.with_levels()
    required = coding.main_effects if kind else [BLOCK] * coding.has_block + listed
    optional = [] if kind in (None, "main") else coding.interactions()
    if kind in ("auto", "quadratic"):
        optional = curvature_terms(coding, distinct) + optional
    asked = required + optional * (kind != "auto")
    fix = "Use fewer inputs or terms, or use `cutwise response fit`."
    check_limit(min(sum(map(coding.width, asked)), len(distinct)), MOST_LEVELS, "coefficients", source, fix)
    separate = estimable(coding, required, distinct)
    if lost := [term for term in required if term not in separate]:
        raise CutwiseError(
            f"{source}: its {len(distinct)} settings cannot separate {listing(map(coding.name, lost))} from "
            f"{listing(map(coding.name, separate)) or 'the constant'}. Are runs missing from the plan? If not: {fix}"
        )
    if kind == "auto":
        full = _supported_fit(fit_terms(coding, required, settings, values, censoring), optional, distinct)
        return Selection(full, _pool(full), [])
    fit = fit_terms(coding, estimable(coding, asked, distinct), settings, values, censoring)
    return Selection(fit, fit, [term for term in asked if term not in fit.terms])


def _supported_fit(main: LinearFit, optional: list[Term], distinct: np.ndarray) -> LinearFit:
    """All squares and interactions if the plan can carry them, and otherwise those that are clearly significant."""
    coding, rows = main.coding, len(main.values)
    width = len(main.coefficients) + sum(map(coding.width, optional))
    if min(width, len(distinct)) > MOST_LEVELS or width * rows > _MOST_CELLS:
        return main
    tried = len(np.unique(distinct[:, coding.inputs], axis=0))
    is_repeated_factorial = tried == prod(len(coding.factors[k].levels) for k in coding.inputs) and rows >= 1.5 * tried
    if is_repeated_factorial and len(coding.inputs) <= _MOST_FULL_FACTORS and not coding.squares:
        higher = [term for order in coding.inputs[2:] for term in coding.interactions(order + 1)]
        optional = optional + higher * (tried <= MOST_LEVELS and tried * rows <= _MOST_CELLS)
    whole = main.with_terms(estimable(coding, main.terms + optional, distinct))
    if whole.error_df and len(whole.terms) == len(main.terms + optional) and not whole.is_undetermined.any():
        return whole
    # In a regular fraction, an interaction is either independent of the other terms or the same as one of them.
    products = np.abs(_correlations(whole, [term for term in main.terms + optional if term != CURVATURE]))
    if all(coding.width(term) == 1 for term in optional) and np.allclose(products, products.round()):
        added = [term for term in whole.terms if term not in main.terms]
        if whole.error_df or any(rivals_main_effects(whole, term) for term in added):
            return whole
    return whole if is_repeated_factorial else _add_significant(main, optional, distinct)


def rivals_main_effects(fit: LinearFit, term: Term) -> bool:
    """Whether a term is as large as the median main effect. With no error to test against, that makes it count."""
    main_effects = [fit.row((k,)).mean_square or 0 for k in fit.coding.inputs if (k,) in fit.terms]
    return (fit.row(term).mean_square or 0) >= np.median(main_effects or [0]).item()


def _add_significant(fit: LinearFit, candidates: list[Term], distinct: np.ndarray) -> LinearFit:
    """Forward selection, at a level that the candidates share (weighted Bonferroni).

    A term gets a larger share if its factors have large main effects, since a small plan often cannot tell it from
    others. If no term is significant alone, two may be: each makes the error too large for the other.
    """
    coding, order = fit.coding, fit.terms + candidates
    sizes = np.array([fit.row((k,)).sum_of_squares for k in coding.inputs])
    sizes = sizes / (sizes.sum() or 1) + _EVEN_WEIGHT / len(sizes)
    weights = {term: sizes.mean() ** 2 if term == CURVATURE else float(sizes[list(term)].prod()) for term in candidates}
    likeliest = sorted(candidates, key=weights.__getitem__, reverse=True)[:_PAIRED_CANDIDATES]

    def p_value(terms: tuple[Term, ...]) -> float:
        columns = coding.matrix(terms, fit.settings)[:, 1:]
        if (df := columns.shape[1]) >= fit.error_df or any(term in fit.terms for term in terms):
            return 1.0
        axes, lengths, _ = np.linalg.svd(columns - fit.basis @ (fit.basis.T @ columns), full_matrices=False)
        if lengths.min() < 1e-6 * len(columns) ** 0.5:
            return 1.0
        gain = float(np.sum((fit.residuals @ axes) ** 2))
        rest = max(fit.error.sum_of_squares - gain, 1e-20 * gain)
        return float(fdtrc(df, fit.error_df - df, (gain / df) / (rest / (fit.error_df - df))))

    def most_significant(groups: Iterable[tuple[Term, ...]], level: float) -> tuple[Term, ...]:
        shares = {group: prod(weights[term] for term in group) for group in groups}
        p, best = min(((p_value(group) / share, group) for group, share in shares.items()), default=(np.inf, ()))
        return best if shares and p * sum(shares.values()) < level else ()

    while fit.error.sum_of_squares:
        best = most_significant(combinations(candidates, 1), SIGNIFICANCE_LEVEL)
        best = best or most_significant(combinations(likeliest, 2), _LEVEL_OF_PAIRS)
        terms = [term for term in order if term in fit.terms or term in best]
        if not best or estimable(coding, terms, distinct) != terms:
            break
        fit = fit.with_terms(terms)
    return fit


def _pool(fit: LinearFit) -> LinearFit:
    """If the error has no degrees of freedom, the smallest terms stand in for it, as in Taguchi's analysis."""
    if fit.error_df or not fit.total_squares:
        return fit
    kept, pooled_df = list(fit.terms), 0
    for term in sorted(fit.terms, key=lambda term: fit.row(term).mean_square or 0)[: len(fit.terms) // 2]:
        is_needed = term == BLOCK or any(is_within(term, other) for other in kept)
        if not is_needed and pooled_df < _POOLED_SHARE * fit.total.degrees_of_freedom:
            kept.remove(term)
            pooled_df += fit.coding.width(term)
    return fit.with_terms(kept)


def _correlations(fit: LinearFit, terms: Sequence[Term]) -> np.ndarray:
    """Between the columns of the terms, over the distinct settings. A constant column has none."""
    columns = fit.coding.matrix(terms, np.unique(fit.settings, axis=0))[:, 1:]
    columns -= columns.mean(axis=0)
    columns /= np.maximum(np.linalg.norm(columns, axis=0), 1e-6)
    return columns.T @ columns


def find_aliases(fit: LinearFit) -> tuple[dict[Term, list[Term]], dict[Term, dict[Term, float]]]:
    """For each term, the interactions outside the model whose effect cannot be told from its own; then those of two
    factors that can be told from it only in part, with their correlation.

    Terms of several columns are compared in the direction in which they are most alike (canonical correlation).
    """
    coding, (distinct, repeats) = fit.coding, np.unique(fit.settings, axis=0, return_counts=True)
    others = coding.interactions() + (coding.interactions(3) if len(coding.inputs) <= _MOST_ALIASED_FACTORS else [])
    others = [term for term in others + coding.squares * (CURVATURE not in fit.terms) if term not in fit.terms]
    others = [term for term in others if len(term) < 3 or coding.width(term) == 1]
    if not (others and fit.terms) or sum(map(coding.width, others)) * len(distinct) > _MOST_CELLS:
        return {}, {}

    def basis(term: Term) -> np.ndarray:
        columns = coding.columns(term, distinct)
        centred = columns - np.average(columns, axis=0, weights=repeats)
        axes, sizes, _ = np.linalg.svd(centred * np.sqrt(repeats)[:, None], full_matrices=False)
        return axes * (sizes > 1e-6)

    bases = [basis(term) for term in others]
    stacked, ends = np.hstack(bases), np.cumsum([0, *(axes.shape[1] for axes in bases)])
    aliases, partial = dict[Term, list[Term]](), dict[Term, dict[Term, float]]()
    for term in fit.terms:
        cosines = basis(term).T @ stacked
        for k in np.flatnonzero(np.add.reduceat((cosines**2).sum(axis=0), ends[:-1]) > _LEAST_PARTIAL**2 - 1e-6):
            correlation = round(float(np.linalg.norm(cosines[:, ends[k] : ends[k + 1]], 2)), 6)
            if correlation == 1:
                aliases.setdefault(term, []).append(others[k])
            elif correlation >= _LEAST_PARTIAL and len(others[k]) == 2:
                partial.setdefault(term, {})[others[k]] = correlation
    # In a Plackett-Burman plan, one interaction together with some main effects can give exactly another.
    pairs = [term for term in others if len(term) == 2 and coding.width(term) == 1 and fit.error_df]
    matrix, columns = coding.matrix(fit.terms, distinct), coding.matrix(pairs, distinct)[:, 1:]
    parts = np.linalg.lstsq(matrix, columns)[0]
    for k in np.flatnonzero(np.abs(matrix @ parts - columns).max(axis=0) < 1e-6):
        for term in fit.terms:
            if len(term) == 2 and np.abs(parts[fit.places[term], k]).max() > 1e-6:
                aliases[term] = list(dict.fromkeys([*aliases.get(term, ()), pairs[k]]))
                partial.get(term, {}).pop(pairs[k], None)
    return aliases, {term: own for term, own in partial.items() if own}
