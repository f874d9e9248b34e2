"""Inputs that scatter in production: the margin that a yield needs, and the share of parts that fail.

Everything here takes a function from settings to values, so it serves a fitted model and a surrogate alike.
A search uses a first-order estimate of the yield, which needs few predictions. Importance sampling then measures
the yield of its result, and the search is repeated if the estimate was off.

References
----------
Hasofer and Lind (1974), Exact and invariant second-moment code format.
Tu, Choi and Park (1999), A new study on reliability-based design optimization.
Owen and Zhou (2000), Safe and effective importance sampling.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from cutwise.response.problem import Limit, OptimizationProblem, SearchSpace, Tolerances

# For settings of shape (rows, factors), an array with a row for each.
Violations = Callable[[np.ndarray], np.ndarray]  # a column for each limit, at most 0 where it holds
Scores = Callable[[np.ndarray], np.ndarray]  # the loss of each goal, then the violation of each limit

_SAMPLES, _FEWEST_SAMPLES = 4096, 512
_SAFE_INDEX, _LOWEST_INDEX = 7.0, -3.0  # reliability indices beyond which a limit always holds, or nearly never
_MOST_JOINT_LIMITS = 12  # the weakest ones, whose overlap is counted
_ROUNDS, _INDEX_PRECISION = 4, 0.02


def robust_violations(violations: Violations, tolerances: Tolerances, settings: np.ndarray) -> np.ndarray:
    """Each limit's violation at its worst part within the yield, and one more column for all limits together.

    That last column is the shortfall of the joint reliability index. Where it is at most 0, the yield is reached.
    """
    if not (limits := _Linearised(violations, tolerances, settings)).nominal.size:
        return np.full((len(settings), 1), -1.0)
    return np.column_stack([limits.worst, np.arcsinh(tolerances.index - limits.joint_index())])


def failure_side_deviations(violations: Violations, tolerances: Tolerances, settings: np.ndarray) -> np.ndarray:
    """How much each limit's violation rises for each standard deviation towards its worst part: (rows, limits)."""
    return _Linearised(violations, tolerances, settings).rises.clip(0, 1e100)


def worst_parts(violations: Violations, tolerances: Tolerances, settings: np.ndarray) -> np.ndarray:
    """For each setting and limit, the part within the yield that is worst for that limit: (rows, limits, factors)."""
    limits = _Linearised(violations, tolerances, settings)
    return tolerances.parts(settings, tolerances.index * limits.directions)


def meet_yield(
    search: Callable[[Tolerances], np.ndarray], violations: Violations, tolerances: Tolerances
) -> tuple[np.ndarray, Tolerances]:
    """The settings that `search` finds under `robust_violations`, and the corrected tolerances that it was given."""
    from scipy.special import ndtri

    for rounds_left in range(_ROUNDS)[::-1]:
        settings = search(tolerances)
        estimated = _Linearised(violations, tolerances, settings).joint_index()
        measured = -ndtri(failing_shares(violations, tolerances, settings)[:, 0].clip(1e-15, 1 - 1e-15))
        is_bound, wanted = estimated < tolerances.index + _INDEX_PRECISION, tolerances.index - tolerances.correction
        matters = is_bound | (measured < wanted)
        if not (rounds_left and matters.any()) or (estimated < tolerances.index - _INDEX_PRECISION).all():
            break
        # Several settings share one correction, so the least reliable of them decides.
        if 0 <= (measured[matters] - wanted).min() < 2 * _INDEX_PRECISION:
            break
        errors = np.minimum(estimated, _SAFE_INDEX) - measured
        tolerances = replace(tolerances, correction=max(float(errors[matters].max()) + _INDEX_PRECISION, -wanted))
    return settings, tolerances


