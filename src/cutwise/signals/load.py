"""A control's load during one use of a tool: its idle level, the passes that stand out from it, and their shape.

The load is slow and coarse, so the rules for forces in `air.py` do not apply. These work on the frames of
`frames.py`. They are our own: see docs/methods.md.
"""

from typing import NamedTuple

import numpy as np

from cutwise.runtime.compiled import compiled, compiled_builder, compiled_loop
from cutwise.signals.frames import FEED, FRAME, IN_AIR, KIND, LOAD, OVERRIDE, RESTART, SPEED, TIME

SHAPE_BINS = 12

_PLATEAU = 5  # frames: the shortest air, and the shortest pause between two passes
_TRANSIENT, _FROM_REST = 30, 80  # frames: the longest run-up or braking, and the longest next to a standing spindle
_RAPID = 4.0  # times the usual feed of the use
_ACCELERATING = 0.25  # of the speed in a second; turning at a constant cutting speed changes it more slowly
_CONTRAST_STEPS, _CONTRAST_NOISE, _CONTRAST_SHARE = 2.5, 3.0, 0.08  # a pass is this far above the idle level
_APART = 4.5  # times the scatter of the lowest loads; noise alone gives 2.6
_ENTRY = 0.25  # of the load over idle
_SAMPLE = 48  # values from which a quantile is taken
_ZERO = 0.15  # of the load: below it, a spindle whose speed is not logged may be standing still


class LoadFigures(NamedTuple):
    """Loads are in the log's unit, with the idle level still in them. Times are in seconds."""

    running: float  # while the program ran and the spindle turned
    feeding: float  # of that, outside rapid moves and changes of speed
    loaded: float  # in passes; 0 if none stands out
    idle: float  # if no pass stands out, the lowest load that lasted
    load: float  # the mean in the passes, or else `mean`
    mean: float  # while feeding
    peak: float
    speed: float
    override: float
    start: float  # the log's time at the first pass
    has_run_up: float  # 1 if the spindle was seen to start or stop, so that the tool was in air for a while
    passes: float  # their number
    noise: float  # the standard deviation from one sample to the next, in the cut


