"""The load on the tool every few milliseconds, and whether it is cutting. No frame depends on a later sample."""

import math
from collections.abc import Sequence

import numpy as np

from cutwise.runtime.compiled import compiled, compiled_loop
from cutwise.signals import air
from cutwise.signals.air import SPAN
from cutwise.signals.frames import FRAME_SECONDS, force_weights
from cutwise.units import factor

TICK_SECONDS = 0.005
# Columns: the phase and when it began, and the size of the mean. Of the entry: its steepest share, whether it was
# more than a spindle starting, and whether it moved the zero far. Then a load for each group.
PHASE, SINCE, BIAS, ENTRY, IS_PUSHING, IS_REZEROED, LOADS = range(7)
_KEPT, _STRIDE = 6 * SPAN, 4  # frames
_SURE_PUSH, LEAST_PUSH, _CONTRAST = (
    0.6,
    0.2,
    25.0,
)  # the mean's share of a cut's load; less will do if it is this far over air
_FAR = 0.2  # of the load


def load_groups(channels: Sequence[str], units: Sequence[str | None]) -> tuple[np.ndarray, bool]:
    """(groups, channels) weights of squares: the forces, and the torques. With neither, each channel, and False."""
    forces = force_weights(channels, units)
    torques = np.array([factor(unit, "Nm") or 0.0 for unit in units]) ** 2 * (forces == 0)
    groups = [weights for weights in (forces, torques) if weights.any()]
    return (np.array(groups), True) if groups else (np.eye(len(channels)), False)


class LoadMeter:
    """A load is the root mean square about the air's level over one tick, or about 0 until there has been air."""

    def __init__(self, rate: float, channels: Sequence[str], units: Sequence[str | None]) -> None:
        self.groups, self.has_forces = load_groups(channels, units)
        self.tick = max(1, round(rate * TICK_SECONDS))  # samples
        self.frame = max(round(rate * FRAME_SECONDS / self.tick), 2 if self.tick == 1 else 1)  # ticks
        self._weights = force_weights(channels, units)
        self._memory, self._marks = air.new_memory(len(channels))
        self._frames, self._sums = np.zeros((2, _KEPT, len(channels))), np.zeros((5, len(channels)))
        self._latest, self._samples = np.zeros(LOADS), 0

    def push(self, block: np.ndarray) -> np.ndarray:
        """A row for each tick that ends in these (channels, samples)."""
        ticks = (self._samples + block.shape[1]) // self.tick - self._samples // self.tick
        rows = np.empty((ticks, LOADS + len(self.groups)))
        _measure(
            block, self._samples, self.tick, self.frame, self.groups, self._sums, self._frames, self._memory,
            self._marks, self._weights, self.has_forces, self._latest, rows,
        )  # fmt: skip
        self._samples += block.shape[1]
        return rows


@compiled
def _measure(
    block: np.ndarray,
    seen: int,
    tick: int,
    frame: int,
    groups: np.ndarray,
    sums: np.ndarray,
    frames: np.ndarray,
    memory: np.ndarray,
    marks: np.ndarray,
    weights: np.ndarray,
    has_forces: bool,
    latest: np.ndarray,
    rows: np.ndarray,
) -> None:
    zero, origin, totals, squares, powers = sums[0], sums[1], sums[2], sums[3], sums[4]
    first = row = 0
    while first < block.shape[1]:
        count = min(tick - (seen + first) % tick, block.shape[1] - first)
        for k in range(len(block)):
            values = block[k, first:]
            if (seen + first) % (tick * frame) == 0:
                origin[k], totals[k], squares[k] = values[0], 0.0, 0.0
            start, total, square = origin[k], 0.0, 0.0
            for sample in range(count):
                total, square = total + (values[sample] - start), square + (values[sample] - start) ** 2
            totals[k], squares[k], shift = totals[k] + total, squares[k] + square, start - zero[k]
            powers[k] += abs(square + shift * (2 * total + count * shift))
        first += count
        if (seen + first) % tick:
            return
        for column in range(LOADS):
            rows[row, column] = latest[column]
        for group in range(len(groups)):
            rows[row, LOADS + group] = math.sqrt(_weighted(powers, groups[group]) / tick)
        row += 1
        powers.fill(0.0)
        if (seen + first) % (tick * frame):
            continue

        _append(frames, origin, totals, squares, tick * frame)
        end = (seen + first) // (tick * frame)
        if end >= SPAN:
            event, _ = air.next_event(
                frames[0], frames[1], end - _KEPT, end - SPAN, end - SPAN + 1, memory, marks, weights, has_forces
            )
            moved = 0.0
            for k in range(len(zero)):
                if marks[air.PHASE] != air.OPENING and abs(memory[air.AIR, air.MEAN, k]) < np.inf:
                    moved += weights[k] * (memory[air.AIR, air.MEAN, k] - zero[k]) ** 2
                    zero[k] = memory[air.AIR, air.MEAN, k]
            latest[PHASE], latest[SINCE] = marks[air.PHASE], marks[air.SINCE]
            latest[BIAS] = _level(frames, _KEPT - SPAN, SPAN, zero, weights, False)
            if event in (air.ENTERED, air.DEEPENED):
                level = _level(frames, _KEPT - SPAN, SPAN, zero, weights, True)
                is_strong = level > _CONTRAST * math.sqrt(_weighted(memory[air.AIR, air.VARIANCE], weights))
                latest[ENTRY] = _steepest(frames, max(0, _KEPT - end), zero, weights)
                latest[IS_PUSHING] = latest[BIAS] > (LEAST_PUSH if is_strong else _SURE_PUSH) * level
                latest[IS_REZEROED] = math.sqrt(moved) > _FAR * level


@compiled_loop
def _weighted(values: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for k in range(len(weights)):
        if weights[k] > 0:
            total += weights[k] * values[k]
    return total


@compiled_loop
def _append(frames: np.ndarray, origin: np.ndarray, totals: np.ndarray, squares: np.ndarray, size: int) -> None:
    for k in range(len(origin)):
        for frame in range(_KEPT - 1):
            frames[0, frame, k], frames[1, frame, k] = frames[0, frame + 1, k], frames[1, frame + 1, k]
        frames[0, -1, k] = origin[k] + totals[k] / size
        frames[1, -1, k] = abs(squares[k] - totals[k] * totals[k] / size) / size


@compiled_loop
def _level(frames: np.ndarray, first: int, count: int, zero: np.ndarray, weights: np.ndarray, is_rms: bool) -> float:
    """Some frames' root mean square about the zero, or only the size of their mean."""
    total = 0.0
    for k in range(len(weights)):
        mean = square = 0.0
        for frame in range(first, first + count):
            mean += (frames[0, frame, k] - zero[k]) / count
            square += ((frames[0, frame, k] - zero[k]) ** 2 + frames[1, frame, k]) / count
        if weights[k] > 0:
            total += weights[k] * (square if is_rms else mean * mean)
    return math.sqrt(total)


@compiled_loop
def _steepest(frames: np.ndarray, first: int, zero: np.ndarray, weights: np.ndarray) -> float:
    """The largest share of the load that came on within a tenth of a second. 1 if the start is out of sight."""
    rise = highest = 0.0
    for frame in range(first + _STRIDE, _KEPT - _STRIDE + 1):
        level = _level(frames, frame, _STRIDE, zero, weights, True)
        rise = max(rise, level - _level(frames, frame - _STRIDE, _STRIDE, zero, weights, True))
        highest = max(highest, level)
    return rise / highest if _level(frames, first, _STRIDE, zero, weights, True) < _FAR * highest else 1.0
