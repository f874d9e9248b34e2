"""The one queue between the sources' threads and the thread that judges and records."""

import threading
import time
from collections import deque
from collections.abc import Callable

MOST_BYTES, OVERHEAD = 2**26, 4096  # so that small messages cannot pile up without end either

Work = Callable[[], object]


class Stopped(Exception):
    """The monitor takes no more work."""


class Inbox:
    def __init__(self) -> None:
        self._items: deque[tuple[Work, int, float]] = deque()
        self._bytes, self._changed = 0, threading.Condition()
        self.is_closed = threading.Event()

    def put(self, work: Work, size: int = 0, *, most: int = MOST_BYTES) -> None:
        """Wait for room, for a source that can be held up. Raises Stopped once the monitor is ending."""
        with self._changed:
            while self._bytes > most and not self.is_closed.is_set():
                self._changed.wait(0.2)
            if self.is_closed.is_set():
                raise Stopped
            self._add(work, size)

    def add_now(self, work: Work) -> None:
        """For a short note from a thread that must not be held up."""
        with self._changed:
            self._add(work, 0)

    def wait_until_done(self) -> None:
        """Wait for all the work that has been put in so far."""
        is_done = threading.Event()
        self.put(is_done.set)
        while not is_done.wait(0.2):
            if self.is_closed.is_set():
                raise Stopped

    def take(self, timeout: float) -> tuple[Work, float] | None:
        """The oldest work, and the seconds for which it has waited."""
        with self._changed:
            if not self._items and not self._changed.wait_for(lambda: self._items, timeout):
                return None
            work, size, arrived = self._items.popleft()
            self._bytes -= size
            self._changed.notify_all()
        return work, time.monotonic() - arrived

    def _add(self, work: Work, size: int) -> None:
        self._items.append((work, size + OVERHEAD, time.monotonic()))
        self._bytes += size + OVERHEAD
        self._changed.notify_all()
