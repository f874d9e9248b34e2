"""Frames: a signal's mean and variance over each few hundredths of a second, which is all that finding cuts needs."""

import re
from collections.abc import Sequence

import numpy as np

from cutwise.io.source import Block
from cutwise.runtime.compiled import compiled, read_only
from cutwise.units import factor

FRAME_SECONDS = 0.025
_FORCE_NAME = re.compile(r"^F_?[xyzcfprtna](?![a-z])|force|kraft|thrust", re.IGNORECASE)


def force_weights(channels: Sequence[str], units: Sequence[str | None]) -> np.ndarray:
    """What puts the squares of the forces, or failing those the torques, into one unit; 0 for other channels."""
    named = [float(bool(_FORCE_NAME.search(name.rpartition("/")[2]))) for name in channels]
    for sizes in ([factor(unit, "N") for unit in units], named, [factor(unit, "Nm") for unit in units]):
        if any(sizes):
            return np.array([size or 0.0 for size in sizes]) ** 2
    return np.zeros(len(channels))


def frame_size(rate: float) -> int:
    return max(2, round(rate * FRAME_SECONDS))


class Frames:
    """The latest frames of a stream. `means` and `variances` are (frames, channels), from frame `first` on.

    The channels at the places `held` get no variance: how often a held value changes says nothing of cutting.
    """

    def __init__(self, rate: float, channels: int, held: Sequence[int] = ()) -> None:
        self.size, self._held = frame_size(rate), list(held)
        self.first = self.samples = 0
        self.means, self.variances = np.empty((0, channels)), np.empty((0, channels))
        self._rest = [np.empty(0)] * channels

    @property
    def end(self) -> int:
        return self.first + len(self.means)

    def add(self, block: Block) -> None:
        self.samples += len(block[0])
        lacking = -len(self._rest[0]) % self.size
        new = np.empty((2, len(block), self.samples // self.size - self.end))
        for k, values in enumerate(block):
            opening, whole = np.concatenate([self._rest[k], values[:lacking]]), values[lacking:]
            done = len(opening) // self.size
            _measure(read_only(opening), self.size, new[0, k, :done], new[1, k, :done])
            _measure(read_only(whole), self.size, new[0, k, done:], new[1, k, done:])
            self._rest[k] = (whole[len(whole) // self.size * self.size :] if len(values) >= lacking else opening).copy()
        new[1, self._held] *= 0
        self.means = np.ascontiguousarray(np.concatenate([self.means, new[0].T]))
        self.variances = np.ascontiguousarray(np.concatenate([self.variances, new[1].T]))

    def forget_before(self, frame: int) -> None:
        if (count := frame - self.first) > 0:
            self.first, self.means, self.variances = frame, self.means[count:], self.variances[count:]

    def powers(self, first: int, end: int, level: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each frame's weighted mean square about `level`."""
        part = slice(first - self.first, end - self.first)
        return np.nansum(((self.means[part] - level) ** 2 + self.variances[part]) * weights, axis=1)


@compiled
def _measure(samples: np.ndarray, size: int, means: np.ndarray, variances: np.ndarray) -> None:
    """NaN for a frame with a missing sample."""
    for frame in range(len(means)):
        values = samples[frame * size :]
        origin, total, squares = values[0], 0.0, 0.0
        for k in range(size):
            deviation = values[k] - origin
            total += deviation
            squares += deviation * deviation
        means[frame] = origin + total / size
        variances[frame] = abs(squares - total * total / size) / size
