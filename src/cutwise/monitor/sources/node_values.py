"""OPC UA's changes of value, as evenly spaced samples. A value that has not changed sends nothing, and is held."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

LONGEST_HOLD = 5.0  # s; for longer than this with no change at all, the source is silent
_LEAST_PAUSE, _MOST_LATE = 0.5, 2.0  # s

OnBlock = Callable[[np.ndarray], None]
OnGap = Callable[[int | None], None]


@dataclass(frozen=True, slots=True)
class Change:
    time: float  # s, by the server's clock
    channel: int
    value: float | np.ndarray  # NaN if its status is not good


class Singles:
    """Single values, held from each change to the next on a grid at `rate`."""

    def __init__(self, channels: int, rate: float, on_block: OnBlock) -> None:
        self._rate, self._on_block = rate, on_block
        self._values, self._columns = np.full(channels, np.nan), list[np.ndarray]()
        self._start: float | None = None
        self._count = 0  # of the samples given out

    def add(self, change: Change, *, is_first: bool = False) -> None:
        """A node's first value is one that it has held for any length of time."""
        if is_first:
            self._hold(change)
            return
        self._start = change.time if self._start is None else self._start
        place = round((change.time - self._start) * self._rate)
        # After a long silence, or a step in the server's clock, go on from here.
        kept = min(place, self._count + round(LONGEST_HOLD * self._rate))
        kept = self._count if place < self._count - _MOST_LATE * self._rate else kept
        self._start += (place - kept) / self._rate
        self._fill(kept - self._count)
        self._hold(change)

    def hold(self, seconds: float) -> None:
        """Nothing has changed for so long."""
        self._fill(round(seconds * self._rate) if self._start is not None else 0)

    def flush(self) -> None:
        if self._columns:
            block, self._columns = np.concatenate(self._columns, axis=1), []
            self._on_block(block)

    def end_round(self) -> None:
        self.flush()

    def _hold(self, change: Change) -> None:
        self._values[change.channel] = np.nan if np.ndim(change.value) else change.value

    def _fill(self, count: int) -> None:
        if count > 0:
            self._columns.append(np.repeat(self._values[:, None], count, axis=1))
            self._count += count


class Arrays:
    """Arrays that follow one another without a break. Each round has one from every channel that has changed."""

    def __init__(self, is_array: list[bool], rate: float, on_block: OnBlock, on_gap: OnGap) -> None:
        self._rate, self._on_block, self._on_gap = rate, on_block, on_gap
        self._arrays = {channel for channel, flag in enumerate(is_array) if flag}
        self._values: list[float | np.ndarray] = [np.nan] * len(is_array)
        self._round: set[int] = set()
        self._time = 0.0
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

    def hold(self, seconds: float) -> None:
        self._give()
        if self._last and _is_flat(block := self._last[1]):
            self._on_block(np.repeat(block[:, -1:], max(1, round(seconds * self._rate)), axis=1))

    def flush(self) -> None:
        """A round is given out when it is whole, or when the next begins."""

    def end_round(self) -> None:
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
            if (pause := self._time - self._last[0] - duration) > max(0.75 * duration, _LEAST_PAUSE):
                self._on_gap(round(pause * self._rate))
        self._last = self._time, block
        self._on_block(block)


def _is_flat(block: np.ndarray) -> bool:
    return bool((np.ptp(block, axis=1) == 0).all())
