"""Blocks of samples and events from an MQTT broker. docs/live.md describes the format of the messages.

Each message counts exactly once. It is decoded, put in order by its machine's `Sequencer`, written to the `Spool` or
the journal, and only then acknowledged.

Messages are read and judged on paho's thread, with a read-ahead queue of their own. Passing each message to the
monitor's thread costs a third of the throughput, and lets the judging delay the reading.
"""

import hashlib
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter
from xxhash import xxh3_64_intdigest

from cutwise.errors import CutwiseError
from cutwise.monitor.broker import Broker, topic_levels
from cutwise.monitor.events import MAX_EVENT_BYTES, Event, Message, Name, Number, machine_name, read_event, validated
from cutwise.monitor.machine import ONE_MACHINE, Machine
from cutwise.monitor.schema import Count, HistoryPosition
from cutwise.monitor.sources import (
    CATCH_UP_TIMEOUT,
    MESSAGE_OVERHEAD,
    DirectSink,
    MonitorSource,
    SourceOptions,
    source_address,
)
from cutwise.monitor.sources.sequencer import Sequencer
from cutwise.monitor.sources.spool import Receipts, Spool, SpoolRecord, receipt_of
from cutwise.signals.air import frame_size

_MAX_MESSAGE_BYTES, _MAX_HEADER_BYTES = 2**23, 2**16
_MAX_CHANNELS = 64
_MAX_RATE = 1e7  # Hz
_MAX_TURN = 0.5  # s of judging, after which the monitor's thread gets a turn
_CACHED_LAYOUTS = 512  # sets of channel names and rate
_IS_EVENT = re.compile(rb'"event"\s*:')

_Values = Annotated[list[Annotated[float, Field(strict=True, allow_inf_nan=True)] | None], Field(fail_fast=True)]


@dataclass
class _Delivery:
    """A packet that has not been acknowledged yet."""

    packet: Any
    connection: int  # the number of the connection on which it arrived
    message: "Received | None" = None  # stays None if the packet is ignored or dropped


