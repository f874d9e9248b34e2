"""Results to standard output; progress and warnings to standard error."""

import json
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cutwise.report.blocks import Summary
from cutwise.report.text import printable, render_text
from cutwise.runtime import progress

_BAR = 24
_SECONDS_BETWEEN_LINES = 2.0


def say(message: str) -> None:
    erase = "\r" + " " * 79 + "\r" if sys.stderr.isatty() else ""
    print(erase + printable(message), file=sys.stderr, flush=True)


class _Progress:
    """A bar on a terminal. In a log, a line now and then, so that quick work says nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_line, self._last_note = time.monotonic(), ""

    def advance(self, label: str, done: int, total: int) -> None:
        with self._lock:
            if sys.stderr.isatty():
                bar = (
                    f"{label} [{'#' * (_BAR * done // max(total, 1)):.<{_BAR}}] {done}/{total}" if done < total else ""
                )
                print(f"\r{bar[:79]:79}\r", end="", file=sys.stderr, flush=True)
            elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                say(f"{label}: {done}/{total}")

    def note(self, message: str) -> None:
        with self._lock:
            if message != self._last_note:  # a live monitor meets the same thing at every cut
                self._last_note = message
                say(message)


@contextmanager
def reporting() -> Iterator[None]:
    with progress.listening(_Progress()), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        yield


def show(summary: Summary, document: Any, *, as_json: bool) -> None:
    print(json.dumps(document, indent=2) if as_json else render_text(summary))


def write(contents: Mapping[Path, bytes]) -> None:
    from cutwise.io.output import write_files

    write_files(contents)
    for path in contents:
        say(f"Wrote {path}")
