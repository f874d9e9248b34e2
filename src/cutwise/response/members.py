"""Finding the members behind an output that is the worst of several, such as the highest stress in a stepped shaft.

Such an output has kinks, which a Gaussian process cannot follow. But one member often depends on a few inputs alone,
by a power law. On logarithms, the runs in which it was the worst then lie on one plane, and no run lies below that
plane: it is a facet of the runs' convex hull. A facet counts as a member if more runs lie on it than chance explains.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cutwise.response.problem import OptimizationProblem

MOST_RUNS = 150  # that are searched
_MOST_SUBSETS = 60  # of inputs, that are tried at a time
_MOST_INPUTS = 3  # of one member
_EXACT, ON_PLANE, _BY_CHANCE = 1e-5, 3e-3, 1e-2  # distances from a plane, as shares of the output
_EVIDENCE = 11.0  # the log of the odds against chance; it must outweigh the number of facets
_APART = 0.03  # runs whose inputs differ by less than this share count as one
_LEAST_EXPONENT, _MOST_EXPONENT = 0.2, 6.0


@dataclass(frozen=True)
class Member:
    """A power law of a few inputs."""

    inputs: tuple[int, ...]
    coefficients: np.ndarray  # the exponents, then the log of the factor
    runs: np.ndarray  # those in which this member was the worst

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        return np.exp(np.log(settings[:, self.inputs].clip(1e-30)) @ self.coefficients[:-1] + self.coefficients[-1])


def member_bands(members: list[Member], settings: np.ndarray) -> np.ndarray:
    """The members' values, as a prediction and the ends of a band that has no width: (3, members, settings)."""
    return np.array([[member(settings) for member in members]] * 3)


def limited_side(problem: OptimizationProblem, header: str, values: np.ndarray) -> int:
    """1 if the problem only keeps this output from being high, -1 if from being low, and otherwise 0."""
    limits = [limit.violation for limit in problem.limits if header in limit.violation.uses]
    if values.min() <= 0 or any(header in goal.formula.uses for goal in problem.goals):
        return 0
    if any(limit.uses != {header} for limit in limits):
        return 0
    changes = np.array([np.diff(limit({header: np.unique(values)})) for limit in limits])
    return int((changes > 0).all()) - int((changes < 0).all())


def find_members(
    settings: np.ndarray,
    values: np.ndarray,
    side: int,
    usable: list[int],
    known: list[tuple[int, ...]],
    seed: int | None,
) -> list[Member]:
    """The members that depend on one of the `known` subsets of the inputs. With a seed, others are tried too.

    The `usable` inputs are positive, and vary.
    """
    if not side or not usable:
        return []
    logs, targets, subsets = np.log(np.where(settings > 0, settings, 1)), side * np.log(values), list(known)
    design = np.column_stack([logs[:, usable], np.ones(len(values))])
    if np.abs(design @ np.linalg.lstsq(design, targets)[0] - targets).max() < _BY_CHANCE:
        return []  # one power law has no kink
    if seed is not None:
        rng = np.random.default_rng(seed)
        for size in range(1, min(_MOST_INPUTS + 1, len(usable))):
            every = list(combinations(usable, size))
            subsets += [every[k] for k in rng.permutation(len(every))[: _MOST_SUBSETS // max(size - 1, 1) ** 2]]
    found = [
        (evidence, inputs, plane, is_on)
        for inputs in dict.fromkeys(subsets)
        if set(inputs) <= set(usable)
        for evidence, plane, is_on in _facets(logs[:, inputs], targets)
    ]
    members, is_explained = [], np.zeros(len(values), bool)
    for _, inputs, plane, is_on in sorted(found, key=lambda own: (len(own[1]), -own[0])):
        if np.sum(is_on & ~is_explained) > len(inputs) + 1:
            members.append(Member(inputs, side * plane, np.flatnonzero(is_on)))
            is_explained |= is_on
    return members


def _facets(points: np.ndarray, targets: np.ndarray) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """Each lower facet on which too many rows lie for chance: the evidence, its plane, and which rows lie on it."""
    from scipy.spatial import ConvexHull, QhullError
    from scipy.spatial.distance import pdist, squareform

    try:
        equations = ConvexHull(np.column_stack([points, targets]), qhull_options="QJ").equations
    except QhullError:  # there are too few rows
        return []
    equations, size = equations[equations[:, -2] < -1e-3], points.shape[1]
    planes, design = -np.delete(equations, -2, axis=1) / equations[:, [-2]], np.c_[points, np.ones(len(points))]
    exponents = np.abs(planes[:, :-1])
    planes = planes[(exponents.min(axis=1) > _LEAST_EXPONENT) & (exponents.max(axis=1) < _MOST_EXPONENT)]
    gaps = targets - planes @ design.T
    evidences = np.where(gaps < ON_PLANE, np.log(_BY_CHANCE / np.maximum(gaps, _EXACT)), 0)
    free = (size + 1) * np.log(_BY_CHANCE / _EXACT)  # a facet always passes through so many rows
    facets, seen = [], set()
    for k in np.argsort(-evidences.sum(axis=1))[: np.sum(evidences.sum(axis=1) > free + _EVIDENCE)]:
        is_on = gaps[k] < ON_PLANE
        if (key := is_on.tobytes()) in seen:
            continue
        seen.add(key)
        order = np.argsort(gaps[k])[: is_on.sum()]
        is_repeat = np.triu(squareform(pdist(points[order], "chebyshev")) < _APART, 1).any(axis=0)
        if (evidence := evidences[k, order[~is_repeat]].sum() - free) > _EVIDENCE:
            plane = np.linalg.lstsq(design[is_on], targets[is_on])[0]
            plane[-1] += np.max(targets[is_on] - design[is_on] @ plane) + _EXACT  # so that a run on it is feasible
            facets.append((float(evidence), plane, is_on))
    return facets
