"""Samples and events from the nodes of an OPC UA server. The monitor only subscribes and reads; it never writes.

This module connects and subscribes. `opcua_samples` turns the notifications into evenly spaced samples.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cutwise.errors import CutwiseError, needing_extra
from cutwise.monitor.events import read_event
from cutwise.monitor.feed import ChannelMap
from cutwise.monitor.machine import Machine
from cutwise.monitor.sources import Sink, SourceOptions, Stopped, ThreadedSource, source_address
from cutwise.monitor.sources.opcua_samples import ArraySampler, NodeStream, Notification, ScalarSampler, UpdateRateCheck
from cutwise.signals.air import force_weights
from cutwise.signals.breakage import load_groups
from cutwise.units import join_header, split_header, unit_factor

with needing_extra("live"):
    from asyncua import Client, Node, ua
    from asyncua.ua.uaerrors import UaError, UaStatusCodeError

_PUBLISHING = 0.02  # s; the publishing interval that we request
_POLL, _CHECK, _RETRY = 0.01, 0.5, 1.0  # s between looks at the notifications, checks of the server, and reconnections
_SAME_INTERVAL = 1.01  # a granted interval up to this factor longer counts as the requested one
_BAD_SECURITY = (
    "--security is not valid. Write it like Basic256Sha256,SignAndEncrypt,CERTIFICATE,KEY,SERVER_CERTIFICATE."
)
_REFUSALS = (
    "BadUserAccessDenied",
    "BadIdentityToken",
    "BadSecurity",
    "BadCertificate",
    "BadNodeId",
    "BadNotReadable",
    "BadAttributeId",
)
_QUEUE_SIZE = 10_000  # values; with the default of 1, the server keeps only the latest
_KEEP_ALIVE, _LIFETIME, _GRACE = 1.0, 30.0, 5.0  # s
_OVERFLOW = 0x480  # the status bits which say that values before this one were dropped
_TOOL, _WEAR = "tool", "wear_mm"
_COUNTERS = ("new_tool", "end_of_cut")
# The order of simultaneous changes: a cut ends before its tool leaves, and a tool is named before it is called new.
_ORDER = {"end_of_cut": 0, _WEAR: 1, _TOOL: 2, "new_tool": 4}  # conditions have 3


class OpcUa(ThreadedSource):
    description, options = "an OPC UA source", ("--node", "--event-node", "--security", "--already-cut", "--role")

    def __init__(self, options: SourceOptions) -> None:
        nodes, event_nodes, security = options.nodes, options.event_nodes, options.security
        address = source_address(options)
        assert address is not None
        if not nodes:
            raise CutwiseError('An OPC UA source needs its channels. Give each as --node "Fx [N]=ns=2;s=Fx".')
        self._address, self._headers, self._security = address, list(nodes), security
        self._events = _NodeEvents(event_nodes)
        self._ids = [_node_id(text) for text in (*nodes.values(), *map(event_nodes.__getitem__, self._events.names))]
        if len(set(self._ids)) < len(self._ids):
            raise CutwiseError("One node is named twice in --node and --event-node. Name each once.")
        # The files are checked now, since asyncua reads them only once it has reached the server.
        if security and not all(Path(part.partition("::")[0]).is_file() for part in security.split(",")[2:]):
            raise CutwiseError(f"{_BAD_SECURITY} One of the files that it names does not exist.")
        self._was_connected = False
        logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)  # we report faults ourselves, without secrets

    def read(self, sink: Sink) -> None:
        self._sink = sink
        sink.set_link(f"Connecting to {self._address}.")
        asyncio.run(self._keep_connected())

    async def _keep_connected(self) -> None:
        while not self._sink.closed.is_set():
            client = Client(str(self._address))
            try:
                await self._connect(client)
                await self._subscribe(client)
            except (Stopped, CutwiseError):
                raise
            except Exception as failure:
                self._report(failure)
            finally:
                with suppress(Exception):
                    await asyncio.wait_for(client.disconnect(), _RETRY)
            await asyncio.sleep(_RETRY)

    def _report(self, failure: Exception) -> None:
        """Show why the connection failed. If the server refuses the very first one, end the run."""
        cause = type(failure).__name__
        if not isinstance(failure, UaStatusCodeError):
            cause = getattr(failure, "strerror", None) or str(failure)[:200] or cause
        if not self._was_connected and (cause.startswith(_REFUSALS) or "No matching endpoints" in cause):
            fix = "Check the user name, the password and --security."
            raise CutwiseError(f"The server {self._address} refused the connection ({cause}). {fix}") from None
        self._sink.set_link(f"The server {self._address} cannot be reached ({cause}). Trying again.")

    async def _connect(self, client: Client) -> None:
        client.name = client.description = "cutwise"
        client.application_uri, client.session_timeout = "urn:cutwise:monitor", 30_000
        if self._address.user:
            client.set_user(self._address.user)
            client.set_password(self._address.password or "")
        try:  # if --security names no server certificate, this asks the server for it
            await client.set_security_string(self._security or "")
        except UaStatusCodeError:
            raise
        except (UaError, AttributeError, ValueError, TypeError, PermissionError):
            raise CutwiseError(_BAD_SECURITY) from None
        await client.connect()

    async def _subscribe(self, client: Client) -> None:
        """Subscribe to the nodes, and hand over their values until the connection fails."""
        nodes, count, sink = [client.get_node(node) for node in self._ids], len(self._headers), self._sink
        firsts = [await self._first_value(node) for node in nodes]
        is_array = [
            isinstance(first, list) or (first is None and await node.read_value_rank() >= 0)
            for node, first in zip(nodes[:count], firsts, strict=False)
        ]
        headers, subscription = await self._full_headers(nodes[:count]), _Subscription()
        mapping = self._sink.intake.channel_map(headers, None, str(self._address))
        # Some servers sample no faster than they publish.
        publishing = _PUBLISHING if any(is_array) else min(_PUBLISHING, 1 / mapping.signals.known_rate())
        for node, status in zip(nodes, await subscription.open(client, self._ids, publishing), strict=True):
            if not status.is_good():
                raise self._node_error(node, status.name)
        # Forces and torques set the rate. A slower channel beside them, such as a temperature, is held.
        groups, _ = load_groups(mapping.signals.channels, mapping.signals.units)
        loads = [track for k, track in enumerate(mapping.tracks) if groups[:, k].any()]
        arrays = [k for k in mapping.tracks if is_array[k]]
        slowest = max(arrays or loads, key=subscription.intervals.__getitem__)
        interval = subscription.intervals[slowest]
        mapping = mapping if arrays else self._at_granted_rate(mapping, headers, slowest, interval)
        signals = replace(mapping.signals, held=_held_channels(mapping, is_array))
        rate = signals.known_rate()

        def on_block(block: np.ndarray) -> None:
            sink.add_samples(signals, mapping(block))

        def on_event(node: int, value: Any, is_after_outage: bool) -> None:
            sink.submit(lambda machine: self._events.apply(machine, node, value, is_after_outage=is_after_outage))

        if self._was_connected:
            sink.add_gap(None, "the connection to the server was lost")
        self._was_connected = True
        sink.set_link(None)
        on_gap = partial(sink.add_gap, cause="the server dropped values, or had none")
        values = (
            ArraySampler(is_array, rate, interval, on_block, on_gap) if arrays else ScalarSampler(count, rate, on_block)
        )
        stream = NodeStream(values, count, subscription.publishing, time.monotonic(), on_gap, on_event)
        rates = UpdateRateCheck({} if arrays else {k: self._headers[k] for k in loads}, rate)
        await self._forward(client, subscription, stream, rates)

    async def _forward(
        self, client: Client, subscription: "_Subscription", stream: NodeStream, rates: UpdateRateCheck
    ) -> None:
        checked = time.monotonic()
        while not self._sink.closed.is_set():
            await asyncio.sleep(_POLL)
            if is_due := (now := time.monotonic()) - checked > _CHECK:
                state, checked = await client.nodes.server_state.read_value(), now
                if state != ua.ServerState.Running:
                    raise ConnectionError("it says that it is not running")
            while subscription.batches:
                arrived, batch = subscription.batches.popleft()
                for each in batch:
                    rates.check(each.node, each.stamp, each.value)
                stream.add(batch, arrived)
            stream.release(now)
            subscription.check()
            if is_due:  # silence means "no change" only while the server answers
                stream.hold(checked)
        raise Stopped

    def _at_granted_rate(self, mapping: ChannelMap, headers: list[str], slowest: int, interval: float) -> ChannelMap:
        """The channel map for the rate that the server grants. A model cannot use a lower rate than its own."""
        intake, asked = self._sink.intake, mapping.signals.known_rate()
        if interval * asked <= _SAME_INTERVAL:
            return mapping
        fact = f"gives node {self._headers[slowest]} only every {1000 * interval:g} ms, which is {1 / interval:.4g} Hz"
        if intake.sensors:
            raise CutwiseError(
                f"The server {self._address} {fact}, and the model needs {asked:g} Hz. "
                "Have the server send arrays of samples, or fit a model on signals of this rate."
            )
        self._sink.note(f"The server {fact}. The signals are judged at that rate, not at {asked:g} Hz.")
        slower = replace(intake, given=replace(intake.given, rate=1 / interval))
        return slower.channel_map(headers, None, f"The server {self._address} {fact}")

    async def _first_value(self, node: Node) -> Any:
        given = await node.read_data_value(raise_on_bad_status=False)
        if given.StatusCode and given.StatusCode.name.startswith(_REFUSALS):
            raise self._node_error(node, given.StatusCode.name)
        return given.Value.Value if given.Value else None

    def _node_error(self, node: Node, status: str) -> Exception:
        """Fatal at the first connection. Later it is retried, since a restarting server may still lack nodes."""
        cause = f"node {node.nodeid.to_string()} cannot be read: {status}"
        if self._was_connected:
            return ConnectionError(cause)
        return CutwiseError(f"{self._address}: {cause}. Correct --node.")

    async def _full_headers(self, nodes: list[Node]) -> list[str]:
        """Each channel's name and unit. The unit is from --node, else from the server, else from the model."""
        intake, headers = self._sink.intake, []
        for header, node in zip(self._headers, nodes, strict=True):
            name, unit = split_header(header)
            unit = unit or await _engineering_unit(node)
            known = [
                channel for channel in (intake.sensors.channels if intake.sensors else ()) if channel.is_among([name])
            ]
            if unit is None and known and known[0].file_unit and not known[0].is_among(intake.given.scale):
                unit = known[0].file_unit
                if not self._was_connected:
                    self._sink.note(f"Node {name} has no unit, so the model's unit is assumed: {unit}.")
            headers.append(join_header(name, unit))
        return headers


