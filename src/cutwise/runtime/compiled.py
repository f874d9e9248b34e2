"""Marking hot loops for numba, which is imported only when one is called."""

from collections.abc import Callable
from functools import update_wrapper
from pickle import UnpicklingError
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
Compiled = Callable[..., Result]  # numba takes any width of number where a signature says int or float


class _Deferred:
    def __init__(self, function: Compiled[Any], **options: bool) -> None:
        self._function, self._options = function, options
        self._made: Any = None
        update_wrapper(self, function)

    @property
    def _dispatcher(self) -> Any:
        if self._made is None:
            from cutwise.runtime.jit import dispatcher_for

            self._made = dispatcher_for(self._function, **self._options)
        return self._made

    @property
    def _numba_type_(self) -> Any:
        """What numba asks of a name that it meets in another compiled function."""
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._dispatcher(*arguments)
        except (EOFError, UnpicklingError):  # a cache file is empty or torn, as after a power cut
            from cutwise.runtime.jit import discard_unloaded_caches

            discard_unloaded_caches(self._dispatcher)
            return self._dispatcher(*arguments)


def compiled(function: Compiled[Result]) -> Compiled[Result]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return _Deferred(function, is_cached=True)


def compiled_loop(function: Compiled[Result]) -> Compiled[Result]:
    """Compile a function that only compiled code calls, and that neither allocates nor returns arrays.

    Without reference counting, passing arrays costs nothing: on rows of a few hundred
    values the counting would take as long as the arithmetic.
    """
    return _Deferred(function, _nrt=False, no_cpython_wrapper=True)


def compiled_builder(function: Compiled[Result]) -> Compiled[Result]:
    """Compile a function that only compiled code calls, and that returns arrays."""
    return _Deferred(function, no_cpython_wrapper=True)


def read_only(values: np.ndarray) -> np.ndarray:
    """Floats in a row, marked as not writeable, so that one compiled version serves every array."""
    view = np.ascontiguousarray(values, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@compiled_loop
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """The dot product over the length of `first`."""
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total
