"""What to subtract from a cut. A quiet stretch beside it may be lighter cutting, and in doubt it gives no zero."""

from dataclasses import dataclass

import numpy as np

from cutwise.signals.air import FAINTEST, MEAN, NOISE, PROPORTION, SAME_WAY, VARIANCE

_USUAL_OFFSET = 0.3  # of the cut
_USUAL_DRIFT = 0.002  # of the cut, each second, that the air need not show beforehand


@dataclass(frozen=True)
class Zero:
    """What the channels would read in air: a straight line in time."""

    sample: float
    level: np.ndarray
    drift: np.ndarray  # for each sample

    def at(self, samples: np.ndarray) -> np.ndarray:
        return self.level + np.outer(samples - self.sample, self.drift)


@dataclass(frozen=True)
class Quiet(Zero):
    """A stretch that looks like air. Its drift is the one seen within it."""

    noise: np.ndarray  # variances
    count: int  # of samples


class Zeroing:
    """A `cut` is its average stretch, in the rows of `air`. `weights` may be changed by their owner."""

    def __init__(self, weights: np.ndarray, has_forces: bool, rate: float) -> None:
        self._weights, self._has_forces, self._rate = weights, has_forces, rate
        self._drift = np.zeros(len(weights))
        self.air: Quiet | None = None  # the latest that gave a zero

    def zero(self, before: Quiet | None, after: Quiet | None, cut: np.ndarray) -> Zero | None:
        """The line through the air on both sides; or, if only one side can be trusted, its level."""
        if (
            before
            and after
            and (self._is_step(before, after, cut, _USUAL_DRIFT) or self.is_lighter(after, before, cut))
        ):
            usual = self.air.level if self.air else 0
            is_after_air = 2 * self._size(after.level - usual) < self._size(before.level - usual)
            before, after = (None, after) if is_after_air else (before, None)
        sides = [side for side in (before, after) if side]
        if self.air is None and not any(self._is_air(side, cut) for side in sides):
            return None
        first, self.air = sides[0], sides[-1]
        if before and after:
            self._drift = np.nan_to_num((after.level - before.level) / (after.sample - before.sample))
        fallback = Zero(self.air.sample, self.air.level, self._drift).at(np.array([first.sample]))[0]
        return Zero(first.sample, np.where(np.isnan(first.level), fallback, first.level), self._drift)

    def has_moved(self, before: Quiet, after: Quiet, cut: np.ndarray, share: float = FAINTEST) -> bool:
        """Whether the levels differ by more than the noise, and than a share of the cut."""
        strength = np.hypot(self._size(cut[MEAN] - before.level), self._size(np.sqrt(cut[VARIANCE])))
        return bool(self._size(after.level - before.level) > max(share * strength, self._size(np.sqrt(before.noise))))

    def _is_step(self, before: Quiet, after: Quiet, cut: np.ndarray, drift: float) -> bool:
        """Whether the level has moved by more than `drift`, and than the slope in the air explains."""
        shift, passed = after.level - before.level, after.sample - before.sample
        if not self.has_moved(before, after, cut, FAINTEST + drift * abs(passed) / self._rate):
            return False
        # The steadier of the two slopes, and twice its standard error.
        side = max(before, after, key=lambda own: own.count)
        doubt = 2 * self._size(np.sqrt(side.noise)) * np.sqrt(12 / side.count**3) * abs(passed)
        return self._size(shift - side.drift * passed) > max(doubt, self._size(shift) / 2)

    def is_lighter(self, quiet: Quiet, air: Quiet, cut: np.ndarray, following: np.ndarray | None = None) -> bool:
        """Whether a stretch away from the air pushes the way the cut did, shakes, or ends by going back to the air."""
        if not self._is_step(air, quiet, cut, 0):
            return False
        force, heavy = quiet.level - air.level, cut[MEAN] - air.level
        # Vibration and current stay high while the tool leaves the work, so only forces are judged by their noise.
        is_shaking = self._has_forces and self._size(np.sqrt(quiet.noise)) > PROPORTION * self._size(np.sqrt(air.noise))
        goes_back = following is not None and self._size(following - air.level) < self._size(force) / 2
        return goes_back or self._is_same_way(force, heavy) or (is_shaking and self._cosine(force, heavy) > 0)

    def _is_air(self, quiet: Quiet, cut: np.ndarray) -> bool:
        """With no earlier air to go by: is its level an amplifier's offset, and not a force?"""
        low, high = self._size(quiet.level), self._size(cut[MEAN])
        hum, noise = self._size(np.sqrt(quiet.noise)), self._size(np.sqrt(cut[NOISE]))
        if not self._has_forces or low <= max(hum, FAINTEST * high):
            return True
        # A cut shakes about in proportion to its force.
        if noise > PROPORTION * hum * max(1, high / low):
            return True
        if self._is_same_way(quiet.level, cut[MEAN]):
            return False
        is_shaking = self._shakes_where_it_pushes(quiet, max(0, noise**2 - hum**2) / max(high**2 - low**2, low**2 / 4))
        if is_shaking is not None:
            return not is_shaking
        return low < _USUAL_OFFSET * high and noise * PROPORTION < hum * high / low

    def _shakes_where_it_pushes(self, quiet: Quiet, ripple: float) -> bool | None:
        """In air the channels are equally noisy. In a cut, each gains `ripple` times its level squared.

        None if neither fits much better, or if the samples are too few to tell.
        """
        heard = (self._weights > 0) & (quiet.noise > 0) & np.isfinite(quiet.level)
        if heard.sum() < 2:
            return None
        noise, added = (self._weights * quiet.noise)[heard], (self._weights * ripple * quiet.level**2)[heard]
        found, expected = noise / noise.mean() - 1, (added - added.mean()) / noise.mean()
        if expected @ expected < 100 / quiet.count:  # seven standard errors of a variance
            return None
        as_air, as_cut = found @ found, (found - expected) @ (found - expected)
        return True if as_cut < as_air / 2 else False if as_air < as_cut / 2 else None

    def _is_same_way(self, first: np.ndarray, second: np.ndarray) -> bool:
        """A force that lies along one channel has no direction to compare."""
        largest = np.nan_to_num(self._weights * second**2).max()
        return bool(self._cosine(first, second) > SAME_WAY and largest < SAME_WAY**4 * self._size(second) ** 2)

    def _cosine(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(np.nansum(self._weights * first * second)) / (self._size(first) * self._size(second) or np.inf)

    def _size(self, values: np.ndarray) -> float:
        return float(np.sqrt(np.nansum(self._weights * values**2)))
