"""What is remembered of one tool's signals: their level while the tool was fresh, and the last two cuts."""

from collections.abc import Sequence
from math import isnan, nan
from typing import Any

import numpy as np

from cutwise.signals.features import column_medians
from cutwise.wear.cut import CheckedCuts, Cut
from cutwise.wear.health import SensorChecks
from cutwise.wear.wear_rate import WearRate

_FRESH_CUTS = 3
_MOST_FRESH_LEVELS = 16


class ToolMemory:
    """Its size does not grow with the tool's age. `fresh_age` is an equivalent age."""

    def __init__(self, checks: SensorChecks, rate: WearRate, fresh_age: float) -> None:
        self._checks, self._rate, self._fresh_age = checks, rate, fresh_age
        self._age, self._equivalent_age, self._seen = nan, 0.0, 0
        # The last rows of the cuts before.
        self._raw = np.full((2, len(checks.channels)), nan)
        self._live = np.full((1, len(checks.channels)), nan)
        self._conditions = np.full((1, len(rate.exponents)), nan)
        # Each operation, or other set of conditions, that the tool met while fresh has its own level.
        self._fresh_cuts: dict[bytes, list[np.ndarray]] = {}
        self._levels: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def check(self, cuts: Sequence[Cut]) -> CheckedCuts:
        """Check the sensors of the tool's next cuts, and add their fresh level. No cut's row depends on a later one."""
        rows = [(cut.age, cut.wear, cut.features, cut.pinned, cut.conditions) for cut in cuts]
        ages, wear, features, pinned, conditions = map(np.array, zip(*rows, strict=True))
        is_dead, is_idle = self._checks.dead(features), self._checks.idle(features)
        raw = np.concatenate([self._raw, features])
        is_clipped = self._checks.clipped(features, pinned, (raw[1:-1], raw[:-2]))
        live = np.where(is_dead | is_clipped | is_idle[:, None], nan, features)
        conditions = _carried(conditions, self._conditions)
        rates = self._rate(conditions)
        states = map(self._advance, ages.tolist(), rates.tolist(), live, conditions)
        steps, equivalent, is_running_in, fresh, fresh_conditions = map(np.array, zip(*states, strict=True))
        checked = CheckedCuts(
            ages=ages,
            equivalent_ages=equivalent,
            rates=rates,
            wear=wear,
            features=live,
            conditions=conditions,
            fresh=fresh,
            fresh_conditions=fresh_conditions,
            steps=steps,
            earlier_features=np.concatenate([self._live, live[:-1]]),
            earlier_conditions=np.concatenate([self._conditions, conditions[:-1]]),
            is_running_in=is_running_in,
            is_dead=is_dead,
            is_clipped=is_clipped,
            is_idle=is_idle,
        )
        # Copies, so that a long block is not kept alive by its last row.
        self._raw, self._live, self._conditions = raw[-2:].copy(), live[-1:].copy(), conditions[-1:].copy()
        return checked

    def _advance(self, age: float, rate: float, live: np.ndarray, conditions: np.ndarray) -> tuple[Any, ...]:
        """A cut's step of time, its equivalent age, whether it is running in, and its fresh level with conditions."""
        step, self._age = age - self._age, age
        self._equivalent_age += (age if isnan(step) else step) * rate
        self._seen += 1
        key, is_fresh = conditions.tobytes(), self._equivalent_age <= self._fresh_age
        if is_fresh and self._has_room_for(key) and not np.isnan(live).all():
            self._fresh_cuts.setdefault(key, []).append(live.copy())
            self._levels[key] = column_medians(np.array(self._fresh_cuts[key])), conditions.copy()
        level = self._levels.get(key) or next(iter(self._levels.values()), None) or (live * nan, conditions)
        return step, self._equivalent_age, is_fresh and self._seen <= _FRESH_CUTS, *level

    def _has_room_for(self, key: bytes) -> bool:
        cuts = self._fresh_cuts.get(key)
        return len(cuts) < _FRESH_CUTS if cuts else len(self._levels) < _MOST_FRESH_LEVELS


def _carried(rows: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The rows with each NaN replaced by the last value above it."""
    is_missing = np.isnan(rows)
    if not np.count_nonzero(is_missing):
        return rows
    sources = np.maximum.accumulate(np.where(is_missing, 0, np.arange(1, len(rows) + 1)[:, None]), axis=0)
    return np.take_along_axis(np.concatenate([last, rows]), sources, axis=0)
