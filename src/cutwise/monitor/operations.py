"""What is learned of each of a tool's operations from a control's log, and how a later use is judged against it.

A use is described by named features, so that the journal can give it back after a restart.
docs/methods.md has the rules.
"""

from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import nan, sqrt
from statistics import median
from typing import Any, NamedTuple

from cutwise.monitor.limits import FRESH_CUTS, LEARNING, RISE, Limits, Trend
from cutwise.signals.uses import Use
from cutwise.units import join_header
from cutwise.wear.cut import Row
from cutwise.wear.decision import AGE_UNKNOWN, BREAKAGE, GAP, NO_FRESH_LEVEL, Assessment, untrusted
from cutwise.wear.ends import BROKEN, EARLY, WORN
from cutwise.wear.sensors import CUTTING

MISSING_TOOL, OVERLOAD, LIGHT_CUT, CLIPPED = "missing_tool", "overload", "light_cut", "clipped:load"
FEATURES = "cutting", "load", "peak_load"  # that a model can learn from
PRIVATE = "use."  # the prefix of the features that only this module reads, and that a study leaves out
_TRACE, _KEY, _AFTER = f"{PRIVATE}trace", f"{PRIVATE}key", f"{PRIVATE}after"

_MOST_OPERATIONS, _MOST_KINDS, _FEWEST_SAMPLES = 1024, 8, 4
_VISIBLE_STEPS, _SURE_STEPS, _SURE_NOISE = 2.5, 5.0, 5.0  # of the load over idle, in steps and in standard deviations
_VISIBLE_SHARE = 0.1  # of the idle level
_SAME_LENGTH, _LIKE_LENGTH, _NAMED_LENGTH, _SAME_SPEED, _SAME_LEVEL = 1.2, 1.6, 2.5, 1.25, 1.25  # ratios
_LOST, _CUT_SHORT = 0.25, 0.75  # of the usual load or time in the cut
_JUMP = 0.35  # of the load over idle
_LEAST_LOSS, _RUN_UP_AND_BRAKING = 1.0, 2.5  # s
_FEED_POWERS = 0.5, 0.75, 1.0  # the load grows with the feed to a power in this range (Kienzle's 1 - mc)
_FULL_LOAD = 99.5  # percent


class Trace(NamedTuple):
    """The figures of one use: as in `LoadFigures` and `Use`."""

    running: float
    feeding: float
    loaded: float
    idle: float
    load: float
    mean: float
    peak: float
    speed: float
    passes: float
    noise: float
    feed: float  # the override, as a factor
    resolution: float
    step: float
    has_gap: float
    shape: list[float]


_SCALARS = len(Trace._fields) - 1


@lru_cache(maxsize=1)
def _parsed(text: str) -> Trace:
    values = array("f", bytes.fromhex(text)).tolist()
    return Trace._make([*values[:_SCALARS], values[_SCALARS:]])


def is_use(features: Mapping[str, Any]) -> bool:
    return _TRACE in features


def key_of(features: Mapping[str, Any]) -> str:
    """Uses with the same key are one operation."""
    return str(features[_KEY])


def features_of(use: Use, unit: str | None, key: str, after: str | None) -> Row:
    """A use as the journal keeps it. Uses with the same `key` are one operation, and `after` is the tool before it."""
    own, feed = use.figures, use.figures.override / 100
    values = *own[:8], own.passes, own.noise, feed if feed > 0 else 1.0, use.resolution, use.step, use.has_gap
    return {
        CUTTING: round(use.cutting, 2),
        join_header("load", unit): round(own.load - use.idle, 4),
        join_header("peak_load", unit): round(own.peak - use.idle, 4),
        _TRACE: array("f", (*values, *use.shape)).tobytes().hex(),  # as decimals, they take far longer
        _KEY: key,
        _AFTER: after,
    }


