"""How hot loops are compiled, and the few machine operations that let them vectorise."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic

from cutwise.runtime import progress

Result = TypeVar("Result")
Compiled = Callable[..., Result]  # numba takes any width of number where a signature says int or float

# Sums may be reordered, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": _FAST_MATH}


class _CompileNotice(event.Listener):
    """Explains the wait on the first run after installing."""

    said = False

    def on_start(self, _event: object) -> None:
        if not self.said:
            self.said = True
            progress.note("Compiling for this processor. This is done once, and takes up to half a minute.")

    def on_end(self, _event: object) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def compiled(function: Compiled[Result]) -> Compiled[Result]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return numba.njit(cache=True, **_OPTIONS)(function)


def compiled_loop(function: Compiled[Result]) -> Compiled[Result]:
    """Compile a function that only compiled code calls, and that neither allocates nor returns arrays.

    Without reference counting, passing arrays costs nothing: on rows of a few hundred
    values the counting would take as long as the arithmetic.
    """
    return numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)


def compiled_builder(function: Compiled[Result]) -> Compiled[Result]:
    """Compile a function that only compiled code calls, and that returns arrays."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def read_only(values: np.ndarray) -> np.ndarray:
    """Floats in a row, marked as not writeable, so that one compiled version serves every array."""
    view = np.ascontiguousarray(values, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@intrinsic  # type: ignore[untyped-decorator]
def larger(_context: Any, first: Any, second: Any) -> Any:
    """The larger of two floats, neither NaN. Unlike `max`, a loop over it vectorises."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        kind = values[0].type
        function = builder.module.declare_intrinsic("llvm.maxnum", [kind], ir.FunctionType(kind, [kind, kind]))
        return builder.call(function, values, fastmath=("nnan", "nsz"))

    return first(first, first), emit


@intrinsic  # type: ignore[untyped-decorator]
def reinterpret(_context: Any, value: Any, kind: Any) -> Any:
    """The bits of `value`, read as the equally wide type `kind`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return kind.instance_type(value, kind), emit


@compiled_loop
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """The dot product over the length of `first`."""
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total
