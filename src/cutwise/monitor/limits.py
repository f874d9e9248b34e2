"""The limits of the load, and the rule that tells wear from running-in and from one odd part."""

from dataclasses import dataclass
from math import inf, log, sqrt

from cutwise.errors import CutwiseError
from cutwise.signals.breakage import DEFAULT_FACTOR
from cutwise.wear.decision import Assessment

DEFAULT_RISE = 25.0  # percent
RISE, FALL, LEARNING, ODD_PART = "rise", "fall", "learning", "odd_part"
FRESH_CUTS = 3  # that set a baseline

_RUNNING_IN_CUTS, _MOST_RUNNING_IN = 5, 3.0
_STILL_FRESH = 0.4  # of the rise: below it, a tool may still set the baseline of a new operation
_AT_ONCE = 1.4  # times the rise: one such cut is enough to call for inspection
_PRIOR_SCATTER, _PRIOR_CUTS = 0.03, 3  # the standard deviation between parts that is expected, and its weight
# The limit in standard deviations, and its range. A load that still has its idle level in it rises less.
_OVER_IDLE, _WITH_IDLE = (6.0, 0.2, 0.3), (4.5, 0.05, 0.25)


@dataclass(frozen=True)
class Limits:
    """`rise` is in percent. If it is None, the limit for inspection is learned from the scatter between parts."""

    rise: float | None = None
    overload: float = DEFAULT_FACTOR

    def __post_init__(self) -> None:
        if self.rise is not None and not 1 <= self.rise <= 1000:
            raise CutwiseError(f"--rise is in percent, from 1 to 1000, and cannot be {self.rise:g}.")
        if not 1 < self.overload < inf:
            raise CutwiseError(f"--overload must be a factor above 1, and cannot be {self.overload:g}.")

    @property
    def share(self) -> float:
        return (self.rise or DEFAULT_RISE) / 100


class Trend:
    """One edge's levels in one operation. A level is a cut's load divided by the baseline."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._cuts, self._running_in = limits, 0, 1.0
        self._squares, self._count = _PRIOR_CUTS * _PRIOR_SCATTER**2, _PRIOR_CUTS
        self.latest, self.recent = 1.0, 1.0  # the last level, and the lower of the last two

    @property
    def scatter(self) -> float:
        """The standard deviation of the level, from the differences between cuts, which slow wear hardly changes."""
        return sqrt(self._squares / self._count)

    @property
    def has_worn(self) -> bool:
        return self.recent > 1 + _STILL_FRESH * self._limits.share

    def runs_in(self, level: float) -> bool:
        """Whether a cut that is still being learned is so much heavier that the learning starts again from it.

        A load that running-in alone has doubled is mostly friction. It must then double again to call for a change.
        """
        is_step = self._cuts <= _RUNNING_IN_CUTS and level >= 1 + 2 * self._limits.share
        if is_step or self._running_in > 1:
            self._running_in = min(self._running_in * max(level, 1.0), _MOST_RUNNING_IN)
        self.latest = 1.0 if is_step else self.latest
        return is_step

    def limit(self, *, is_over_idle: bool) -> float:
        """The share by which the load must rise, and stay, to call for inspection."""
        factor, least, most = _OVER_IDLE if is_over_idle else _WITH_IDLE
        return self._limits.share if self._limits.rise else min(max(factor * self.scatter, least), most)

    def update(self, level: float, *, is_learning: bool, is_over_idle: bool = True, least: float = 0.0) -> Assessment:
        """Assess the next cut. `least` is the smallest change of the level that the signal can show."""
        share, earlier = self._limits.share, self.latest
        limit, at_once = 1 + max(self.limit(is_over_idle=is_over_idle), least), 1 + max(_AT_ONCE * share, least)
        lasting = 1.0 if is_learning else min(level, earlier)
        fall = 1 / (1 + max(share, least))
        is_up = (
            lasting >= limit or level >= at_once or (level >= limit and earlier >= (1 + limit) / 2 and not is_learning)
        )
        is_down = (max(level, earlier) <= fall and not is_learning) or level <= 1 / at_once**1.5
        is_odd = not (is_up or is_down or is_learning) and not fall < level < limit
        if self._cuts and level > 0 < earlier:
            self._squares += min(log(level / earlier) ** 2 / 2, 9 * self._squares / self._count)
            self._count += 1
        self._cuts, self.latest, self.recent = self._cuts + 1, level, lasting
        codes = RISE * is_up or FALL * is_down or ODD_PART * is_odd, LEARNING * is_learning
        return Assessment(
            tuple(filter(None, codes)),
            is_worn_out=lasting >= max(1 + max(2 * share, least), self._running_in),
            needs_inspection=is_up or is_down,
            figures=(round(level, 3),),
        )
