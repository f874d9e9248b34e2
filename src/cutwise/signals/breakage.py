"""Detecting breakage and overload while the tool is still in the cut. The rules are our own: see docs/methods.md.

A load is the RMS of a group of channels over one tick of 5 ms, about the level of the air (about 0 until there has been
air). Ticks make up the air detector's frames and spans. The load is compared with a reference: the spans of the same
cut that ended at least one span ago. It is also compared with a baseline from the tool's earlier cuts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutwise.runtime.compiled import compiled, compiled_loop
from cutwise.signals import air
from cutwise.signals.air import CUTTING, IN_AIR, OPENING, SPAN, AirDetector, force_weights
from cutwise.units import unit_factor

DEFAULT_FACTOR = 1.6
JUMP, TOOTH, FALL, SNAP, OVERLOAD = range(1, 6)  # the kinds of event

_TICK_SECONDS = 0.005
_KEPT_TICKS, _KEPT_FRAMES, _KEPT_SPANS = 64, 6 * SPAN, 4
_STRIDE = 4  # frames in a tenth of a second
_SCALES = 3  # a load is smoothed over one tick, one frame or one stride
_UNARMED, _MAY_BE_AIR, _SURELY_CUTTING = range(3)


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


# What is known of one load. A pair is the lower of two ticks in a row, and `mean` is the size of the mean force.
_LOAD = np.dtype(
    _fields((float, _KEPT_TICKS), "ticks")
    + _fields((float, _SCALES), "smooth sums")  # the latest load at each scale, and the sum of its ticks' squares
    + _fields((float, _KEPT_SPANS), "span_levels span_peaks span_pairs span_means")  # the oldest first
    + _fields((float, (_KEPT_SPANS, _SCALES)), "span_troughs")
    + _fields(int, "spans phase phase_since armed")
    + _fields(float, "level trough peak pair heaviest")  # the reference
    + _fields(float, "highest")  # the highest pair of the whole cut, with its entry
    + _fields(int, "smoothing scale")  # ticks over which the reference has no troughs (0 if it always has), as a scale
    + _fields(int, "suspected suspected_at drops is_low found found_at")  # a change that is under way
    + _fields(float, "ratio mean_before level_after peak_after")
    + _fields(float, "level_at_event resumed"),  # and the spans since then that were steady at that level
    align=True,
)
_BASELINE = np.dtype(_fields(float, "cuts heaviest peak highest heaviest_without_air"))


@dataclass(frozen=True)
class BreakageThresholds:
    """The parameters of `BreakageDetector`. Most are ratios of the load to its reference."""

    factor: float = DEFAULT_FACTOR  # for a jump, and for an overload
    baseline_cuts: int = 3  # earlier cuts that are needed to find an overload
    baseline_ratio: float = 2.5  # a load within this factor of the baseline is surely a cut
    steady_ratio: float = 1.25  # cutting is steady if three spans are within this factor
    smooth_share: float = 0.6  # a smoothed load that stays above this has no troughs
    drop_share: float = 0.65  # of the lowest trough; below this, the load has dropped out
    fall_share: float = 1 / 3  # ordinary tool paths halve the load at once, so a fall must be deeper
    vanished_share: float = 0.15
    tooth_ratio: float = 1.1  # the next tooth takes over the work of a lost one
    gradual_entry: float = 0.55  # a gradual entry adds less than this share of its load within one stride
    entry_share: float = 0.2  # of the load; a lower load is before the entry, and a smaller change of zero is ignored
    wait_spans: int = 2  # after a change, before it is judged
    wait_spans_in_opening: int = 6  # the same with no air before, where the change may be an entry
    resumed_spans: int = 12  # of steady cutting at the earlier load, which a snapped tool cannot do


@dataclass(frozen=True)
class BreakageEvent:
    """A breakage or an overload."""

    kind: int
    ratio: float  # of the load to what it was compared with
    sample: int  # at which it was found


class BreakageDetector:
    """Watches an unbroken stream, and reports at most one event in each cut. No result depends on a later sample.

    `baseline` describes the earlier cuts of this tool and operation, and is updated in place: see `new_baseline`.
    """

    def __init__(
        self,
        rate: float,
        channels: Sequence[str],
        units: Sequence[str | None],
        thresholds: BreakageThresholds | None = None,
        baseline: np.ndarray | None = None,
    ) -> None:
        groups, has_forces = load_groups(channels, units)
        self.baseline = new_baseline(channels, units) if baseline is None else baseline
        # Beside forces, the other channels are part of no load.
        self._used, self._has_unused = np.flatnonzero(groups.any(axis=0)).tolist(), not groups.any(axis=0).all()
        channels, units = [channels[k] for k in self._used], [units[k] for k in self._used]
        groups = np.ascontiguousarray(groups[:, self._used])
        self.loads = np.zeros(len(groups), _LOAD)
        self.tick_size = max(1, round(rate * _TICK_SECONDS))
        state = air.as_record(
            **vars(thresholds or BreakageThresholds()),
            tick_size=self.tick_size,
            frame_ticks=max(round(rate * air.FRAME_SECONDS / self.tick_size), 2 if self.tick_size == 1 else 1),
            votes_needed=1 if has_forces else (len(groups) + 1) // 2,  # other channels often spike alone
            samples=0,
            tick=0,
            tick_in_span=0,
            mean=0.0,  # the size of the mean force in the latest span
            entry_steepness=0.0,  # this and the next two describe the latest entry
            is_pushing=False,
            has_new_zero=False,
        )
        sums, frames = np.zeros((5, len(channels))), np.zeros((2, 2 * _KEPT_FRAMES, len(channels)))
        self._arrays = state, groups, sums, frames, AirDetector(rate, channels, units).arrays

    @property
    def is_cutting(self) -> bool:
        return bool(self.loads["phase"][0] == CUTTING or _SURELY_CUTTING in self.loads["armed"].tolist())

    def update(self, block: np.ndarray) -> list[BreakageEvent]:
        """The events in the next samples. `block` is a contiguous array of shape (channels, samples)."""
        block = block[self._used] if self._has_unused else block
        return [BreakageEvent(*event) for event in _watch(block, self.loads, self.baseline, *self._arrays)]

    def is_disproved(self, kind: int) -> bool:
        """Whether the tool has since gone on cutting as before. A tool with a chipped or a lost tooth can do that.

        Only in a stream with no air is a jump disproved too: there, the first corner of a tool path looks like one.
        """
        alarmed = self.loads[self.loads["level_at_event"] > 0]
        has_resumed = 2 * np.sum(alarmed["resumed"] >= self._arrays[0]["resumed_spans"]) > len(alarmed)
        return bool(has_resumed and (kind in (SNAP, FALL) or (kind == JUMP and self.loads["phase"][0] == OPENING)))

    def end_cut(self) -> None:
        """Add the cut under way to the baseline, because the stream ends here."""
        for load, baseline in zip(self.loads, self.baseline, strict=True):
            _add_to_baseline(load, baseline)


def load_groups(channels: Sequence[str], units: Sequence[str | None]) -> tuple[np.ndarray, bool]:
    """The weights of the channels' squares in each load, of shape (loads, channels), and whether there are forces.

    The forces make one load and the torques another. With neither, each channel is a load.
    """
    forces = force_weights(channels, units)
    torques = np.array([unit_factor(unit, "Nm") or 0.0 for unit in units]) ** 2 * (forces == 0)
    groups = [weights for weights in (forces, torques) if weights.any()]
    return (np.array(groups), True) if groups else (np.eye(len(channels)), False)


def new_baseline(channels: Sequence[str], units: Sequence[str | None]) -> np.ndarray:
    """The baseline of a tool that has made no cuts, with one record for each load."""
    return np.zeros(len(load_groups(channels, units)[0]), _BASELINE)


@compiled
def _watch(
    block: np.ndarray,
    loads: np.ndarray,
    baseline: np.ndarray,
    states: np.ndarray,
    groups: np.ndarray,
    sums: np.ndarray,
    frames: np.ndarray,
    detector: air.DetectorArrays,
) -> list[tuple[int, float, int]]:
    """Sum up the samples. Apply the rules after each tick, and run the air detector after each frame."""
    air_states, spans, weights = detector
    state, air_state, events = states[0], air_states[0], []
    zero, origin, totals, squares, powers = sums[0], sums[1], sums[2], sums[3], sums[4]
    first, frame_size = 0, state.tick_size * state.frame_ticks
    in_tick, in_frame = state.samples % state.tick_size, state.samples % frame_size  # a division for each tick is slow
    while first < block.shape[1]:
        count = min(state.tick_size - in_tick, block.shape[1] - first)
        _add_samples(block, first, count, sums, in_frame == 0)
        first, state.samples, in_frame = first + count, state.samples + count, in_frame + count
        if in_tick + count < state.tick_size:
            break

        in_tick, latest = 0, _end_tick(loads, baseline, state, air_state, powers, groups)
        if latest >= 0:
            events.append((loads[latest].found, loads[latest].ratio, state.samples))
        if in_frame < frame_size:
            continue

        in_frame = 0
        end = state.samples // frame_size
        stop = _add_frame(frames, end - 1, origin, totals, squares, frame_size)
        if end >= SPAN:
            event, _ = air.next_event(detector, frames[0], frames[1], end - stop, end - SPAN, end - SPAN + 1)
            kept = frames[:, stop - min(end, _KEPT_FRAMES) : stop]
            _follow_air(state, air_state, event, kept, zero, spans[air.AIR], weights)
    return events


@compiled_loop
def _end_tick(
    loads: np.ndarray, baseline: np.ndarray, state: Any, air_state: Any, powers: np.ndarray, groups: np.ndarray
) -> int:
    """Apply the rules to each load. Returns the load whose event has just won the vote, or -1."""
    votes_before = votes = latest = 0
    for k in range(len(loads)):
        votes_before += loads[k].found > 0
        _add_tick(loads[k], baseline[k], state, air_state, _weighted_rms(powers, groups[k], state.tick_size))
        votes += loads[k].found > 0
        latest = k if loads[k].found and loads[k].found_at == state.tick else latest
    state.tick += 1
    state.tick_in_span = state.tick_in_span + 1 if state.tick_in_span + 1 < SPAN * state.frame_ticks else 0
    for k in range(len(powers)):
        powers[k] = 0.0
    return latest if votes_before < state.votes_needed <= votes else -1


@compiled_loop
def _add_samples(block: np.ndarray, first: int, count: int, sums: np.ndarray, is_new_frame: bool) -> None:
    zero, origin, totals, squares, powers = sums[0], sums[1], sums[2], sums[3], sums[4]
    for k in range(len(block)):
        values = block[k, first:]
        if is_new_frame:
            origin[k], totals[k], squares[k] = values[0], 0.0, 0.0
        start, total, square = origin[k], 0.0, 0.0
        for sample in range(count):
            total, square = total + (values[sample] - start), square + (values[sample] - start) ** 2
        totals[k], squares[k], shift = totals[k] + total, squares[k] + square, start - zero[k]
        powers[k] += abs(square + shift * (2 * total + count * shift))


@compiled_loop
def _add_frame(
    frames: np.ndarray, frame: int, origin: np.ndarray, totals: np.ndarray, squares: np.ndarray, size: int
) -> int:
    """Write a frame into both halves of a ring, so that the latest frames are in one piece. Returns where that ends."""
    place = frame % _KEPT_FRAMES
    for k in range(len(origin)):
        mean, variance = origin[k] + totals[k] / size, abs(squares[k] - totals[k] * totals[k] / size) / size
        frames[0, place, k] = frames[0, place + _KEPT_FRAMES, k] = mean
        frames[1, place, k] = frames[1, place + _KEPT_FRAMES, k] = variance
    return place + _KEPT_FRAMES + 1


@compiled_loop
def _follow_air(
    state: Any, air_state: Any, event: int, frames: np.ndarray, zero: np.ndarray, span: np.ndarray, weights: np.ndarray
) -> None:
    """Take the zero from `span`, the detector's latest air. After an entry, record how steeply the load rose."""
    moved, newest = 0.0, frames.shape[1] - SPAN
    for k in range(len(zero)):
        if air_state.phase != OPENING and abs(span[air.MEAN, k]) < np.inf:
            moved += weights[k] * (span[air.MEAN, k] - zero[k]) ** 2
            zero[k] = span[air.MEAN, k]
    state.mean = _level(frames, newest, SPAN, zero, weights, False)
    if event not in (air.ENTERED, air.DEEPENED):
        return
    level = _level(frames, newest, SPAN, zero, weights, True)
    state.is_pushing = air.is_pushing(air_state, state.mean, level, _weighted_rms(span[air.VARIANCE], weights, 1))
    state.has_new_zero = math.sqrt(moved) > state.entry_share * level
    rise = highest = 0.0
    for frame in range(_STRIDE, frames.shape[1] - _STRIDE + 1):
        level = _level(frames, frame, _STRIDE, zero, weights, True)
        rise = max(rise, level - _level(frames, frame - _STRIDE, _STRIDE, zero, weights, True))
        highest = max(highest, level)
    is_start_seen = _level(frames, 0, _STRIDE, zero, weights, True) < state.entry_share * highest
    state.entry_steepness = rise / highest if is_start_seen else 1.0


