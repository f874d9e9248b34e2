"""Samples and events from an OPC UA server's nodes. It only subscribes and reads."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from cutwise.errors import CutwiseError, needing_extra
from cutwise.monitor.address import Address
from cutwise.monitor.inbox import Stopped
from cutwise.monitor.intake import Wiring
from cutwise.monitor.sources.node_events import NodeEvents
from cutwise.monitor.sources.node_values import LONGEST_HOLD, Arrays, Change, Singles
from cutwise.monitor.sources.source import Source
from cutwise.units import join_header, split_header

with needing_extra("live"):
    from asyncua import Client, ua

_PUBLISHING, _QUEUE = 20, 10_000  # ms, and values: with the default queue of one, the server keeps only the latest
_POLL, _LAG, _QUIET, _CHECK, _RETRY = 0.01, 0.05, 1.0, 1.0, 1.0  # s
_OVERFLOW = 0x480  # a status's bits for "values before this one were dropped"
_NOT_FOR_US = (
    "BadUserAccessDenied",
    "BadIdentityToken",
    "BadSecurity",
    "BadCertificate",
    "BadNodeId",
    "BadNotReadable",
    "BadAttributeId",
)


class OpcUa(Source):
    def __init__(
        self, address: Address, nodes: Mapping[str, str], event_nodes: Mapping[str, str], security: str | None
    ) -> None:
        if not nodes:
            raise CutwiseError('An OPC UA source needs its channels. Give each as --node "Fx [N]=ns=2;s=Fx".')
        self._address, self._headers, self._security = address, list(nodes), security
        self._events = NodeEvents(list(event_nodes))
        self._ids = [_node_id(text) for text in (*nodes.values(), *map(event_nodes.__getitem__, self._events.names))]
        if len(set(self._ids)) < len(self._ids):
            raise CutwiseError("One node is named twice in --node and --event-node. Name each once.")
        self._arrived: list[tuple[float, int, Any, float]] = []  # the server's time, the node, the value, our time
        self._was_connected = False
        logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)  # we say what is wrong, and no secret

    def read(self) -> None:
        self.post(partial(self.shop.set_link, f"Connecting to {self._address}."))
        asyncio.run(self._keep_connected())

    async def _keep_connected(self) -> None:
        while not self.shop.inbox.is_closed.is_set():
            client = await self._client()
            try:
                await client.connect()
                await self._follow(client)
            except (Stopped, CutwiseError):
                raise
            except Exception as failure:
                cause = (
                    type(failure).__name__
                    if isinstance(failure, ua.UaStatusCodeError)
                    else getattr(failure, "strerror", None) or str(failure)[:200] or type(failure).__name__
                )
                is_refusal = cause.startswith(_NOT_FOR_US) or "No matching endpoints" in cause
                if is_refusal and not self._was_connected:
                    fix = "Check the user, the password and --security."
                    raise CutwiseError(f"The server {self._address} refused us ({cause}). {fix}") from None
                self.post(
                    partial(
                        self.shop.set_link, f"The server {self._address} cannot be reached ({cause}). Trying again."
                    )
                )
            finally:
                with suppress(Exception):
                    await asyncio.wait_for(client.disconnect(), _RETRY)
            await asyncio.sleep(_RETRY)
        raise Stopped

    async def _client(self) -> Any:
        client = Client(str(self._address))
        client.name = client.description = "cutwise"
        client.application_uri, client.session_timeout = "urn:cutwise:monitor", 30_000
        if self._address.user:
            client.set_user(self._address.user)
            client.set_password(self._address.password or "")
        if self._security:
            try:
                await client.set_security_string(self._security)
            except (ua.UaError, AttributeError, ValueError, TypeError, FileNotFoundError, PermissionError):
                raise CutwiseError(
                    "--security cannot be used. "
                    "Write it like Basic256Sha256,SignAndEncrypt,CERTIFICATE,KEY,SERVER_CERTIFICATE."
                ) from None
        return client

    async def _follow(self, client: Any) -> None:
        nodes, count, machine = [client.get_node(node) for node in self._ids], len(self._headers), self.shop.machine()
        firsts = [await self._first_value(node) for node in nodes]
        wiring = await self._wiring(nodes[:count])
        rate = wiring.signals.known_rate()

        def on_block(block: np.ndarray) -> None:
            self.post(partial(machine.take, wiring.signals, wiring(block)), block.nbytes)

        def on_gap(samples: int | None) -> None:
            self.post(partial(machine.lose, samples, "the server dropped values, or had none"))

        is_array = [
            isinstance(first, list) or (first is None and await node.read_value_rank() >= 0)
            for node, first in zip(nodes[:count], firsts, strict=False)
        ]
        values = Arrays(is_array, rate, on_block, on_gap) if any(is_array) else Singles(count, rate, on_block)
        self._arrived, self._unseen = [], set(range(len(nodes)))
        self._places = {node.nodeid: k for k, node in enumerate(nodes)}
        self._fault: str | None = None
        subscription = await client.create_subscription(_PUBLISHING, self)
        for node, handle in zip(
            nodes, await subscription.subscribe_data_change(nodes, queuesize=_QUEUE, sampling_interval=0), strict=True
        ):
            if isinstance(handle, ua.StatusCode):
                raise self._no_node(node, handle.name)
        if self._was_connected:
            self.post(partial(machine.lose, None, "the server was away"))
        self._was_connected = True
        self.post(partial(self.shop.set_link, None))

        checked = changed = held = time.monotonic()
        while not self.shop.inbox.is_closed.is_set():
            await asyncio.sleep(_POLL)
            now = time.monotonic()
            if self._sort_out(values, on_gap, now):
                changed = held = now
            elif now - held > _QUIET and now - changed < LONGEST_HOLD:
                await client.nodes.server_state.read_value()  # only a server that answers is saying "no change"
                if not self._arrived:
                    values.hold(now - held)
                    held = now
            values.flush()
            if self._fault:
                raise ConnectionError(self._fault)
            if now - checked > _CHECK:
                await client.nodes.server_state.read_value()
                checked = now
        raise Stopped

    def _sort_out(self, values: Singles | Arrays, on_gap: Any, now: float) -> bool:
        """A server sends its changes node by node, so put them in order of time. True if a channel had any."""
        ripe = max((when for when, _, _, arrived in self._arrived if now - arrived > _LAG), default=None)
        if ripe is None:
            return False
        due = sorted((item for item in self._arrived if item[0] <= ripe), key=lambda item: item[:2])
        self._arrived, has_samples = [item for item in self._arrived if item[0] > ripe], False
        for when, place, given, _ in due:
            is_first, is_good = when == -math.inf, given.StatusCode is None or given.StatusCode.is_good()
            value = given.Value.Value if is_good and given.Value else None
            if place >= len(self._headers):
                if event := self._events.event(place - len(self._headers), value, is_first=is_first):
                    values.end_round()
                    self.post(partial(self._events.apply, self.shop.machine(), event))
                continue
            if given.StatusCode and given.StatusCode.value & _OVERFLOW == _OVERFLOW:
                on_gap(0)
            values.add(Change(when, place, _numbers(value)), is_first=is_first)
            has_samples |= not is_first
        return has_samples

    def datachange_notification(self, node: Any, _value: Any, data: Any) -> None:
        given = data.monitored_item.Value
        stamp, place = given.SourceTimestamp or given.ServerTimestamp, self._places[node.nodeid]
        when = -math.inf if place in self._unseen else stamp.timestamp() if stamp else time.time()
        self._unseen.discard(place)
        self._arrived.append((when, place, given, time.monotonic()))

    def status_change_notification(self, status: Any) -> None:
        self._fault = f"it ended the subscription: {status.Status.name}"

    async def _first_value(self, node: Any) -> Any:
        given = await node.read_data_value(raise_on_bad_status=False)
        if given.StatusCode.name.startswith(_NOT_FOR_US):
            raise self._no_node(node, given.StatusCode.name)
        return given.Value.Value if given.Value else None

    def _no_node(self, node: Any, status: str) -> Exception:
        """A server that is starting again may not have all its nodes yet."""
        cause = f"node {node.nodeid.to_string()} cannot be read: {status}"
        return (
            ConnectionError(cause)
            if self._was_connected
            else CutwiseError(f"{self._address}: {cause}. Correct --node.")
        )

    async def _wiring(self, nodes: list[Any]) -> Wiring:
        """A channel's unit is the option's, else the server's, else the one that the model's recordings had."""
        intake, headers = self.shop.setup.intake, []
        for header, node in zip(self._headers, nodes, strict=True):
            name, unit = split_header(header)
            if unit is None:
                with suppress(ua.UaStatusCodeError, AttributeError):
                    unit = (await (await node.get_child("0:EngineeringUnits")).read_value()).DisplayName.Text or None
            known = [
                channel for channel in (intake.sensors.channels if intake.sensors else ()) if channel.is_among([name])
            ]
            if unit is None and known and known[0].file_unit and not known[0].is_among(intake.given.scale):
                unit = known[0].file_unit
                if not self._was_connected:
                    self.post(
                        partial(self.shop.note, f"Node {name} states no unit, and is read in the model's: {unit}.")
                    )
            headers.append(join_header(name, unit))
        return intake.wiring(headers, None, str(self._address))


def _node_id(text: str) -> Any:
    try:
        return ua.NodeId.from_string(text.strip())
    except ua.UaError:
        raise CutwiseError(f"'{text}' is not a node's id. Write it like ns=2;s=Fx or ns=2;i=5.") from None


def _numbers(value: Any) -> float | np.ndarray:
    """NaN for no value, and for one that is not made of numbers."""
    try:
        return np.array(value, np.float64).ravel() if isinstance(value, list) else float(value)
    except (TypeError, ValueError):
        return np.nan