class Mqtt(MonitorSource):
    description, options = "an MQTT source", ("--already-cut", "--role")

    def __init__(self, options: SourceOptions) -> None:
        address = source_address(options)
        assert address is not None
        self._address, self._ca_file, self._levels = address, options.ca_file, topic_levels(address.path)
        is_valid = all(level == "+" or not set(level) & set("+#\0") for level in address.path.split("/"))
        if not any(self._levels) or not is_valid or not address.path.count("+") == self._levels.count("+") <= 1:
            raise CutwiseError(
                f"--source {address}: it needs one topic, with at most one + for the machine's name. "
                f"Write it like {address.server}/shop/+/signals."
            )
        self.has_many = "+" in self._levels
        self._topics: dict[str, _Topic] = {}
        self._unjudged, self._unacknowledged = deque[_Delivery](), deque[_Delivery]()
        self._unjudged_bytes = 0

    def start(self, sink: DirectSink, machines: Sequence[Machine]) -> None:
        self.sink = sink
        self.channel_map = lru_cache(_CACHED_LAYOUTS)(sink.intake.channel_map)
        sink.change_link(f"Connecting to {self._address.server}.")
        # With the same client id each time, the broker keeps our messages while the monitor is stopped.
        self._session = _short_hash(sink.journal.identity + self._address.path + self._own_name(sink))
        self.receipts = Receipts(sink.journal, self._session)
        self._broker = Broker(
            self._address, f"cutwise{self._session}", self._ca_file,
            keeps_session=True, prepare=self._prepare, on_link=self._on_link, on_refusal=sink.end,
        )  # fmt: skip
        for machine in machines:
            self._topic(machine.name if self.has_many else ONE_MACHINE)
        self._caught_up = time.monotonic()  # all that arrived before this time has been judged
        self._broker.open()

    @staticmethod
    def _own_name(sink: DirectSink) -> str:
        """The machines of a configuration may have the same topic on different brokers."""
        return "" if sink.machine_name == ONE_MACHINE else sink.machine_name

    def tick(self) -> None:
        for name, topic in self._topics.items():
            self.sink.guarded(name, topic.sequencer.release)
        self._judge()

    def save(self) -> None:
        self.receipts.save()

    def drain(self, deadline: float) -> None:
        while self._unjudged and time.monotonic() < deadline:
            self._receive(self._dequeue())
        self._acknowledge()

    def close(self) -> None:
        self._broker.close()
        for topic in self._topics.values():
            topic.spool.close()

    def finish(self) -> None:
        for topic in self._topics.values():
            if not topic.machine.state.is_open:
                topic.spool.delete()

    def catch_up(self) -> None:
        start = time.monotonic()
        while self._caught_up < start:
            if time.monotonic() - start > CATCH_UP_TIMEOUT:
                raise CutwiseError("The monitor is still judging earlier cuts. Try again in a moment.")
            time.sleep(0.01)

    def _topic(self, name: str) -> "_Topic":
        if name not in self._topics:
            machine, journal = self.sink.machine(machine_name(name)), self.sink.journal.path.resolve()
            spool = Path(f"{journal}-spool", _short_hash(self._session + name))
            self._topics[name] = _Topic(self, machine, Spool(spool))
        return self._topics[name]

    def _prepare(self, client: Any) -> None:
        client.manual_ack_set(True)
        client.on_message, client.on_subscribe = self._on_message, self._on_subscribe

    def _on_link(self, fault: str | None) -> None:
        # A kept session is already subscribed, and its backlog may arrive before the subscription is confirmed.
        is_new_session = fault is None and not self._broker.has_session
        self.sink.run_now(self.receipts.clear if is_new_session else partial(self.sink.change_link, fault))
        if fault is None:
            self._broker.client.subscribe(self._address.path, qos=1)

    def _on_subscribe(self, _client: Any, _data: Any, _number: Any, reasons: Any, _properties: Any) -> None:
        fault = f"The broker refused the subscription to {self._address.path}." if reasons[0].is_failure else None
        self.sink.run_now(partial(self.sink.change_link, fault))

    def _on_message(self, _client: Any, _data: Any, message: Any) -> None:
        self.sink.run_now(partial(self._enqueue, _Delivery(message, self._broker.connections)))

    def _enqueue(self, delivery: _Delivery) -> None:
        self._unjudged.append(delivery)
        self._unjudged_bytes += len(delivery.packet.payload) + MESSAGE_OVERHEAD
        self._judge()

    def _dequeue(self) -> _Delivery:
        delivery = self._unjudged.popleft()
        self._unjudged_bytes -= len(delivery.packet.payload) + MESSAGE_OVERHEAD
        return delivery

    def _judge(self) -> None:
        """Judge queued messages. Reading has priority until the queue is full, since a broker drops what piles up."""
        deadline = time.monotonic() + _MAX_TURN
        while self._unjudged:
            is_full = self._unjudged_bytes > self.queue_bytes
            if not is_full and (self._broker.has_unread() or time.monotonic() > deadline):
                break
            self._receive(self._dequeue())
        if self._unjudged_bytes < self.queue_bytes / 2:  # else the broker may have older messages than these
            self._caught_up = self._unjudged[0].packet.timestamp if self._unjudged else time.monotonic()
        self.sink.report_delay(time.monotonic() - self._caught_up)
        self._acknowledge()

    def _receive(self, delivery: _Delivery) -> None:
        self._unacknowledged.append(delivery)
        name = delivery.packet.topic.split("/")[self._levels.index("+")].strip() if self.has_many else ONE_MACHINE
        if delivery.packet.retain:  # it may be a tool change from last week
            self.sink.counts["retained"] += 1
        elif not self.sink.guarded(name, partial(self._hand_over, name, delivery)):
            delivery.message = None

    def _hand_over(self, name: str, delivery: _Delivery) -> None:
        packet = delivery.packet
        content = decode(packet.payload)  # first, so that a faulty message creates no machine
        topic = self._topic(name)
        delivery.message = message = Received(topic, content, packet.payload, packet.mid)
        if packet.dup and message.receipt in self.receipts:
            topic.machine.counts["duplicates"] += 1
            message.is_done = True
        else:
            topic.sequencer.add(message)

    def _acknowledge(self) -> None:
        """Acknowledge in order of arrival, as MQTT requires. The packets of a lost connection will be sent again."""
        waiting = self._unacknowledged
        while waiting and (waiting[0].message is None or waiting[0].message.is_done):
            if (delivery := waiting.popleft()).connection == self._broker.connections:
                self._broker.client.ack(delivery.packet.mid, delivery.packet.qos)


class Received:
    """A decoded message, which waits in its topic's sequencer until it is taken or discarded."""

    def __init__(self, topic: "_Topic", content: "SampleBlock | Event", payload: bytes, packet_id: int) -> None:
        self._topic, self.content, self._payload = topic, content, payload
        self.digest, self.arrived = xxh3_64_intdigest(payload), time.monotonic()
        self.receipt = receipt_of(packet_id, self.digest)
        self.run, self.seq = content.run, content.seq
        self.length = 0  # samples of each channel; 0 for an event
        self.is_done = False  # it may be acknowledged
        if isinstance(content, SampleBlock):
            self.channel_map = topic.source.channel_map(content.headers, content.rate, "The block")
            self.length = content.values.shape[1]

    def take(
        self, mark_taken: Callable[[], object], late: HistoryPosition | None = None, *, is_next: bool = False
    ) -> None:
        """Pass it to the machine. `late` is where a late event belongs; `is_next` says that it is in sequence.

        A block is spooled before it is judged. An event is marked as taken in the transaction that records it.
        """
        source, machine, content, is_marked = self._topic.source, self._topic.machine, self.content, False

        def mark() -> None:
            nonlocal is_marked
            if not is_marked:
                is_marked = True
                mark_taken()
                source.receipts.add(self.receipt)

        if isinstance(content, SampleBlock):
            signals = self.channel_map.signals
            self._spool(self.length / signals.known_rate())
            mark()
            source.sink.guarded(machine.name, partial(machine.take, signals, self.channel_map(content.values)))
        else:
            apply = (
                partial(machine.events.apply_late, content, late, mark)
                if late
                else partial(machine.events.apply, content, mark)
            )
            source.sink.guarded(machine.name, apply)
            mark()
            if is_next:  # the journal may have no trace of it, and its number must not look like a gap after a restart
                self._spool(0.0)
        self.is_done = True

    def _spool(self, seconds: float) -> None:
        state, feed = self._topic.machine.state, self._topic.machine.feed
        record = SpoolRecord(state.spooled + 1, feed.samples, self.receipt, self._payload)
        self._topic.spool.append(record, seconds, is_at_rest=feed.is_at_rest)
        state.spooled += 1