def failing_shares(
    violations: Violations, tolerances: Tolerances, settings: np.ndarray, groups: Sequence[list[int]] = ()
) -> np.ndarray:
    """For each setting, the share of parts that miss any limit, and then the share that miss each group of limits.

    Half of the samples lie around the most likely failure of each weak limit, so a small share is exact too.
    """
    limits, shares = _Linearised(violations, tolerances, settings), []
    normals = _normals(_SAMPLES if len(settings) < 4 else _FEWEST_SAMPLES, len(tolerances.inputs))
    for setting, indices, directions in zip(settings, limits.indices, limits.directions, strict=True):
        weak = np.argsort(indices)[:_MOST_JOINT_LIMITS]
        weak = weak[(indices[weak] > 1) & (indices[weak] < _SAFE_INDEX)]
        centres = np.vstack([np.zeros((max(len(weak), 1), normals.shape[1])), indices[weak, None] * directions[weak]])
        owners = np.arange(len(normals)) * len(centres) // len(normals)
        samples = normals + centres[owners]
        weights = 1 / (np.exp(samples @ centres.T - (centres**2).sum(axis=1) / 2) @ np.bincount(owners))
        misses = ~(violations(tolerances.parts(setting[None], samples[None])[0]) <= 0)
        by_group = [misses[:, own].any(axis=1) for own in groups]
        shares.append(weights @ np.column_stack([misses.any(axis=1), *by_group]) / weights.sum())
    return np.minimum(shares, 1)


@dataclass(frozen=True)
class Scatter:
    """How one goal or limit varies from part to part."""

    text: str
    deviation: float  # its standard deviation, in its own unit
    shares: dict[str, float]  # of its variance, by the name of each input that has a tolerance
    failing: float | None  # the share of parts that miss this limit; None for a goal


@dataclass(frozen=True)
class Production:
    """What the tolerances do to one setting."""

    required_yield: float
    failing: float  # the share of parts that miss any limit
    scatter: tuple[Scatter, ...]  # of each goal, then of each limit
    goal: float  # the value of the first goal
    nominal_goal: float | None = None  # the same at the best setting without tolerances, if that is known
    nominal_failing: float | None = None  # the share of parts that would fail there

    @property
    def margin_cost(self) -> float | None:
        """By how much the goal is worse than without tolerances, in its own unit."""
        return None if self.nominal_goal is None else abs(self.goal - self.nominal_goal)


def assess_production(
    scores: Scores, problem: OptimizationProblem, setting: np.ndarray, nominal: np.ndarray | None = None
) -> Production:
    """The scatter at `setting`. `nominal` is the best setting without tolerances, which shows the margin's cost."""
    tolerances, goals = problem.tolerances, len(problem.goals)
    assert tolerances
    both = np.array([setting] if nominal is None else [setting, nominal])
    members = dict[Limit, list[int]]()
    for k, limit in enumerate(problem.limits):
        members.setdefault(limit.member_of or limit, []).append(k)
    failing = failing_shares(lambda rows: scores(rows)[:, goals:], tolerances, both, [*members.values()]).tolist()
    # Jansen's estimate of the total Sobol indices: each input in turn is drawn again.
    first, second = np.split(_normals(_FEWEST_SAMPLES, 2 * len(tolerances.inputs)), 2, axis=1)
    samples = np.array([first, *(np.where(own, second, first) for own in np.eye(first.shape[1], dtype=bool))])
    each = np.array([scores(part) for part in tolerances.parts(both[:1], samples)])
    worst = [each[..., goals:][..., own].max(axis=2) for own in members.values()]
    values = np.ma.masked_invalid(np.dstack([each[..., :goals], *worst]))
    effects = ((values[1:] - values[0]) ** 2).mean(axis=1).filled(0)
    shares = effects / np.maximum(effects.sum(axis=0), 1e-300)
    names, deviations = [problem.factors[k].name for k in tolerances.inputs], values[0].std(axis=0).filled(0).tolist()
    texts = [goal.text for goal in problem.goals] + [limit.text for limit in members]
    misses = [None] * goals + failing[0][1:]
    scatter = tuple(
        Scatter(text, deviation if any(own) else 0.0, dict(zip(names, own, strict=True)), missed)
        for text, deviation, own, missed in zip(texts, deviations, shares.T.tolist(), misses, strict=True)
    )
    goal = (problem.goals[0].sign * scores(both)[:, 0]).tolist()
    result = Production(tolerances.required_yield, failing[0][0], scatter, goal[0])
    return result if nominal is None else replace(result, nominal_goal=goal[1], nominal_failing=failing[1][0])


