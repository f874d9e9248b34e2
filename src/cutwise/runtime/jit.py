"""The only module that imports numba: its options, its disk cache, and two machine instructions that we add."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, Popen
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import lower_builtin, overload, type_callable

from cutwise.runtime import progress
from cutwise.runtime.compiled import MARKED, larger, reinterpret
from cutwise.runtime.fingerprint import code_digest

# Sums may be reordered, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
# numba's manual does not list this option, though the docstring of `register_jitable` shows it.
# With reference counts, an SVM search takes 7 to 15 % longer, and `forceinline` does not win that back.
_NO_REFERENCE_COUNTS = {"_nrt": False}

_registered: set[Callable[..., Any]] = set()


def make_dispatcher(function: Callable[..., Any]) -> Any:
    """numba's callable for `function`. Its first call loads the machine code from the disk cache, or compiles it."""
    for wrapper, (body, counts_references) in list(MARKED.items()):
        if wrapper not in _registered:
            _register(wrapper, body, _OPTIONS if counts_references else _OPTIONS | _NO_REFERENCE_COUNTS)
    # numba notices a change to a function's own file, but not to the files of the functions that it calls.
    # The cache files are named after the function, so a digest in its name makes them specific to all that code.
    function.__qualname__ = f"{function.__name__}_{code_digest(function.__module__.split('.')[1], 'runtime')}"
    with suppress(RuntimeError):  # no cache folder can be written, so every run compiles
        return numba.njit(cache=True, **_OPTIONS)(function)
    return numba.njit(**_OPTIONS)(function)


def clear_cache(function: Callable[..., Any]) -> None:
    """Empty the disk cache of `function`, without disturbing machine code that another thread is running."""
    make_dispatcher(function).recompile()


@contextmanager
def compiling_meanwhile(rehearsal: Callable[[], object]) -> Iterator[None]:
    """If the block has to compile, a second process calls `rehearsal`, to fill the disk cache with what comes next.

    numba compiles on one core only. If that process fails, the code is compiled as usual when it is needed.
    """
    starter = _StartOnCompile(f"from {rehearsal.__module__} import {rehearsal.__name__} as call; call()")
    try:
        with event.install_listener("numba:compile", starter):
            yield
        if starter.process:
            starter.process.wait()
    finally:
        if starter.process:
            starter.process.kill()
            starter.process.wait()


def _register(wrapper: Callable[..., Any], body: Callable[..., Any], options: dict[str, Any]) -> None:
    """Tell numba to compile `body` wherever compiled code calls `wrapper`."""
    overload(wrapper, jit_options=options, strict=False)(lambda *arguments, **keywords: body)
    _registered.add(wrapper)


class _CompileNotice(event.Listener):
    """Explains the wait on the first run after installing."""

    was_shown = False

    def on_start(self, _event: object) -> None:
        if not self.was_shown:
            self.was_shown = True
            progress.note("Compiling code for this processor. This takes up to a minute, and later runs reuse it.")

    def on_end(self, _event: object) -> None:
        pass


class _StartOnCompile(event.Listener):
    """Runs some code in a new process, once."""

    def __init__(self, code: str) -> None:
        self._command = [sys.executable, "-P", "-c", code]  # -P keeps the working folder out of the module path
        self.process: Popen[bytes] | None = None

    def on_start(self, _event: object) -> None:
        self.process = self.process or Popen(self._command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)

    def on_end(self, _event: object) -> None:
        pass


class _CollectorPause(event.Listener):
    """Pauses the garbage collector, which would take a tenth of the time of compiling. numba compiles under a lock."""

    def __init__(self) -> None:
        self._was_enabled: list[bool] = []  # for each function that is being compiled, the outermost first

    def on_start(self, _event: object) -> None:
        self._was_enabled.append(gc.isenabled())
        gc.disable()

    def on_end(self, _event: object) -> None:
        if self._was_enabled and self._was_enabled.pop():
            gc.enable()


def _emit_larger(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    first, second = values[0], context.cast(builder, values[1], signature.args[1], signature.args[0])
    function = builder.module.declare_intrinsic(
        "llvm.maxnum", [first.type], ir.FunctionType(first.type, [first.type] * 2)
    )
    return builder.call(function, [first, second], fastmath=("nnan", "nsz"))


def _emit_reinterpret(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


event.register("numba:compile", _CompileNotice())
event.register("numba:compile", _CollectorPause())
type_callable(larger)(lambda _: lambda first, second: first)
lower_builtin(larger, types.Float, types.Number)(_emit_larger)
type_callable(reinterpret)(lambda _: lambda value, kind: kind.instance_type)
lower_builtin(reinterpret, types.Number, types.NumberClass)(_emit_reinterpret)
