"""Where one more run is expected to gain most: the constrained expected improvement."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from cutwise.doe.history import History
from cutwise.learn.kriging.blend import Blend
from cutwise.learn.kriging.draws import SOLVER_BLEND
from cutwise.response.optimum.formula import Values
from cutwise.response.optimum.problem import Problem
from cutwise.response.optimum.seek import seek, spreads_of
from cutwise.response.surfaces import Recipe, fit_surface

_DRAWS = 8
_MOST_MODELLED = 80
_CLOUD, _CLOUD_SIZES = 24, (0.2, 0.05, 0.01, 0.002)
_SAME_POINT = 1e-4  # of the box
_SUREST = 1e-6  # the least deviation, in a quantity's spread
_HOPELESS = 1e30

Bands = Callable[[np.ndarray], np.ndarray]


def propose(history: History, *, seed: int) -> np.ndarray | None:
    """The next setting to run, or None if no untried one could meet the limits on the inputs and do better."""
    problem, space, random = history.problem, history.space, np.random.default_rng(seed)
    (order, is_feasible), tried = history.ranked(), space.points_at(history.settings)
    centre = tried[order[0]] if len(order) else np.full(tried.shape[1], 0.5)
    solved = np.flatnonzero(history.is_solved)
    solved = solved[np.argsort(np.linalg.norm(tried[solved] - centre, axis=1), kind="stable")[:_MOST_MODELLED]]
    models = {
        header: _fit_bands(problem, history.settings[solved], own[solved], seed)
        for header, own in zip(problem.needed_outputs, history.values.T, strict=True)
    }
    scores, goal = history.scores, problem.goals[0]
    least = _SUREST * spreads_of(scores)
    lowest = scores[order[0], 0] if is_feasible.any() else None
    is_inside = space.holds(history.settings)

    def score(settings: np.ndarray) -> np.ndarray:
        bands, inputs = {header: model(settings) for header, model in models.items()}, problem.inputs_at(settings)
        centres = inputs | {header: own[0] for header, own in bands.items()}
        distances = _distances(space.points_at(settings), tried)
        merit, certain = _log_chance_to_solve(distances, history.is_solved), []
        if lowest is not None:
            used = {header: bands[header] for header in problem.outputs_in(goal.formula)}
            z, deviation = _standing(lambda values: goal.loss(values) - lowest, centres, used, least[0])
            merit = merit + _log_mean(np.log(deviation) + log_improvement(z))
        for limit, floor in zip(problem.limits, least[1:], strict=True):
            if used := {header: bands[header] for header in problem.outputs_in(limit.excess)}:
                merit = merit + _log_mean(log_ndtr(_standing(limit.excess, centres, used, floor)[0]))
            else:
                certain.append(np.broadcast_to(limit.excess(inputs), len(settings)))
        is_new = distances.min(axis=1, where=is_inside, initial=1) > _SAME_POINT
        # Far from any gain the merit falls as a square, which would swamp the rest.
        return np.column_stack([np.arcsinh(np.where(is_new & (merit > -_HOPELESS), -merit, _HOPELESS)), *certain])

    def predicted(settings: np.ndarray) -> np.ndarray:
        centres = {header: model(settings)[0].mean(axis=0) for header, model in models.items()}
        return problem.scores(problem.inputs_at(settings) | centres, len(settings))

    # The merit is a thin ridge along the limits, which is easiest to find from the models' own optimum.
    hoped = seek(predicted, space, centre[None], seed=seed, is_rough=True)
    offsets = np.concatenate([size * random.normal(size=(_CLOUD, len(centre))) for size in _CLOUD_SIZES])
    starts = np.clip(np.vstack([hoped, hoped + offsets, np.linspace(centre, hoped, _CLOUD), centre + offsets]), 0, 1)
    setting = space.settings_at(seek(score, space, starts, seed=seed, is_rough=True)[None])
    loss, *excesses = score(setting)[0]
    return setting[0] if loss < np.arcsinh(_HOPELESS) and all(excess <= 0 for excess in excesses) else None


def _fit_bands(problem: Problem, settings: np.ndarray, values: np.ndarray, seed: int) -> Bands:
    surface = fit_surface(Recipe(seed=seed, beliefs=SOLVER_BLEND), problem.factors, settings, values)
    if not isinstance(surface.core, Blend):  # the output has not varied
        return lambda new: np.repeat(surface(new)[None], 3, axis=0)
    blend = replace(surface.core, draws=surface.core.draws[-1 :: -max(1, len(surface.core.draws) // _DRAWS)])
    return lambda new: blend.bands(surface.coding(new)) * surface.unit


def _standing(
    excess: Callable[[Values], np.ndarray], centres: dict[str, np.ndarray], bands: dict[str, np.ndarray], least: float
) -> tuple[np.ndarray, np.ndarray]:
    """By how many deviations each draw has `excess` below 0, and that deviation: the one on the side of 0."""
    centre = np.atleast_2d(excess(centres))
    squares = np.full(centre.shape, least**2)
    for header, (_, low, high) in bands.items():
        shifts = [np.sign(centre) * (centre - excess(centres | {header: end})) for end in (low, high)]
        squares += np.clip(np.fmax(*shifts), 0, 1e100) ** 2
    return np.clip(-centre / np.sqrt(squares), -1e12, 1e12), np.sqrt(squares)


def log_improvement(z: np.ndarray) -> np.ndarray:
    """The log of E[max(z + X, 0)] for a standard normal X, also where that underflows."""
    near, far = np.maximum(z, -1), np.clip(-z, 1, 1e4)
    log_density = -(z**2) / 2 - np.log(2 * np.pi) / 2
    direct = np.log(np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi) + near * ndtr(near))
    return np.where(z > -1, direct, log_density + np.log1p(-far * np.sqrt(np.pi / 2) * erfcx(far / np.sqrt(2))))


def _log_mean(logs: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(np.nan_to_num(logs, nan=-_HOPELESS), axis=0) - np.log(len(logs))


def _distances(points: np.ndarray, tried: np.ndarray) -> np.ndarray:
    squares = (points**2).sum(axis=1)[:, None] - 2 * points @ tried.T + (tried**2).sum(axis=1)
    return np.sqrt(np.maximum(squares, 1e-18))


def _log_chance_to_solve(distances: np.ndarray, is_solved: np.ndarray) -> np.ndarray:
    """A solver that failed somewhere is taken to fail wherever that run is the nearest."""
    if is_solved.all():
        return np.zeros(len(distances))
    return -np.logaddexp(0, 8 * np.log(distances[:, is_solved].min(axis=1) / distances[:, ~is_solved].min(axis=1)) + 2)