def active_limits(
    scores: Scores, goals: int, space: SearchSpace, settings: np.ndarray, *, reach: float = 0.002
) -> np.ndarray:
    """Whether each setting sits on each limit, of shape (rows, limits).

    It does if moving one input by `reach` of its range violates the limit, or if the next step or level of an input
    would improve a goal but violate the limit.
    """
    moves = np.diag(np.where(space.is_range, reach, 1 / space.counts))
    points = space.points_at(settings)[:, None] + np.vstack([0 * moves[:1], moves, -moves])
    values = scores(space.settings_at(points.reshape(-1, len(moves)))).reshape(*points.shape[:2], -1)
    is_wanted = np.tile(space.is_range, 2) | (values[:, 1:, :goals] < values[:, :1, :goals]).any(axis=2)
    return ((values[:, 1:, goals:] > 0) & is_wanted[..., None]).any(axis=1)


class _Linearised:
    """Each limit as a plane in the standardised scatter, through the setting and through the limit's worst part."""

    def __init__(self, violations: Violations, tolerances: Tolerances, settings: np.ndarray) -> None:
        def at(normals: np.ndarray) -> np.ndarray:
            parts = tolerances.parts(settings, normals)
            values = violations(parts.reshape(-1, parts.shape[2]))
            return np.nan_to_num(values, nan=1e100).reshape(*parts.shape[:2], values.shape[1])

        radius, axes = max(tolerances.index, 1.0), np.eye(len(tolerances.inputs))
        around = at(np.vstack([0 * axes[:1], axes, -axes])[None])
        self.nominal, slopes = around[:, 0], np.subtract(*np.split(around[:, 1:], 2, axis=1)).mT / 2
        norms = np.linalg.norm(slopes, axis=2, keepdims=True)
        self.directions = slopes / np.maximum(norms, 1e-300)  # (rows, limits, inputs)
        far = at(radius * self.directions).diagonal(axis1=1, axis2=2) if self.nominal.size else self.nominal
        # At a peak or in a valley the slope is 0, but the parts on either side still differ from the setting.
        self.rises = rises = np.maximum((far - self.nominal) / radius, around.max(axis=1) - self.nominal)
        self.worst = self.nominal + tolerances.index * rises
        self.indices = np.where(rises > 0, -self.nominal / np.maximum(rises, 1e-150), np.inf)

    def joint_index(self) -> np.ndarray:
        """The reliability index of all limits: each must hold, given the weaker limit that it overlaps most."""
        from scipy.special import ndtr, ndtri

        if not self.nominal.size:
            return np.full(len(self.nominal), np.inf)
        order = np.argsort(self.indices, axis=1)[:, :_MOST_JOINT_LIMITS]
        exact = np.take_along_axis(self.indices, order, axis=1).clip(-1e9, 1e9)
        indices = exact.clip(_LOWEST_INDEX, _SAFE_INDEX)
        directions = np.take_along_axis(self.directions, order[..., None], axis=1)
        holds = ndtr(indices)
        for k in range(indices.shape[1] - 1, 0, -1):
            correlations = np.einsum("ijk,ik->ij", directions[:, :k], directions[:, k])
            both = _both_below(indices[:, :k], indices[:, [k]], correlations)
            holds[:, k] = (both / holds[:, :k]).max(axis=1).clip(1e-9, 1)
        return ndtri(holds.prod(axis=1)) + exact[:, 0] - indices[:, 0]


def _both_below(h: np.ndarray, k: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """The bivariate normal distribution function, by Owen's formula."""
    from scipy.special import ndtr, owens_t

    h, k, correlation = np.where(h == 0, 1e-9, h), np.where(k == 0, 1e-9, k), correlation.clip(-1 + 1e-12, 1 - 1e-12)
    root = np.sqrt(1 - correlation**2)
    tails = owens_t(h, (k / h - correlation) / root) + owens_t(k, (h / k - correlation) / root)
    return (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - tails


@cache
def _normals(count: int, inputs: int) -> np.ndarray:
    """Standard normal samples that are spread evenly, and are the same in every call."""
    from scipy.stats import qmc

    return qmc.MultivariateNormalQMC(np.zeros(inputs), rng=0).random(count)