class _Subscription:
    """A subscription that knows the intervals which the server granted (OPC UA Part 4).

    asyncua's own class hides them, so this one calls the services itself.
    """

    def __init__(self) -> None:
        self.batches: deque[tuple[float, list[Notification]]] = deque()  # each with our time of its arrival
        self._seen: set[int] = set()
        self._fault: str | None = None
        self._heard = time.monotonic()

    async def open(self, client: Client, nodes: list[ua.NodeId], publishing: float) -> list[ua.StatusCode]:
        """Subscribe with a requested publishing interval in seconds, and return each node's status."""
        wanted = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=1000 * publishing,
            RequestedLifetimeCount=math.ceil(_LIFETIME / publishing),
            RequestedMaxKeepAliveCount=math.ceil(_KEEP_ALIVE / publishing),
            PublishingEnabled=True,
        )
        granted = await client.uaclient.create_subscription(wanted, self._on_publish)
        self.publishing = granted.RevisedPublishingInterval / 1000
        self._timeout = 3 * self.publishing * granted.RevisedMaxKeepAliveCount + _GRACE
        items = [
            ua.MonitoredItemCreateRequest(
                ua.ReadValueId(node, ua.AttributeIds.Value),
                ua.MonitoringMode.Reporting,
                ua.MonitoringParameters(
                    ClientHandle=k + 1, SamplingInterval=0, QueueSize=_QUEUE_SIZE, DiscardOldest=True
                ),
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
        """Raise ConnectionError if the server has ended the subscription, or no longer sends keep-alive messages."""
        if self._fault or time.monotonic() - self._heard > self._timeout:
            raise ConnectionError(self._fault or "it has stopped publishing")

    async def _on_publish(self, result: ua.PublishResult) -> None:
        self._heard = time.monotonic()
        for data in result.NotificationMessage.NotificationData or ():
            if isinstance(data, ua.StatusChangeNotification):
                self._fault = f"it ended the subscription: {data.Status.name}"
            elif isinstance(data, ua.DataChangeNotification):
                self.batches.append((self._heard, list(map(self._notification, data.MonitoredItems))))

    def _notification(self, item: ua.MonitoredItemNotification) -> Notification:
        given, node = item.Value, item.ClientHandle - 1
        stamp, status = given.SourceTimestamp or given.ServerTimestamp, given.StatusCode or ua.StatusCode()
        is_first = node not in self._seen
        self._seen.add(node)
        value = given.Value.Value if status.is_good() and given.Value else None
        seconds = stamp.timestamp() if stamp else time.time()
        return Notification(node, seconds, value, is_first, status.value & _OVERFLOW == _OVERFLOW)


class _NodeEvents:
    """Turns changes of the event nodes into events.

    The journal keeps each node's last good value, so a change counts once, even if it happened during an outage.
    """

    def __init__(self, nodes: Mapping[str, str]) -> None:
        self.names = sorted(nodes, key=lambda name: _ORDER.get(name, 3))
        self._keys = {name: f"{name}={node}" for name, node in nodes.items()}

    def apply(self, machine: Machine, node: int, given: Any, *, is_after_outage: bool) -> None:
        """Apply a value that has a good status. An outage is any time in which the node's value was not known."""
        name, known = self.names[node], machine.state.nodes
        value = float(given) if isinstance(given, int | float) else str(given)
        if isinstance(value, float) and not math.isfinite(value):
            return
        key = self._keys[name]
        event = self._event(name, value, known, is_after_outage)
        is_changed = known.get(key) != value
        machine.has_live_conditions = any(other not in _ORDER for other in self.names)
        try:
            if event:
                machine.events.apply(read_event(event), lambda: known.update({key: value}))
        finally:
            if is_changed and (not event or known.get(key) != value):
                known[key] = value
                machine.save()

    def _event(
        self, name: str, value: float | str, known: Mapping[str, float | str], is_after_outage: bool
    ) -> dict[str, Any] | None:
        if name == _TOOL:
            return {"event": _TOOL, _TOOL: str(value).removesuffix(".0")}
        if name not in (*_COUNTERS, _WEAR):
            others = [other for other in self.names if other not in _ORDER]
            values = {other: known.get(self._keys[other], "") for other in others} | {name: value}
            return {"event": "conditions", "conditions": {other: cell for other, cell in values.items() if cell != ""}}
        earlier = known.get(self._keys[name])
        if earlier in (None, value) or not value:  # the first value, an unchanged one, or the end of a pulse
            return None
        if name == _WEAR:
            return {"event": "measured_wear", _WEAR: value}
        is_reset = is_after_outage and isinstance(value, float) and isinstance(earlier, float) and value < earlier
        return None if is_reset else {"event": name}


def _held_channels(mapping: ChannelMap, is_array: list[bool]) -> tuple[str, ...]:
    """The scalar channels that may be constant during a cut. A constant force means a dead sensor, so it may not."""
    signals = mapping.signals
    is_force = (
        force_weights(signals.channels, [None if unit_factor(unit, "Nm") else unit for unit in signals.units]) > 0
    )
    return tuple(name for k, name in enumerate(signals.channels) if not (is_array[mapping.tracks[k]] or is_force[k]))


async def _engineering_unit(node: Node) -> str | None:
    """The unit that the server states for a node, if any (OPC UA Part 8)."""
    with suppress(UaStatusCodeError, AttributeError):
        for child in await node.get_properties():
            if await child.read_browse_name() == ua.QualifiedName("EngineeringUnits", 0):
                return (await child.read_value()).DisplayName.Text or None
    return None


def _node_id(text: str) -> ua.NodeId:
    try:
        return ua.NodeId.from_string(text.strip())
    except UaError:
        raise CutwiseError(f"'{text}' is not a node's id. Write it like ns=2;s=Fx or ns=2;i=5.") from None
