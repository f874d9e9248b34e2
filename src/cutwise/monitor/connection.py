"""One source's way into the shop. It is that source's `Sink` and `DirectSink`, where the methods are described."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cutwise.io.recordings import RecordingInfo
from cutwise.monitor.events import read_event
from cutwise.monitor.machine import ONE_MACHINE, Machine
from cutwise.monitor.setup import Setup
from cutwise.monitor.sources import MachineWork, MonitorSource, Stopped

if TYPE_CHECKING:
    from cutwise.monitor.shop import Shop

POLL = 0.2  # s between checks for a stop, in a thread that is waiting
MAX_DELAY = 2.0  # s that input may wait before the monitor counts as behind


class Connection:
    """A source knows its only machine as `ONE_MACHINE`. In the shop, that machine is `machine_name`."""

    def __init__(self, shop: "Shop", machine_name: str, source: MonitorSource, setup: Setup, silence: float) -> None:
        self._shop, self.machine_name, self.source, self.setup, self.silence = (
            shop,
            machine_name,
            source,
            setup,
            silence,
        )
        self.intake, self.journal, self.closed, self.counts = setup.intake, setup.journal, shop.closed, shop.counts
        self.link: str | None = None  # why the source cannot be reached
        self.linked_at, self.has_ended = time.monotonic(), False

    def add_samples(self, signals: RecordingInfo, block: np.ndarray, *, is_live: bool = True) -> None:
        self.submit(lambda machine: machine.take(signals, block, is_live=is_live), block.nbytes)

    def add_gap(self, samples: int | None, cause: str) -> None:
        self.submit(lambda machine: machine.lose(samples, cause))

    def add_event(self, event: bytes) -> None:
        self.submit(lambda machine: machine.events.apply(read_event(event)), len(event))

    def submit(self, work: MachineWork, size: int = 0) -> None:
        task, source = partial(work, self.machine()), self.source
        self._shop.inbox.put(
            partial(self.guarded, ONE_MACHINE, task) if source.is_live else task, size, source.queue_bytes
        )

    def submit_and_wait(self, work: MachineWork) -> bool:
        outcome: Future[bool] = Future()
        self._shop.inbox.put(lambda: outcome.set_result(self.guarded(ONE_MACHINE, partial(work, self.machine()))))
        while not wait([outcome], POLL).done:
            if self.closed.is_set():
                raise Stopped
        return outcome.result()

    def drop(self, cause: str) -> None:
        self._shop.inbox.put(partial(self._shop.count_dropped, self.machine_name, cause))

    def note(self, text: str) -> None:
        self._shop.inbox.put_nowait(partial(self._shop.announce, text, self.machine_name))

    def set_link(self, fault: str | None) -> None:
        self._shop.inbox.put(partial(self.change_link, fault))

    def end(self, failure: Exception | None = None) -> None:
        def end() -> None:
            if failure:
                raise failure
            self.has_ended = True
            if all(each.has_ended for each in self._shop.connections):
                self._shop.end()

        if not self.closed.is_set():
            self._shop.inbox.put_nowait(end)

    def run_now(self, work: Callable[[], object]) -> None:
        self._shop.run_now(work)

    def machine(self, name: str = ONE_MACHINE) -> Machine:
        return self._shop.machine(self._named(name))

    def guarded(self, name: str, work: Callable[[], object]) -> bool:
        return self._shop.guarded(self._named(name), work)

    def change_link(self, fault: str | None) -> None:
        if fault != self.link:
            self.link, self.linked_at = fault, time.monotonic()
            self._shop.announce(fault or "The source is connected.", self.machine_name)

    def report_delay(self, seconds: float) -> None:
        self._shop.report_delay(seconds)

    def _named(self, name: str) -> str:
        return self.machine_name if name == ONE_MACHINE else name
