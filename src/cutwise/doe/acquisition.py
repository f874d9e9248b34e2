"""Choosing the next settings by Bayesian optimisation, for solver runs and for trials by hand.

Each setting maximises the expected improvement, times the probability of meeting every constraint. A run that is
under way is believed to give what the model predicts, so that the next one goes elsewhere, and several settings are
chosen by putting each in turn under way. Of a noisy measurement, only the part that will move the model counts.

With several goals, a solver's runs improve the hypervolume of the Pareto set. Noisy trials improve a weighted goal.

References
----------
Ginsbourger, Le Riche and Carraro (2010), Kriging is well-suited to parallelize optimization.
Frazier, Powell and Dayanik (2008), A knowledge-gradient policy for sequential information collection.
Knowles (2006), ParEGO: a hybrid algorithm with on-line landscape approximation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import erfcx, log_ndtr, ndtr, ndtri

from cutwise.doe.history import RunHistory
from cutwise.doe.margins import ScatterModel, fit_scatter
from cutwise.doe.pareto import OpenRegion
from cutwise.doe.region import Region, regions_to_try
from cutwise.doe.surrogates import Chains, Models, fit_models
from cutwise.response.formula import Formula, Values
from cutwise.response.methods import Surface
from cutwise.response.problem import Goal, SearchSpace
from cutwise.response.search import find_minimum, robust_scales, total_violations
from cutwise.runtime.parallel import single_threaded_blas

_LOCAL_SCAN, _SOLVER_SCAN, _NOISY_SCAN = 32, 128, 512  # random points, and at most as many corners
_STARTS, _START_SCALES = 24, (0.2, 0.05, 0.01, 0.002)  # the search's random starts at each scale, in the unit box
_MIN_DISTANCE = 1e-4  # from an earlier run, in the unit box
_SPACING, _SPACING_POWER = 0.15, 6  # a noisy trial loses worth within this distance of one that is under way
_MIN_DEVIATION = 1e-6  # the least predictive standard deviation, relative to a quantity's scale
_SAMPLES = 16  # of a measurement, under each draw
_RUNS_BEFORE_MEMBERS = 8
_LAST_CHECKS = 4  # with tolerances, so many last runs stay near the best design
_LAST_MARGIN = 0.05  # the last run keeps this many deviations more, so that it is likely to be confirmed
_SCATTER_STEP = 0.2  # in the unit box, for the slopes of the scatter
_WORST_LOSS = 1e30
_BLOCK = 256  # settings at a time, which bounds the memory
_SUM_WEIGHT = 0.05  # of the sum of several goals, beside the worst of them


@dataclass(frozen=True)
class Proposal:
    settings: np.ndarray  # (runs, factors)
    surfaces: dict[str, Surface]  # the smooth model of each output that has one


@single_threaded_blas()
def propose(
    history: RunHistory, count: int, *, seed: int, chains: Chains | None = None, runs_left: float = np.inf
) -> Proposal:
    """The next `count` settings, or fewer if no further setting meets the input constraints and could be better.

    Without noise, no further run is proposed twice. For `chains`, see `fit_models`. `runs_left` includes this one.
    """
    chains, problem, scatter = {} if chains is None else chains, history.problem, None
    if problem.tolerances and problem.limits:
        scatter, is_last = fit_scatter(history, seed, chains), runs_left == 1
        may_check = not (history.is_noisy or is_last)
        if may_check and (part := scatter.part_to_check(is_urgent=runs_left <= _LAST_CHECKS)) is not None:
            return Proposal(part[None], {})
        scatter = scatter.corrected(_LAST_MARGIN * is_last)
        history = scatter.with_margins
    for region in regions_to_try(history, is_last=bool(scatter) and runs_left <= _LAST_CHECKS):
        if scatter and (history.is_noisy or (region.is_local and len(problem.goals) == 1)):
            models = scatter.models
        else:  # the whole space is searched without members, so that a member that was found by chance is refuted
            made = len(history.settings) - history.given
            member_chains = int(region.is_local and made >= _RUNS_BEFORE_MEMBERS)
            models = fit_models(history, region, seed, chains, member_chains=member_chains, searches=made % 2 == 0)
        extended = history
        for step in range(count):
            if (setting := _Acquisition(extended, models, scatter).maximize(region, seed + step)) is None:
                break
            extended = extended.with_run(setting)
        if extended is not history:
            break
    surfaces = {header: model.surface for header, model in models.smooth.items()}
    return Proposal(extended.settings[len(history.settings) :], surfaces)


class _Acquisition:
    """The worth of one further run at any setting, given the runs that are finished or under way."""

    def __init__(self, history: RunHistory, models: Models, scatter: ScatterModel | None) -> None:
        self._history, self._problem, is_noisy = history, history.problem, history.is_noisy
        space, settings, goals = history.space, history.settings, len(history.problem.goals)
        is_awaited = dict(
            zip(self._problem.needed_outputs, np.isnan(history.values.T) & ~history.has_failed, strict=True)
        )
        self._models = models.believing({header: settings[rows] for header, rows in is_awaited.items()})
        self._surrogates = self._models.smooth
        self._scatter = scatter if scatter and models is scatter.models else None
        self._deviations: Callable[[np.ndarray], np.ndarray] | None = scatter.deviations if scatter else None
        # What is known at each run is the solver's own result, but the model's estimate in place of a measurement.
        known, believed = {}, self._models.outputs(settings) if history.is_under_way.any() and not is_noisy else {}
        for (header, rows), values in zip(is_awaited.items(), history.values.T, strict=True):
            if is_noisy or (rows.any() and header not in models.members):
                values = np.where(rows | is_noisy, self._surrogates[header](settings)[0], values)
            elif rows.any():
                values = np.where(rows, believed[header], values)
            known[header] = np.atleast_2d(values)
        self._scores = history.scores_at(settings, {header: own.mean(axis=0) for header, own in known.items()})
        self._goals = (self._combined_goal(),) if is_noisy and goals > 1 else self._problem.goals
        known |= self._problem.inputs_at(settings)
        losses = [goal.loss(known) + np.zeros((1, len(settings))) for goal in self._goals]
        self._mean_losses = np.column_stack([own.mean(axis=0) for own in losses])
        self._floors = _MIN_DEVIATION * robust_scales(np.hstack([self._mean_losses, self._scores[:, goals:]]))

        # A Pareto set has only further runs, so a row of the table counts once it has been run again.
        counts = (np.arange(len(settings)) >= history.given) | (len(self._goals) == 1)
        self._tried, is_inside = space.points_at(settings), space.contains(settings)
        self._is_taken = is_inside & (history.has_failed | (counts & (not is_noisy)))
        self._is_feasible = (total_violations(self._scores[:, goals:], self._mean_losses) == 0) & ~history.has_failed
        self._is_feasible &= space.without_steps().contains(settings) if is_noisy else is_inside
        self._front = self._mean_losses[self._is_feasible & counts]
        self._incumbent = losses[0].min(axis=1, keepdims=True, where=self._is_feasible, initial=np.inf)
        self._open_region: OpenRegion | None = None

    def maximize(self, region: Region, seed: int) -> np.ndarray | None:
        space, rng = region.space, np.random.default_rng(seed)
        centres, count = space.points_at(region.centres), _NOISY_SCAN if self._history.is_noisy else _SOLVER_SCAN
        count = _LOCAL_SCAN if region.is_local and len(self._goals) == 1 else count
        scan = np.vstack([space.corners(count, rng), rng.random((count, centres.shape[1]))])

        def search(score: Callable[[np.ndarray], np.ndarray], *starts: np.ndarray) -> np.ndarray:
            return find_minimum(_in_blocks(score), space, np.vstack(starts).clip(0, 1), seed=seed, is_rough=True)

        # The acquisition is a thin ridge along the constraints. It is easiest to find from the predicted optimum.
        self._linearise_scatter(space, centres[0])
        optima = np.array([search(partial(self._predicted, goal.loss), centres, scan) for goal in self._goals])
        self._linearise_scatter(space, optima[0])
        if len(optima) > 1 and self._is_feasible.any():
            self._open_region = self._open_region_with(space.settings_at(optima))
            first, second = rng.choice(ends := np.vstack([optima, centres]), (2, count))
            between = first + rng.random((count, 1)) * (second - first)
            optima = search(partial(self._predicted, None), ends, between)[None]
            scan = np.vstack([scan, ends])
        offsets = np.concatenate([scale * rng.normal(size=(_STARTS, scan.shape[1])) for scale in _START_SCALES])
        optimum, centre = optima[0], centres[cdist(optima[:1], centres).argmin()]
        starts = optimum, optimum + offsets, np.linspace(centre, optimum, _STARTS), centre + offsets, scan
        setting = space.settings_at(search(self._losses, *starts)[None])
        loss, *violations = self._losses(setting)[0]
        return setting[0] if loss < np.arcsinh(_WORST_LOSS) and all(excess <= 0 for excess in violations) else None

    def _linearise_scatter(self, space: SearchSpace, point: np.ndarray) -> None:
        """The scatter takes many predictions, but changes slowly. So a search near one point takes it to be linear."""
        if not self._scatter or self._history.is_noisy or any(factor.categories for factor in self._problem.factors):
            return
        steps = np.where(space.is_range, _SCATTER_STEP, 1 / space.counts) * np.where(point < 0.5, 1, -1)
        settings = space.settings_at(np.vstack([point, point + np.diag(steps)]))
        own, moves = self._scatter.deviations(settings), (settings[1:] - settings[0]).diagonal()
        slopes = (own[1:] - own[0]) / np.where(moves, moves, 1)[:, None]
        self._deviations = lambda others: np.maximum(own[0] + (others - settings[0]) @ slopes, own[0] / 2)

    def _margins(self, settings: np.ndarray, violations: Callable[[], np.ndarray]) -> np.ndarray:
        """The margin of each part of the limits. Other models than the scatter's get that of the whole limit."""
        if self._scatter and self._deviations:
            return self._scatter.margins(violations(), self._deviations(settings))
        margins, limit_of = self._history.margins, self._models.limit_of
        return margins(settings)[:, limit_of] if margins else np.zeros((1, len(limit_of)))

    def _open_region_with(self, optima: np.ndarray) -> OpenRegion:
        """Each goal's predicted optimum shows how far the front may reach."""
        goals, scores = len(self._goals), self._history.scores_at(optima, self._models.outputs(optima))
        reachable = scores[total_violations(scores[:, goals:], scores[:, :goals]) == 0, :goals]
        # A row of the table may be wrong, and would then hide the ends of the front.
        expected = reachable if len(reachable) else self._mean_losses[self._is_feasible]
        return OpenRegion(self._front, expected, self._floors[:goals] / _MIN_DEVIATION)

    def _predicted(self, loss: Callable[[Values], np.ndarray] | None, settings: np.ndarray) -> np.ndarray:
        """The loss, which for None is that of the hypervolume, and the predicted violation of each constraint."""
        bands = {name: model(settings) for name, model in self._surrogates.items()}
        inputs, means = self._problem.inputs_at(settings), {name: band[0].mean(axis=0) for name, band in bands.items()}
        losses = loss(inputs | means) if loss else np.arcsinh(-self._log_hypervolume_gain(inputs, bands))
        violations = self._models.violations(settings, inputs | means)
        violations = violations + self._margins(settings, lambda: violations)
        failures = [self._history.failures.violation(settings)] if self._history.failures.has_failures else []
        return np.column_stack([np.broadcast_to(losses, len(settings)), violations, *failures])

    def _losses(self, settings: np.ndarray) -> np.ndarray:
        """A row for each setting: the loss to minimise, then the violation of each constraint on inputs alone."""
        history, problem, goal = self._history, self._problem, self._goals[0]
        bands, inputs = {name: model(settings) for name, model in self._surrogates.items()}, problem.inputs_at(settings)
        means = inputs | {header: band[0] for header, band in bands.items()}
        distances = cdist(history.space.points_at(settings), self._tried).clip(1e-9)
        log_value, violations = history.failures.log_success(settings), []
        if self._open_region:
            log_value = log_value + self._log_hypervolume_gain(inputs, bands)
        elif self._is_feasible.any() and history.is_noisy:
            log_value = log_value + self._log_noisy_improvement(inputs, bands, self._incumbent)
        elif self._is_feasible.any():
            used = {header: bands[header] for header in problem.outputs_in(goal.formula)}
            z, deviation = _z_scores(goal.loss, -self._incumbent, means, used, self._floors[0])
            log_value = log_value + _log_mean(np.log(deviation) + log_expected_improvement(z))
        averages = inputs | {header: band[0].mean(axis=0) for header, band in bands.items() if self._scatter}
        margins = self._margins(settings, partial(self._models.violations, settings, averages)).T
        limits = self._models.smooth_limits
        for k, margin in zip(limits, margins, strict=False):
            limit, floor = problem.limits[k], self._floors[len(self._goals) + k]
            if used := {header: bands[header] for header in problem.outputs_in(limit.violation)}:
                log_value = log_value + _log_mean(log_ndtr(_z_scores(limit.violation, margin, means, used, floor)[0]))
            else:
                violations.append(np.broadcast_to(limit.violation(inputs) + margin, len(settings)))
        if self._models.members:
            excesses, deviations = self._models.member_violations(settings)
            excesses, is_exact = excesses + margins[len(limits) :], ~deviations.any(axis=1)
            violations += list(excesses[is_exact])  # an exact member is a constraint on the inputs alone
            log_value = log_value + log_ndtr(-excesses[~is_exact] / (deviations[~is_exact] + 1e-100)).sum(axis=0)
        if history.is_noisy:  # trials that lie close together show a slope that is mostly noise
            nearest = distances.min(axis=1, where=history.is_under_way, initial=_SPACING)
            log_value = log_value + _SPACING_POWER * np.log(nearest / _SPACING)
        is_free = distances.min(axis=1, where=self._is_taken, initial=1) > _MIN_DISTANCE
        # Far from any improvement the logarithm falls quadratically. Without arcsinh, that would dominate the search.
        loss = np.arcsinh(np.where(is_free & (log_value > -_WORST_LOSS), -log_value, _WORST_LOSS))
        return np.column_stack([loss, *violations])

    def _log_hypervolume_gain(self, inputs: Values, bands: Values) -> np.ndarray:
        """Each goal is taken to be normal on either side of its median over the draws."""
        assert self._open_region
        shortfalls, middles = [], {header: np.median(band, axis=1) for header, band in bands.items()}
        means, rows = {**inputs, **{name: own[0] for name, own in middles.items()}}, len(next(iter(inputs.values())))
        for goal, edges, floor in zip(self._goals, self._open_region.edges, self._floors, strict=False):
            used = {header: middles[header] for header in self._problem.outputs_in(goal.formula)}
            z, deviation = _z_scores(goal.loss, np.zeros(rows) - edges[:, None], means, used, floor)
            shortfalls.append(deviation * _MIN_DEVIATION / floor * _expected_improvement(z))
        return np.log(self._open_region.gain(shortfalls) + 1e-300)

    def _log_noisy_improvement(self, inputs: Values, bands: Values, incumbent: np.ndarray) -> np.ndarray:
        """The expectation is taken over samples, since a goal such as a cost is far from linear in a tool's life."""
        values = {header: own[None, :, None] for header, own in inputs.items()}
        for header, normals in zip(self._problem.outputs_in(self._goals[0].formula), self._normals, strict=False):
            values[header] = self._surrogates[header].updated(bands[header], normals)
        gains = np.nan_to_num(incumbent[..., None] - self._goals[0].loss(values), nan=-np.inf)
        # Where no sample improves, the nearest miss leads the search.
        floor, miss = self._floors[0], np.maximum(-gains.max(axis=(0, 2)), 0)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(gains, 0).mean(axis=(0, 2)) + floor**2 / (floor + miss))

    @cached_property
    def _normals(self) -> np.ndarray:
        """For each output, evenly spaced quantiles of the standard normal distribution, in an order of its own."""
        quantiles = ndtri((np.arange(_SAMPLES) + 0.5) / _SAMPLES)
        return np.random.default_rng(0).permuted(np.tile(quantiles, (len(self._surrogates), 1)), axis=1)

    def _combined_goal(self) -> Goal:
        """The worst of the weighted goals. The weights change from run to run, so the runs cover the trade-off."""
        goals, losses = self._problem.goals, self._scores[:, : len(self._problem.goals)]
        lowest, scales = np.fmin.reduce(losses), robust_scales(losses)
        # Multiples of the roots of primes, less their whole parts, spread evenly over the unit box.
        uniform = len(losses) * np.sqrt([2, 3, 5, 7, 11, 13, 17, 19][: len(goals) - 1]) % 1
        weights = np.diff(np.sort(uniform), prepend=0, append=1) / scales

        def combined(values: Values) -> np.ndarray:
            parts = [
                weight * (goal.loss(values) - low) for goal, low, weight in zip(goals, lowest, weights, strict=True)
            ]
            return np.max(np.broadcast_arrays(*parts), axis=0) + _SUM_WEIGHT * sum(parts)

        return Goal("", Formula(frozenset[str]().union(*(goal.formula.uses for goal in goals)), combined), 1)