@dataclass
class _Baseline:
    """The medians of an operation's first good uses. Loads are over idle, and like times are scaled to `feed`."""

    traces: list[Trace]

    def __post_init__(self) -> None:
        traces, self.feed = self.traces, self.traces[-1].feed
        self.has_air = 2 * sum(own.loaded > 0 for own in traces) > len(traces)
        idles = [own.idle for own in traces if own.idle == own.idle]
        self.is_over_idle = len(idles) == len(traces)
        self.idle = median(idles) if self.is_over_idle else 0.0
        self.latest_idle = self.idle  # it drifts as the spindle warms up
        self.noise = median(own.noise for own in traces)
        self.mean = median(own.mean for own in traces) - self.idle
        gains = [(self.feed / own.feed) ** _FEED_POWERS[1] for own in traces]
        loads = [
            gain * ((own.load if self.has_air else own.mean) - self.idle)
            for gain, own in zip(gains, traces, strict=True)
        ]
        self.load, self.spread = median(loads), max(loads) - min(loads)
        self.peak = max(gain * (own.peak - self.idle) for gain, own in zip(gains, traces, strict=True))
        times = [own.loaded * own.feed / self.feed for own in traces]
        self.loaded, self.shortest = median(times), min(times)
        self.running = median(own.running + time - own.loaded for own, time in zip(traces, times, strict=True))
        self.speed, steps = traces[-1].speed, traces[-1].resolution
        highest = [max(values) - self.idle for values in zip(*(own.shape for own in traces), strict=True)]
        self.shape = [max(highest[max(0, k - 1) : k + 2]) for k in range(len(highest))]  # a cut may come a little late
        self.is_light = self.load <= max(
            _VISIBLE_STEPS * steps, _VISIBLE_SHARE * self.idle * (1 if self.has_air else 3)
        )
        self.is_light |= (self.loaded or self.running) < _FEWEST_SAMPLES * traces[-1].step
        if (step := traces[-1].step) > 0.5 and self.loaded:  # so slow a log shows only chance moments of short passes
            few = max(min(0.1 * self.running, 8 * step), 3 * step * median(own.passes for own in traces))
            self.is_light |= self.loaded < few or self.spread > self.load
        self.is_clear = self.load >= _SURE_STEPS * steps and self.spread < self.load / 2

    def distance(self, trace: Trace) -> float:
        """The ratio by which a use's length differs from the usual one, in the cut or as a whole."""
        slowed = self.feed / trace.feed
        ratios = [trace.running / (self.running + self.loaded * (own - 1)) for own in (1, slowed)]
        ratios += [trace.running / self.running / slowed]
        if self.loaded and trace.loaded:
            ratios += [trace.loaded / self.loaded, trace.loaded / self.loaded / slowed]
        return min(max(ratio, 1 / ratio) for ratio in ratios if ratio > 0)

    def idle_in(self, trace: Trace) -> float:
        """The use's own idle level. One that is far off was taken from something else, unless its passes are usual."""
        change, usual = abs(trace.idle - self.latest_idle), self.loaded * self.feed / trace.feed
        if not (self.has_air and trace.loaded and abs(trace.idle - self.idle) < 0.5 * self.idle + trace.resolution):
            return self.latest_idle
        if trace.feeding - max(trace.loaded, usual) < max(1.5, _FEWEST_SAMPLES * trace.step):  # too little air
            return trace.idle if abs(trace.idle - self.idle) < 0.1 * self.load else self.latest_idle
        return trace.idle if change < 0.3 * self.load or abs(trace.loaded - usual) < 0.15 * usual else self.latest_idle

    def share_cut(self, trace: Trace) -> float:
        """The time in the cut as a share of the usual time, if the rest was spent in air. Else 1."""
        slowed = self.feed / trace.feed
        if not trace.loaded or trace.idle - self.idle_in(trace) > 0.3 * self.load:
            return 1.0
        if not self.has_air:  # the operation is all cutting, so any return to the idle level is early
            has_left = self.is_over_idle and trace.idle - self.idle < _LOST * self.load
            is_early = has_left and trace.feeding - trace.loaded > _LEAST_LOSS
            return max(trace.loaded / trace.feeding, self.level(trace)) if is_early else 1.0
        usual, usual_air = self.shortest * min(slowed, 1.0), (self.running - self.loaded) * max(slowed, 1.0)
        lost, more_air = usual - trace.loaded, trace.running - trace.loaded - usual_air
        if trace.loaded < _LOST * usual and trace.running > usual:  # the air may include a wait of any length
            return trace.loaded / usual
        least = max(_LEAST_LOSS, (1 + trace.passes) * trace.step)  # each pass may have gained or lost a sample
        return trace.loaded / usual if lost > least and more_air > lost / 2 else 1.0

    def is_same_speed(self, trace: Trace) -> bool:
        """True also if no speed is logged."""
        ratio = trace.speed / (self.speed or nan)
        return not (ratio > _SAME_SPEED or ratio < 1 / _SAME_SPEED)

    def has_peak(self, trace: Trace, gain: float, factor: float) -> bool:
        margin = max(_SURE_STEPS * trace.resolution, _SURE_NOISE * self.noise)
        return trace.peak - self.idle_in(trace) > gain * max(factor * self.peak, self.peak + margin)

    def has_jump(self, trace: Trace, gain: float, share: float) -> bool:
        """Whether two neighbouring parts of the cut exceed the usual shape by `share`, and another part does not."""
        noise = _SURE_NOISE * self.noise / sqrt(max(1.0, trace.loaded / trace.step / len(trace.shape)))
        idle, least = self.idle_in(trace), max(gain * share * self.load, gain * noise, _SURE_STEPS * trace.resolution)
        is_aligned = self.has_air and trace.feed == self.feed and abs(trace.loaded - self.loaded) < 0.1 * self.loaded
        if not is_aligned or max(trace.shape) - idle - gain * min(self.shape) <= least:
            return False
        rises = [own - idle - gain * usual for own, usual in zip(trace.shape, self.shape, strict=True)]
        highest = max(map(min, rises, rises[1:]))
        usual = self.traces[-1].shape
        lowest = min(
            own - idle - gain * (other - self.idle) for own, other in zip(trace.shape[2:-2], usual[2:-2], strict=True)
        )
        return highest > max(least, 3 * lowest)

    def level(self, trace: Trace) -> float:
        """The load as a share of the baseline. Of what another feed may explain, the part nearest to 1 is taken."""
        level = ((trace.load if self.has_air else trace.mean) - self.idle_in(trace)) / (self.load or 1e-9)
        if self.has_air and not trace.loaded and self.mean > 0 and abs(trace.running / self.running - 1) < 0.2:
            level *= self.load / self.mean if level > 0.1 else 1.0  # its passes may only be lost in the noise
        if trace.feed == self.feed:
            return level
        low, high = sorted(level * (self.feed / trace.feed) ** power for power in _FEED_POWERS[::2])
        return min(max(1.0, low), high)