@compiled_loop
def _level(frames: np.ndarray, first: int, count: int, zero: np.ndarray, weights: np.ndarray, is_rms: bool) -> float:
    """The RMS of some frames about the zero, or else the size of their mean."""
    total = 0.0
    for k in range(len(weights)):
        mean = square = 0.0
        for frame in range(first, first + count if weights[k] > 0 else first):
            mean += frames[0, frame, k] - zero[k]
            square += (frames[0, frame, k] - zero[k]) ** 2 + frames[1, frame, k]
        total += weights[k] * (square if is_rms else mean * mean / count)
    return math.sqrt(total / count)


@compiled_loop
def _weighted_rms(squares: np.ndarray, weights: np.ndarray, count: int) -> float:
    """The RMS of a load, from each channel's sum of `count` squares. A channel with no weight may be NaN."""
    total = 0.0
    for k in range(len(weights)):
        if weights[k] > 0:
            total += weights[k] * squares[k]
    return math.sqrt(total / count)


@compiled_loop
def _add_tick(load: Any, baseline: Any, state: Any, air_state: Any, value: float) -> None:
    if not value >= 0:  # samples are missing, and a change across the gap may have been gradual
        load.spans = load.armed = load.suspected = 0
        return
    load.ticks[state.tick % _KEPT_TICKS] = value
    _smooth(load, state)
    if air_state.since != load.phase_since:
        _change_phase(load, baseline, state, air_state)
    if load.armed and not load.found:
        _look_for_rises(load, baseline, state)
        if load.smoothing:
            _look_for_drops(load, state)
        if load.suspected and not load.found:
            _judge_suspicion(load, baseline, state, air_state)
    _add_to_span(load, baseline, state)


