"""What cutwise raises and warns."""

import warnings
from collections.abc import Iterable


class CutwiseError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the fix."""


class CutwiseWarning(UserWarning):
    """Something that a result rests on, and that the user should know."""


def warn(message: str) -> None:
    warnings.warn(message, CutwiseWarning, stacklevel=3)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items for a message: `a, b, c and 40 more`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
