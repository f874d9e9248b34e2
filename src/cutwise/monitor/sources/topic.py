"""One machine's MQTT messages, each taken exactly once however often the monitor is stopped."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from cutwise.monitor.events import Event
from cutwise.monitor.intake import Wiring
from cutwise.monitor.machine import Machine
from cutwise.monitor.schema import Place
from cutwise.monitor.shop import Shop
from cutwise.monitor.sources.payload import Samples, decode
from cutwise.monitor.sources.receipts import Receipts, receipt_of
from cutwise.monitor.sources.sequencer import Sequencer
from cutwise.monitor.sources.spool import Record, Spool
from cutwise.signals.frames import frame_size

WiringOf = Callable[[Sequence[str], float | None, str], Wiring]


@dataclass(eq=False)
class Message:
    topic: "Topic"
    content: Samples | Event
    payload: bytes
    packet_number: int
    is_done: bool = False  # it may be acknowledged
    arrived: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.digest = xxh3_64_intdigest(self.payload)
        self.receipt = receipt_of(self.packet_number, self.digest)
        self.run, self.seq, self.length = self.content.run, self.content.seq, 0
        if isinstance(self.content, Samples):
            self.wiring = self.topic.wiring_of(self.content.headers, self.content.rate, "The block")
            self.length = self.content.values.shape[1]

    def take(self, mark_taken: Callable[[], object], late: Place | None = None, *, is_next: bool = False) -> None:
        self.topic.take(self, mark_taken, late, is_next=is_next)
        self.is_done = True

    def skip(self) -> None:
        self.is_done = True


class Topic:
    def __init__(self, machine: Machine, shop: Shop, spool: Path, wiring_of: WiringOf, receipts: Receipts) -> None:
        self.machine, self._shop, self.wiring_of, self._receipts = machine, shop, wiring_of, receipts
        self.spool, self.sequencer = Spool(spool), Sequencer(machine)
        self._resume()

    def add(self, message: Message, *, is_redelivered: bool) -> None:
        if is_redelivered and message.receipt in self._receipts:
            self.machine.counts["duplicates"] += 1
            message.skip()
        else:
            self.sequencer.add(message)

    def take(self, message: Message, mark_taken: Callable[[], object], late: Place | None, *, is_next: bool) -> None:
        """A block is spooled before it is judged, and an event is marked as taken in its own transaction."""
        machine, content, is_marked = self.machine, message.content, False

        def mark() -> None:
            nonlocal is_marked
            if not is_marked:
                is_marked = True
                mark_taken()
                self._receipts.add(message.receipt)

        if isinstance(content, Samples):
            self._spool(message, message.length / message.wiring.signals.known_rate())
            mark()
            block = message.wiring(content.values)
            self._shop.guarded(machine.name, partial(machine.take, message.wiring.signals, block))
            return
        apply = partial(machine.apply_late, content, late, mark) if late else partial(machine.apply, content, mark)
        self._shop.guarded(machine.name, apply)
        mark()
        if is_next:  # it may have left nothing in the journal, and its number must not seem to be missing
            self._spool(message, 0.0)

    def _spool(self, message: Message, seconds: float) -> None:
        state, feed = self.machine.state, self.machine.feed
        record = Record(state.spooled + 1, feed.samples, message.receipt, message.payload)
        self.spool.append(record, seconds, is_at_rest=feed.is_at_rest)
        state.spooled += 1

    def _resume(self) -> None:
        """Bring the feed back to where it was at the stop, if the spool has all of the cut that was under way."""
        machine, state, records = self.machine, self.machine.state, self.spool.recover()
        progress, saved = state.progress, state.spooled
        needed = max(progress.start, progress.needed) if progress.cutting_s + progress.doubtful_s else np.inf
        if not (records and state.sequences and records[-1].number >= saved and records[0].position <= needed):
            self.spool.delete()
            machine.resume_after_gap()
            return
        machine.resume_at(max(records[0].position, progress.start))
        for record in records:
            self._shop.guarded(machine.name, partial(self._replay, record, is_saved=record.number <= saved))
        machine.feed.skip_to(progress.samples)

    def _replay(self, record: Record, *, is_saved: bool) -> None:
        state, feed = self.machine.state, self.machine.feed
        state.spooled = max(state.spooled, record.number)
        message = Message(self, decode(record.payload), record.payload, 0)
        if not is_saved and message.seq is not None:
            self.sequencer.recall(message.seq)
            self._receipts.add(record.receipt)
        if isinstance(message.content, Samples) and record.position >= feed.samples:
            signals, block = message.wiring.signals, message.wiring(message.content.values)
            # The first frame starts where one did before the stop, so that the cut gets the same windows.
            frame = frame_size(signals.known_rate()) if feed.is_between_stretches else 1
            skipped = min((state.progress.start - record.position) % frame, message.length)
            feed.skip_to(record.position + skipped)
            state.is_open |= not is_saved
            if skipped < message.length:
                feed.push(signals, np.ascontiguousarray(block[:, skipped:]))