@compiled_loop
def _change_phase(load: Any, baseline: Any, state: Any, air_state: Any) -> None:
    """The tool has entered or left the work. This decides whether a suspected snap or jump is reported."""
    recent = 0.0  # an entry or an exit is found only when it is past
    for span in range(_KEPT_SPANS):
        recent = max(recent, load.span_pairs[span])
    if air_state.phase == CUTTING:
        load.found = 0
        load.spans = 0 if state.has_new_zero else load.spans
    elif load.phase == CUTTING:
        has_vanished = load.suspected == FALL and load.level_after < state.vanished_share * load.level
        if has_vanished and state.entry_steepness < state.gradual_entry:
            _report(load, SNAP, load.level_after / load.level, state)
        # A tool that breaks as it enters never cuts steadily, so only its earlier cuts can show it.
        if not load.found and baseline.cuts >= state.baseline_cuts and 0 < state.factor * baseline.highest < recent:
            _report(load, OVERLOAD, recent / baseline.highest, state)
        _add_to_baseline(load, baseline)
    elif load.suspected == JUMP and air.has_mean_shifted(air_state, load.mean_before, state.mean, load.level):
        _report(load, JUMP, load.ratio, state)
    load.phase, load.phase_since, load.armed, load.suspected = air_state.phase, air_state.since, _UNARMED, 0
    load.peak = load.pair = load.heaviest = 0.0
    load.highest = 0.0 if state.has_new_zero else recent