def _in_blocks(score: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda settings: np.vstack([score(settings[k : k + _BLOCK]) for k in range(0, len(settings), _BLOCK)])


def _z_scores(
    formula: Callable[[Values], np.ndarray],
    offset: np.ndarray | float,
    means: dict[str, np.ndarray],
    bands: dict[str, np.ndarray],
    floor: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For each draw, how many standard deviations `formula` plus `offset` is below 0, and that standard deviation.

    The bands are not symmetric, so each output's deviation is taken on the side that moves the formula towards 0.
    """
    mean = np.atleast_2d((value := formula(means)) + offset)
    variance = np.full(mean.shape, floor**2)
    for header, (_, low, high) in bands.items():
        shifts = [np.sign(mean) * (value - formula(means | {header: end})) for end in (low, high)]
        variance += np.clip(np.fmax(*shifts), 0, 1e100) ** 2
    return np.clip(-mean / np.sqrt(variance), -1e12, 1e12), np.sqrt(variance)


def _expected_improvement(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) + z * ndtr(z)


def log_expected_improvement(z: np.ndarray) -> np.ndarray:
    """log E[max(z + X, 0)] for a standard normal X, accurate also where the expectation underflows.

    See Ament et al. (2023), Unexpected improvements to expected improvement for Bayesian optimization, NeurIPS.
    """
    near, far = np.maximum(z, -1), np.clip(-z, 1, 1e4)
    log_density = -(z**2) / 2 - np.log(2 * np.pi) / 2
    direct = np.log(_expected_improvement(near))
    return np.where(z > -1, direct, log_density + np.log1p(-far * np.sqrt(np.pi / 2) * erfcx(far / np.sqrt(2))))


def _log_mean(logs: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(np.fmax(logs, -_WORST_LOSS), axis=0) - np.log(len(logs))
