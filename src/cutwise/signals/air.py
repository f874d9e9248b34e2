"""The air detector: every rule that tells cutting from air, where the tool does not touch the work.

A frame is 25 ms of samples, reduced to a mean and a variance for each channel. A span is `SPAN` frames, reduced to an
array of shape (4, channels) with the rows MEAN, VARIANCE, NOISE and TREND. The compiled rules follow a stream from span
to span and report entries and exits. The methods of `AirDetector` then judge whole quiet parts, which may be lighter
cutting and not air. The rules are our own, and docs/methods.md lists them.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from cutwise.runtime.compiled import compiled, compiled_loop
from cutwise.units import unit_factor

FRAME_SECONDS = 0.025
SPAN = 10  # frames: longer than the pause between two teeth, and the shortest air that is found
CONFIRMATION = 2 * SPAN  # frames for which an entry must last, so that a knock is not taken for one
SETTLING = 8 * SPAN  # frames after an exit, among which the quietest span is taken as the air
_AVERAGED = 40 * SPAN  # frames over which a cut's level is averaged

MEAN, VARIANCE, NOISE, TREND = range(4)  # NOISE is the variance within frames, and TREND is the squared slope
# The spans that are remembered: the newest, the one 0.5 s before it, the latest air, the cut's average, the air before
# the level last moved across a cut, and a level of 0.
NOW, _PAST, AIR, CUT, _EARLIER_AIR, _ORIGIN = range(6)
OPENING, IN_AIR, CUTTING = range(3)  # phases. In the opening, nothing has yet shown whether the tool is cutting.
# Events. DEEPENED is an entry from a far lighter cut. RETURNED cancels an entry that was the end of a lighter cut.
NOTHING, ENTERED, LEFT, DEEPENED, RETURNED = range(5)

DetectorArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # the state record, the spans and the channels' weights

_FORCE_NAME = re.compile(r"^F_?[xyzcfprtna](?![a-z])|force|kraft|thrust", re.IGNORECASE)
_IDLING_NAME = re.compile(r"current|strom|power|leistung|spindle|spindel|vib|acc|acoustic|sound|^AE(?![a-z])", re.I)
_IDLING_UNITS = ("A", "W", "%", "m/s^2", "Pa")


@dataclass(frozen=True)
class AirThresholds:
    """The parameters of `AirDetector`. A cut's strength is its RMS about the level of the air."""

    contrast: float = 4.0  # cutting is this many times the air's standard deviation
    seconding: float = 2.0  # without forces, half of the channels must also change by this factor
    clearest: float = 50.0  # without forces, a channel's weight grows with its contrast up to this
    idle_rise: float = 1.1  # with no earlier air to compare, a cut is this many times an idle level
    min_share: float = 0.04  # of a cut's strength; anything weaker is drift, or a spindle starting
    heavier_ratio: float = 8.0  # a cut that is this many times stronger is a new cut
    exit_share: float = 0.15  # of a cut's strength; at an exit, the level is this near to the air's
    max_exit_share: float = 0.35  # the same after a long cut, which leaves more time for drift
    same_direction: float = 0.98  # the cosine between two forces that point the same way
    exact_direction: float = 0.995  # the same, if there is no noise to confirm it
    noise_tolerance: float = 1.6  # the noise of cutting is proportional to its force, within this factor
    noise_rise: float = 1.5  # more than this times the noise of the air is not air
    max_offset: float = 0.3  # of a cut's level; an amplifier's offset is usually smaller
    max_drift: float = 0.002  # of a cut's strength per second; faster drift must also be seen within the air
    air_variance: float = 0.25  # of the last cut's variance; less is air
    push_share: float = 0.6  # of the load; a spindle's start has a smaller mean than this
    min_push_share: float = 0.2  # the same, for a load of `push_contrast` times the air's standard deviation
    push_contrast: float = 25.0
    mean_shift: float = 1.4  # a knock changes the mean by less than this factor


@dataclass(frozen=True)
class Zero:
    """What the channels would read in air, as a straight line in time."""

    sample: float  # the position of `level`
    level: np.ndarray
    drift: np.ndarray  # per sample

    def at(self, samples: np.ndarray) -> np.ndarray:
        return self.level + np.outer(samples - self.sample, self.drift)


@dataclass(frozen=True)
class QuietPart(Zero):
    """A part of the signal that looks like air, with the drift that was seen within it."""

    noise: np.ndarray  # each channel's variance
    count: int  # of samples


