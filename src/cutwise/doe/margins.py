"""Tolerances in a refinement: the margin that each limit needs, and the runs that measure it.

The solver gives a limit's value at a design, and the models give its change from part to part. The models are
checked by runs at the parts that are most likely to miss a limit. Their uncertainty counts against a design.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtri

from cutwise.doe.history import RunHistory
from cutwise.doe.members import limited_side
from cutwise.doe.region import trust_region, whole_region
from cutwise.doe.surrogates import Chains, Members, Surrogate, fit_members, fit_surfaces
from cutwise.response.methods import Surface
from cutwise.response.problem import Tolerances
from cutwise.response.search import robust_scales
from cutwise.response.tolerances import failing_shares, robust_violations, worst_parts

_DRAWS = 8
# In standard deviations of a limit's scatter:
_NEARLY = 0.5  # a design that lacks this much of its margin is worth checking
_SURE_ENOUGH = 0.06  # the models' uncertainty below which no check is made
_CORRECTIONS = -0.5, 1.0
_SETTLED = 0.01  # a design is checked once the last runs have improved on it by less than this share
_PESSIMISTIC_RATIO = 1.7  # if the models err by one deviation, so many times the permitted share may fail
_RANDOM_PARTS = 64


def fit_scatter(history: RunHistory, seed: int, chains: Chains) -> "ScatterModel":
    """Models of the runs near the best designs. First, wider models show which designs reach the yield."""
    whole = whole_region(history)
    members = {} if history.is_noisy else fit_members(history, whole, seed, chains)
    scatter = ScatterModel(history, fit_surfaces(history, whole, seed, chains), members)
    if history.is_noisy or len(history.problem.goals) > 1:
        return scatter
    return ScatterModel(history, fit_surfaces(history, trust_region(scatter.with_rough_margins), seed, chains), members)


class ScatterModel:
    """The goals and limits around the runs of `history`, as the `surfaces` predict them."""

    def __init__(self, history: RunHistory, surfaces: dict[str, Surface], members: Members) -> None:
        self._members = {header: (limited_side(history, header), own) for header, own in members.items() if own}
        self._history, self._problem = history, history.problem
        self._models = {header: Surrogate.of(own, _DRAWS) for header, own in surfaces.items()}
        self._goals, self._limited = len(self._problem.goals), replace(self._problem, goals=())

    def scores(self, settings: np.ndarray, run: int | None = None) -> np.ndarray:
        """The goals' losses and the limits' violations. They are shifted to agree with the solver at `run`."""
        means = {header: model(settings)[0].mean(axis=0) for header, model in self._models.items()}
        for header, (side, members) in self._members.items():  # the smooth model rounds off a known member's kink
            means[header] = side * np.max(side * np.array([means[header], *(own(settings) for own in members)]), axis=0)
        scores = self._problem.scores(self._problem.inputs_at(settings) | means, len(settings))
        return (
            scores if run is None else scores + self._history.scores[run] - self.scores(self._history.settings[[run]])
        )

    def violations(self, settings: np.ndarray, run: int | None = None) -> np.ndarray:
        return self.scores(settings, run)[:, self._goals :]

    def cautious_violations(self, settings: np.ndarray, run: int, deviations: float) -> np.ndarray:
        """The violations if the models err by so many standard deviations in their change from `run`."""
        doubts = self._uncertainty(np.vstack([self._history.settings[run], settings]))
        return self.violations(settings, run) + deviations * np.maximum(doubts[1:] - doubts[0], 0)

    def failing_share(self, run: int) -> float:
        """The share of the parts of this design that are predicted to miss a limit."""
        violations = partial(self.violations, run=run)
        return float(failing_shares(violations, self._tolerances, self._history.settings[[run]])[0, 0])

    def cautious_share(self, run: int) -> float:
        """The same, but more if the share would be much greater where the models err by one standard deviation."""
        setting, violations = self._history.settings[[run]], partial(self.cautious_violations, run=run, deviations=1)
        pessimistic = float(failing_shares(violations, self._tolerances, setting)[0, 0])
        return max(self.failing_share(run), pessimistic / _PESSIMISTIC_RATIO)

    def with_margins(self, extra: float = 0.0) -> RunHistory:
        """The history in which a run is feasible if it reaches the yield, and `extra` deviations more."""
        correction = 0.0
        if (run := self._candidate()) is not None:
            estimated = self._linearised(self._tolerances, self._history.settings[[run]])[1][0]
            if estimated < self._tolerances.index + 2:  # otherwise the error of so small a share says nothing
                measured = -ndtri(np.clip(self.cautious_share(run), 1e-15, 1 - 1e-15))
                correction = float(np.clip(estimated - measured, *_CORRECTIONS))
        tolerances = replace(self._tolerances, correction=max(correction + extra, 0.01 - self._tolerances.index))
        return replace(self._history, margins=lambda settings: self._linearised(tolerances, settings)[0])

    def part_to_check(self, *, is_urgent: bool) -> np.ndarray | None:
        """The part of the best design that might miss a limit, and of which the models are least sure."""
        history, tolerances = self._history, self._tolerances
        if (run := self._candidate()) is None or not (is_urgent or self._has_settled(run)):
            return None
        setting, radius = history.settings[[run]], max(tolerances.index, 1.0)
        directions = np.random.default_rng(run).normal(size=(_RANDOM_PARTS, len(tolerances.inputs)))
        around = tolerances.parts(setting, radius * (directions / np.linalg.norm(directions, axis=1)[:, None])[None])
        parts = np.vstack([worst_parts(self.violations, tolerances, setting)[0], around[0]])
        violations = self.violations(parts, run)
        deviations = np.maximum((violations.max(axis=0) - self._history.scores[run, self._goals :]) / radius, 1e-300)
        # A range is never left. The opposite part shows the same slope.
        space, ranges = history.space.without_steps(), history.space.is_range
        mirrored = np.where(ranges & _is_outside(space.levels, parts), 2 * setting - parts, parts)
        parts = np.where(ranges, space.settings_at(space.points_at(mirrored)), _rounded(parts, setting))
        awaited = history.settings[history.is_under_way]
        doubts = np.maximum(self._uncertainty(parts, awaited) - self._uncertainty(setting, awaited), 0)
        matters = violations + 2 * doubts > -_NEARLY * deviations
        worth = np.where(matters, doubts / deviations, 0).max(axis=1)
        worth[[len(history.runs_at(part)) > 0 for part in parts] | history.failures.may_fail(parts)] = 0
        return parts[worth.argmax()] if worth.max() > _SURE_ENOUGH else None

    @property
    def _tolerances(self) -> Tolerances:
        assert self._problem.tolerances
        return self._problem.tolerances

    def _linearised(self, tolerances: Tolerances, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each limit's margin, with which all limits together reach the yield, and their joint reliability index."""
        if tolerances.index < 0.01:  # a yield of one half, at which the limits' slopes would not show
            tolerances = replace(tolerances, correction=0.01)
        robust, nominal = robust_violations(self.violations, tolerances, settings), self.violations(settings)
        deviations = np.nan_to_num((robust[:, :-1] - nominal) / tolerances.index).clip(0, 1e100)
        joint = tolerances.index - np.sinh(robust[:, -1])
        weakest = np.where(deviations > 0, -nominal / np.maximum(deviations, 1e-150), np.inf).min(axis=1)
        overlap = np.where(np.abs(weakest) < 1e3, weakest.clip(-1e3, 1e3) - joint.clip(-1e4, 1e4), 0).clip(0, 1)
        return (tolerances.index + overlap[:, None]) * deviations, joint

    def _uncertainty(self, settings: np.ndarray, under_way: np.ndarray | None = None) -> np.ndarray:
        """The standard deviation of each predicted violation, within the draws and between them."""
        if not self._problem.limits:
            return np.empty((len(settings), 0))
        models = self._models if under_way is None else {k: own.believing(under_way) for k, own in self._models.items()}
        bands = {header: model(settings) for header, model in models.items()}
        means = self._problem.inputs_at(settings) | {header: band[0].mean(axis=0) for header, band in bands.items()}
        middle, variances = self._limited.scores(means, len(settings)), np.zeros((len(settings), 1))
        for header, (mean, low, high) in bands.items():
            moved = means[header] + np.sqrt(mean.var(axis=0) + np.mean((high - low) ** 2, axis=0) / 4)
            variances = variances + (self._limited.scores(means | {header: moved}, len(settings)) - middle) ** 2
        return np.nan_to_num(np.sqrt(variances))

    @cached_property
    def with_rough_margins(self) -> RunHistory:
        """The history in which a run is feasible if it nearly reaches the yield."""
        if not (self._problem.tolerances and self._problem.limits):
            return self._history
        lenient = replace(self._tolerances, correction=-_NEARLY)
        return replace(self._history, margins=lambda settings: self._linearised(lenient, settings)[0])

    def _candidate(self) -> int | None:
        """The best run that nearly reaches the yield. With several goals, such runs take turns."""
        best = self._history.best_of(self.with_rough_margins.ranked[0])
        return int(best[len(self._history.settings) % len(best)]) if len(best) else None

    def _has_settled(self, run: int) -> bool:
        runs, count = self.with_rough_margins.ranked[0], len(self._history.settings)
        if self._goals > 1:
            return count % 4 == 0
        losses, earlier = self._history.scores[:, 0], runs[runs < count - 3]
        scale = max(abs(losses[run]), robust_scales(losses[:, None])[0] * 0.1)
        return count % 3 > 0 and len(earlier) > 0 and losses[earlier[0]] - losses[run] < _SETTLED * scale


def _is_outside(levels: tuple[np.ndarray, ...], settings: np.ndarray) -> np.ndarray:
    return (settings < [own[0] for own in levels]) | (settings > [own[-1] for own in levels])


def _rounded(parts: np.ndarray, setting: np.ndarray) -> np.ndarray:
    """Seven digits of each value that differs from the setting, as a solver's input deck may have little room."""
    return np.where(parts == setting, parts, np.vectorize(lambda value: float(f"{value:.7g}"))(parts))
