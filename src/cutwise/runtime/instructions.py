"""Machine operations that let a loop vectorise. In compiled code, `jit.py` makes each a single instruction."""

from typing import Any


def larger(first: Any, second: Any) -> Any:
    """The larger of two floats, neither NaN, in the type of the first."""
    return max(first, second)


def reinterpret(value: Any, kind: Any) -> Any:
    """The bits of `value`, read as the equally wide type `kind`."""
    return value.view(kind)