class AirDetector:
    """Follows one stream and reports where the tool enters and leaves the work.

    It judges the forces together. If there are none, each channel has a vote. In the methods, `cut` is a cut's average
    span. Compiled code calls `next_event` on `arrays`, in place of `update`.
    """

    def __init__(self, rate: float, channels: Sequence[str], units: Sequence[str | None]) -> None:
        self.thresholds, self._rate = AirThresholds(), rate
        self.weights = force_weights(channels, units)
        self._has_forces = bool(self.weights.any())
        self.is_idling = is_idling(channels, units)
        self.state = as_record(
            **vars(self.thresholds),
            has_forces=self._has_forces,
            is_idling=self.is_idling,
            phase=OPENING,
            since=0,  # the frame at which the phase began
            air_at=0,  # the frame of the latest air
            entering_for=0,  # frames
            quiet_for=0,  # frames
            noise_floor=np.inf,  # the air's lowest standard deviation
            strength=0.0,  # of the last cut
        )
        self.spans = np.full((6, 4, len(channels)), np.nan)
        self.spans[_ORIGIN] = 0
        self.arrays = self.state, self.spans, self.weights
        self.phase, self.air_at = OPENING, 0

    def update(self, means: np.ndarray, variances: np.ndarray, first: int, position: int, stop: int) -> tuple[int, int]:
        """Look at frames until something happens: see `next_event`."""
        result = next_event(self.arrays, means, variances, first, position, stop)
        self.phase, self.air_at = int(self.state["phase"][0]), int(self.state["air_at"][0])
        return result

    def are_cuts(self, strengths: Sequence[float]) -> list[bool]:
        """Which of a recording's segments are cuts. Before the first real cut, a knock also looks like one."""
        strongest = max(strengths, default=0.0)
        return [strength >= self.thresholds.min_share * strongest for strength in strengths]

    def trusted_air(
        self, before: QuietPart | None, after: QuietPart | None, cut: np.ndarray, last_air: QuietPart | None
    ) -> list[QuietPart]:
        """Those of the quiet parts on the two sides of a cut that are air, and so can give its zero."""
        sides, drift = [side for side in (before, after) if side], self.thresholds.max_drift
        if before and after and (self._is_step(before, after, cut, drift) or self.is_lighter_cut(after, before, cut)):
            usual = last_air.level if last_air else 0
            sides = [after if 2 * self._norm(after.level - usual) < self._norm(before.level - usual) else before]
        return sides if last_air or any(self._is_offset(side, cut) for side in sides) else []

    def has_moved(self, before: QuietPart, after: QuietPart, cut: np.ndarray, drift_share: float = 0.0) -> bool:
        """Whether two levels differ by more than the noise, and by more than a small share of the cut."""
        strength = np.hypot(self._norm(cut[MEAN] - before.level), self._std(cut[VARIANCE]))
        least = max((self.thresholds.min_share + drift_share) * strength, self._std(before.noise))
        return bool(self._norm(after.level - before.level) > least)

    def is_lighter_cut(
        self, quiet: QuietPart, air: QuietPart, cut: np.ndarray, following: np.ndarray | None = None
    ) -> bool:
        """Whether a quiet part is a cut: its force has the cut's direction, it vibrates, or it returns to the air."""
        if not self._is_step(air, quiet, cut, 0):
            return False
        force, heavy = quiet.level - air.level, cut[MEAN] - air.level
        # Vibration and current stay high while the tool leaves the work, so only forces are judged by their noise.
        is_noisy = self._has_forces and self._std(quiet.noise) > self.thresholds.noise_tolerance * self._std(air.noise)
        goes_back = following is not None and self._norm(following - air.level) < self._norm(force) / 2
        return goes_back or self._is_same_direction(force, heavy) or (is_noisy and self._cosine(force, heavy) > 0)

    def is_air_after(self, signal: np.ndarray, cut: np.ndarray, zero: Zero | None, *, is_held: bool) -> bool:
        """Whether a signal with no entry or exit is air: far quieter than the last cut, or nearer to that cut's zero.

        Only the rows MEAN and VARIANCE are read. Held values need not vary in a cut, so only their level counts.
        """
        nearer_cut = (signal[MEAN] - (zero.level if zero else 0)) ** 2 - (signal[MEAN] - cut[MEAN]) ** 2
        if is_held:
            return bool(np.nansum(nearer_cut) <= 0)
        is_live = (cut[VARIANCE] > 0) & (signal[VARIANCE] >= 0)
        variance = cut[VARIANCE, is_live]
        if not is_live.any() or np.median(signal[VARIANCE, is_live] / variance) < self.thresholds.air_variance:
            return True
        return zero is not None and bool(np.nansum(nearer_cut[is_live] / variance) < 0)

    def _is_step(self, before: QuietPart, after: QuietPart, cut: np.ndarray, drift: float) -> bool:
        """Whether the level has moved by more than `drift` per second, and than the slope in the air explains."""
        shift, elapsed = after.level - before.level, after.sample - before.sample
        if not self.has_moved(before, after, cut, drift * abs(elapsed) / self._rate):
            return False
        longer = max(before, after, key=lambda side: side.count)
        standard_error = self._std(longer.noise) * np.sqrt(12 / longer.count**3) * abs(elapsed)
        return self._norm(shift - longer.drift * elapsed) > max(2 * standard_error, self._norm(shift) / 2)

    def _is_offset(self, quiet: QuietPart, cut: np.ndarray) -> bool:
        """With no earlier air to compare: whether a quiet part's level is an amplifier's offset, and not a force."""
        low, high, tolerance = self._norm(quiet.level), self._norm(cut[MEAN]), self.thresholds.noise_tolerance
        quiet_noise, cut_noise = self._std(quiet.noise), self._std(cut[NOISE])
        if not self._has_forces or low <= max(quiet_noise, self.thresholds.min_share * high):
            return True
        if cut_noise > tolerance * quiet_noise * max(1, high / low):  # it is too quiet for a cut of its size
            return True
        if self._is_same_direction(quiet.level, cut[MEAN]):
            return False
        ripple = max(0, cut_noise**2 - quiet_noise**2) / max(high**2 - low**2, low**2 / 4)
        if (is_cutting := self._does_noise_follow_force(quiet, ripple)) is not None:
            return not is_cutting
        return low < self.thresholds.max_offset * high and cut_noise * tolerance < quiet_noise * high / low

    def _does_noise_follow_force(self, quiet: QuietPart, ripple: float) -> bool | None:
        """In air all channels are equally noisy. In a cut, each variance gains `ripple` times its level squared.

        None if neither fits much better than the other, or if there are too few samples to tell.
        """
        used = (self.weights > 0) & (quiet.noise > 0) & np.isfinite(quiet.level)
        if used.sum() < 2:
            return None
        noise, added = (self.weights * quiet.noise)[used], (self.weights * ripple * quiet.level**2)[used]
        found, expected = noise / noise.mean() - 1, (added - added.mean()) / noise.mean()
        if expected @ expected < 100 / quiet.count:  # seven standard errors of a variance
            return None
        as_air, as_cut = found @ found, (found - expected) @ (found - expected)
        return True if as_cut < as_air / 2 else False if as_air < as_cut / 2 else None

    def _is_same_direction(self, first: np.ndarray, second: np.ndarray) -> bool:
        """False for a force that lies along one channel, because it has no direction to compare."""
        cosine, largest = self.thresholds.same_direction, np.nan_to_num(self.weights * second**2).max()
        return bool(self._cosine(first, second) > cosine and largest < cosine**4 * self._norm(second) ** 2)

    def _cosine(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(np.nansum(self.weights * first * second)) / (self._norm(first) * self._norm(second) or np.inf)

    def _norm(self, values: np.ndarray) -> float:
        return self._std(values**2)

    def _std(self, variances: np.ndarray) -> float:
        return math.sqrt(sum(own for own in (self.weights * variances).tolist() if not math.isnan(own)))


def force_weights(channels: Sequence[str], units: Sequence[str | None]) -> np.ndarray:
    """Weights that put the squares of the forces, or else of the torques, into one unit. Other channels get 0."""
    return _force_sizes(tuple(channels), tuple(units)) ** 2


@lru_cache(maxsize=64)  # each recording of a study asks several times
def _force_sizes(channels: tuple[str, ...], units: tuple[str | None, ...]) -> np.ndarray:
    named = [float(bool(_FORCE_NAME.search(name.rpartition("/")[2]))) for name in channels]
    for sizes in ([unit_factor(unit, "N") for unit in units], named, [unit_factor(unit, "Nm") for unit in units]):
        if any(sizes):
            return np.array([size or 0.0 for size in sizes])
    return np.zeros(len(channels))


def has_idle_level(channel: str, unit: str | None) -> bool:
    """Whether a channel is a current, a power, a vibration or a sound, of which the machine makes some in air too."""
    return bool(_IDLING_NAME.search(channel)) or any(unit_factor(unit, known) for known in _IDLING_UNITS)


def is_idling(channels: Sequence[str], units: Sequence[str | None]) -> bool:
    """Whether air must be told by the machine's idle level, because there are no forces."""
    return not force_weights(channels, units).any() and any(map(has_idle_level, channels, units))


def frame_size(rate: float) -> int:
    """The number of samples in a frame, at `rate` Hz."""
    return max(2, round(rate * FRAME_SECONDS))


def as_record(**fields: float) -> np.ndarray:
    """An array of one record, whose fields compiled code reads and writes by name."""
    return np.array([tuple(fields.values())], _record_type(tuple(fields), tuple(map(type, fields.values()))))


@cache  # numba finds its compiled code much faster for a dtype object that it has seen before
def _record_type(names: tuple[str, ...], types: tuple[type, ...]) -> np.dtype:
    return np.dtype(list(zip(names, types, strict=True)), align=True)


@compiled
def next_event(
    detector: DetectorArrays, means: np.ndarray, variances: np.ndarray, first: int, position: int, stop: int
) -> tuple[int, int]:
    """Look at the spans that start at frames `position` to `stop - 1`. Returns the first event and the next position.

    `means` and `variances` have the shape (frames, channels), and begin at frame `first`.
    """
    states, spans, weights = detector
    state, votes, alone = states[0], np.zeros(len(weights)), np.zeros(len(weights))
    now, past, air, cut = spans[NOW], spans[_PAST], spans[AIR], spans[CUT]
    for frame in range(position, stop):
        _summarise(means, variances, frame - first, now)
        _summarise(means, variances, max(0, frame - 2 * SPAN) - first, past)
        phase, age, waited = state.phase, frame - state.since, frame - state.air_at
        if phase == OPENING and not state.has_forces:
            for k in range(len(weights)):
                if weights[k] == 0 and now[VARIANCE, k] > 0:
                    weights[k] = 1 / now[VARIANCE, k]

        strength = _rms(now, air, weights)
        if phase == CUTTING:
            is_entering = age > 4 * SPAN and strength > state.heavier_ratio * _rms(cut, air, weights)
            is_entering = is_entering and (state.has_forces or _is_seconded(state, now, cut, air, alone))
        elif phase == IN_AIR:
            is_entering = _stands_out(state, now, air, weights, waited) and strength > state.min_share * state.strength
            is_entering = is_entering and (not state.is_idling or _has_risen(state, now, air, weights, 1.0))
        else:
            is_entering = _is_first_air(state, air, now, waited, False, weights, votes, alone)
        state.entering_for = state.entering_for + 1 if is_entering else 0
        if state.entering_for >= CONFIRMATION:
            # What came before was air, as when a spindle starts, unless it had a mean force.
            push = _shift(cut, air, weights) if phase == CUTTING else 0.0
            has_pushed = push > max(state.min_share / 2 * strength, 0.4 * _root(cut, VARIANCE, weights))
            if phase == CUTTING and not has_pushed:
                _copy(cut, air)
                state.air_at = frame - min(age, _AVERAGED) // 2
            _copy(now, cut)
            _begin(state, CUTTING, frame, weights, votes)
            return DEEPENED if has_pushed else ENTERED, frame + 1
        if is_entering:
            continue

        event = LEFT
        if phase == CUTTING:
            has_left = _is_back_in_air(state, now, cut, air, weights, age)
            if _rests_at(state, spans, _EARLIER_AIR, weights) or _rests_at(state, spans, _ORIGIN, weights):
                has_left, event = True, RETURNED if _rms(cut, air, weights) < 1.5 * strength else LEFT
        else:
            is_quiet = phase == OPENING and age > 2 * SPAN
            is_quiet = is_quiet and _is_first_air(state, now, cut, 0, True, weights, votes, alone)
            state.quiet_for = state.quiet_for + 1 if is_quiet else 0
            has_left = state.quiet_for > SPAN / 2
        if has_left:
            _begin(state, IN_AIR, frame, weights, votes)
            state.air_at, state.noise_floor = frame, _root(now, VARIANCE, weights)
            if event == LEFT:
                state.strength = _rms(cut, now, weights)
                if phase == CUTTING and _shift(now, air, weights) > state.min_share * state.strength:
                    _copy(air, spans[_EARLIER_AIR])
            _copy(now, air)
            return event, frame + 1
        if phase != IN_AIR and state.quiet_for == 0:
            _blend(now, cut, 1 / (1 + min(age, _AVERAGED)))
        if phase != CUTTING:
            _follow_drift(state, now, past, air, frame, weights)
    return NOTHING, max(position, stop)


@compiled_loop
def is_pushing(state: Any, mean: float, load: float, air_std: float) -> bool:
    """Whether a new load is surely a cut. A spindle that starts also vibrates, but it has no mean force."""
    return mean > (state.min_push_share if load > state.push_contrast * air_std else state.push_share) * load


@compiled_loop
def has_mean_shifted(state: Any, mean_before: float, mean_now: float, load_before: float) -> bool:
    """Whether a change happened within a cut. A knock leaves the mean as it was, and air has no mean."""
    low, high = min(mean_now, mean_before), max(mean_now, mean_before)
    return high > state.mean_shift * low and min(mean_before, high - low) > state.min_push_share * load_before


@compiled_loop
def _begin(state: Any, phase: int, frame: int, weights: np.ndarray, votes: np.ndarray) -> None:
    if state.phase == OPENING and not state.has_forces:  # from now on, use the channels that noticed the change
        for k in range(len(weights)):
            weights[k] = votes[k]
    state.phase, state.since, state.entering_for, state.quiet_for = phase, frame, 0, 0


@compiled_loop
def _follow_drift(
    state: Any, now: np.ndarray, past: np.ndarray, air: np.ndarray, frame: int, weights: np.ndarray
) -> None:
    """Let the air's level follow drift, but not the slow rise of the force when the tool enters the work."""
    age, air_std = frame - state.since, _root(air, VARIANCE, weights)
    if not air_std >= 0 or (age < SETTLING and state.phase == IN_AIR and _root(now, VARIANCE, weights) < air_std):
        _copy(now, air)
        state.air_at = frame
    if age >= 2 * SPAN:
        past_std, faintest = _root(past, VARIANCE, weights), state.min_share * state.strength
        if past_std >= 0:
            state.noise_floor = min(state.noise_floor * (1 + 1 / (3 * _AVERAGED)), past_std)
        is_quiet = past_std <= max(1.3 * state.noise_floor, faintest / 4)
        is_level = _rms(now, past, weights) <= max(2 * past_std, faintest / 2)
        if is_quiet and is_level and frame - 2 * SPAN > state.air_at:
            _copy(past, air)
            state.air_at = frame - 2 * SPAN


@compiled_loop
def _stands_out(state: Any, loud: np.ndarray, quiet: np.ndarray, weights: np.ndarray, waited: int) -> bool:
    """Whether `loud` is further from `quiet` than the noise and the slope of `quiet` explain."""
    strength, std = _rms(loud, quiet, weights), _root(quiet, VARIANCE, weights)
    slope = _root(quiet, TREND, weights) - 0.7 * std  # per half span
    return strength > state.contrast * std and strength > slope * max(60.0, 6 * waited / SPAN)


@compiled_loop
def _is_first_air(
    state: Any,
    quiet: np.ndarray,
    loud: np.ndarray,
    waited: int,
    is_later: bool,
    weights: np.ndarray,
    votes: np.ndarray,
    alone: np.ndarray,
) -> bool:
    """`_is_air` for the forces together. Other channels have no common unit, so each that is alive has a vote."""
    if state.has_forces:
        return _is_air(state, quiet, loud, weights, waited, is_later) and not _is_frozen(quiet, loud, weights)
    agreed = 0
    for k in range(len(votes)):
        alone[k] = 1.0
        strength = _rms(loud, quiet, alone)
        is_air = _is_air(state, quiet, loud, alone, waited, is_later)
        votes[k] = 1 / (quiet[VARIANCE, k] + (strength / state.clearest) ** 2) if is_air else 0.0
        alone[k] = 0.0
        agreed += is_air
    is_agreed = agreed > 0 and _is_seconded(state, loud, quiet, quiet, alone)
    return is_agreed and _is_air(state, quiet, loud, votes, waited, is_later)


@compiled_loop
def _is_seconded(state: Any, loud: np.ndarray, quiet: np.ndarray, base: np.ndarray, alone: np.ndarray) -> bool:
    """Whether half of the live channels are stronger in `loud` than in `quiet`, about the level of `base`."""
    alive = agreed = 0
    for k in range(len(alone)):
        alone[k] = 1.0
        strength, before = _rms(loud, base, alone), _rms(quiet, base, alone)
        alone[k] = 0.0
        alive, agreed = alive + (strength > 0), agreed + (strength > state.seconding * before)
    return 2 * agreed >= alive


@compiled_loop
def _is_air(state: Any, quiet: np.ndarray, loud: np.ndarray, weights: np.ndarray, waited: int, is_later: bool) -> bool:
    """With no earlier air to compare: whether `quiet`, before or after `loud`, is air and not lighter cutting."""
    if not _stands_out(state, loud, quiet, weights, waited):
        return False
    if state.is_idling:  # an idle level looks just like lighter cutting
        return _has_risen(state, loud, quiet, weights, state.idle_rise)
    low = high = product = largest = 0.0
    for k in range(len(weights)):
        if weights[k] > 0 and abs(quiet[MEAN, k] + loud[MEAN, k]) < np.inf:
            low += weights[k] * quiet[MEAN, k] ** 2
            high += weights[k] * loud[MEAN, k] ** 2
            largest = max(largest, weights[k] * loud[MEAN, k] ** 2)
            product += weights[k] * quiet[MEAN, k] * loud[MEAN, k]
    low, high = math.sqrt(low), math.sqrt(high)
    quiet_noise, loud_noise = _root(quiet, NOISE, weights), _root(loud, NOISE, weights)
    # Lighter cutting pushes the same way, with less noise in proportion. An offset may point anywhere.
    if low > quiet_noise and product > state.same_direction * low * high:
        ratio, tolerance = high / low, state.noise_tolerance
        # A microphone's bias stays the same in a cut, so without forces a smaller rise in noise is enough.
        if ratio < 2 and loud_noise <= (5.0 if state.has_forces else 2.5) * quiet_noise:
            return False
        # Several channels do not agree exactly by chance, even if the sensor's own noise hides the vibration.
        is_exact = product > state.exact_direction * low * high and largest < (state.same_direction**2 * high) ** 2
        is_proportional = ratio < 6 and loud_noise > ratio * quiet_noise / tolerance
        is_lighter = is_proportional or (is_exact and ratio < 1 / state.min_share)
        if is_lighter and loud_noise < ratio * quiet_noise * tolerance:
            return False
    if loud_noise > state.noise_rise * quiet_noise:
        return True
    # The two are equally noisy. Air is nearer to 0, and a recording usually starts with it.
    return quiet_noise <= state.noise_rise * loud_noise + 0.01 * high and low < (0.25 if is_later else 1.25) * high


@compiled_loop
def _has_risen(state: Any, span: np.ndarray, base: np.ndarray, weights: np.ndarray, factor: float) -> bool:
    """Whether a span is noisier than `base`, or `factor` times as far from 0. A spindle that stops is neither."""
    growth = 0.0
    for k in range(len(weights)):
        change = span[MEAN, k] ** 2 - (factor * base[MEAN, k]) ** 2
        growth += weights[k] * change if abs(change) < np.inf else 0.0
    noise, earlier = _root(span, NOISE, weights), _root(base, NOISE, weights)
    return noise > state.noise_rise * earlier or growth > 0


@compiled_loop
def _is_back_in_air(
    state: Any, now: np.ndarray, cut: np.ndarray, air: np.ndarray, weights: np.ndarray, age: int
) -> bool:
    """Whether the cut has ended, allowing for drift since the air before it."""
    strength, shift, air_std = _rms(cut, air, weights), _shift(now, air, weights), _root(air, VARIANCE, weights)
    noise, cut_noise = _root(now, NOISE, weights), _root(cut, NOISE, weights)
    expected = cut_noise * shift / max(strength, 1e-300)
    is_proportional = max(state.noise_tolerance * air_std, expected / 2) < noise < 2 * math.hypot(expected, air_std)
    if shift > state.min_share * strength and is_proportional:
        return False  # a lighter cut
    is_quiet = _root(now, VARIANCE, weights) <= max(min(2.5 * air_std, 0.5 * strength), 0.06 * strength)
    is_silent = noise <= state.noise_rise * air_std and noise < cut_noise / 3 and not _is_frozen(now, cut, weights)
    is_silent = is_silent and (state.has_forces or shift < strength / 2)  # a saturated current is silent too
    is_near = shift <= strength * min(state.max_exit_share, state.exit_share + 0.1 * age / _AVERAGED)
    return is_quiet and (is_silent or is_near)


@compiled_loop
def _is_frozen(now: np.ndarray, cut: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the signal is exactly constant, within the cut's own range and far from 0. Air never is."""
    std, level = _root(cut, VARIANCE, weights), 0.0
    for k in range(len(weights)):
        level += weights[k] * cut[MEAN, k] ** 2 if weights[k] > 0 else 0.0
    return _root(now, VARIANCE, weights) == 0 and _shift(now, cut, weights) < min(3 * std, 0.5 * math.sqrt(level))


@compiled_loop
def _rests_at(state: Any, spans: np.ndarray, which: int, weights: np.ndarray) -> bool:
    """Whether the signal has come to rest at a span's level, far from what was taken for air, and as quiet."""
    level, now, past, air = spans[which], spans[NOW], spans[_PAST], spans[AIR]
    distance, std = _shift(air, level, weights), _root(now, VARIANCE, weights)
    is_there = distance > state.contrast / 2 * std and _shift(now, level, weights) < state.max_exit_share * distance
    is_at_rest = _shift(now, past, weights) < 0.5 * std + 0.05 * distance
    return is_there and is_at_rest and std <= 1.2 * _root(air, VARIANCE, weights)


@compiled_loop
def _shift(span: np.ndarray, base: np.ndarray, weights: np.ndarray) -> float:
    """The distance between the levels of two spans."""
    square = _rms(span, base, weights) ** 2 - _root(span, VARIANCE, weights) ** 2
    return 0.0 if square < 0 else math.sqrt(square)


@compiled_loop
def _root(span: np.ndarray, row: int, weights: np.ndarray) -> float:
    """The square root of a row's weighted sum, over the channels that have samples. NaN if none has."""
    total, count = 0.0, 0
    for k in range(len(weights)):
        if weights[k] > 0 and span[row, k] >= 0:
            total, count = total + weights[k] * span[row, k], count + 1
    return math.sqrt(total) if count else np.nan


@compiled_loop
def _rms(span: np.ndarray, base: np.ndarray, weights: np.ndarray) -> float:
    """A span's RMS about the level of `base`."""
    total, count = 0.0, 0
    for k in range(len(weights)):
        square = (span[MEAN, k] - base[MEAN, k]) ** 2 + span[VARIANCE, k]
        if weights[k] > 0 and square >= 0:
            total, count = total + weights[k] * square, count + 1
    return math.sqrt(total) if count else np.nan


@compiled_loop
def _summarise(means: np.ndarray, variances: np.ndarray, start: int, span: np.ndarray) -> None:
    """Write into `span` the statistics of the `SPAN` frames from `start` on."""
    for k in range(means.shape[1]):
        origin = means[start, k]
        total = squares = noise = trend = 0.0
        for frame in range(SPAN):
            deviation = means[start + frame, k] - origin
            total += deviation
            squares += deviation * deviation
            noise += variances[start + frame, k]
            trend += deviation if 2 * frame >= SPAN else -deviation
        mean = total * (1 / SPAN)  # a product is several times quicker than a quotient
        span[MEAN, k], span[NOISE, k], span[TREND, k] = origin + mean, noise * (1 / SPAN), (trend * (2 / SPAN)) ** 2
        span[VARIANCE, k] = (noise + abs(squares - total * mean)) * (1 / SPAN)


@compiled_loop
def _blend(new: np.ndarray, average: np.ndarray, share: float) -> None:
    """Update a running average, in which `new` gets the weight `share`. Missing values are skipped."""
    for row in range(new.shape[0]):
        for k in range(new.shape[1]):
            if not abs(average[row, k]) < np.inf:
                average[row, k] = new[row, k]
            elif abs(new[row, k]) < np.inf:
                average[row, k] += share * (new[row, k] - average[row, k])


@compiled_loop
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for row in range(source.shape[0]):
        for k in range(source.shape[1]):
            target[row, k] = source[row, k]