class _Topic:
    """One machine's messages, with their order and their spool."""

    def __init__(self, source: Mqtt, machine: Machine, spool: Spool) -> None:
        self.source, self.machine, self.spool, self.sequencer = source, machine, spool, Sequencer(machine)
        self._resume()

    def _resume(self) -> None:
        """After a restart, replay the interrupted cut from the spool. If part of it is missing, record a gap."""
        machine, state, records = self.machine, self.machine.state, self.spool.recover()
        progress, saved = state.progress, state.spooled
        needed = max(progress.start, progress.needed) if progress.cutting_s + progress.doubtful_s else np.inf
        if state.is_log or not (
            records and state.sequences and records[-1].number >= saved and records[0].position <= needed
        ):
            self.spool.delete()
            machine.resume_after_gap()
            return
        machine.resume_at(max(records[0].position, progress.start))
        for record in records:
            self.source.sink.guarded(machine.name, partial(self._replay, record, is_saved=record.number <= saved))
        machine.feed.skip_to(progress.samples)

    def _replay(self, record: SpoolRecord, *, is_saved: bool) -> None:
        state, feed = self.machine.state, self.machine.feed
        state.spooled = max(state.spooled, record.number)
        message = Received(self, decode(record.payload), record.payload, 0)
        if not is_saved and message.seq is not None:
            self.sequencer.recall(message.seq)
            self.source.receipts.add(record.receipt)
        if isinstance(message.content, SampleBlock) and record.position >= feed.samples:
            signals, block = message.channel_map.signals, message.channel_map(message.content.values)
            # The first frame starts where one did before the stop, so that the cut gets the same windows.
            frame = frame_size(signals.known_rate()) if feed.is_between_stretches else 1
            skipped = min((state.progress.start - record.position) % frame, message.length)
            feed.skip_to(record.position + skipped)
            state.is_open |= not is_saved
            if skipped < message.length:
                feed.push(signals, np.ascontiguousarray(block[:, skipped:]))


class _Header(Message):
    seq: Count
    rate: Annotated[Number, Field(gt=0, le=_MAX_RATE)] | None = None


class _Binary(_Header):
    channels: Annotated[tuple[Name, ...], Field(min_length=1, max_length=_MAX_CHANNELS)]


class _Text(_Header):
    samples: Annotated[dict[Name, _Values], Field(min_length=1, max_length=_MAX_CHANNELS)]


_BINARY, _TEXT = TypeAdapter(_Binary), TypeAdapter(_Text)


@dataclass(frozen=True)
class SampleBlock:
    run: str | None
    seq: int
    rate: float | None
    headers: tuple[str, ...]
    values: np.ndarray  # (channels, samples)


def decode(payload: bytes) -> SampleBlock | Event:
    """Parse a message: an event, a block in JSON, or a JSON header, a zero byte and rows of 32-bit floats."""
    if len(payload) > _MAX_MESSAGE_BYTES:
        raise CutwiseError(f"The message is larger than {_MAX_MESSAGE_BYTES:,} bytes. Send smaller blocks.")
    end = payload.find(b"\0", 0, _MAX_HEADER_BYTES)
    if end >= 0:
        binary = validated(_BINARY, payload[:end], "block header")
        count, size = len(binary.channels), len(payload) - end - 1
        if size == 0 or size % (4 * count):
            raise CutwiseError(f"The block's {size:,} bytes are not whole rows of {count} values. Send 32-bit floats.")
        values = np.frombuffer(payload, "<f4", offset=end + 1).reshape(-1, count).T
        return SampleBlock(binary.run, binary.seq, binary.rate, binary.channels, values)
    if len(payload) <= MAX_EVENT_BYTES and _IS_EVENT.search(payload):
        return read_event(payload)
    text = validated(_TEXT, payload, "block")
    if len(lengths := set(map(len, text.samples.values()))) > 1 or 0 in lengths:
        raise CutwiseError("The block's channels are empty or differ in length. Send equally many samples of each.")
    values = np.array(list(text.samples.values()), np.float64)
    return SampleBlock(text.run, text.seq, text.rate, tuple(text.samples), values)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