@dataclass
class _Kind:
    """Uses of one operation that are alike in length. If the log names none, each may be another operation."""

    trend: Trend
    baseline: _Baseline
    fresh: list[Trace] = field(default_factory=list)  # this edge's; the baseline may still be an earlier edge's
    after: set[str | None] = field(default_factory=set)
    latest: Assessment = field(default_factory=Assessment)
    is_late: bool = False  # its baseline is from an edge that was no longer fresh

    def gain(self, trace: Trace) -> float:
        """The factor by which wear and a faster feed may have raised the load."""
        return max(self.trend.recent, 1.0) * max(trace.feed / self.baseline.feed, 1.0)


class Operations:
    """One edge's operations. `is_fresh` is None if its age is not known."""

    def __init__(self, limits: Limits, is_fresh: bool | None, earlier: "Operations | None" = None) -> None:
        self._limits, self._is_fresh = limits, is_fresh
        self._kinds: dict[str, list[_Kind]] = {}
        self.counts = Counter[str]()  # of this edge's uses, by key
        for key, kinds in earlier._kinds.items() if earlier else ():
            self._kinds[key] = [
                _Kind(Trend(limits), own.baseline, after=set(own.after)) for own in kinds if not own.is_late
            ]

    @property
    def standing(self) -> list[Assessment]:
        """The latest assessment in each operation."""
        return [kind.latest for kinds in self._kinds.values() for kind in kinds]

    def apparent_end(self) -> str:
        """Why this edge came out, as far as its last cuts show."""
        codes = {code for own in self.standing for code in own.warnings}
        return BROKEN if codes & {MISSING_TOOL, BREAKAGE} else WORN if RISE in codes else EARLY

    def is_fragment(self, features: Mapping[str, Any]) -> bool:
        """Whether a use with no load was too short to have reached the cut that this operation has."""
        trace = _parsed(features[_TRACE])
        kinds = [] if trace.loaded else self._kinds.get(features[_KEY], [])
        return bool(kinds) and all(
            own.baseline.has_air and trace.running < own.baseline.loaded * 0.6 and own.baseline.level(trace) < _LOST
            for own in kinds
        )

    def is_overloaded(self, features: Mapping[str, Any]) -> bool:
        """Whether the start of a use in a named operation already has a peak that is too high."""
        trace, kinds = _parsed(features[_TRACE]), self._kinds.get(features[_KEY], [])
        if len(kinds) != 1 or trace.has_gap or not (baseline := kinds[0].baseline).is_same_speed(trace):
            return False
        is_sure = len(baseline.traces) >= FRESH_CUTS and baseline.is_clear and not baseline.is_light
        return is_sure and baseline.has_peak(trace, kinds[0].gain(trace), self._limits.overload)

    def assess(self, conditions: Mapping[str, Any], features: Mapping[str, Any]) -> Assessment:
        trace, key, after = _parsed(features[_TRACE]), features[_KEY], features[_AFTER]
        kinds = self._kinds.get(key, [])
        if len(self._kinds) < _MOST_OPERATIONS:
            self._kinds[key] = kinds
        self.counts[key] += 1
        is_named = conditions.get("operation") is not None
        kind = _matching(kinds, trace, after, is_named=is_named)
        if kind is None:
            kind = _Kind(Trend(self._limits), _Baseline([trace]))
            found = self._first_use(kind, trace)
            if kind.fresh:
                kinds.append(kind)
                if len(kinds) > _MOST_KINDS:
                    kinds.remove(min(kinds, key=lambda own: len(own.baseline.traces)))
        else:
            found = self._later_use(kind, trace, is_named=is_named or after is not None)
        kind.after.add(after)
        kind.latest = found
        if not found.figures and any(own.is_worn_out for own in self.standing):
            found = found._replace(is_worn_out=True)
        if self._is_fresh is None:  # what is wrong shows all the same
            found = found.with_warnings(AGE_UNKNOWN, is_untrusted=not found.needs_inspection)
        return found.with_warnings(GAP, is_untrusted=not found.needs_inspection) if trace.has_gap else found

    def _may_learn(self) -> bool:
        return self._is_fresh is not False and not any(
            own.trend.has_worn for kinds in self._kinds.values() for own in kinds
        )

    def _first_use(self, kind: _Kind, trace: Trace) -> Assessment:
        if kind.baseline.is_light:
            kind.fresh.append(trace)
            return untrusted(LIGHT_CUT)
        if not trace.has_gap:
            kind.fresh.append(trace)
        kind.is_late = not self._may_learn()
        return untrusted(NO_FRESH_LEVEL) if kind.is_late else Assessment((LEARNING,))

    def _later_use(self, kind: _Kind, trace: Trace, *, is_named: bool) -> Assessment:
        baseline, trend = kind.baseline, kind.trend
        if baseline.is_light:
            own = _Baseline([trace]) if len(baseline.traces) < FRESH_CUTS else baseline
            if own.is_clear and not own.is_light:  # the first part was a dry run
                kind.baseline, kind.fresh = own, []
                return self._first_use(kind, trace)
            self._learn(kind, trace)
            return untrusted(LIGHT_CUT)
        level = baseline.level(trace)
        if not trace.has_gap and (fault := self._sudden_fault(kind, trace, level, is_named=is_named)):
            lasting = min(level, *kind.latest.figures or [1.0])
            return Assessment(
                (fault,),
                is_worn_out=fault == MISSING_TOOL or lasting >= 1 + 2 * self._limits.share,
                needs_inspection=True,
                figures=(round(max(level, 0), 3),),
            )
        baseline.latest_idle = baseline.idle_in(trace)
        is_faint = baseline.has_air and not trace.loaded and baseline.load < _SURE_STEPS * trace.resolution
        if is_faint or level < _LOST:  # the baseline is not sure enough for an alarm, or there was a gap
            return untrusted(LIGHT_CUT)
        is_learning = len(kind.fresh) < FRESH_CUTS and (bool(kind.fresh) or self._may_learn()) and not trend.has_worn
        chance = 3 * trace.noise / sqrt(max(1.0, (trace.loaded or trace.feeding) / trace.step))  # of the mean
        least = max(1.5 * trace.resolution / baseline.load, min(chance / baseline.load, _JUMP))
        found = trend.update(level, is_learning=is_learning, is_over_idle=baseline.is_over_idle, least=least)
        if is_learning and kind.fresh and trend.runs_in(level):
            kind.fresh = []
        if is_learning and not trace.has_gap:
            self._learn(kind, trace)
        elif self._is_fresh is None and trend.latest < 1 and found.needs_inspection and kind.latest.needs_inspection:
            kind.fresh, kind.trend = [], Trend(self._limits)  # a new edge, of which nobody has said
            self._learn(kind, trace)
        if _FULL_LOAD <= trace.peak == min(trace.shape[2:-2]) and baseline.peak + baseline.idle < trace.peak:
            found = found.with_warnings(CLIPPED, needs_inspection=True)
        is_unfounded = kind.is_late and not found.needs_inspection
        return found.with_warnings(NO_FRESH_LEVEL, is_untrusted=True) if is_unfounded else found

    def _learn(self, kind: _Kind, trace: Trace) -> None:
        """An earlier edge's baseline stays until this edge has as many uses."""
        if len(kind.fresh) < FRESH_CUTS:
            kind.fresh.append(trace)
            if len(kind.fresh) >= len(kind.baseline.traces) or kind.baseline.level(trace) > 1 + 2 * self._limits.share:
                kind.baseline = _Baseline(list(kind.fresh))

    def _sudden_fault(self, kind: _Kind, trace: Trace, level: float, *, is_named: bool) -> str | None:
        baseline = kind.baseline
        is_settled = len(baseline.traces) >= FRESH_CUTS
        if not (is_settled and baseline.spread < baseline.load / 2) and not (baseline.is_clear and is_named):
            return None
        is_even = baseline.has_air and not trace.loaded and baseline.load > 8 * max(trace.noise, trace.resolution)
        lost = _LOST if baseline.is_over_idle and not is_even else 2 * _LOST  # the idle load remains, or has drifted
        if level < lost and baseline.load * (1 - level) >= (_VISIBLE_STEPS + 1) * trace.resolution:
            return MISSING_TOOL
        if not baseline.is_clear:
            return None
        share = baseline.share_cut(trace)
        if share < _LOST or (share < 0.5 and trace.loaded < _RUN_UP_AND_BRAKING):
            return MISSING_TOOL
        if not is_settled:
            return None
        gain = kind.gain(trace)
        if share < _CUT_SHORT and trace.mean - baseline.idle < 0.9 * gain * baseline.mean:
            return BREAKAGE
        if baseline.has_air and not trace.loaded:  # its peak may be the spindle's own
            return None
        if baseline.has_peak(trace, gain, self._limits.overload):
            return OVERLOAD
        return BREAKAGE if baseline.has_jump(trace, gain, max(_JUMP, 8 * kind.trend.scatter)) else None


