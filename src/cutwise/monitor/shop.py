"""The shop: all the machines, and the loop that works through their samples and events in order of arrival."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from functools import partial

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.recordings import RecordingInfo
from cutwise.monitor.events import Event, machine_name, read_event
from cutwise.monitor.journal import JournalError
from cutwise.monitor.machine import NOTE, ONE_MACHINE, STATE, Machine, Setup
from cutwise.monitor.sources import MESSAGE_OVERHEAD, QUEUE_BYTES, MachineWork, MonitorSource, Stopped
from cutwise.monitor.status import BACKLOG, SILENT, Status, causes_of, outdated, status_of
from cutwise.wear.decision import DEAD_CHANNEL

_MAX_MACHINES = 256
_TICK = 0.1  # s between updates of the statuses
_STATE_INTERVAL = 1.0  # s between the messages that repeat an unchanged status
_MAX_DELAY = 2.0  # s that input may wait before the monitor counts as behind
_NOTE_INTERVAL = 10.0  # s between notes about dropped input
_REPLY_TIMEOUT = 30.0  # s that an operator's event may wait
_POLL = 0.2  # s between checks for a stop, in a thread that is waiting

_Work = Callable[[], object]


class Shop:
    """Runs a source, and is its `Sink` and `DirectSink`, where those methods are described.

    Other threads may also call `request`, `statuses` and `stop`.
    """

    def __init__(self, setup: Setup, source: MonitorSource, silence: float) -> None:
        self._setup, self._source, self._silence = setup, source, silence
        self.intake, self.journal, self.closed = setup.intake, setup.journal, threading.Event()
        self.machines: dict[str, Machine] = {}
        self.link: str | None = None  # why the source cannot be reached
        self.counts = Counter[str]()
        self._inbox, self._working, self._is_stopping = _Inbox(self.closed), threading.Lock(), False
        self._failure: Exception | None = None
        self._statuses: dict[str, Status] = {}
        self._ticked_at = self._published_at = self._late_at = self._noted_at = -math.inf
        self._linked_at = time.monotonic()
        known = self.journal.rows("SELECT name FROM machines WHERE name != ? ORDER BY name", ONE_MACHINE)
        for name in [row["name"] for row in known] if source.has_many else [ONE_MACHINE]:
            self.machine(name)

    def run(self, is_running: threading.Event) -> None:
        """Start the source, and work until it ends or `stop` is called. `is_running` is set in between."""
        self._setup.on_save.append(self._source.save)
        self._source.start(self, list(self.machines.values()))
        with closing(self._source):
            try:
                is_running.set()
                self._work_until_stopped()
            finally:
                is_running.clear()
                self.closed.set()
            with self._turn():
                if self._source.is_live:
                    self._drain()
            self._source.finish()

    def stop(self) -> None:
        self._is_stopping = True

    def request(self, name: object, event: Event) -> str:
        """Apply an operator's event, wait until it is recorded, and return what was done."""
        reply: Future[str] = Future()
        try:
            self._inbox.put(partial(self._answer, machine_name(name), event, reply))
            return reply.result(_REPLY_TIMEOUT)
        except (Stopped, TimeoutError):
            reply.cancel()
            raise CutwiseError("The monitor is busy or stopping, and the event was not recorded. Try again.") from None

    def statuses(self) -> list[Status]:
        statuses = list(self._statuses.values())
        return list(map(outdated, statuses)) if time.monotonic() - self._ticked_at > _MAX_DELAY else statuses

    def announce(self, text: str, machine: str = ONE_MACHINE) -> None:
        """Like `note`, with immediate effect."""
        self._setup.tell(NOTE, {"machine": machine, "text": text})

    def add_samples(self, signals: RecordingInfo, block: np.ndarray, *, is_live: bool = True) -> None:
        self.submit(lambda machine: machine.take(signals, block, is_live=is_live), block.nbytes)

    def add_gap(self, samples: int | None, cause: str) -> None:
        self.submit(lambda machine: machine.lose(samples, cause))

    def add_event(self, event: bytes) -> None:
        self.submit(lambda machine: machine.apply(read_event(event)), len(event))

    def submit(self, work: MachineWork, size: int = 0) -> None:
        task = partial(work, self.machine())
        source = self._source
        self._inbox.put(partial(self.guarded, ONE_MACHINE, task) if source.is_live else task, size, source.queue_bytes)

    def submit_and_wait(self, work: MachineWork) -> bool:
        outcome: Future[bool] = Future()
        self._inbox.put(lambda: outcome.set_result(self.guarded(ONE_MACHINE, partial(work, self.machine()))))
        while not wait([outcome], _POLL).done:
            if self.closed.is_set():
                raise Stopped
        return outcome.result()

    def drop(self, cause: str) -> None:
        self._inbox.put(partial(self._count_dropped, ONE_MACHINE, cause))

    def note(self, text: str) -> None:
        self._inbox.put_nowait(partial(self.announce, text))

    def set_link(self, fault: str | None) -> None:
        self._inbox.put(partial(self.change_link, fault))

    def end(self, failure: Exception | None = None) -> None:
        if not self.closed.is_set():
            self._inbox.put_nowait(partial(_raise, failure) if failure else self.stop)

    def run_now(self, work: _Work) -> None:
        with suppress(Exception), self._turn():  # `run` raises the failure at its next turn
            if not self.closed.is_set():
                work()

    def machine(self, name: str = ONE_MACHINE) -> Machine:
        if name not in self.machines:
            if not self._source.has_many and name != ONE_MACHINE:
                raise CutwiseError(f"This monitor has only one machine, named '{ONE_MACHINE}'. Leave the name out.")
            if len(self.machines) >= _MAX_MACHINES:
                raise CutwiseError(f"A monitor can watch at most {_MAX_MACHINES} machines. Start a second monitor.")
            # A new dictionary, since the page may be reading the old one.
            self.machines = self.machines | {name: Machine(name, self._setup, self._save_progress)}
        return self.machines[name]

    def guarded(self, name: str, work: _Work) -> bool:
        try:
            work()
        except (JournalError, Stopped):
            raise
        except CutwiseError as failure:
            self._count_dropped(name, str(failure))
            return False
        except Exception as failure:
            self._count_dropped(name, f"Internal error: {failure!r}"[:300])
            if name in self.machines:
                self.machines[name].recover()
            return False
        return True

    def change_link(self, fault: str | None) -> None:
        if fault != self.link:
            self.link, self._linked_at = fault, time.monotonic()
            self.announce(fault or "The source is connected.")

    def report_delay(self, seconds: float) -> None:
        if seconds > _MAX_DELAY and self._source.is_live:
            self._late_at = time.monotonic()

    def _work_until_stopped(self) -> None:
        with self._turn():
            self._tick()
        while not self._is_stopping:
            if taken := self._inbox.take(_TICK):
                work, waited = taken
                self.report_delay(waited)
                with self._turn():
                    work()
            if (since := time.monotonic() - self._ticked_at) >= _TICK:
                if taken:
                    self.report_delay(since)
                with self._turn():
                    self._tick()

    def _drain(self) -> None:
        """At a stop, judge the input that has already arrived, and the cuts that have just ended."""
        deadline = time.monotonic() + _MAX_DELAY
        while time.monotonic() < deadline and (taken := self._inbox.take(0)):
            taken[0]()
        self._source.drain(deadline)
        for machine in self.machines.values():
            self.guarded(machine.name, machine.settle)
            machine.save()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Let one thread work at a time, and none after a failure."""
        with self._working:
            if self._failure:
                raise self._failure
            try:
                yield
            except Exception as failure:
                self._failure = failure
                raise

    def _answer(self, name: str, event: Event, reply: "Future[str]") -> None:
        if not reply.set_running_or_notify_cancel():
            return
        try:
            done = self.machine(name).apply(event)
        except CutwiseError as failure:
            reply.set_exception(failure)
            if isinstance(failure, JournalError):
                raise
        else:
            self._tick()
            reply.set_result(done)

    def _count_dropped(self, name: str, cause: str) -> None:
        now = time.monotonic()
        self.counts["dropped"] += 1
        if machine := self.machines.get(name):
            machine.counts["dropped"] += 1
            machine.refusal = now, cause
        if now - self._noted_at > _NOTE_INTERVAL or self._silence > _NOTE_INTERVAL:
            self._noted_at = now
            self.announce(f"Dropped an input that cannot be used ({self.counts['dropped']} so far). {cause}", name)

    def _save_progress(self) -> None:
        """Save all the machines in one commit, so that many machines cause no more commits than one."""
        with self.journal.transaction(waits_for_disk=False):
            for machine in self.machines.values():
                if machine.unsaved_seconds():
                    machine.save()

    def _tick(self) -> None:
        """Renew each machine's status, and raise the alarms that depend on the clock."""
        self._source.tick()
        now, statuses = time.monotonic(), {}
        is_due = now - self._published_at >= _STATE_INTERVAL
        if is_due and self._source.is_live:
            self.journal.checkpoint()
        for name, machine in self.machines.items():
            if machine.heard is None and not self.link and now - self._linked_at > self._silence:
                self.guarded(name, machine.settle)  # judge a cut from before a restart
            earlier = self._statuses.get(name, {"action": None, "causes": {}, "open_alarms": 0})
            causes = causes_of(machine, now, self._silence, self.link, is_behind=now - self._late_at < _MAX_DELAY)
            for code in [code for code in (SILENT, BACKLOG, DEAD_CHANNEL) if code in causes and machine.heard]:
                if code == SILENT and code not in earlier["causes"]:
                    self.guarded(name, machine.settle)
                # An amplifier is often held at zero between cuts, so a dead channel is an alarm only during a cut.
                is_new = code not in earlier["causes"] or (code == DEAD_CHANNEL and not earlier["is_cutting"])
                if is_new and (code != DEAD_CHANNEL or machine.feed.is_cutting):
                    machine.alarms.sound(machine.tool, code, causes[code])
            statuses[name] = status = status_of(machine, causes)
            if is_due or any(status[key] != earlier[key] for key in ("action", "causes", "open_alarms")):
                self._setup.tell(STATE, status)
        self._statuses, self._ticked_at = statuses, now
        if is_due:
            self._published_at = now