@compiled
def _add_to_baseline(load: Any, baseline: Any) -> None:
    if load.heaviest > 0 and not load.found:
        baseline.cuts += 1
        baseline.heaviest, baseline.peak = max(baseline.heaviest, load.heaviest), max(baseline.peak, load.peak)
        baseline.highest = max(baseline.highest, load.highest)
        baseline.heaviest_without_air = load.heaviest if load.phase == OPENING else 0.0


@compiled_loop
def _look_for_rises(load: Any, baseline: Any, state: Any) -> None:
    now, before = load.ticks[state.tick % _KEPT_TICKS], load.ticks[(state.tick - 1) % _KEPT_TICKS]
    low, high, is_sure = min(now, before), max(now, before), load.armed == _SURELY_CUTTING
    # Two ticks in a row must be high, so that an electrical spike is not taken for a jump.
    if low > state.factor * load.pair and high > max(state.factor * load.peak, baseline.peak):
        if is_sure:
            _report(load, JUMP, high / load.peak, state)
        elif load.suspected != JUMP:
            _suspect(load, JUMP, state)
            load.ratio = high / load.peak
    level = load.smooth[-1]
    if is_sure and not load.found and baseline.cuts >= state.baseline_cuts and level > state.factor * baseline.heaviest:
        _report(load, OVERLOAD, level / baseline.heaviest, state)


