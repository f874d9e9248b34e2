"""One task, as a cluster's worker runs it."""

import pickle
import socket
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from cutwise.errors import CutwiseError, collecting_warnings
from cutwise.runtime.algebra import one_thread_each
from cutwise.runtime.fingerprint import code_digest
from cutwise.runtime.parallel import is_one_of_many

# Dask cannot stop a thread, so long work asks whether anyone still waits for it. None outside a worker.
abandonment: ContextVar[Callable[[], bool] | None] = ContextVar("abandonment", default=None)


@dataclass(frozen=True)
class Answer:
    result: Any
    warnings: list[str]
    failure: Exception | None = None


def answer_for(digest: str, function: bytes, item: bytes) -> bytes:
    import cloudpickle

    with collecting_warnings() as warnings, one_thread_each():
        try:
            answer = Answer(copy_context().run(_run, digest, function, item), warnings)
        except Exception as failure:
            answer = Answer(None, warnings, failure)
    return cloudpickle.dumps(answer)


def _run(digest: str, function: bytes, item: bytes) -> Any:
    from distributed import get_worker

    worker, here = get_worker(), f"The cluster's worker on {socket.gethostname()}"
    if digest != code_digest():
        raise CutwiseError(f"{here} runs another version of cutwise. Install the same one there, and start it again.")
    try:
        work = pickle.loads(function)
    except ImportError as failure:
        raise CutwiseError(f"{here} cannot import what the work needs ({failure}). Install it there.") from None
    task = worker.state.tasks[worker.get_current_task()]
    abandonment.set(lambda: task.state == "cancelled")
    is_one_of_many.set(True)
    return work(pickle.loads(item))
