"""The Gaussian processes that regress flank wear on a cut's features, its tool's fresh level, its age and conditions.

The errors of one tool's cuts are correlated. Processes that rely more and less on the sensors are averaged by their
marginal likelihood (Rasmussen and Williams, Gaussian Processes for Machine Learning, 2006, chapter 5).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cutwise.learn.gp import GaussianProcess, KernelTerm, Prior, WeightedMean
from cutwise.learn.scaling import Scaling, fit_scaling
from cutwise.wear.cut import TrainingSet
from cutwise.wear.decision import MOST_WEAR
from cutwise.wear.regression_inputs import Covariates, InputMap, Preprocessor, fit_input_map, offset_shares


class _Hyperparameters(NamedTuple):
    rise_weight: float
    time_weights: tuple[float, float, float, float]  # in the order of the time terms
    rise_variance: float  # of the RBF term on the rises
    level_variance: float  # of the RBF term on the levels, the age and the conditions
    age_scale: float  # in that term


_BY_SENSORS = _Hyperparameters(1.4, (0.5, 0.25, 0.4, 0.3), 0.5, 0.3, 1.0)
_BY_AGE = _Hyperparameters(0.4, (0.7, 0.5, 0.3, 0.7), 0.1, 0.3, 0.7)
_WITHOUT_AGE = _BY_SENSORS._replace(time_weights=(0, 0, 0, 0), age_scale=0)
_WEAR_POWER = 0.65
# A few tools cannot say how much of a fresh level is offset: one process takes most of it off, the other little.
_SHARE_POWERS = (1.5, 8.0)
_CONDITION_WEIGHT, _CONDITION_SCALE, _SENSITIVITY_WEIGHT = 0.06, 0.12, 0.3
_NOISE, _TOOL_OFFSET, _TOOL_DRIFT, _DRIFT_LIVES = 0.03, 0.1, 0.1, 0.1  # the first three are variances
_DECISIVE = 50.0  # a lead in log evidence that makes it needless to try a process between the two
_SENSOR_LOG_ODDS = 3.0  # the prior for sensors that follow wear, against a baseline whose age was fitted to these tools
_LEAST_WEIGHT = 0.02


@dataclass(frozen=True)
class ProcessEnsemble:
    """A weighted mean of Gaussian processes, which predict a power of the wear."""

    views: list[InputMap]
    processes: list[GaussianProcess]  # one for each view
    weights: np.ndarray  # likewise; they add up to 1
    power: float
    wear: Scaling

    def __call__(self, inputs: Preprocessor, covariates: Covariates) -> np.ndarray:
        """Predicted flank wear in mm, one value for each cut."""
        mean = self._mean(self._all_views(inputs, covariates))
        return np.minimum(np.maximum(self.wear.inverse(mean), 0) ** (1 / self.power), MOST_WEAR)

    @cached_property
    def _all_views(self) -> InputMap:
        return InputMap.stacked(self.views)

    @cached_property
    def _mean(self) -> WeightedMean:
        if len(self.views) != len(self.processes):
            raise ValueError("each Gaussian process needs one view")
        return WeightedMean(self.processes, self.weights)


def standard_wear(examples: TrainingSet) -> tuple[np.ndarray, Scaling]:
    scaling = fit_scaling(examples.wear[examples.is_target, None] ** _WEAR_POWER, "standard")
    return scaling(examples.wear**_WEAR_POWER), scaling


def fit_baseline(examples: TrainingSet, inputs: Preprocessor) -> tuple[ProcessEnsemble, float]:
    """The regression on age and conditions alone, and its log evidence. `inputs` uses no features."""
    covariates = inputs(examples)
    view = fit_input_map(inputs, covariates, np.empty(0))
    process, evidence = _fit_process(examples, inputs, covariates, view, _BY_AGE)
    return ProcessEnsemble([view], [process], np.ones(1), _WEAR_POWER, standard_wear(examples)[1]), evidence


def fit_ensemble(
    examples: TrainingSet, inputs: Preprocessor, baseline_evidence: float | None, *, with_fresh: bool
) -> tuple[ProcessEnsemble | None, float]:
    """The regression with sensors, and its weight beside the baseline. It is None if the sensors add nothing.

    With no baseline to weigh it against, it does not use the age.
    """
    if not inputs.has_signals:
        return None, 0.0
    (wear, scaling), covariates = standard_wear(examples), inputs(examples)
    shares = [np.zeros(len(inputs.used))]
    if with_fresh:
        offsets = offset_shares(covariates.levels, covariates.fresh, wear, examples)
        shares = [offsets**power for power in _SHARE_POWERS]
    views = [fit_input_map(inputs, covariates, share) for share in shares]
    if baseline_evidence is None:
        processes = [_fit_process(examples, inputs, covariates, view, _WITHOUT_AGE)[0] for view in views]
        return ProcessEnsemble(views, processes, np.full(len(views), 1 / len(views)), _WEAR_POWER, scaling), 1.0
    baseline_evidence -= _SENSOR_LOG_ODDS
    groups = [[_fit_process(examples, inputs, covariates, view, _BY_SENSORS) for view in views]]
    if groups[0][0][1] < baseline_evidence + _DECISIVE:
        groups.append([_fit_process(examples, inputs, covariates, view, _BY_AGE) for view in views])

    evidence = np.array([*np.mean([[own for _, own in group] for group in groups], axis=1), baseline_evidence])
    weights = np.exp(evidence - evidence.max())
    if weights[-1] > weights[:-1].sum():
        return None, 0.0
    weights *= weights > _LEAST_WEIGHT
    kept = np.flatnonzero(weights[:-1])
    processes = [process for group in kept for process, _ in groups[group]]
    shared = np.repeat(weights[kept] / weights[kept].sum() / len(views), len(views))
    ensemble = ProcessEnsemble(views * len(kept), processes, shared, _WEAR_POWER, scaling)
    return ensemble, float(weights[kept].sum() / weights.sum())


def _fit_process(
    examples: TrainingSet, inputs: Preprocessor, covariates: Covariates, view: InputMap, own: _Hyperparameters
) -> tuple[GaussianProcess, float]:
    # What a row lacks counts as noise: its levels, or the part of its fresh level that the view takes off.
    squares, spreads = inputs.weights**2, view.shares * inputs.level_scaling.scale / view.scaling.scale
    unseen = np.isnan(covariates.levels) @ squares + covariates.lacks_fresh * (squares @ spreads**2)
    is_target, share = examples.is_target, (own.rise_weight / _BY_SENSORS.rise_weight) ** 2
    prior = Prior(1.0, _terms(inputs, own), view(inputs, covariates)[is_target])
    return prior.condition(standard_wear(examples)[0][is_target], _noise(examples, share * unseen[is_target]))


def _terms(inputs: Preprocessor, own: _Hyperparameters) -> tuple[KernelTerm, ...]:
    weights, each = np.abs(inputs.weights), np.ones(len(inputs.varies_within_tools))
    none, alike = 0 * weights, np.full(len(weights), max(len(weights), 1) ** -0.5)
    sensitivities = _SENSITIVITY_WEIGHT * inputs.varies_within_tools
    # In the order of a view's columns.
    linear = [own.rise_weight * weights, none, own.time_weights, _CONDITION_WEIGHT * each, sensitivities]
    of_rises = [weights, none, (0, 0, 0, 0), 0 * each, 0 * each]
    of_levels = [none, alike, (0, own.age_scale, 0, 0), _CONDITION_SCALE * each, 0 * each]
    return (
        KernelTerm("linear", 1.0, np.concatenate(linear)),
        KernelTerm("rbf", own.rise_variance, np.concatenate(of_rises)),
        KernelTerm("rbf", own.level_variance, np.concatenate(of_levels)),
    )


def _noise(examples: TrainingSet, unseen: np.ndarray) -> np.ndarray:
    """A tool's errors are mostly shared by its cuts, so many cuts of one tool say little more than a few."""
    ages, tools = examples.equivalent_ages[examples.is_target], examples.tools[examples.is_target]
    starts = np.flatnonzero(np.diff(tools, prepend=-1))
    noise = np.diag(_NOISE * len(ages) / len(starts) + unseen)
    for own in map(slice, starts, [*starts[1:], len(ages)]):
        progress = ages[own] / (ages[own].max() or 1.0)
        drift = _TOOL_DRIFT * np.exp(-np.abs(progress[:, None] - progress) / _DRIFT_LIVES)
        noise[own, own] += _TOOL_OFFSET + drift + np.sqrt(np.outer(unseen[own], unseen[own]))
    return noise
