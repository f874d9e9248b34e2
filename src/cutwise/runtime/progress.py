"""Progress of long work. The library is silent unless a caller listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol


class Listener(Protocol):
    def advance(self, label: str, done: int, total: int) -> None: ...

    def note(self, message: str) -> None: ...


_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def note(message: str) -> None:
    for listener in _listeners:
        listener.note(message)


def stage(label: str, total: int) -> Callable[[], None]:
    """Announce `total` steps. Call the result after each, from any thread."""
    counter = iter(range(total + 1))

    def advance() -> None:
        done = next(counter, total)
        for listener in _listeners:
            listener.advance(label, done, total)

    advance()
    return advance
