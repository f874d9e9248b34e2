"""Stopping on Ctrl-C, whatever is running."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cutwise.cli.terminal import say

INTERRUPTED = 130
_SECONDS_TO_TIDY_UP = 1.0


@contextmanager
def stopping_on_interrupt() -> Iterator[None]:
    """Ctrl-C unwinds the command as usual, and a watcher ends it if that does not happen soon.

    The compiler can swallow KeyboardInterrupt, and compiled code or a wait on a lock can put it off.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # the caller has chosen to ignore it, or to handle it
        return
    pressed, (receiver, sender) = threading.Event(), socket.socketpair()

    def watch() -> None:
        with receiver:
            while signals := receiver.recv(16):
                if signal.SIGINT in signals:
                    time.sleep(_SECONDS_TO_TIDY_UP)
                    _stop()

    def interrupt(*_: object) -> None:
        pressed.set()
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt

    sender.setblocking(False)
    earlier = signal.set_wakeup_fd(sender.fileno())
    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        if pressed.is_set():
            _stop()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(earlier)
        sender.close()


@contextmanager
def asking_to_stop(stop: Callable[[], None]) -> Iterator[None]:
    """For a command that runs until it is told to end: the first Ctrl-C or SIGTERM lets it finish its record."""
    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    watcher = signal.set_wakeup_fd(-1)

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(watcher)

    def ask(*_: object) -> None:
        restore()
        stop()

    for number in earlier:
        signal.signal(number, ask)
    try:
        yield
    finally:
        restore()


def _stop() -> None:
    say("Stopped. No file was left half-written.")
    os._exit(INTERRUPTED)  # a normal exit would wait for threads that are inside compiled code
