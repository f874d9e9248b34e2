"""Where the next run is sought: in the whole space, or in a trust region around the best runs.

A limit that is the worst of several members has kinks, and a model of the whole space cannot follow them. So most
runs are chosen in a box around the best ones, by models of the nearest runs alone. The size of the box follows the
distance to those runs, so it shrinks as runs gather in it, and grows when the best run moves away from them.

References
----------
Eriksson and Poloczek (2021), Scalable constrained Bayesian optimization.
Diouane, Picheny, Le Riche and Scotto Di Perrotolo (2023), TREGO: a trust-region framework for efficient global
optimization.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from cutwise.doe.history import RunHistory
from cutwise.response.problem import SearchSpace

_MOST_SOLVER_RUNS, _MOST_NOISY_RUNS = 80, 300  # that a model is fitted to
_LOCAL_RUNS, _LOCAL_RUNS_PER_INPUT = 10, 3  # the same in a trust region
_NEIGHBOURS_PER_INPUT = 2  # the trust region reaches half way to the farthest of so many nearest runs
_LEAST_RADIUS = 0.02  # in the unit box


@dataclass(frozen=True)
class Region:
    space: SearchSpace
    centres: np.ndarray  # the settings of the best runs
    rows: np.ndarray  # every run, the nearest first
    most_rows: int  # that a model is fitted to
    is_local: bool


def whole_region(history: RunHistory) -> Region:
    space, centres = history.space, history.settings[history.leaders()]
    if not len(centres):
        centres = space.settings_at(np.full((1, len(space.levels)), 0.5))
    distances = cdist(space.points_at(history.settings), space.points_at(centres)).min(axis=1)
    most = _MOST_NOISY_RUNS if history.is_noisy else _MOST_SOLVER_RUNS
    rows = np.argsort(distances, kind="stable")
    for k in history.problem.tolerances.inputs if history.problem.tolerances else ():
        # A model cannot show the effect of an input's scatter unless some of its runs differ in that input.
        distances[rows[(history.is_solved & (history.settings[:, k] != centres[0, k]))[rows]][:2]] = 0
    return Region(space, centres, np.argsort(distances, kind="stable"), most, False)


def local_runs(history: RunHistory) -> int:
    """The number of runs that a smooth model of a trust region takes."""
    return _LOCAL_RUNS + _LOCAL_RUNS_PER_INPUT * history.space.varied_inputs


def trust_region(history: RunHistory) -> Region:
    whole, space = whole_region(history), history.space
    varied = space.varied_inputs
    solved, centres = whole.rows[history.is_solved[whole.rows]], space.points_at(whole.centres)
    neighbours = space.points_at(history.settings[solved[: len(centres) + _NEIGHBOURS_PER_INPUT * varied]])
    radius = max(cdist(neighbours, centres, "chebyshev").min(axis=1).max() / 2, _LEAST_RADIUS)
    ends = space.settings_at(np.array([centres.min(axis=0) - radius, centres.max(axis=0) + radius]))
    levels = list(space.levels)
    for k in np.flatnonzero(space.is_range).tolist():
        levels[k] = ends[:, k]
    for k in space.stepped:
        first, last = np.searchsorted(levels[k], ends[:, k])
        levels[k] = levels[k][max(first - 1, 0) : last + 2]
    most = min(len(centres) + local_runs(history), _MOST_SOLVER_RUNS)
    return replace(whole, space=replace(space, levels=tuple(levels)), most_rows=most, is_local=True)


def regions_to_try(history: RunHistory, *, is_last: bool) -> list[Region]:
    """The region for the next run, followed by the whole space in case no run there is worth making."""
    step, varied = len(history.settings) - history.given, history.space.varied_inputs
    period = max(2, varied)  # with many inputs, a run far away is seldom better
    if history.is_noisy or (step % period == 0 and not is_last) or not len(history.ranked[0]):
        return [whole_region(history)]
    return [trust_region(history), whole_region(history)]
