"""Features as levels that compare across cuts, and how far each one can be trusted to show wear."""

from dataclasses import dataclass

import numpy as np

from cutwise.signals.windows import column_medians
from cutwise.wear.flank.cuts import Examples
from cutwise.wear.trends import within_tools

_WEIGHT_POWER = 8
_CLEAR_OF_ZERO = 1 / 200  # of the median; a feature that comes nearer may change its sign
_LOG_FLOOR = 1 / 20  # of the lowest in training
_SLOPE_RIDGE = 0.1
_ODDS_RANGE = (0.03, 1e4)
_PRIOR_ODDS, _PRIOR_TOOLS = 2.3, 0.5
_TINY = 1e-18


@dataclass(frozen=True)
class Levels:
    """Logs of the features that are always positive, less the effect of conditions that change within a tool's life."""

    is_logged: np.ndarray
    floors: np.ndarray
    slopes: np.ndarray  # (conditions, features)

    def __call__(self, features: np.ndarray, conditions: np.ndarray) -> np.ndarray:
        """`conditions` are standardised."""
        return np.where(self.is_logged, np.log(np.maximum(features, self.floors)), features) - conditions @ self.slopes


def learn_levels(examples: Examples, features: np.ndarray, conditions: np.ndarray, wear: np.ndarray) -> Levels:
    lowest = np.fmin.reduce(features, axis=0)
    is_logged = lowest > np.abs(column_medians(features)) * _CLEAR_OF_ZERO
    floors = np.where(is_logged, lowest * _LOG_FLOOR, 1.0)
    logs = Levels(is_logged, floors, np.zeros((conditions.shape[1], len(floors))))(features, conditions)

    # Between tools, a condition's effect cannot be told from the tools' own offsets.
    causes = within_tools(np.column_stack([conditions, wear, wear**2]), examples.tool_starts)
    ridge = _SLOPE_RIDGE * np.eye(causes.shape[1])
    slopes = np.linalg.solve(causes.T @ causes + ridge, causes.T @ within_tools(logs, examples.tool_starts))
    return Levels(is_logged, floors, slopes[:-2])


def feature_weights(correlations: np.ndarray) -> np.ndarray:
    """Signed, and of unit length."""
    weights = np.sign(correlations) * np.abs(correlations) ** _WEIGHT_POWER
    return weights / (np.linalg.norm(weights) or 1.0)


def offset_shares(levels: np.ndarray, fresh: np.ndarray, wear: np.ndarray, examples: Examples) -> np.ndarray:
    """The share of each fresh level's spread between tools that is offset, rather than starting wear or noise."""
    starts = examples.tool_starts
    changes, growth = within_tools(levels, starts), within_tools(wear[:, None], starts)[:, 0]
    tool_levels = fresh[np.append(starts[1:], len(fresh)) - 1]
    tools = (~np.isnan(tool_levels)).sum(axis=0)
    if not growth.any():
        return np.zeros(levels.shape[1])
    starting = np.outer(wear[starts], growth @ changes / (growth @ growth))
    jumps = np.diff(levels, axis=0)[np.diff(examples.tools) == 0]
    noise = np.nan_to_num(column_medians(jumps**2)) / 2  # of the median of three cuts
    offsets = _variance(tool_levels - starting) - noise
    odds = np.clip(offsets / (_variance(starting) + noise + _TINY), *_ODDS_RANGE)
    freedom = np.maximum(tools - 1, 0)
    odds = np.exp((freedom * np.log(odds) + _PRIOR_TOOLS * np.log(_PRIOR_ODDS)) / (freedom + _PRIOR_TOOLS))
    return np.where(tools, odds / (1 + odds), 0.0)


def _variance(rows: np.ndarray) -> np.ndarray:
    count = (~np.isnan(rows)).sum(axis=0)
    return np.nansum((rows - np.nansum(rows, axis=0) / count.clip(1)) ** 2, axis=0) / (count - 1).clip(1)