class _Inbox:
    """The queue from other threads to the monitor's. Unlike `queue.Queue`, it is bounded in bytes."""

    def __init__(self, closed: threading.Event) -> None:
        self._items: deque[tuple[_Work, int, float]] = deque()  # each with its size and its time of arrival
        self._bytes, self._changed, self._closed = 0, threading.Condition(), closed

    def put(self, work: _Work, size: int = 0, max_bytes: int = QUEUE_BYTES) -> None:
        """Wait until there is room. Raises `Stopped` once the monitor is stopping."""
        with self._changed:
            while self._bytes > max_bytes and not self._closed.is_set():
                self._changed.wait(_POLL)
            if self._closed.is_set():
                raise Stopped
            self.put_nowait(work, size)

    def put_nowait(self, work: _Work, size: int = 0) -> None:
        with self._changed:
            self._items.append((work, size + MESSAGE_OVERHEAD, time.monotonic()))
            self._bytes += size + MESSAGE_OVERHEAD
            self._changed.notify_all()

    def take(self, timeout: float) -> tuple[_Work, float] | None:
        """The oldest work and the seconds that it has waited, or None if none arrives within `timeout` seconds."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._items, timeout):
                return None
            work, size, arrived = self._items.popleft()
            self._bytes -= size
            self._changed.notify_all()
        return work, time.monotonic() - arrived


def _raise(failure: Exception) -> None:
    raise failure
