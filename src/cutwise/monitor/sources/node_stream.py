"""The notifications of one OPC UA connection, as a machine's samples and events in the order of their times."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from cutwise.monitor.sources.node_clocks import NodeClocks
from cutwise.monitor.sources.node_values import Arrays, Change, OnGap, Singles
from cutwise.monitor.sources.subscription import Notification

_LAG, _QUIET = 0.05, 1.0  # s: a change waits for earlier ones of other nodes; no change is taken as none

OnEvent = Callable[[int, Any, bool], None]  # the event node, its good value, and whether it was unknown until now


class NodeStream:
    """The first `channels` nodes are channels, and the others are events."""

    def __init__(
        self, values: Singles | Arrays, channels: int, publishing: float, now: float, on_gap: OnGap, on_event: OnEvent
    ) -> None:
        self._values, self._channels, self._on_gap, self._on_event = values, channels, on_gap, on_event
        self._clocks, self._quiet = NodeClocks(now, publishing), _QUIET + publishing
        self._waiting: list[tuple[float, Notification, float]] = []  # with its place on the time line, and its arrival
        self._known: set[int] = set()  # the event nodes whose latest status was good
        self._given = 0.0  # the time of the latest change that was given out

    def add(self, batch: list[Notification], arrived: float) -> None:
        stamps = defaultdict(list)
        for each in batch:
            if each.node < self._channels and not each.is_first:
                stamps[each.node].append(each.stamp)
        offsets = self._clocks.offsets(stamps, arrived)
        for each in batch:
            if each.is_first:
                time = -math.inf
            elif each.node < self._channels:
                time = each.stamp + offsets[each.node]
            else:
                time = self._clocks.event_time(each.stamp, arrived, max(self._given, self._clocks.held))
            self._waiting.append((time, each, arrived))

    def release(self, now: float) -> None:
        """A server sends its changes node by node, so put them in order of time."""
        ripe = max((time for time, _, arrived in self._waiting if now - arrived > _LAG), default=None)
        if ripe is None:
            return
        due = sorted((item for item in self._waiting if item[0] <= ripe), key=lambda item: (item[0], item[1].node))
        self._waiting, self._given = [item for item in self._waiting if item[0] > ripe], max(self._given, ripe)
        for time, each, _ in due:
            if each.node < self._channels:
                if each.follows_loss:
                    self._on_gap(0)
                self._values.add(Change(time, each.node, _numbers(each.value)), is_first=each.is_first)
            elif each.value is None:
                self._known.discard(each.node)
            else:
                self._values.end_round(max(time, 0.0))
                self._on_event(each.node - self._channels, each.value, each.node not in self._known)
                self._known.add(each.node)
        self._values.flush()

    def hold(self, alive: float) -> None:
        """The server answered at this time of ours, so until shortly before it nothing else has changed."""
        if not self._waiting and (time := self._clocks.present(alive) - self._quiet) > self._given:
            self._clocks.held = time
            self._values.hold_until(time)
            self._values.flush()


def _numbers(value: Any) -> float | np.ndarray:
    """NaN for no value, and for one that is not made of numbers."""
    try:
        return np.array(value, np.float64).ravel() if isinstance(value, list) else float(value)
    except (TypeError, ValueError):
        return np.nan
