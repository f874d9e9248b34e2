"""Tool wear from machining signals, validated on tools that the model has never seen."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cutwise.errors import CutwiseError, CutwiseWarning
    from cutwise.io.formats import Dialect
    from cutwise.io.recordings import Reading, Recording, read_recording
    from cutwise.io.tables import read_table
    from cutwise.learn.svm.classifier import SVMClassifier
    from cutwise.search.evolution import DifferentialEvolution
    from cutwise.search.grid import GridSearch
    from cutwise.search.minimize import minimize
    from cutwise.signals.windows import window_features
    from cutwise.store.models import load, save
    from cutwise.wear.model import WearModel

__version__ = "0.1.0"

# Each name is imported when first used, so that `cutwise --help` waits for no numerical library.
_HOMES = {
    "CutwiseError": "errors",
    "CutwiseWarning": "errors",
    "Dialect": "io.formats",
    "DifferentialEvolution": "search.evolution",
    "GridSearch": "search.grid",
    "Reading": "io.recordings",
    "Recording": "io.recordings",
    "SVMClassifier": "learn.svm.classifier",
    "WearModel": "wear.model",
    "load": "store.models",
    "minimize": "search.minimize",
    "read_recording": "io.recordings",
    "read_table": "io.tables",
    "save": "store.models",
    "window_features": "signals.windows",
}
__all__ = [
    "CutwiseError", "CutwiseWarning", "Dialect", "DifferentialEvolution", "GridSearch", "Reading", "Recording",
    "SVMClassifier", "WearModel", "load", "minimize", "read_recording", "read_table", "save", "window_features",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cutwise' has no attribute {name!r}")
    return getattr(import_module(f"cutwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
