"""The shop: all the machines, and the loop that works through their samples and events in order of arrival."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial

from cutwise.errors import CutwiseError, listing
from cutwise.monitor.connection import MAX_DELAY, POLL, Connection
from cutwise.monitor.events import Event, Retire, machine_name
from cutwise.monitor.journal import Journal, JournalError
from cutwise.monitor.machine import NOTE, ONE_MACHINE, STATE, Machine
from cutwise.monitor.setup import Setup, Tell
from cutwise.monitor.sources import MESSAGE_OVERHEAD, QUEUE_BYTES, MonitorSource, Stopped
from cutwise.monitor.status import BACKLOG, SILENT, Status, causes_of, outdated, status_of
from cutwise.wear.cut import Row
from cutwise.wear.decision import DEAD_CHANNEL

_MAX_MACHINES = 256
_TICK = 0.1  # s between updates of the statuses
_STATE_INTERVAL = 1.0  # s between the messages that repeat an unchanged status
_NOTE_INTERVAL = 10.0  # s between notes about dropped input
_REPLY_TIMEOUT = 30.0  # s that an operator's event may wait
_PAGE_TIMEOUT = 5.0  # s without a request, after which the page counts as closed

_Work = Callable[[], object]


class Shop:
    """Runs the sources. Other threads may call `request`, `statuses` and `stop`, and put work in the `inbox`."""

    def __init__(self, journal: Journal, tell: Tell) -> None:
        self.journal, self._tell, self.closed = journal, tell, threading.Event()
        self.connections: list[Connection] = []
        self.machines: dict[str, Machine] = {}
        self.counts = Counter[str]()
        self.inbox, self._working, self._is_stopping = _Inbox(self.closed), threading.Lock(), False
        self._failure: Exception | None = None
        self._statuses: dict[str, Status] = {}
        self.magazines: dict[str, list[Row]] = {}  # by machine; renewed with the statuses
        self.has_ended, self.viewed_at = False, -math.inf  # the sources have ended; when a browser last asked
        self._ticked_at = self._published_at = self._late_at = self._noted_at = -math.inf

    @property
    def link(self) -> str | None:
        """Why no source can be reached."""
        return self.connections[0].link if all(each.link for each in self.connections) else None

    @property
    def is_live(self) -> bool:
        return any(each.source.is_live for each in self.connections)

    def connect(self, name: str, source: MonitorSource, setup: Setup, silence: float) -> None:
        """Add the source of the machine with this name. A source with many machines must be the only one."""
        self.connections.append(Connection(self, name, source, setup, silence))
        known = self.journal.rows("SELECT name, state FROM machines WHERE name != ? ORDER BY name", ONE_MACHINE)
        for each in [row["name"] for row in known if not row["state"].is_hidden] if source.has_many else [name]:
            self.machine(each)

    def run(self, is_running: threading.Event) -> None:
        """Start the sources, and work until they have ended or `stop` is called. `is_running` is set in between."""
        with ExitStack() as stack:
            try:
                for each in self.connections:
                    each.setup.on_save.append(each.source.save)
                    with self._turn() if each is not self.connections[0] else nullcontext():
                        each.source.start(
                            each, [own for own in self.machines.values() if self.connection_of(own.name) is each]
                        )
                    stack.callback(each.source.close)
                is_running.set()
                self._work_until_stopped()
            finally:
                is_running.clear()
                self.closed.set()
            with self._turn():
                if self.is_live:
                    self._drain()
            for each in self.connections:
                each.source.finish()

    def connection_of(self, machine: str) -> Connection:
        for each in self.connections:
            if each.source.has_many or each.machine_name == machine:
                return each
        if self.connections[0].machine_name == ONE_MACHINE:
            raise CutwiseError(f"This monitor has only one machine, named '{ONE_MACHINE}'. Leave the name out.")
        raise CutwiseError(f"This monitor has no machine '{machine}'. It has: {listing(self.machines)}.")

    def stop(self) -> None:
        self._is_stopping = True

    def end(self) -> None:
        """The sources have ended. After a replay, the monitor stays for as long as its page is open."""
        self.has_ended = True
        if self.is_live or not self._is_viewed():
            self.stop()
        else:
            self.announce("The replay has ended. The page stays until you close it or press Ctrl-C.")

    def _is_viewed(self) -> bool:
        return time.monotonic() - self.viewed_at < _PAGE_TIMEOUT

    def request(self, name: object, event: Event) -> str:
        """Apply an operator's event, wait until it is recorded, and return what was done."""
        reply: Future[str] = Future()
        try:
            self.inbox.put(partial(self._answer, machine_name(name), event, reply))
            return reply.result(_REPLY_TIMEOUT)
        except (Stopped, TimeoutError):
            reply.cancel()
            raise CutwiseError("The monitor is busy or stopping, and the event was not recorded. Try again.") from None

    def statuses(self) -> list[Status]:
        statuses = list(self._statuses.values())
        return list(map(outdated, statuses)) if time.monotonic() - self._ticked_at > MAX_DELAY else statuses

    def announce(self, text: str, machine: str = ONE_MACHINE) -> None:
        """Tell the user something, from the monitor's thread."""
        self._tell(NOTE, {"machine": machine, "text": text})

    def run_now(self, work: _Work) -> None:
        with suppress(Exception), self._turn():  # `run` raises the failure at its next turn
            if not self.closed.is_set():
                work()

    def machine(self, name: str = ONE_MACHINE) -> Machine:
        if name not in self.machines:
            own = self.connection_of(name)
            if len(self.machines) >= _MAX_MACHINES:
                raise CutwiseError(f"A monitor can watch at most {_MAX_MACHINES} machines. Start a second monitor.")
            # A new dictionary, since the page may be reading the old one.
            machine = Machine(name, own.setup, self._save_progress, is_expected=not own.source.has_many)
            self.machines = self.machines | {name: machine}
        return self.machines[name]

    def guarded(self, name: str, work: _Work) -> bool:
        try:
            work()
        except (JournalError, Stopped):
            raise
        except CutwiseError as failure:
            self.count_dropped(name, str(failure))
            return False
        except Exception as failure:
            self.count_dropped(name, f"Internal error: {failure!r}"[:300])
            if name in self.machines:
                self.machines[name].recover()
            return False
        return True

    def report_delay(self, seconds: float) -> None:
        if seconds > MAX_DELAY and self.is_live:
            self._late_at = time.monotonic()

    def _work_until_stopped(self) -> None:
        with self._turn():
            self._tick()
        while not self._is_stopping and (not self.has_ended or self._is_viewed()):
            if taken := self.inbox.take(_TICK):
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
        deadline = time.monotonic() + MAX_DELAY
        while time.monotonic() < deadline and (taken := self.inbox.take(0)):
            taken[0]()
        for each in self.connections:
            each.source.drain(deadline)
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
            done = self._applied(name, event)
        except CutwiseError as failure:
            reply.set_exception(failure)
            if isinstance(failure, JournalError):
                raise
        except Exception as failure:  # one faulty correction must not end the watching of every machine
            reply.set_exception(CutwiseError(f"This was not recorded, because of an internal error: {failure!r}"[:300]))
            if name in self.machines:
                self.machines[name].recover()
        else:
            self._tick()
            reply.set_result(done)

    def _applied(self, name: str, event: Event) -> str:
        if isinstance(event, Retire) and not self.connection_of(name).source.has_many:
            raise CutwiseError("This machine has a source of its own. To retire it, start the monitor without it.")
        is_new, machine = name not in self.machines, self.machine(name)
        try:
            done = machine.events.apply(event, is_request=True)
        except CutwiseError:
            if is_new:
                self.machines = {key: own for key, own in self.machines.items() if key != name}
            raise
        if not machine.state.has_tile and not isinstance(event, Retire):
            done += f" No signals are coming from '{name}', so it has no tile. Check the machine's name."
        return done

    def count_dropped(self, name: str, cause: str) -> None:
        now = time.monotonic()
        self.counts["dropped"] += 1
        if machine := self.machines.get(name):
            machine.counts["dropped"] += 1
            machine.refusal = now, cause
        if now - self._noted_at > _NOTE_INTERVAL or (machine and self.connection_of(name).silence > _NOTE_INTERVAL):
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
        for each in self.connections:
            each.source.tick()
        now, statuses, magazines = time.monotonic(), {}, {}
        is_due = now - self._published_at >= _STATE_INTERVAL
        if is_due and self.is_live:
            self.journal.checkpoint()
        for name, machine in self.machines.items():
            if machine.state.is_hidden:
                continue
            own = self.connection_of(name)
            if machine.heard is None and not own.link and now - own.linked_at > own.silence:
                self.guarded(name, machine.settle)  # judge a cut from before a restart
            earlier = self._statuses.get(name, {"action": None, "causes": {}, "open_alarms": 0})
            causes = causes_of(machine, now, own.silence, own.link, is_behind=now - self._late_at < MAX_DELAY)
            for code in [code for code in (SILENT, BACKLOG, DEAD_CHANNEL) if code in causes and machine.heard]:
                if code == SILENT and code not in earlier["causes"]:
                    self.guarded(name, machine.settle)
                # An amplifier is often held at zero between cuts, so a dead channel is an alarm only during a cut.
                is_new = code not in earlier["causes"] or (code == DEAD_CHANNEL and not earlier["is_cutting"])
                if is_new and (code != DEAD_CHANNEL or machine.feed.is_cutting):
                    machine.alarms.sound(machine.tool, code, causes[code])
            statuses[name] = status = status_of(machine, causes, now, own.silence)
            machine.is_silent, magazines[name] = SILENT in causes, machine.tools()
            if is_due or any(status[key] != earlier[key] for key in ("action", "causes", "open_alarms")):
                self._tell(STATE, status)
        self._statuses, self.magazines, self._ticked_at = statuses, magazines, now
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
                self._changed.wait(POLL)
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
