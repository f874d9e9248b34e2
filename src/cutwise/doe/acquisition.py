"""Choosing the next settings by Bayesian optimisation, for solver runs and for trials by hand.

Each setting maximises the expected improvement, times the probability of meeting every constraint. A run that is
under way is believed to give what the model predicts, so that the next one goes elsewhere, and several settings are
chosen by putting each in turn under way. Of a noisy measurement, only the part that will move the model counts.

References
----------
Ginsbourger, Le Riche and Carraro (2010), Kriging is well-suited to parallelize optimization.
Frazier, Powell and Dayanik (2008), A knowledge-gradient policy for sequential information collection.
Knowles (2006), ParEGO: a hybrid algorithm with on-line landscape approximation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr, ndtri

from cutwise.doe.history import RunHistory
from cutwise.learn.gp_chain import LACK_OF_FIT, NOISE, TARGET_POWER
from cutwise.learn.gp_sampling import DEFAULT_HYPERPRIORS, SOLVER_HYPERPRIORS, SampledGaussianProcess
from cutwise.learn.scaling import BoxCox
from cutwise.response.formula import Formula, Values
from cutwise.response.methods import FitOptions, Surface, fit_surface
from cutwise.response.optimize import find_minimum, robust_scales, total_violations
from cutwise.response.problem import Goal
from cutwise.runtime.parallel import single_threaded_blas

_MAX_SOLVER_RUNS, _MAX_NOISY_RUNS = 80, 300  # the surrogates are fitted to this many runs nearest the best one
_SOLVER_DRAWS, _NOISY_DRAWS = 8, 16  # of the hyperparameters
_STARTS, _START_SCALES = 24, (0.2, 0.05, 0.01, 0.002)  # the search's random starts at each scale, in the unit box
_MIN_DISTANCE = 1e-4  # from an earlier run, in the unit box
_SPACING, _SPACING_POWER = 0.15, 6  # a noisy trial loses worth within this distance of one that is under way
_MIN_DEVIATION = 1e-6  # the least predictive standard deviation, relative to a quantity's scale
_SAMPLES = 16  # of a measurement, under each draw
_WORST_LOSS = 1e30
_BLOCK = 256  # settings at a time, which bounds the memory
_SUM_WEIGHT = 0.05  # of the sum of several goals, beside the worst of them


@dataclass(frozen=True)
class Proposal:
    settings: np.ndarray  # (runs, factors)
    surfaces: dict[str, Surface]  # the model of each output that the problem needs


@single_threaded_blas()
def propose(history: RunHistory, count: int, *, is_noisy: bool, seed: int) -> Proposal:
    """The next `count` settings, or fewer if no further setting meets the input constraints and could be better.

    Without noise, no setting is proposed twice.
    """
    tried = history.space.points_at(history.settings)
    order = np.argsort(np.linalg.norm(tried - _centre(history), axis=1), kind="stable")
    options, surfaces = FitOptions(seed=seed, hyperpriors=DEFAULT_HYPERPRIORS if is_noisy else SOLVER_HYPERPRIORS), {}
    for header, values, sides in zip(
        history.problem.needed_outputs, history.values.T, history.censoring.T, strict=True
    ):
        rows = order[~np.isnan(values[order])][: _MAX_NOISY_RUNS if is_noisy else _MAX_SOLVER_RUNS]
        surfaces[header] = fit_surface(
            options, history.problem.factors, history.settings[rows], values[rows], sides[rows]
        )
    given = len(history.settings)
    for step in range(count):
        if (setting := _Acquisition(history, surfaces, is_noisy).maximize(seed + step)) is None:
            break
        history = history.with_run(setting)
    return Proposal(history.settings[given:], surfaces)


def _centre(history: RunHistory) -> np.ndarray:
    """The best run so far, as a point of the unit box."""
    best = np.concatenate(history.ranked())[:1]
    return history.space.points_at(history.settings[best])[0] if len(best) else np.full(len(history.space.levels), 0.5)


class _Surrogate:
    """A few draws of one output's model, which believe their common prediction at the settings `under_way`."""

    def __init__(self, surface: Surface, under_way: np.ndarray, draws: int) -> None:
        self._surface, self._process = surface, None
        if isinstance(process := surface.predictor, SampledGaussianProcess):  # otherwise, the output is constant
            self._process = replace(process, draws=process.draws[-1 :: -max(1, len(process.draws) // draws)])
            if len(under_way):
                columns = np.vstack([process.settings[process.setting_of], surface.encoding(under_way)])
                settings, setting_of = np.unique(columns, axis=0, return_inverse=True)
                targets = np.append(process.targets, surface(under_way)[0] / surface.output_scale)
                self._process = replace(
                    self._process, settings=settings, targets=targets, setting_of=setting_of.ravel()
                )

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        """The prediction, and one standard deviation below and above it: (3, draws, settings)."""
        if self._process is None:
            return np.repeat(self._surface(settings)[None], 3, axis=0)
        return self._process.predict_each_draw(self._surface.encoding(settings)) * self._surface.output_scale

    def updated(self, band: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """What each draw would predict after one noisy measurement, for each of `normals`: (draws, settings, each)."""
        if self._process is None:
            return band[0, ..., None]
        mean, low, high = self._transform(band[..., None] / self._surface.output_scale)
        variance = np.maximum(np.abs(high - mean), np.abs(mean - low)) ** 2
        noise = self._process.draws[:, [NOISE, LACK_OF_FIT]].sum(axis=1)[:, None, None]
        moved = mean + variance / np.sqrt(variance + noise) * normals
        return self._transform.inverse(moved) * self._surface.output_scale

    @cached_property
    def _transform(self) -> BoxCox:
        assert self._process
        return BoxCox(self._process.targets[:, None], self._process.draws[:, TARGET_POWER, None, None])


class _Acquisition:
    """The worth of one further run at any setting, given the runs that are finished or under way."""

    def __init__(self, history: RunHistory, surfaces: dict[str, Surface], is_noisy: bool) -> None:
        self._history, self._problem, self._is_noisy = history, history.problem, is_noisy
        is_awaited, draws = (
            np.isnan(history.values.T) & ~history.has_failed,
            _NOISY_DRAWS if is_noisy else _SOLVER_DRAWS,
        )
        self._surrogates = {
            header: _Surrogate(surface, history.settings[rows], draws)
            for (header, surface), rows in zip(surfaces.items(), is_awaited, strict=True)
        }
        self._tried, self._is_inside = (
            history.space.points_at(history.settings),
            history.space.contains(history.settings),
        )
        # What is known at each run is the solver's own result, but the model's estimate in place of a measurement.
        self._known = self._problem.inputs_at(history.settings)
        for (header, model), values, rows in zip(self._surrogates.items(), history.values.T, is_awaited, strict=True):
            if is_noisy:
                values = model(history.settings)[0]
            elif rows.any():
                values = np.where(rows, surfaces[header](history.settings)[0], values)
            self._known[header] = np.atleast_2d(values)
        self._scores = self._mean_scores(self._known, len(history.settings))
        goals = len(self._problem.goals)
        self._goal = self._problem.goals[0] if goals == 1 else self._combined_goal()
        losses = self._goal.loss(self._known) + np.zeros((1, len(history.settings)))
        self._floors = _MIN_DEVIATION * robust_scales(np.column_stack([losses.mean(axis=0), self._scores[:, goals:]]))
        violations = total_violations(self._scores[:, goals:], losses.mean(axis=0))
        is_feasible = (violations == 0) & ~history.has_failed
        is_feasible &= history.space.without_steps().contains(history.settings) if is_noisy else self._is_inside
        self._incumbent = losses[:, is_feasible].min(axis=1, keepdims=True) if is_feasible.any() else None

    def maximize(self, seed: int) -> np.ndarray | None:
        space, centre, rng = self._history.space, _centre(self._history), np.random.default_rng(seed)
        predicted, acquisition = _in_blocks(self._predicted_scores), _in_blocks(self._losses)
        # The acquisition is a thin ridge along the constraints. It is easiest to find from the predicted optimum.
        optimum = find_minimum(predicted, space, centre[None], seed=seed, is_rough=True)
        offsets = np.concatenate([scale * rng.normal(size=(_STARTS, len(centre))) for scale in _START_SCALES])
        starts = np.vstack([optimum, optimum + offsets, np.linspace(centre, optimum, _STARTS), centre + offsets])
        setting = space.settings_at(find_minimum(acquisition, space, starts.clip(0, 1), seed=seed, is_rough=True)[None])
        loss, *violations = acquisition(setting)[0]
        return setting[0] if loss < np.arcsinh(_WORST_LOSS) and all(excess <= 0 for excess in violations) else None

    def _losses(self, settings: np.ndarray) -> np.ndarray:
        """A row for each setting: the loss to minimise, then the violation of each constraint on inputs alone."""
        problem, goal, incumbent = self._problem, self._goal, self._incumbent
        bands, inputs = {name: model(settings) for name, model in self._surrogates.items()}, problem.inputs_at(settings)
        means = inputs | {header: band[0] for header, band in bands.items()}
        distances = _distances(self._history.space.points_at(settings), self._tried)
        log_value, violations = _log_success_probability(distances, ~self._history.has_failed), []
        if incumbent is not None and self._is_noisy:
            log_value = log_value + self._log_noisy_improvement(inputs, bands, incumbent)
        elif incumbent is not None:
            used = {header: bands[header] for header in problem.outputs_in(goal.formula)}
            z, deviation = _z_scores(lambda values: goal.loss(values) - incumbent, means, used, self._floors[0])
            log_value = log_value + _log_mean(np.log(deviation) + log_expected_improvement(z))
        for limit, floor in zip(problem.limits, self._floors[1:], strict=True):
            if used := {header: bands[header] for header in problem.outputs_in(limit.violation)}:
                log_value = log_value + _log_mean(log_ndtr(_z_scores(limit.violation, means, used, floor)[0]))
            else:
                violations.append(np.broadcast_to(limit.violation(inputs), len(settings)))
        if self._is_noisy:  # trials that lie close together show a slope that is mostly noise
            nearest = distances.min(axis=1, where=self._history.is_under_way, initial=_SPACING)
            log_value = log_value + _SPACING_POWER * np.log(nearest / _SPACING)
        is_taken = self._is_inside & (self._history.has_failed | (not self._is_noisy))
        is_free = distances.min(axis=1, where=is_taken, initial=1) > _MIN_DISTANCE
        # Far from any improvement the logarithm falls quadratically. Without arcsinh, that would dominate the search.
        loss = np.arcsinh(np.where(is_free & (log_value > -_WORST_LOSS), -log_value, _WORST_LOSS))
        return np.column_stack([loss, *violations])

    def _log_noisy_improvement(self, inputs: Values, bands: Values, incumbent: np.ndarray) -> np.ndarray:
        """The expectation is taken over samples, since a goal such as a cost is far from linear in a tool's life."""
        values = {header: own[None, :, None] for header, own in inputs.items()}
        for header, normals in zip(self._problem.outputs_in(self._goal.formula), self._normals, strict=False):
            values[header] = self._surrogates[header].updated(bands[header], normals)
        gains = np.nan_to_num(incumbent[..., None] - self._goal.loss(values), nan=-np.inf)
        # Where no sample improves, the nearest miss leads the search.
        floor, miss = self._floors[0], np.maximum(-gains.max(axis=(0, 2)), 0)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(gains, 0).mean(axis=(0, 2)) + floor**2 / (floor + miss))

    @cached_property
    def _normals(self) -> np.ndarray:
        """For each output, evenly spaced quantiles of the standard normal distribution, in an order of its own."""
        quantiles = ndtri((np.arange(_SAMPLES) + 0.5) / _SAMPLES)
        return np.random.default_rng(0).permuted(np.tile(quantiles, (len(self._surrogates), 1)), axis=1)

    def _predicted_scores(self, settings: np.ndarray) -> np.ndarray:
        means = {header: model(settings)[0].mean(axis=0) for header, model in self._surrogates.items()}
        return replace(self._problem, goals=(self._goal,)).scores(
            self._problem.inputs_at(settings) | means, len(settings)
        )

    def _mean_scores(self, values: Values, rows: int) -> np.ndarray:
        return self._problem.scores({name: np.atleast_2d(own).mean(axis=0) for name, own in values.items()}, rows)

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
    formula: Callable[[Values], np.ndarray], means: dict[str, np.ndarray], bands: dict[str, np.ndarray], floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each draw, how many standard deviations `formula` is below 0, and that standard deviation.

    The bands are not symmetric, so each output's deviation is taken on the side that moves the formula towards 0.
    """
    mean = np.atleast_2d(formula(means))
    variance = np.full(mean.shape, floor**2)
    for header, (_, low, high) in bands.items():
        shifts = [np.sign(mean) * (mean - formula(means | {header: end})) for end in (low, high)]
        variance += np.clip(np.fmax(*shifts), 0, 1e100) ** 2
    return np.clip(-mean / np.sqrt(variance), -1e12, 1e12), np.sqrt(variance)


def log_expected_improvement(z: np.ndarray) -> np.ndarray:
    """log E[max(z + X, 0)] for a standard normal X, accurate also where the expectation underflows.

    See Ament et al. (2023), Unexpected improvements to expected improvement for Bayesian optimization, NeurIPS.
    """
    near, far = np.maximum(z, -1), np.clip(-z, 1, 1e4)
    log_density = -(z**2) / 2 - np.log(2 * np.pi) / 2
    direct = np.log(np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi) + near * ndtr(near))
    return np.where(z > -1, direct, log_density + np.log1p(-far * np.sqrt(np.pi / 2) * erfcx(far / np.sqrt(2))))


def _log_mean(logs: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(np.nan_to_num(logs, nan=-_WORST_LOSS), axis=0) - np.log(len(logs))


def _distances(points: np.ndarray, tried: np.ndarray) -> np.ndarray:
    squares = (points**2).sum(axis=1)[:, None] - 2 * points @ tried.T + (tried**2).sum(axis=1)
    return np.sqrt(np.maximum(squares, 1e-18))


def _log_success_probability(distances: np.ndarray, is_solved: np.ndarray) -> np.ndarray:
    """The solver is expected to fail where a failed run is nearer than any successful one."""
    if is_solved.all():
        return np.zeros(len(distances))
    return -np.logaddexp(0, 8 * np.log(distances[:, is_solved].min(axis=1) / distances[:, ~is_solved].min(axis=1)) + 2)