@compiled
def measure_load(
    frames: np.ndarray, step: int, resolution: float, idles_above_zero: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The values of `LoadFigures`, the mean load in each part of the cut, and the passes and the stops.

    A pass or a stop is its first frame and its end. The spindle's stops are looked for only if no speed is logged.
    `step` is the number of frames between two samples, and `resolution` the load's smallest step.
    `idles_above_zero` says that earlier uses have shown a load of zero to be a standing spindle.
    """
    count, load = frames.shape[1], frames[LOAD].copy()
    is_changing = _changing_speed(frames[SPEED], frames[KIND], step)
    is_feeding = _feeding(frames[FEED], frames[KIND])
    has_speed = not np.isnan(frames[SPEED, 0])
    is_usable = ~is_changing
    is_turning = is_usable if has_speed else _turning(load, is_usable, step, resolution, idles_above_zero)
    is_usable[: _lead_in(load, is_usable, step, resolution, has_speed)] = False
    idle, passes = _passes(load, is_usable, step, resolution, has_speed)
    stops = passes[:0] if has_speed else _runs(np.ones(count), ~is_turning, 0.0, _PLATEAU - 1)
    in_cut = np.zeros(count, np.bool_)
    for first, stop in passes:
        for k in range(first, stop):
            in_cut[k] = is_usable[k] and frames[KIND, k] != IN_AIR
    is_steady, loaded = is_usable & is_feeding, int(np.count_nonzero(in_cut))
    if loaded <= 2:
        loaded, in_cut = 0, _without_peaks(load, is_steady, step, resolution)
        idle = _lowest_plateau(_where(load, is_usable), _PLATEAU) if np.count_nonzero(is_usable) >= _PLATEAU else np.nan
    values = _where(load, in_cut)
    figures, shape = np.full(13, np.nan), np.zeros(SHAPE_BINS)
    figures[0] = FRAME * (count if has_speed else np.count_nonzero(is_turning))
    figures[2], figures[3], figures[11], figures[12] = loaded * FRAME, idle, len(passes), _noise(values, step)
    figures[1] = FRAME * np.count_nonzero(is_feeding if step > _PLATEAU else is_steady)
    figures[9] = frames[TIME, np.argmax(in_cut)]
    figures[10] = not is_usable.all() or (not loaded and len(values) < np.count_nonzero(is_steady))
    if len(values):
        figures[4] = _mean(load, _without_edges(load, in_cut, passes, step)) if loaded else values.mean()
        figures[5] = _mean(load, is_steady) if loaded else figures[4]
        figures[6] = _highest_plateau(values, min(len(values), step + 1 if step > _PLATEAU else 1))[0]
        figures[7], figures[8] = _mean(frames[SPEED], in_cut), _mean(frames[OVERRIDE], in_cut)
        for k in range(SHAPE_BINS):
            first = k * len(values) // SHAPE_BINS
            shape[k] = values[first : max(first + 1, (k + 1) * len(values) // SHAPE_BINS)].mean()
    return figures, shape, passes if loaded else passes[:0], stops


@compiled_builder
def _changing_speed(speed: np.ndarray, kind: np.ndarray, step: int) -> np.ndarray:
    """The frames in which the spindle runs up or brakes, and one sample on either side."""
    count = len(speed)
    is_changing, lag = np.zeros(count, np.bool_), max(step, 3)
    if np.isnan(speed[0]):
        return is_changing
    for k in range(count):
        earlier = speed[max(0, k - lag)]
        if abs(speed[k] - earlier) > _ACCELERATING * FRAME * lag * max(speed[k], earlier):
            is_changing[max(0, k - lag - 1) : k + 1] = True
        if kind[k] == RESTART:
            is_changing[max(0, k - step) : k + step] = True
    return is_changing


@compiled_builder
def _feeding(feed: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """The frames that are neither a rapid move nor a dwell."""
    is_feeding = kind != IN_AIR
    if not np.isnan(feed[0]):
        moving = _where(feed, is_feeding & (feed > 0))
        if len(moving):  # a log may have a feed that is always 0
            is_feeding &= (feed > 0) & (feed < _RAPID * _quantile(moving, 0.4))
    return is_feeding


@compiled_builder
def _passes(
    load: np.ndarray, is_usable: np.ndarray, step: int, resolution: float, has_speed: bool
) -> tuple[float, np.ndarray]:
    """The idle level and the passes above it, without the spindle's own peaks. No passes, if there is no clear air."""
    values, none = _where(load, is_usable), np.zeros((0, 2), np.int64)
    if len(values) < 2 * _PLATEAU:
        return np.nan, none
    lowest, contrast = _lowest_plateau(values, max(_PLATEAU, min(2 * step, 2 * _PLATEAU))), 0.0
    noise, smallest = _noise(values, step), max(_CONTRAST_STEPS * resolution, _CONTRAST_SHARE * lowest, 1e-12)
    for width in (_TRANSIENT + step, _TRANSIENT // 2, _PLATEAU - 1):  # the longest first, which no run-up fills
        if not contrast and len(values) > width:
            held, top = _highest_plateau(values, width)
            least = max(smallest, _CONTRAST_NOISE * noise) + _CONTRAST_NOISE * noise * (width < 4 * step)
            contrast = top - lowest if top - lowest > least and held - lowest > max(least, top - lowest) / 3 else 0.0
    if not contrast:  # at a low rate, the entries and exits of short passes look like noise
        low = _quantile(values, 0.1)
        contrast, noise = _quantile(values, 0.75) - low, _quantile(values, 0.3) - low + resolution / 2
        if contrast <= max(smallest, _APART * noise):
            return lowest, none
    idle = _mean_below(values, lowest + max(_ENTRY * contrast, min(2 * noise, contrast / 2)))
    contrast -= idle - lowest
    threshold = idle + max(_ENTRY * contrast, min(max(2 * noise, 1.5 * resolution), contrast / 2))
    passes = _runs(load, is_usable, threshold, _PLATEAU - 1)
    passes = _rows(passes, ~_are_transients(load, is_usable, passes, idle, step, has_speed))
    if not len(passes):
        return idle, none
    # Air is a level of its own, and not the low end of a varying cut.
    is_air = is_usable & (load <= threshold)
    valley = max(idle + 0.5 * contrast, threshold + 0.15 * contrast)
    between = np.count_nonzero((values > threshold) & (values <= valley))
    outside = np.count_nonzero(is_air[: passes[0, 0]]) + np.count_nonzero(is_air[passes[-1, 1] :])
    is_clear = np.count_nonzero(is_air) > between or idle < contrast
    return idle, passes if is_clear and (outside >= _PLATEAU - 2 or idle < contrast) else none


@compiled_builder
def _turning(load: np.ndarray, is_usable: np.ndarray, step: int, resolution: float, is_known: bool) -> np.ndarray:
    """The frames in which a spindle turns whose speed is not logged. Its run-up and braking become unusable.

    A load of zero is a standing spindle, and not the idle level, if a run-up or a low plateau follows it.
    """
    always, is_turning = is_usable.copy(), np.zeros(len(load), np.bool_)
    if len(load) <= _TRANSIENT + step:
        return always
    zero, lasting = _lowest_plateau(load, 2 * _PLATEAU), _highest_plateau(load, _TRANSIENT + step)[0]
    if zero > _ZERO * max(lasting, _highest_plateau(load, _PLATEAU)[0] / 2) or 0 < 2 * resolution < zero:
        return always
    noise = 0.0 if zero < resolution / 10 else max(_ZERO * lasting / 2, 2 * zero)
    is_above = np.zeros(len(load), np.bool_)
    for first, stop in _runs(load, is_usable, zero + max(1.5 * resolution, noise), 1):
        is_above[first:stop] = stop - first > step
    runs = _runs(load, is_above, -1.0, 2 * _PLATEAU)
    runs = _rows(runs, runs[:, 1] - runs[:, 0] > _TRANSIENT)
    is_steady, has_run_up = is_turning.copy(), False
    for first, stop in runs:
        run_up, braking = _peak_from_rest(load[first:stop], step), _peak_from_rest(load[first:stop][::-1].copy(), step)
        is_braking = stop < len(load) or (run_up > 0 and braking <= _TRANSIENT + step)
        braking *= is_braking and stop - first - run_up - braking > 4 * _PLATEAU
        if run_up and not braking:  # a spindle that coasts to a stop falls below its idle load
            idle = load[first + run_up : min(stop, first + run_up + 2 * _PLATEAU)].min()
            while braking < _TRANSIENT and load[stop - braking - 1] < 0.85 * idle:
                braking += 1
        is_turning[first:stop], has_run_up = True, has_run_up or run_up > 0
        is_steady[first + max(run_up, step - 1) : stop - max(braking, step - 1)] = True
    if not ((has_run_up or is_known) and is_steady.any()) and not _starts_in_air(load, is_steady, step, resolution):
        return always
    is_usable &= is_steady
    return is_turning


@compiled_builder
def _peak_from_rest(load: np.ndarray, step: int) -> int:
    """The frames that a run-up takes at the start of these loads, or 0. The spindle goes on turning after it."""
    peak = 0.0
    for k in range(min(_FROM_REST, len(load) - 2 * _PLATEAU)):
        if k < _PLATEAU + step or (k < 3 * _PLATEAU and peak == load[k - 1] < load[k]):
            peak = max(peak, load[k])
        elif load[k] > 1.25 * peak:
            break
        if load[k] < 0.4 * peak:
            end = k
            while end < k + _PLATEAU and load[min(end + step, len(load) - 1)] < 0.9 * load[end]:
                end += step
            before = np.argmax(load[:k] > 0.4 * peak) - max(_PLATEAU - 2, step)
            return end if before <= 0 or load[before] < 0.6 * load[end] else 0  # or else it is a cut after short air
    return 0


@compiled_builder
def _lead_in(load: np.ndarray, is_usable: np.ndarray, step: int, resolution: float, has_speed: bool) -> int:
    """The frames in which a spindle that has not stopped still has the speed of the use before, or leaves it."""
    start = np.argmin(is_usable) if has_speed else np.argmax(load > 2 * load[0] + 4 * _CONTRAST_STEPS * resolution)
    if not 0 < start <= min(_FROM_REST, len(load) // 2) or not (has_speed or is_usable.all()):
        return 0
    before = load[: max(1, start - _PLATEAU + 2)]
    if before.max() - before.min() > 0.5 * before.max() + _CONTRAST_STEPS * resolution:
        return 0  # it has cut
    if has_speed:
        return int(start) if np.count_nonzero(is_usable[start:]) > start else 0
    end = start + _peak_from_rest(load[start:], step)
    if not start < end <= start + _TRANSIENT + step or load[start:end].max() < 1.4 * load[end:].max():
        return 0
    is_later = np.arange(len(load)) >= end
    idle, passes = _passes(load, is_later, step, resolution, False)
    has_changed = abs(before.mean() - idle) > max(0.3 * idle, 1.2 * _CONTRAST_STEPS * resolution, _noise(load, step))
    return int(end) if len(passes) or has_changed else 0


@compiled_builder
def _starts_in_air(load: np.ndarray, is_turning: np.ndarray, step: int, resolution: float) -> bool:
    """Whether the load has a plateau before its first pass that is low enough to be the idle level."""
    idle, passes = _passes(load, is_turning, step, resolution, False)
    if not len(passes):
        return False
    level = _mean_in(load, passes, is_turning)
    is_air = is_turning & (np.abs(load - idle) < _ENTRY * (level - idle))
    before, after = np.count_nonzero(is_air[: passes[0, 0]]), np.count_nonzero(is_air[passes[-1, 1] :])
    return bool(before >= _PLATEAU and idle < level * (0.7 if after >= _PLATEAU else 0.4))


@compiled_builder
def _without_edges(load: np.ndarray, in_cut: np.ndarray, passes: np.ndarray, step: int) -> np.ndarray:
    """Without each pass's entry and exit, which are partly air. Of three samples or fewer, that leaves the highest."""
    is_inner = in_cut.copy()
    for first, stop in passes:
        if stop - first <= 3 * step:
            is_inner[first:stop] &= load[first:stop] == load[first:stop].max()
        else:
            edge = min(step + 1, (stop - first) // 3)
            is_inner[first : first + edge] = is_inner[stop - edge : stop] = False
    return is_inner if is_inner.any() else in_cut


@compiled_builder
def _are_transients(
    load: np.ndarray, is_usable: np.ndarray, passes: np.ndarray, idle: float, step: int, has_speed: bool
) -> np.ndarray:
    """Which passes are a run-up or braking: short ones at a change of speed, or before or after the real passes."""
    lengths, count = passes[:, 1] - passes[:, 0], len(load)
    is_short, found = lengths <= _TRANSIENT + step - 1, np.zeros(len(passes), np.bool_)
    if not is_short.any():
        return found
    heights = np.array([load[first:stop].max() - idle for first, stop in passes])
    for k, (first, stop) in enumerate(passes):
        is_at_end = (first <= step or stop >= count - step) and count > 3 * lengths[k]
        is_touching = not is_usable[max(0, first - 3) : stop + (3 if has_speed else 6)].all()
        found[k] = is_short[k] and (is_touching or (is_at_end and not (has_speed and first <= step)))
    if found.all():
        return found
    # The usual pass is the longest, or the middle one of a row of holes or pecks.
    usual = np.argmax(np.where(found, 0, lengths))
    height = _quantile(_where(heights, ~found), 0.4) if is_short[usual] and len(passes) > 2 else heights[usual]
    if np.count_nonzero(~found) > 1:  # the first or the last hole may come close to a change of speed
        found &= (np.abs(heights - height) > 0.2 * height) | (np.abs(lengths - lengths[usual]) > 0.3 * lengths[usual])
    is_brief = 2 * lengths <= lengths[usual]
    is_unlike = is_short & ((heights > 1.4 * height) | (is_brief & (heights > 1.1 * height)))
    for k in (0, len(passes) - 1):  # where the run-up or the braking has been found, a high pass is a cut
        is_unlike[k] &= is_usable[passes[k, 1] :].all() if k else is_usable[: passes[k, 0]].all()
    is_unlike = (is_unlike & (is_brief | (not has_speed))) | (is_short & (4 * lengths <= lengths[usual]))
    real = np.flatnonzero(~found & ~is_unlike)
    for k in range(len(passes) * (len(real) > 0)):
        found[k] |= is_unlike[k] and not real[0] < k < real[-1]
    return found


@compiled_builder
def _without_peaks(load: np.ndarray, is_steady: np.ndarray, step: int, resolution: float) -> np.ndarray:
    """In a use with no passes, the frames that are not far above its usual load, as a run-up is."""
    if not is_steady.any():
        return is_steady
    values = _where(load, is_steady)
    margin = _CONTRAST_STEPS * resolution + _CONTRAST_NOISE * _noise(values, step)
    return is_steady & (load <= 2 * _quantile(values, 0.5) + margin)


@compiled_builder
def _runs(load: np.ndarray, is_usable: np.ndarray, threshold: float, pause: int) -> np.ndarray:
    """The first frame and the end of each stretch above the threshold, up to a `pause`. A blip is left out."""
    runs, count = np.empty((len(load) // 2 + 1, 2), np.int64), 0
    for k in range(len(load)):
        if is_usable[k] and load[k] > threshold:
            if not count or k - runs[count - 1, 1] >= pause:
                runs[count, 0], count = k, count + 1
            runs[count - 1, 1] = k + 1
    return _rows(runs[:count], runs[:count, 1] - runs[:count, 0] > 2)


@compiled_builder
def _mean_below(values: np.ndarray, limit: float) -> float:
    """Their mean without the extremes, since the median of whole percents would jump by a whole step."""
    low = _where(values, values <= limit)
    distances = np.abs(low - low.mean())
    return _mean(low, distances <= 2.5 * distances.mean() + 1e-9 * limit)


@compiled_builder
def _noise(values: np.ndarray, step: int) -> float:
    """The standard deviation from one sample to the next, from the median of their differences."""
    if len(values) <= step:
        return 0.0
    stride = max(step, len(values) // _SAMPLE)
    return 1.05 * _quantile(np.abs(values[step::stride] - values[:-step:stride]), 0.5)


@compiled_builder
def _where(values: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """Like `values[is_chosen]`. This and the next three compile and run far faster than NumPy's own."""
    chosen, count = np.empty(len(values) + 1), 0
    for k in range(len(values)):
        chosen[count], count = values[k], count + is_chosen[k]
    return chosen[:count]


@compiled_builder
def _rows(pairs: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    count = 0
    for k in range(len(pairs)):
        pairs[count, 0], pairs[count, 1], count = pairs[k, 0], pairs[k, 1], count + is_chosen[k]
    return pairs[:count]


@compiled_loop
def _mean(values: np.ndarray, is_chosen: np.ndarray) -> float:
    total, count = 0.0, 0
    for k in range(len(values)):
        total, count = total + (values[k] if is_chosen[k] else 0.0), count + is_chosen[k]
    return total / count


@compiled_builder
def _quantile(values: np.ndarray, share: float) -> float:
    ordered = np.empty(min(len(values), _SAMPLE))
    for count in range(len(ordered)):
        value, k = values[count * len(values) // len(ordered)], count
        while k and ordered[k - 1] > value:
            ordered[k], k = ordered[k - 1], k - 1
        ordered[k] = value
    return ordered[int(share * len(ordered))]


@compiled_loop
def _lowest_plateau(values: np.ndarray, width: int) -> float:
    total = lowest = 0.0
    for k in range(len(values)):
        total += values[k] - (values[k - width] if k >= width else 0.0)
        lowest = total if k < width or total < lowest else lowest
    return max(lowest / width, 0.0)


@compiled_builder
def _highest_plateau(values: np.ndarray, width: int) -> tuple[float, float]:
    """The highest level that the values stay above for `width` frames, and their mean there."""
    best, start, k = -1.0, 0, 0
    while k + width <= len(values):
        lowest, place = np.inf, k
        for other in range(k + width - 1, k - 1, -1):
            if values[other] < lowest:
                lowest, place = values[other], other
                if lowest <= best:
                    break
        if lowest > best:
            best, start = lowest, k
        k = place + 1  # no window that holds this value is better
    return best, values[start : start + width].mean()


@compiled_loop
def _mean_in(load: np.ndarray, passes: np.ndarray, is_usable: np.ndarray) -> float:
    total, count = 0.0, 0
    for number in range(len(passes)):
        for k in range(passes[number, 0], passes[number, 1]):
            total, count = total + load[k] * is_usable[k], count + is_usable[k]
    return total / max(count, 1)
