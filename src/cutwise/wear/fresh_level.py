"""What is remembered of one tool's signals: their level while the tool was fresh, and the last two cuts."""

from collections.abc import Sequence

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
        self._age, self._equivalent_age, self._seen = np.nan, 0.0, 0
        self._raw = np.full((2, len(checks.channels)), np.nan)
        self._live = np.full(len(checks.channels), np.nan)
        self._conditions = np.full(len(rate.exponents), np.nan)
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
        live = np.where(is_dead | is_clipped | is_idle[:, None], np.nan, features)
        conditions = _carried(conditions, self._conditions)
        steps, rates = ages - _before(ages, self._age), self._rate(conditions)
        added = np.where(np.isnan(steps), ages, steps) * rates
        added[0] += self._equivalent_age
        equivalent = np.add.accumulate(added)
        levels = map(self._fresh_level, equivalent.tolist(), live, conditions)
        fresh, fresh_conditions = map(np.array, zip(*levels, strict=True))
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
            earlier_features=_before(live, self._live),
            earlier_conditions=_before(conditions, self._conditions),
            is_running_in=(np.arange(len(cuts)) < _FRESH_CUTS - self._seen) & (equivalent <= self._fresh_age),
            is_dead=is_dead,
            is_clipped=is_clipped,
            is_idle=is_idle,
        )
        # Copies, so that a long block is not kept alive by its last row.
        self._raw, self._live, self._conditions = raw[-2:].copy(), live[-1].copy(), conditions[-1].copy()
        self._age, self._equivalent_age, self._seen = ages[-1], equivalent[-1], self._seen + len(cuts)
        return checked

    def _fresh_level(self, age: float, live: np.ndarray, conditions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        key = conditions.tobytes()
        has_room = key in self._levels or len(self._levels) < _MOST_FRESH_LEVELS
        is_wanted = age <= self._fresh_age and has_room and len(self._fresh_cuts.get(key, ())) < _FRESH_CUTS
        if is_wanted and not np.isnan(live).all():
            self._fresh_cuts.setdefault(key, []).append(live.copy())
            self._levels[key] = column_medians(np.array(self._fresh_cuts[key])), conditions.copy()
        return self._levels.get(key) or next(iter(self._levels.values()), None) or (live * np.nan, conditions)


def _before(rows: np.ndarray, last: np.ndarray | float) -> np.ndarray:
    before = np.empty_like(rows, float)
    before[0], before[1:] = last, rows[:-1]
    return before


def _carried(rows: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The rows with each NaN replaced by the last value above it."""
    is_missing = np.isnan(rows)
    if not np.count_nonzero(is_missing):
        return rows
    sources = np.maximum.accumulate(np.where(is_missing, 0, np.arange(1, len(rows) + 1)[:, None]), axis=0)
    return np.take_along_axis(np.concatenate([last[None], rows]), sources, axis=0)
