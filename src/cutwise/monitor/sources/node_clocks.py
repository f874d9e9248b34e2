"""The time stamps of OPC UA nodes on one time line. Each node's stamps are by its own device's clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_LONGEST_LEAP, _MOST_LATE = 5.0, 2.0  # s; beyond them, a clock has been set
_TOLERANCE = 0.05  # s between clocks that count as one
_OBSERVED = 20  # batches over which a clock's drift is judged


@dataclass
class _Clock:
    offset: float  # from its stamps to the time line
    least_lag: float = float("inf")  # of its newest stamp behind the others', in the batches observed
    batches: int = 0


class NodeClocks:
    """The time line starts at 0. `now` is our own monotonic time, which only says how long nothing has changed."""

    def __init__(self, now: float, publishing: float) -> None:
        self._clocks: dict[int, _Clock] = {}
        self._tolerance = _TOLERANCE + publishing
        self._latest, self._heard = 0.0, now  # the newest change, and when it came
        self.held = 0.0  # up to here, values have been taken as unchanged

    def present(self, now: float) -> float:
        return self._latest + now - self._heard

    def offsets(self, stamps: Mapping[int, Sequence[float]], now: float) -> dict[int, float]:
        """For a batch of the channels' changes: what to add to each channel's stamps."""
        earliest, present, newest = max(self._latest, self.held), self.present(now), dict[int, float]()
        if not (self._clocks or self.held):  # a stream that changes at once starts with its first change
            present = 0.0
        for node in sorted(stamps, key=lambda node: node not in self._clocks):
            first, last = stamps[node][0], stamps[node][-1]
            if node in self._clocks:
                clock = self._clocks[node]
                lowest, highest = max(self._latest - _MOST_LATE, self.held - self._tolerance), present + _LONGEST_LEAP
            else:  # until its first change shows otherwise, it is by the same clock as the others
                clock = self._clocks[node] = _Clock(next((each.offset for each in self._clocks.values()), float("inf")))
                lowest, highest = earliest - self._tolerance, max([present, *newest.values()]) + self._tolerance
            if not lowest <= first + clock.offset <= highest:
                end = max(newest.values(), default=present)
                clock.offset = max(earliest, end - (last - first)) - first
            newest[node] = last + clock.offset
        if newest:
            self._latest, self._heard = max(self._latest, *newest.values()), now
        for node, time in newest.items():
            self._follow_drift(self._clocks[node], self._latest - time)
        return {node: time - stamps[node][-1] for node, time in newest.items()}

    def event_time(self, stamp: float, now: float, since: float) -> float:
        """An event is too rare to show its clock. Its stamp counts only if it lies between `since` and now."""
        time = stamp + next((clock.offset for clock in self._clocks.values()), float("inf"))
        return time if since - _MOST_LATE <= time <= self.present(now) else self.present(now)

    def _follow_drift(self, clock: _Clock, lag: float) -> None:
        """A clock that is always behind is moved up to the others, and never past them."""
        clock.least_lag, clock.batches = min(clock.least_lag, lag), clock.batches + 1
        if clock.batches >= _OBSERVED:
            clock.offset += clock.least_lag * (clock.least_lag > _TOLERANCE)
            clock.least_lag, clock.batches = float("inf"), 0
