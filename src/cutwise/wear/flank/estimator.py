"""Flank wear from one cut's signals, its tool's fresh level, its age and its conditions. docs/methods.md says why."""

from dataclasses import dataclass

import numpy as np

from cutwise.learn.gaussian_process import GaussianProcess, Prior, Term
from cutwise.learn.scaling import Scaling, fit_scaling
from cutwise.wear.flank.cuts import Examples
from cutwise.wear.flank.inputs import Inputs, Parts, View, learn_view
from cutwise.wear.flank.levels import offset_shares
from cutwise.wear.states import MOST_WEAR

_WEAR_POWER = 0.75
# A few tools cannot say how much of a fresh level is offset: one process takes most of it off, the other little.
_SHARE_POWERS = (1.5, 8.0)
_RISE_WEIGHT, _TIME_WEIGHTS, _CONDITION_WEIGHT, _SENSITIVITY_WEIGHT = 1.4, (0.5, 0.25, 0.4), 0.12, 0.3
_RBF_VARIANCE = 0.5
_TOOL_OFFSET, _TOOL_DRIFT, _DRIFT_LIVES = 0.1, 0.1, 0.1
_NOISE, _CLOCK_NOISE = 0.03, 0.3  # variances of standardised wear, with and without sensors


@dataclass(frozen=True)
class Estimator:
    views: list[View]
    processes: list[GaussianProcess]  # one for each view
    wear: Scaling

    def __call__(self, inputs: Inputs, parts: Parts) -> np.ndarray:
        """Mm."""
        means = [process.mean(view(inputs, parts)) for view, process in zip(self.views, self.processes, strict=True)]
        wear = self.wear.undo(np.mean(means, axis=0))
        return np.minimum(np.maximum(wear, 0) ** (1 / _WEAR_POWER), MOST_WEAR)


def standard_wear(examples: Examples) -> tuple[np.ndarray, Scaling]:
    scaling = fit_scaling(examples.wear[examples.is_taught, None] ** _WEAR_POWER, "standard")
    return scaling(examples.wear**_WEAR_POWER), scaling


def fit_estimator(examples: Examples, inputs: Inputs, *, with_fresh: bool) -> Estimator:
    (wear, wear_scaling), parts, is_taught = standard_wear(examples), inputs(examples), examples.is_taught
    shares = [np.zeros(len(inputs.used))]
    if with_fresh:
        offsets = offset_shares(parts.levels, parts.fresh, wear, examples)
        shares = [offsets**power for power in _SHARE_POWERS]
    views, terms, processes = [learn_view(inputs, parts, share) for share in shares], _terms(inputs), []
    for view in views:
        # What a row lacks counts as noise: its levels, or the part of its fresh level that the view takes off.
        squares, spreads = inputs.weights**2, view.shares * inputs.level_scaling.spread / view.scaling.spread
        unseen = np.isnan(parts.levels) @ squares + np.isnan(parts.fresh).all(axis=1) * (squares @ spreads**2)
        noise = _noise(examples, unseen[is_taught], _NOISE if len(inputs.used) else _CLOCK_NOISE)
        processes.append(Prior(1.0, terms, view(inputs, parts)[is_taught]).fit(wear[is_taught], noise))
    return Estimator(views, processes, wear_scaling)


def _terms(inputs: Inputs) -> tuple[Term, ...]:
    weights, each = np.abs(inputs.weights), np.ones(len(inputs.varies_within_tools))
    none, alike = 0 * weights, np.full(len(weights), max(len(weights), 1) ** -0.5)
    conditions, sensitivities = _CONDITION_WEIGHT * each, _SENSITIVITY_WEIGHT * inputs.varies_within_tools
    # In the order of a view's columns.
    linear = [_RISE_WEIGHT * weights, none, _TIME_WEIGHTS, conditions, sensitivities]
    of_rises = [weights, none, (0, 0, 0), 0 * each, 0 * each]
    of_levels = [none, alike, (0, 1, 0), conditions, 0 * each]
    return (
        Term("linear", 1.0, np.concatenate(linear)),
        Term("rbf", _RBF_VARIANCE, np.concatenate(of_rises)),
        Term("rbf", _RBF_VARIANCE, np.concatenate(of_levels)),
    )


def _noise(examples: Examples, unseen: np.ndarray, variance: float) -> np.ndarray:
    """A tool's errors are mostly shared by its cuts, so many cuts of one tool say little more than a few."""
    ages, tools = examples.ages[examples.is_taught], examples.tools[examples.is_taught]
    starts = np.flatnonzero(np.diff(tools, prepend=-1))
    noise = np.diag(variance * len(ages) / len(starts) + unseen)
    for own in map(slice, starts, [*starts[1:], len(ages)]):
        progress = ages[own] / (ages[own].max() or 1.0)
        drift = _TOOL_DRIFT * np.exp(-np.abs(progress[:, None] - progress) / _DRIFT_LIVES)
        noise[own, own] += _TOOL_OFFSET + drift + np.sqrt(np.outer(unseen[own], unseen[own]))
    return noise
