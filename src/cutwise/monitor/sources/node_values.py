"""OPC UA's changes of value, as evenly spaced samples. A value that has not changed sends nothing, and is held."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cutwise.errors import CutwiseError

_LEAST_PAUSE = 0.5  # s between two arrays that is no jitter in their stamps
_CHANGES, _FAR_SLOWER = 20, 15.0  # that show a node's pace; the samples between them that are too many
_SLOW_RATE = 50.0  # Hz; up to it, a coarse value may well change seldom

OnBlock = Callable[[np.ndarray], None]
OnGap = Callable[[int | None], None]


@dataclass(frozen=True, slots=True)
class Change:
    time: float  # s on the time line, which starts at 0
    channel: int
    value: float | np.ndarray  # NaN if its status is not good


class Singles:
    """Single values, held from each change to the next on a grid at `rate`."""

    def __init__(self, channels: int, rate: float, on_block: OnBlock) -> None:
        self._rate, self._on_block = rate, on_block
        self._values, self._columns = np.full(channels, np.nan), list[np.ndarray]()
        self._phase: float | None = None  # of the grid, which goes through the first change
        self._count = 0  # of the samples given out

    def add(self, change: Change, *, is_first: bool = False) -> None:
        """A node's first value is one that it has held for any length of time."""
        if not is_first:
            self._phase = change.time * self._rate % 1 if self._phase is None else self._phase
            self.hold_until(change.time)
        self._values[change.channel] = np.nan if np.ndim(change.value) else change.value

    def hold_until(self, time: float) -> None:
        if (count := round(time * self._rate - (self._phase or 0.0)) - self._count) > 0:
            self._columns.append(np.repeat(self._values[:, None], count, axis=1))
            self._count += count

    def flush(self) -> None:
        if self._columns:
            block, self._columns = np.concatenate(self._columns, axis=1), []
            self._on_block(block)

    def end_round(self, time: float) -> None:
        self.hold_until(time)
        self.flush()


class UpdateRates:
    """A server may grant a short sampling interval for a device that updates its value far less often."""

    def __init__(self, names: Mapping[int, str], rate: float) -> None:
        self._names, self._rate = names, rate
        self._changes = {node: deque[tuple[float, float]](maxlen=_CHANGES) for node in names if rate > _SLOW_RATE}

    def check(self, node: int, stamp: float, value: object) -> None:
        """Raises if a signal goes up and down at a steady pace far below the rate. One fast change clears a node."""
        if (changes := self._changes.get(node)) is None or not isinstance(value, int | float):
            return
        changes.append((stamp, value))
        steps, moves = np.diff(changes, axis=0).T
        if len(steps) and 0 < steps[-1] * self._rate <= _FAR_SLOWER:
            del self._changes[node]
        elif len(changes) == _CHANGES and moves.min() < 0 < moves.max():
            step = float(np.median(steps))
            if 0 < step < 1.5 * steps.min():
                raise CutwiseError(
                    f"Node {self._names[node]} changes only every {1000 * step:.0f} ms, and cannot be judged at "
                    f"{self._rate:g} Hz. Give --rate {float(f'{1 / step:.2g}'):g}, with a model of that rate or none."
                )


class Arrays:
    """Arrays that follow one another without a break. Each round has one from every channel that has changed.

    `interval` is how often the server looks at the nodes. It misses arrays that are shorter than that.
    """

    def __init__(self, is_array: list[bool], rate: float, interval: float, on_block: OnBlock, on_gap: OnGap) -> None:
        self._rate, self._interval, self._on_block, self._on_gap = rate, interval, on_block, on_gap
        self._arrays = {channel for channel, flag in enumerate(is_array) if flag}
        self._values: list[float | np.ndarray] = [np.nan] * len(is_array)
        self._round: set[int] = set()
        self._time = self._held = 0.0
        self._last: tuple[float, np.ndarray] | None = None

    def add(self, change: Change, *, is_first: bool = False) -> None:
        """A node's first array may be of any age, and counts only for as long as it stays flat."""
        if change.channel in self._round:
            self._give()
        self._values[change.channel] = change.value
        if change.channel in self._arrays and not is_first:
            self._time = self._time if self._round else change.time
            self._round.add(change.channel)
            if self._round == self._arrays:
                self._give()

    def hold_until(self, time: float) -> None:
        self._give()
        if self._last and _is_flat(block := self._last[1]):
            count = round((time - max(self._held, self._last[0])) * self._rate)
            if count > 0:
                self._held = time
                self._on_block(np.repeat(block[:, -1:], count, axis=1))

    def flush(self) -> None:
        """A round is given out when it is whole, or when the next begins."""

    def end_round(self, time: float) -> None:
        self._give()

    def _give(self) -> None:
        changed, self._round = self._round, set()
        length = max((np.size(self._values[k]) * np.ndim(self._values[k]) for k in changed), default=0)
        length = length or (self._last[1].shape[1] if self._last and changed else 0)
        if not length:
            return
        block = np.full((len(self._values), length), np.nan)
        for k, values in enumerate(self._values):
            # An array that comes again unchanged is believed only if it is flat: a live signal never repeats.
            if np.ndim(values) == 0 or (k in changed and np.size(values) == length):
                block[k] = values
            elif np.size(values) and np.ptp(values) == 0:
                block[k] = np.ravel(values)[0]
        if self._last and not _is_flat(self._last[1]):
            duration = self._last[1].shape[1] / self._rate
            jitter = max(0.75 * duration, _LEAST_PAUSE if self._interval <= duration else 0.0)
            if (pause := self._time - self._last[0] - duration) > jitter:
                self._on_gap(round(pause * self._rate))
        self._last = self._time, block
        self._on_block(block)


def _is_flat(block: np.ndarray) -> bool:
    return bool((np.ptp(block, axis=1) == 0).all())
