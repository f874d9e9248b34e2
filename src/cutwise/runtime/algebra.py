"""Linear algebra on its caller's thread: `jobs` then bounds the cores used, and rounding stays the same."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock, _limit = threading.Lock(), ExitStack()
_callers = 0  # the limit is the whole process's, so the last caller to leave lifts it


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  # it has a library of its own, which must be loaded to be limited
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_thread_each() -> Iterator[None]:
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()