@compiled_loop
def _look_for_drops(load: Any, state: Any) -> None:
    level, lag = load.smooth[load.scale], load.smoothing + 2
    if level < state.drop_share * load.trough and not load.is_low:
        load.is_low, load.drops = 1, load.drops + 1
        if not load.suspected and _smoothed(load, state.tick - lag, load.smoothing) > 0.95 * load.trough:
            _suspect(load, FALL, state)
    elif level > load.trough:
        load.is_low = 0
    if load.suspected and state.tick == load.suspected_at + lag:
        load.level_after = level
    load.peak_after = max(load.peak_after, load.ticks[state.tick % _KEPT_TICKS])


@compiled_loop
def _judge_suspicion(load: Any, baseline: Any, state: Any, air_state: Any) -> None:
    """Report a suspected change as a lost tooth, a jump or a fall, or dismiss it after the waiting time."""
    is_sure, is_fall = load.armed == _SURELY_CUTTING, load.suspected == FALL
    wait = state.wait_spans if load.phase == CUTTING else state.wait_spans_in_opening
    if is_fall and is_sure and load.drops > 2 and load.peak_after > max(state.tooth_ratio * load.peak, baseline.peak):
        _report(load, TOOTH, load.peak_after / load.peak, state)
    elif state.tick - load.suspected_at >= wait * SPAN * state.frame_ticks:
        level = load.smooth[-1]
        has_stayed = load.is_low and load.drops == 1 and 0.7 * level < load.level_after < level / 0.7
        has_shifted = air.has_mean_shifted(air_state, load.mean_before, state.mean, load.level)
        if is_sure or (load.phase == OPENING and has_shifted):
            if not is_fall:
                _report(load, JUMP, load.ratio, state)
            elif has_stayed and state.vanished_share * load.level < level < state.fall_share * load.level:
                _report(load, FALL, level / load.level, state)
        load.suspected = 0


@compiled_loop
def _suspect(load: Any, kind: int, state: Any) -> None:
    load.suspected, load.suspected_at, load.drops = kind, state.tick, 1
    load.mean_before, load.level_after, load.peak_after = load.span_means[1], np.inf, 0.0


@compiled_loop
def _report(load: Any, kind: int, ratio: float, state: Any) -> None:
    load.found, load.ratio, load.found_at = kind, ratio, state.tick
    load.level_at_event, load.resumed = load.level, 0