def _matching(kinds: list[_Kind], trace: Trace, after: str | None, *, is_named: bool) -> _Kind | None:
    """The earlier uses that this one repeats, if any. With no operation in the log, the tool before it is a clue."""
    found: list[tuple[tuple[float, ...], int, _Kind]] = []
    for kind in kinds:
        baseline = kind.baseline
        if not baseline.is_same_speed(trace):
            continue
        if is_named and len(kinds) == 1 and 1 / _SAME_LENGTH < trace.running / baseline.running < _SAME_LENGTH:
            return kind  # the usual case, which needs no comparing
        distance, level, follows = baseline.distance(trace), baseline.level(trace), after in kind.after
        is_like = not trace.loaded if baseline.is_light else 1 / _SAME_LEVEL < level / kind.trend.latest < _SAME_LEVEL
        is_in_air = level < _LOST or 0 < trace.loaded < min(_LOST * baseline.loaded, _RUN_UP_AND_BRAKING)
        is_in_air &= not baseline.is_light and trace.running > baseline.loaded
        if is_named:
            is_match = distance < _NAMED_LENGTH or (
                len(kinds) == 1 and not baseline.is_light and (is_like or is_in_air)
            )
        elif is_like or (is_in_air and after is not None):
            is_match = distance < (_NAMED_LENGTH if follows and after is not None else _LIKE_LENGTH)
        else:
            is_match = distance < _SAME_LENGTH and len(baseline.traces) >= FRESH_CUTS
        if is_match:
            found.append(((not (is_like and follows), baseline.is_light, not follows, distance), len(found), kind))
    return min(found)[2] if found else None
