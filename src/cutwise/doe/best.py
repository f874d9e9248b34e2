"""The best setting according to the analysis of an experiment, and the stationary point of a quadratic surface."""

from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from cutwise.doe.anova import LinearFit
from cutwise.doe.selection import Selection, rivals_main_effects
from cutwise.doe.terms import BLOCK, CURVATURE, Coding, Term, estimable, is_within
from cutwise.response.problem import values_between

_MOST_ENUMERATED, _SWEEPS, _GRID = 20_000, 20, 201
_TIE_BREAK = 1e-3
_REACH = 1.01  # a factor on the distance of the farthest run from the centre


@dataclass(frozen=True)
class StationaryPoint:
    """Where a quadratic surface is flat."""

    setting: dict[str, float]
    kind: str  # "maximum", "minimum" or "saddle"
    predicted: float
    is_inside: bool  # the region that the plan covers


def predict(fit: LinearFit, settings: np.ndarray) -> np.ndarray:
    """The model's value at each setting, averaged over the blocks."""
    effects = (fit.effect(term, settings) for term in fit.terms if term != BLOCK)
    return sum(effects, np.full(len(settings), fit.coefficients[0]))


def lacks_fit(fit: LinearFit) -> bool:
    """Whether the model misses the settings' means by more than the scatter of their repeats can explain."""
    if not (parts := fit.error_parts()):
        return False
    return parts[0].is_significant or parts[0].sum_of_squares > parts[1].sum_of_squares == 0


def best_setting(
    selection: Selection, aliases: dict[Term, list[Term]], tried: np.ndarray, scores: np.ndarray, sign: int
) -> tuple[np.ndarray, str]:
    """The best setting, and what that choice rests on: "main effects", "interactions", "surface" or "measured".

    `scores` has a value for each of the settings `tried`, and is higher where they are better. `sign` is 1 if the
    output should be large, -1 if it should be small, and 0 if it should be steady.
    """
    full, fit, measured = selection.full, selection.fit, tried[scores.argmax()]
    coding = Coding(fit.coding.factors[: tried.shape[1]], has_block=False)
    if lacks_fit(fit):
        return measured, "measured"

    def matters(term: Term) -> bool:
        if not (row := full.row(term)).sum_of_squares:
            return False
        is_clear = row.is_significant if row.p is not None else bool(full.error_df) or rivals_main_effects(full, term)
        return is_clear or not sign  # the scatter may depend on an interaction that leaves the mean alone

    joint = [term for term in fit.terms if (len(term) > 1 or term == CURVATURE) and matters(term)]
    # At settings that were not tried, an interaction and its alias would disagree.
    is_aliased = any(len(alias) <= len(term) for term in joint for alias in aliases.get(term, ()))
    if coding.squares and sign:
        if is_aliased:
            return tried[(sign * predict(fit, tried)).argmax()], "interactions"
        point = stationary_point(fit)
        if point and point.is_inside and point.kind == ("maximum" if sign > 0 else "minimum"):
            return np.array(list(point.setting.values())), "surface"
        return _highest(full, sign, full.settings)[: tried.shape[1]], "surface"

    if fit.is_undetermined.any():  # of the settings at which every test was stopped, the main effects tell the best
        scores = scores + _TIE_BREAK * predict(
            LinearFit(coding, estimable(coding, coding.main_effects, tried), tried, scores), tried
        )
    within = [term for term in fit.terms if any(is_within(term, other) for other in joint)]
    model = LinearFit(coding, estimable(coding, coding.main_effects + within + joint, tried), tried, scores)
    if is_aliased:
        return tried[predict(model, tried).argmax()], "interactions"
    setting = _highest(model, 1, tried)
    # Without repeats, an interaction that the model lacks shows only in a setting that did better than this one.
    own = scores[(tried == setting).all(axis=1)]
    if len(own) and (lead := scores.max() - own[0]) > 0 and (scatter := model.error.mean_square):
        is_tested = len(tried) < len(fit.values) or any(len(term) > 1 for term in fit.terms)
        if not is_tested and (lead**2 > scatter or not model.whole_model().is_significant):
            return measured, "measured"
    return setting, "interactions" if joint else "main effects"


def _highest(fit: LinearFit, sign: int, tried: np.ndarray) -> np.ndarray:
    """The setting with the highest `sign` times the prediction. A factor with a square may lie between its levels."""
    coding = fit.coding
    levels = [factor.levels for factor in coding.factors]

    def highest_of(settings: np.ndarray) -> tuple[np.ndarray, float]:
        heights = np.where(_is_inside(fit, settings), sign * predict(fit, settings), -np.inf)
        return settings[heights.argmax()], float(heights.max())

    is_small = prod(map(len, levels)) <= _MOST_ENUMERATED
    best, height = highest_of(np.array(list(product(*levels))) if is_small else tried)
    for k in (k for k in coding.quantities if (k, k) in fit.terms):
        levels[k] = values_between(levels[k][0], levels[k][-1], np.linspace(0, 1, _GRID), digits=3)
    for _ in range(_SWEEPS):
        before = height
        for k in coding.inputs:
            line = np.tile(best, (len(levels[k]) + 1, 1))
            line[1:, k] = levels[k]
            best, height = highest_of(line)
        if height <= before:
            break
    return best


def _is_inside(fit: LinearFit, settings: np.ndarray) -> np.ndarray:
    """A composite or Box-Behnken plan covers a ball, and says little about the corners of the box around it."""
    if not fit.coding.squares:
        return np.ones(len(settings), bool)
    distances, tried = (np.linalg.norm(fit.coding.coded(rows), axis=1) for rows in (settings, fit.settings))
    return distances <= _REACH * tried.max()


def stationary_point(fit: LinearFit) -> StationaryPoint | None:
    """None unless the model is a quadratic with the square of every factor."""
    coding, terms = fit.coding, [term for term in fit.terms if term != BLOCK]
    if not all((k, k) in terms for k in coding.inputs) or CURVATURE in terms or max(map(len, terms)) > 2:
        return None
    slopes, hessian = np.zeros(count := len(coding.inputs)), np.zeros((count, count))
    for term in terms:
        (slopes if len(term) == 1 else hessian)[term] = fit.coefficients[fit.places[term]][0]
    hessian += hessian.T
    curvatures = np.linalg.eigvalsh(hessian)
    if np.abs(curvatures).min() <= 1e-9 * np.ptp(fit.values) or not fit.total_squares:
        return None
    factors = coding.factors[:count]
    point = np.array([own.centre for own in factors]) - np.linalg.solve(hessian, slopes) * [
        own.half_range for own in factors
    ]
    is_in_box = all(own.levels[0] <= x <= own.levels[-1] for own, x in zip(factors, point, strict=True))
    return StationaryPoint(
        {own.factor.header: x for own, x in zip(factors, point.tolist(), strict=True)},
        "maximum" if curvatures.max() < 0 else "minimum" if curvatures.min() > 0 else "saddle",
        float(predict(fit, point[None])[0]),
        is_in_box and bool(_is_inside(fit, point[None])[0]),
    )
