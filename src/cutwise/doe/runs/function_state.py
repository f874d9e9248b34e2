"""A digest of all that a Python solver's results rest on: its code, and the values that it holds or refers to."""

import io
import pickle
import re
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import xxhash

_LIBRARY = re.compile(rf"^{re.escape(sysconfig.get_path('stdlib'))}|\b(site|dist)-packages\b", re.IGNORECASE)
_STATELESS = (io.IOBase, type(threading.Lock()), type(threading.RLock()))

_Known = dict[int, tuple[object, int]]  # by id: the code, held so that its id is not used again, and its digest


def state_digest(solver: object) -> str | None:
    """The same in another process. None if it holds something that cannot be looked into, such as a connection."""
    try:
        return f"{_digest(solver, {}):x}"
    except Exception:  # an object's own way of pickling may raise anything
        return None


def _digest(value: object, known: _Known) -> int:
    digest = xxhash.xxh3_128()
    _Pickler(digest, known).dump(value)
    return digest.intdigest()


class _Pickler(pickle.Pickler):
    """pickle reaches every part of an object, but knows code only by name. Nothing is ever loaded from its output."""

    def __init__(self, digest: xxhash.xxh3_128, known: _Known) -> None:
        self.write, self._known = digest.update, known
        super().__init__(self, protocol=4)

    def persistent_id(self, value: Any) -> int | None:
        """A number in place of what pickle cannot write, or writes differently from one process to the next."""
        if isinstance(value, str):  # pickle tells equal strings apart if they are two objects
            return xxhash.xxh3_128_intdigest(value.encode(errors="surrogatepass"))
        if isinstance(value, set | frozenset):
            return sum(_digest(item, self._known) for item in value)
        if isinstance(value, (ModuleType, *_STATELESS)):
            return _digest(value.__name__ if isinstance(value, ModuleType) else "", self._known)
        if isinstance(value, property | staticmethod | classmethod):
            return _digest(value.fget if isinstance(value, property) else value.__func__, self._known)
        if isinstance(value, CodeType):
            return _digest([value.co_code, value.co_consts, value.co_names], self._known)
        if isinstance(value, FunctionType | type) or (callable(value) and hasattr(value, "__wrapped__")):
            if id(value) not in self._known:
                self._known[id(value)] = value, 0  # for code that refers to itself
                self._known[id(value)] = value, _digest(list(self._parts(value)), self._known)
            return self._known[id(value)][1]
        return None

    def _parts(self, code: Any) -> Iterator[object]:
        """Of a function, a class or a decorated function. A library's are known by name."""
        yield getattr(code, "__qualname__", ""), getattr(code, "__wrapped__", None)
        if isinstance(code, FunctionType):
            yield [cell.cell_contents for cell in code.__closure__ or ()]
        if not _is_users(code):
            yield code.__module__
        elif isinstance(code, type):
            members = {name: own for name, own in vars(code).items() if callable(own) or not name.startswith("__")}
            yield code.__bases__, self._digests(members)
        elif isinstance(code, FunctionType):
            used = {name: code.__globals__[name] for name in _names_in(code.__code__) if name in code.__globals__}
            yield code.__code__, code.__defaults__, code.__kwdefaults__, self._digests(vars(code) | used)

    def _digests(self, values: dict[str, object]) -> dict[str, int]:
        """A global that cannot be looked into is a tool rather than data, such as a connection to a solver."""
        digests = {}
        for name, value in values.items():
            with suppress(Exception):
                digests[name] = _digest(value, self._known)
        return digests


def _is_users(code: Any) -> bool:
    file = getattr(sys.modules.get(code.__module__), "__file__", None)
    return not (_LIBRARY.search(file) if file else code.__module__ in sys.builtin_module_names)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