@compiled_loop
def _smooth(load: Any, state: Any) -> None:
    """`_smoothed` up to the latest tick, at every scale, from running sums."""
    newest = load.ticks[state.tick % _KEPT_TICKS] ** 2
    for scale in range(_SCALES):
        count = _scale_ticks(scale, state)
        oldest = load.ticks[(state.tick - count) % _KEPT_TICKS] ** 2
        total = load.sums[scale] - oldest + newest
        if state.tick_in_span == 0 or total < 1e-6 * oldest:  # start afresh, before rounding errors can add up
            total = count * _smoothed(load, state.tick, count) ** 2
        load.sums[scale], load.smooth[scale] = total, math.sqrt(total / count)


@compiled_loop
def _smoothed(load: Any, tick: int, ticks: int) -> float:
    """The RMS of the load over the `ticks` that end at `tick`."""
    total = 0.0
    for back in range(ticks):
        total += load.ticks[(tick - back) % _KEPT_TICKS] ** 2
    return math.sqrt(total / ticks)


@compiled_loop
def _add_to_span(load: Any, baseline: Any, state: Any) -> None:
    value, last, span_ticks = load.ticks[state.tick % _KEPT_TICKS], _KEPT_SPANS - 1, SPAN * state.frame_ticks
    load.span_levels[last] += value * value
    load.span_peaks[last] = max(load.span_peaks[last], value)
    load.span_pairs[last] = max(load.span_pairs[last], min(value, load.ticks[(state.tick - 1) % _KEPT_TICKS]))
    load.highest = max(load.highest, load.span_pairs[last])
    for scale in range(_SCALES):
        load.span_troughs[last, scale] = min(load.span_troughs[last, scale], load.smooth[scale])
    if load.armed:
        load.heaviest = max(load.heaviest, load.smooth[-1])
    if state.tick_in_span + 1 < span_ticks:
        return

    load.span_levels[last], load.span_means[last] = math.sqrt(load.span_levels[last] / span_ticks), state.mean
    load.spans += 1
    _shift_out(load.span_levels, 0.0)
    _shift_out(load.span_means, 0.0)
    _shift_out(load.span_peaks, 0.0)
    _shift_out(load.span_pairs, 0.0)
    for scale in range(_SCALES):
        _shift_out(load.span_troughs[:, scale], np.inf)
    if load.spans >= _KEPT_SPANS and load.phase != IN_AIR and not load.suspected:
        _update_reference(load, baseline, state)


@compiled_loop
def _shift_out(values: np.ndarray, newest: float) -> None:
    for k in range(len(values) - 1):
        values[k] = values[k + 1]
    values[-1] = newest


@compiled_loop
def _update_reference(load: Any, baseline: Any, state: Any) -> None:
    """Take the two spans before the latest as the reference, and arm the rules once cutting is steady."""
    levels = load.span_levels
    low, high = min(levels[0], levels[1]), max(levels[0], levels[1])
    if 0 < max(high, levels[2]) < state.steady_ratio * min(low, levels[2]):
        earlier = baseline.heaviest if load.phase == CUTTING else baseline.heaviest_without_air
        is_sure = (load.phase == CUTTING and state.is_pushing) or 0 < earlier < state.baseline_ratio * low
        load.armed = max(load.armed, _SURELY_CUTTING if is_sure else _MAY_BE_AIR)
        load.resumed += max(high, load.level_at_event) < state.steady_ratio * min(low, load.level_at_event)
    load.peak = max(load.peak, load.span_peaks[0], load.span_peaks[1])
    load.pair = max(load.pair, load.span_pairs[0], load.span_pairs[1])
    load.level, load.smoothing = (low + high) / 2, 0
    for scale in range(_SCALES - 1, -1, -1):
        trough = min(load.span_troughs[0, scale], load.span_troughs[1, scale])
        if trough > state.smooth_share * load.level:
            load.scale, load.smoothing, load.trough = scale, _scale_ticks(scale, state), trough


@compiled_loop
def _scale_ticks(scale: int, state: Any) -> int:
    return (1, state.frame_ticks, _STRIDE * state.frame_ticks)[scale]
