"""Tolerances in a refinement: the margin that each limit needs, and the runs that measure it.

The solver gives a limit's value at a design, and the models give its change from part to part. The models are
checked by runs at the parts that are most likely to miss a limit. Their uncertainty counts against a design.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from cutwise.doe.history import RunHistory
from cutwise.doe.region import trust_region, whole_region
from cutwise.doe.surrogates import Chains, Models, fit_models
from cutwise.response.problem import Tolerances
from cutwise.response.search import robust_scales
from cutwise.response.tolerances import failing_shares, failure_side_deviations, worst_parts

_MEMBER_CHAINS = 4  # their differences show which members the runs leave in doubt
# In standard deviations of a limit's scatter:
_NEARLY = 0.5  # a design that lacks this much of its margin is worth checking
_SURE_ENOUGH = 0.06  # the models' uncertainty below which no check is made
_CORRECTIONS = -0.5, 1.0
_SAFE = 30.0
_SETTLED = 0.01  # a design is checked once the last runs have improved on it by less than this share
_PESSIMISTIC_RATIO = 1.7  # if the models err by one deviation, so many times the permitted share may fail
_RANDOM_PARTS = 64


def fit_scatter(history: RunHistory, seed: int, chains: Chains) -> "ScatterModel":
    """Models of the runs near the best designs. First, wider models show which designs reach the yield."""
    models = fit_models(history, whole_region(history), seed, chains, member_chains=1)
    scatter = ScatterModel(history, models)
    if history.is_noisy or len(history.problem.goals) > 1:
        return scatter
    region = trust_region(scatter.with_rough_margins)
    return ScatterModel(
        history, fit_models(history, region, seed, chains, member_chains=_MEMBER_CHAINS, searches=False)
    )


class ScatterModel:
    """The goals and limits around the runs of `history`, as the `models` predict them.

    Violations and margins are those of the limits' parts, as in `Models`, unless a method says otherwise.
    """

    def __init__(self, history: RunHistory, models: Models, correction: float = 0.0) -> None:
        self._history, self._problem, self.models, self._correction = history, history.problem, models, correction
        self._goals = len(self._problem.goals)
        self._limited = replace(models, smooth={
            header: models.smooth[header]
            for header in self._problem.outputs_in(*(limit.violation for limit in self._problem.limits))
            if header in models.smooth
        })  # fmt: skip

    def scores(self, settings: np.ndarray, run: int | None = None) -> np.ndarray:
        """The goals' losses and the whole limits' violations. They are shifted to agree with the solver at `run`."""
        scores = self._problem.scores(self.models.outputs(settings), len(settings))
        return (
            scores if run is None else scores + self._history.scores[run] - self.scores(self._history.settings[[run]])
        )

    def violations(self, settings: np.ndarray, run: int | None = None) -> np.ndarray:
        if run is None:
            return self._limited.violations(settings)
        both = self._limited.violations(np.vstack([self._history.settings[run], settings]))
        errors = self._history.scores[run, self._goals :] - self.models.by_limit(both[:1])[0]
        return both[1:] + errors[self.models.limit_of]

    def cautious_violations(self, settings: np.ndarray, run: int, deviations: float) -> np.ndarray:
        """The violations if the models err by so many standard deviations, as far as the solver's `run` allows."""
        return self.violations(settings, run) + deviations * self._doubts(settings, run)

    def failing_share(self, run: int) -> float:
        """The share of the parts of this design that are predicted to miss a limit."""
        violations = partial(self.violations, run=run)
        return float(failing_shares(violations, self._tolerances, self._history.settings[[run]])[0, 0])

    def cautious_share(self, run: int) -> float:
        """The same, but more if the share would be much greater where the models err by one standard deviation."""
        setting, violations = self._history.settings[[run]], partial(self.cautious_violations, run=run, deviations=1)
        pessimistic = float(failing_shares(violations, self._tolerances, setting)[0, 0])
        return max(self.failing_share(run), pessimistic / _PESSIMISTIC_RATIO)

    def corrected(self, extra: float = 0.0) -> "ScatterModel":
        """With margins that reach the yield by sampling at the best design, and `extra` deviations more."""
        correction = 0.0
        if (run := self._candidate()) is not None:
            setting = self._history.settings[[run]]
            estimated = _joint_index(_indices(self.violations(setting, run), self.deviations(setting)))[0]
            if estimated < self._tolerances.index + 2:  # otherwise the error of so small a share says nothing
                measured = -ndtri(np.clip(self.cautious_share(run), 1e-15, 1 - 1e-15))
                correction = float(np.clip(estimated - measured, *_CORRECTIONS))
        return ScatterModel(self._history, self.models, max(correction + extra, 0.01 - self._tolerances.index))

    @property
    def with_margins(self) -> RunHistory:
        """The history in which a run is feasible if it reaches the yield."""
        return replace(self._history, margins=self._limit_margins)

    @cached_property
    def with_rough_margins(self) -> RunHistory:
        """The history in which a run is feasible if it nearly reaches the yield."""
        if not (self._problem.tolerances and self._problem.limits):
            return self._history
        return ScatterModel(self._history, self.models, -_NEARLY).with_margins

    def deviations(self, settings: np.ndarray) -> np.ndarray:
        """The standard deviation of each violation from part to part, towards the side on which it fails."""
        return failure_side_deviations(self.violations, self._tolerances, settings)

    def margins(self, violations: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """What each violation must keep, so that all limits together reach the yield."""
        indices = _indices(violations, deviations)
        overlap = indices.min(axis=1, keepdims=True) - _joint_index(indices)[:, None]
        return (self._tolerances.index - self._tolerances.correction + self._correction + overlap) * deviations

    def _limit_margins(self, settings: np.ndarray) -> np.ndarray:
        violations = self.violations(settings)
        with_margins = violations + self.margins(violations, self.deviations(settings))
        return self.models.by_limit(with_margins) - self.models.by_limit(violations)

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
        deviations = np.maximum((violations.max(axis=0) - self.violations(setting, run)) / radius, 1e-300)
        # A range is never left. The opposite part shows the same slope.
        space, ranges = history.space.without_steps(), history.space.is_range
        mirrored = np.where(ranges & _is_outside(space.levels, parts), 2 * setting - parts, parts)
        parts = np.where(ranges, space.settings_at(space.points_at(mirrored)), _rounded(parts, setting))
        doubts = self._doubts(parts, run, history.settings[history.is_under_way])
        matters = violations + 2 * doubts > -_NEARLY * deviations
        worth = np.where(matters, doubts / deviations, 0).max(axis=1)
        worth[[len(history.runs_at(part)) > 0 for part in parts] | history.failures.may_fail(parts)] = 0
        return parts[worth.argmax()] if worth.max() > _SURE_ENOUGH else None

    @property
    def _tolerances(self) -> Tolerances:
        assert self._problem.tolerances
        return self._problem.tolerances

    def _doubts(self, settings: np.ndarray, run: int, under_way: np.ndarray | None = None) -> np.ndarray:
        """The uncertainty of each violation, less what the solver's result at `run` rules out."""
        setting, models = self._history.settings[[run]], self._limited
        if under_way is not None:
            models = models.believing(dict.fromkeys(models.smooth, under_way))
        deviations = _uncertainty(models, np.vstack([setting, settings]))
        room = self._history.scores[run, self._goals + models.limit_of] - self.violations(setting, run)
        return np.maximum(deviations[1:] - np.maximum(deviations[0] - room, 0), 0)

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


def _indices(violations: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The reliability indices. A violation that does not scatter takes no share of the failures."""
    return np.where(deviations > 0, np.nan_to_num(-violations / (deviations + 1e-150)), np.inf).clip(0, _SAFE)


def _joint_index(indices: np.ndarray) -> np.ndarray:
    """The reliability index of all violations, if they are independent. Sampling corrects it where they are not."""
    return ndtri_exp(log_ndtr(indices).sum(axis=1))


def _uncertainty(models: Models, settings: np.ndarray) -> np.ndarray:
    """The standard deviation of each predicted violation, within the draws and between them."""
    bands = {header: model(settings) for header, model in models.smooth.items()}
    means = models.problem.inputs_at(settings) | {header: band[0].mean(axis=0) for header, band in bands.items()}
    middle, variances = models.violations(settings, means), np.zeros((len(settings), len(models.limit_of)))
    variances[:, len(models.smooth_limits) :] = models.member_violations(settings)[1].T ** 2
    for header, (mean, low, high) in bands.items():
        moved = means[header] + np.sqrt(mean.var(axis=0) + np.mean((high - low) ** 2, axis=0) / 4)
        variances += (models.violations(settings, means | {header: moved}) - middle) ** 2
    return np.nan_to_num(np.sqrt(variances))


def _is_outside(levels: tuple[np.ndarray, ...], settings: np.ndarray) -> np.ndarray:
    return (settings < [own[0] for own in levels]) | (settings > [own[-1] for own in levels])


def _rounded(parts: np.ndarray, setting: np.ndarray) -> np.ndarray:
    """Seven digits of each value that differs from the setting, as a solver's input deck may have little room."""
    return np.where(parts == setting, parts, np.vectorize(lambda value: float(f"{value:.7g}"))(parts))
