"""What cutwise raises and warns."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class CutwiseError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the fix."""


class CutwiseWarning(UserWarning):
    """Something that a result rests on, and that the user should know."""


def warn(message: str) -> None:
    if (collected := _collected.get()) is None:
        warnings.warn(message, CutwiseWarning, stacklevel=3)
    else:
        collected.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Holds back this thread's warnings, to drop them or to give them later or elsewhere."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the imports of an extra's libraries."""
    try:
        yield
    except ModuleNotFoundError as failure:
        raise CutwiseError(
            f"This needs {failure.name}, which comes with the '{extra}' extra. "
            f'In a clone of cutwise, run: pip install ".[{extra}]"'
        ) from None


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items for a message: `a, b, c and 40 more`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
