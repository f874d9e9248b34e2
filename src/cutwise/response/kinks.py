"""Limits with kinks in a fitted model. A smooth model rounds a kink off, and so misses an optimum that lies on it.

So each member that the trials show gets a limit of its own. If the members explain every trial, and depend on every
input between them, they replace the smooth model. Otherwise the limit must hold for that model too.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from cutwise.learn.validation import COVERAGE
from cutwise.response.fitted import FittedResponse
from cutwise.response.formula import Formula, Values
from cutwise.response.members import MOST_RUNS, ON_PLANE, Member, find_members, limited_side, member_bands
from cutwise.response.methods import Surface
from cutwise.response.problem import Limit, OptimizationProblem

_MOST_PAIRED_INPUTS = 20  # all their pairs are tried


@dataclass(frozen=True)
class WorstMember:
    """A predictor in place of that of `surface`. The trials follow it exactly, so its interval has no width."""

    members: list[Member]
    side: int
    surface: Surface
    inputs: int

    def predict(self, columns: np.ndarray, *, with_interval: bool, level: float = COVERAGE) -> np.ndarray:
        encoding, settings = self.surface.encoding, np.ones((len(columns), self.inputs))
        settings[:, encoding.factor_of] = columns * encoding.scales
        worst = self.side * (self.side * member_bands(self.members, settings)).max(axis=1)
        return worst[: 3 if with_interval else 1] / self.surface.output_scale


def with_members(
    fitted: FittedResponse, problem: OptimizationProblem, seed: int
) -> tuple[FittedResponse, OptimizationProblem]:
    trials, surfaces, limits = fitted.trials, list(fitted.surfaces), list(problem.limits)
    for header in problem.needed_outputs:
        rows = trials.measured(output := problem.outputs.index(header))
        settings, values = trials.settings[rows], trials.values[rows, output]
        varied = np.flatnonzero(np.ptp(settings, axis=0)).tolist()
        usable = [k for k in varied if not trials.factors[k].categories and settings[:, k].min() > 0]
        side = 0 if trials.censoring[:, output].any() else limited_side(problem, header, values)
        pairs: list[tuple[int, ...]] = list(combinations(usable[:_MOST_PAIRED_INPUTS], 2))
        some = np.random.default_rng(seed).permutation(len(rows))[:MOST_RUNS]
        if not (members := find_members(settings[some], values[some], side, usable, pairs, seed)):
            continue
        own = [limit for limit in limits if header in limit.violation.uses]
        worst = replace(surfaces[output], predictor=WorstMember(members, side, surfaces[output], settings.shape[1]))
        is_exact = np.allclose(worst(settings)[0], values, rtol=2 * ON_PLANE, atol=0)
        if is_exact and {k for member in members for k in member.inputs} == set(varied):
            surfaces[output], limits = worst, [limit for limit in limits if limit not in own]
        limits += [_limit_of(problem, limit, member) for limit in own for member in members]
    return replace(fitted, surfaces=surfaces), replace(problem, limits=tuple(limits))


def _limit_of(problem: OptimizationProblem, limit: Limit, member: Member) -> Limit:
    headers = [problem.factors[k].header for k in member.inputs]
    alone = replace(member, inputs=tuple(range(len(headers))))

    def violation(values: Values) -> np.ndarray:
        result = alone(np.column_stack([values[header] for header in headers]))
        return limit.violation(dict.fromkeys(limit.violation.uses, result))

    return Limit(limit.text, Formula(frozenset(headers), violation), member_of=limit)
