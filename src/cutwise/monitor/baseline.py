"""The judge that needs no model: it compares the load in each operation with the baseline of the fresh tool."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cutwise.io.columns import parse_number
from cutwise.monitor.limits import FRESH_CUTS, Limits, Trend
from cutwise.signals.breakage import load_groups
from cutwise.signals.features import column_medians
from cutwise.units import split_header
from cutwise.wear.age import CUTTING_TIME
from cutwise.wear.cut import Cut, Row
from cutwise.wear.decision import DEAD_CHANNEL, NO_FRESH_LEVEL, Assessment, untrusted
from cutwise.wear.health import dead_deviations, pinned_levels
from cutwise.wear.judge import Tracker
from cutwise.wear.ready_features import parse_feature
from cutwise.wear.sensors import ZEROED

HELD = ".held"  # a feature's suffix, which marks a channel whose source sends only changes, so it may stay flat
_MOST_OPERATIONS = 256
_STATISTICS = {
    "rms": ("rms", 1.0),
    "std": ("deviation", 1.0),
    "var": ("deviation", 0.5),
    "variance": ("deviation", 0.5),
}


@dataclass(frozen=True)
class _Sizes:
    """The size of each channel's signal in one cut."""

    channels: tuple[tuple[str, str | None], ...]  # names and units
    rms: np.ndarray
    deviation: np.ndarray
    pinned: np.ndarray
    is_held: np.ndarray
    is_zeroed: bool


@dataclass
class _Operation:
    trend: Trend
    fresh: list[_Sizes] = field(default_factory=list)


@dataclass(frozen=True)
class Baseline:
    """A `Judge` of a sensor's cuts. The uses in a control's log are judged by `Operations`, with the same limits."""

    limits: Limits = field(default_factory=Limits)

    columns, clock, limit = ("level",), CUTTING_TIME, None

    def track(self, age: float) -> Tracker:
        return _BaselineTracker(self.limits, is_new=age == 0)

    def is_air(self, cut: Cut) -> bool:
        return True  # with no training cuts to compare it with, only an entry or an exit can show a cut

    def caveats(self, tool: str) -> tuple[str, ...]:
        return ()


class _BaselineTracker(Tracker):
    def __init__(self, limits: Limits, *, is_new: bool) -> None:
        self._limits, self._is_new, self._has_worn = limits, is_new, False
        self._operations: dict[tuple[object, ...], _Operation] = {}

    def update(self, cuts: Sequence[Cut]) -> list[Assessment]:
        return [self._assess(cut) if self._is_new else untrusted(*cut.warnings, NO_FRESH_LEVEL) for cut in cuts]

    def _assess(self, cut: Cut) -> Assessment:
        sizes = sizes_of(cut.named_features)
        key = (operation_of(cut.named_conditions), sizes.channels)
        operation = self._operations.get(key) or _Operation(Trend(self._limits))
        if faults := _faults(sizes, operation.fresh):
            return untrusted(*cut.warnings, *faults)
        if not operation.fresh and (self._has_worn or len(self._operations) >= _MOST_OPERATIONS):
            return untrusted(*cut.warnings, NO_FRESH_LEVEL)

        self._operations[key], is_learning = operation, len(operation.fresh) < FRESH_CUTS and not self._has_worn
        level, trend = _level(sizes, operation.fresh or [sizes]), operation.trend
        found = trend.update(level, is_learning=is_learning, is_over_idle=sizes.is_zeroed or _groups(sizes)[1])
        if is_learning:
            operation.fresh = [sizes] if trend.runs_in(level) else [*operation.fresh, sizes]
        self._has_worn |= trend.has_worn
        return found._replace(warnings=(*cut.warnings, *found.warnings))


def conditions_in(cells: Mapping[str, Any]) -> Row:
    """The cells without the cut's number and time."""
    return {name: value for name, value in cells.items() if split_header(name)[0].casefold() not in ("cut", "time")}


def operation_of(conditions: Mapping[str, Any]) -> str:
    """A key for these conditions. It is the same for text and numbers, and with or without the unit."""
    values: Row = {}
    for header, value in conditions_in(conditions).items():
        text = str(value).strip().casefold()
        number = parse_number(text)
        values[split_header(header)[0].casefold()] = text if number is None else number + 0.0  # -0 is 0
    return json.dumps(values, sort_keys=True)


def sizes_of(features: Mapping[str, Any]) -> _Sizes:
    """The sizes of the channels that have an RMS, a standard deviation or a variance among the features."""
    found: dict[str, dict[str, float]] = {}
    units: dict[str, str | None] = {}
    for header, value in features.items():
        name, unit = split_header(header)
        feature = parse_feature(name)
        if feature.statistic in _STATISTICS and not isinstance(value, str):
            kind, power = _STATISTICS[feature.statistic]
            found.setdefault(feature.channel, {})[kind] = np.nan if value is None else abs(value) ** power
            units[feature.channel] = units.get(feature.channel) or (unit if power == 1 else None)
    rms = np.array([own.get("rms", own.get("deviation")) for own in found.values()])
    deviation = np.array([own.get("deviation", own.get("rms")) for own in found.values()])
    pinned = np.array([features.get(f"{channel}.pinned") or 0.0 for channel in found])
    is_held = np.array([channel + HELD in features or units[channel] == "%" for channel in found], bool)
    # The deviation of a held value, or of a load in whole percent, says only how often it changed.
    deviation = np.where(is_held, rms, deviation)
    return _Sizes(tuple(units.items()), rms, deviation, pinned, is_held, bool(features.get(ZEROED)))


def _groups(sizes: _Sizes) -> tuple[np.ndarray, bool]:
    return load_groups([name for name, _ in sizes.channels], [unit for _, unit in sizes.channels])


def _faults(sizes: _Sizes, fresh: list[_Sizes]) -> list[str]:
    groups, has_forces = _groups(sizes)
    known = fresh or [sizes]
    usual = np.array([cut.deviation for cut in known])
    is_dead = np.where(sizes.is_held, np.isnan(sizes.deviation), ~(sizes.deviation > dead_deviations(usual)))
    is_watched = (groups.any(axis=0) & has_forces) | (column_medians(usual) > 0) | is_dead.all()
    is_clipped = (sizes.pinned > pinned_levels(np.array([cut.pinned for cut in known]))) & ~is_dead
    flags = {DEAD_CHANNEL: is_dead & is_watched, "clipped": is_clipped & groups.any(axis=0) & ~sizes.is_held}
    return [f"{code}:{sizes.channels[k][0]}" for code, flagged in flags.items() for k in np.flatnonzero(flagged)]


def _level(sizes: _Sizes, fresh: list[_Sizes]) -> float:
    """The load as a share of the baseline. With no zero, an offset may hide a change, so the deviation counts too."""
    groups, has_forces = _groups(sizes)

    def loads(values: np.ndarray) -> np.ndarray:
        return np.sqrt(groups @ np.nan_to_num(values) ** 2)

    alike = [cut.rms for cut in fresh if cut.is_zeroed == sizes.is_zeroed]
    pairs = [(sizes.rms, alike)] * bool(alike)
    if not (alike and sizes.is_zeroed):
        pairs.append((sizes.deviation, [cut.deviation for cut in fresh]))
    ratios: list[float] = []
    for now, earlier in pairs:
        normal = np.median(list(map(loads, earlier)), axis=0)
        shares = loads(now)[normal > 0] / normal[normal > 0]
        if len(shares):
            ratios.append(float(shares.max() if has_forces else np.median(shares)))
    return max(ratios, key=lambda ratio: max(ratio, 1 / (ratio or 1e-9)), default=1.0)
