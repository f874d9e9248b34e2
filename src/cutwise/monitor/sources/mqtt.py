"""Blocks of samples and events from a broker. Sequence numbers show what was lost, and what came twice."""

import hashlib
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from cutwise.errors import CutwiseError
from cutwise.monitor.address import Address
from cutwise.monitor.broker import Broker
from cutwise.monitor.events import Event, machine_name
from cutwise.monitor.inbox import Stopped
from cutwise.monitor.machine import ONE_MACHINE, Machine
from cutwise.monitor.shop import MOST_MACHINES, Shop
from cutwise.monitor.sources.payload import MOST_BYTES, Samples, decode
from cutwise.monitor.sources.source import Source

_REDELIVERED = 1000  # a number further back than this is a sender that has started again


class Mqtt(Source):
    def __init__(self, address: Address, ca_file: Path | None) -> None:
        self._address, self._ca_file, self._levels = address, ca_file, address.path.split("/")
        is_sound = all(level == "+" or not set(level) & set("+#\0") for level in self._levels)
        if not address.path or not is_sound or self._levels.count("+") > 1:
            raise CutwiseError(
                f"--source {address}: it needs one topic, with at most one + for the machine's name. "
                f"Write it like {address.server}/shop/+/signals."
            )
        self.has_many = "+" in self._levels

    def start(self, shop: Shop) -> None:
        self.shop, self._wiring = shop, lru_cache(2 * MOST_MACHINES)(shop.setup.intake.wiring)
        shop.link = f"Connecting to {self._address.server}."
        # The broker keeps our messages while we are away: a new tool must not be missed.
        session = shop.setup.journal.identity + self._address.path
        identity = f"cutwise{hashlib.sha256(session.encode()).hexdigest()[:16]}"
        self._broker = Broker(
            self._address, identity, self._ca_file, keeps_session=True, on_link=self._linked, on_refusal=shop.fail
        )
        self._broker.client.on_message, self._broker.client.on_subscribe = self._arrived, self._subscribed
        self._broker.open()

    def close(self) -> None:
        self._broker.close()

    def _linked(self, fault: str | None) -> None:
        if fault is None:
            self._broker.client.subscribe(self._address.path, qos=1)
        else:
            self._post_link(fault)

    def _subscribed(self, _client: Any, _data: Any, _number: Any, reasons: Any, _properties: Any) -> None:
        self._post_link(f"The broker does not let us read {self._address.path}." if reasons[0].is_failure else None)

    def _post_link(self, fault: str | None) -> None:
        with suppress(Stopped):
            self.shop.inbox.put(partial(self.shop.set_link, fault))

    def _arrived(self, _client: Any, _data: Any, message: Any) -> None:
        """This is the connection's thread, which must never wait. What finds no room shows later as a gap."""
        payload = message.payload if len(message.payload) <= MOST_BYTES else None
        self.shop.inbox.offer(partial(self._receive, message.topic, payload, message.retain), len(payload or b""))

    def _receive(self, topic: str, payload: bytes | None, is_retained: bool) -> None:
        name = topic.split("/")[self._levels.index("+")].strip() if self.has_many else ONE_MACHINE
        if is_retained:  # old news: it may be a new tool from last week
            self.shop.counts["retained"] += 1
        else:
            self.shop.guarded(name, partial(self._take, name, payload))

    def _take(self, name: str, payload: bytes | None) -> None:
        if payload is None:
            raise CutwiseError(f"This message has over {MOST_BYTES:,} bytes, which is the limit. Send smaller blocks.")
        message = decode(payload)
        machine = self.shop.machines.get(name) or self.shop.machine(machine_name(name))
        if not isinstance(message, Samples):
            if self._is_new(machine, message, None):
                machine.apply(message)
            return
        wiring = self._wiring(message.headers, message.rate, "The block")
        if self._is_new(machine, message, message.values.shape[1]):
            machine.take(wiring.signals, wiring(message.values))

    def _is_new(self, machine: Machine, message: Samples | Event, length: int | None) -> bool:
        state, seq = machine.state, message.seq
        if seq is None:
            return True
        if state.seq is not None:
            step, is_same_run = seq - state.seq, message.run == state.run
            if is_same_run and step <= 0 and (message.run or (seq > 0 and -step < _REDELIVERED)):
                machine.counts["duplicates"] += 1
                return False
            if is_same_run and step > 1:
                machine.lose(length and length * (step - 1), f"{step - 1:,} of the messages never came")
            elif (not is_same_run or step < 1) and (state.is_open or seq > 1):
                machine.feed.settle()
                machine.lose(None, "the sender started again")
        state.run, state.seq = message.run, seq
        return True
