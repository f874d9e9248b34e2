"""An OPC UA subscription to some nodes, on the terms that the server grants (Part 4, sections 5.12 and 5.13)."""

import math
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from cutwise.errors import needing_extra

with needing_extra("live"):
    from asyncua import ua

_QUEUE = 10_000  # values: with the default queue of one, the server keeps only the latest
_KEEP_ALIVE, _LIFETIME, _GRACE = 1.0, 30.0, 5.0  # s
_OVERFLOW = 0x480  # a status's bits for "values before this one were dropped"


@dataclass(frozen=True, slots=True)
class Notification:
    node: int
    stamp: float  # s, by the clock of the node's own device
    value: Any  # None if its status is not good
    is_first: bool  # the value that the node held before we subscribed
    follows_loss: bool


class Subscription:
    """asyncua's own class does not tell what the server granted, so this one calls the services."""

    def __init__(self) -> None:
        self.batches: deque[tuple[float, list[Notification]]] = deque()  # each with our time of its arrival
        self._seen: set[int] = set()
        self._fault: str | None = None
        self._heard = time.monotonic()

    async def open(self, client: Any, nodes: list[Any], publishing: float) -> list[Any]:
        """`publishing` is the interval that we ask for, in seconds. Gives each node's status."""
        wanted = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=1000 * publishing,
            RequestedLifetimeCount=math.ceil(_LIFETIME / publishing),
            RequestedMaxKeepAliveCount=math.ceil(_KEEP_ALIVE / publishing),
            PublishingEnabled=True,
        )
        granted = await client.uaclient.create_subscription(wanted, self._published)
        self.publishing = granted.RevisedPublishingInterval / 1000
        self._patience = 3 * self.publishing * granted.RevisedMaxKeepAliveCount + _GRACE
        items = [
            ua.MonitoredItemCreateRequest(
                ua.ReadValueId(node, ua.AttributeIds.Value),
                ua.MonitoringMode.Reporting,
                ua.MonitoringParameters(ClientHandle=k + 1, SamplingInterval=0, QueueSize=_QUEUE, DiscardOldest=True),
            )
            for k, node in enumerate(nodes)
        ]
        results = await client.uaclient.create_monitored_items(
            ua.CreateMonitoredItemsParameters(granted.SubscriptionId, ua.TimestampsToReturn.Both, items)
        )
        # The seconds between the values that reach us. A short queue lets through only so many at each publishing.
        self.intervals = [
            max(result.RevisedSamplingInterval / 1000, self.publishing / max(1, result.RevisedQueueSize))
            for result in results
        ]
        return [result.StatusCode for result in results]

    def check(self) -> None:
        """Raises ConnectionError unless silence still means that nothing has changed."""
        if self._fault or time.monotonic() - self._heard > self._patience:
            raise ConnectionError(self._fault or "it has stopped publishing")

    async def _published(self, result: Any) -> None:
        self._heard = time.monotonic()
        for data in result.NotificationMessage.NotificationData or ():
            if isinstance(data, ua.StatusChangeNotification):
                self._fault = f"it ended the subscription: {data.Status.name}"
            elif isinstance(data, ua.DataChangeNotification):
                self.batches.append((self._heard, list(map(self._notification, data.MonitoredItems))))

    def _notification(self, item: Any) -> Notification:
        given, node = item.Value, item.ClientHandle - 1
        stamp, status = given.SourceTimestamp or given.ServerTimestamp, given.StatusCode or ua.StatusCode()
        is_first = node not in self._seen
        self._seen.add(node)
        value = given.Value.Value if status.is_good() and given.Value else None
        seconds = stamp.timestamp() if stamp else time.time()
        return Notification(node, seconds, value, is_first, status.value & _OVERFLOW == _OVERFLOW)
