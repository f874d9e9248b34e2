"""Running parallel work on a Dask cluster: the client's side first, then what a worker runs."""

import logging
import pickle
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from cutwise.errors import CutwiseError, collecting_warnings, needing_extra, warn
from cutwise.runtime import progress
from cutwise.runtime.fingerprint import code_digest
from cutwise.runtime.parallel import Item, Receiver, Result, cluster_in_use, is_cluster_task, single_threaded_blas

_SECONDS_TO_CONNECT, _SECONDS_WITHOUT_WORKERS, _SECONDS_BETWEEN_COUNTS = 5, 30, 1
_SECONDS_TO_ANSWER = 120  # long, because a busy scheduler or worker can stall
_TASKS_PER_THREAD = 2  # so that one is ready to start when another ends
_PLUGIN_NAME = "cutwise-wanted-tasks"

# Dask cannot stop a thread, so a long task calls this to ask whether it was cancelled. It is None outside a worker.
cancellation_check: ContextVar[Callable[[], bool] | None] = ContextVar("cancellation_check", default=None)


@contextmanager
def use_cluster(address: str | Path | None) -> Iterator[None]:
    """Within this block, a Dask cluster reads the recordings, fits the validation folds and runs the solvers.

    The results are the same as those of a local run. The workers need the same version of cutwise,
    and must see your files under the same paths.

    Parameters
    ----------
    address : str, Path or None
        The scheduler's address, such as "tcp://head:8786", or its scheduler file.
        With None, the work stays on this computer.

    Raises
    ------
    CutwiseError
        If no scheduler answers within 10 s.

    Examples
    --------
    >>> import cutwise, polars
    >>> plan = polars.DataFrame({"A": [1, 2, 3]})
    >>> with cutwise.use_cluster("tcp://head:8786"):  # doctest: +SKIP
    ...     results = cutwise.run_plan(plan, lambda row: 2 * row["A"], outputs="Y")
    """
    with ExitStack() as stack:
        if address is not None:
            with needing_extra("cluster"):
                from distributed import Client

            for log in map(logging.getLogger, ("distributed", "distributed.client", "tornado")):
                stack.callback(log.setLevel, log.level)
                log.setLevel(logging.CRITICAL + 1)  # a failure is reported in one message, without Dask's tracebacks
            client = _connect(Client, str(address))
            stack.callback(_disconnect, client)
            stack.callback(cluster_in_use.reset, cluster_in_use.set(_DaskCluster(client, str(address))))
        yield


def _connect(client_class: Any, address: str) -> Any:
    class ExplicitlyClosedClient(client_class):
        def __del__(self) -> None:
            """Dask would close a failed client here, which deadlocks if the next client is just starting."""

    is_file = Path(address).is_file()
    try:
        if not (is_file or ":" in address):
            raise ValueError("it is neither HOST:PORT nor a scheduler file")
        location = {"scheduler_file" if is_file else "address": address}
        options = {"timeout": _SECONDS_TO_CONNECT, "set_as_default": False, "name": "cutwise"}
        return _answer_within(2 * _SECONDS_TO_CONNECT, lambda: ExplicitlyClosedClient(**location, **options))
    except Exception as failure:
        raise CutwiseError(
            f"--cluster '{address[:80]}': no Dask scheduler answers there ({str(failure)[:120]}). "
            "Start `dask scheduler`, and give the address that it prints."
        ) from None


def _disconnect(client: Any) -> None:
    with suppress(Exception):  # a lost scheduler must not hide the result, or the message that says it was lost
        _answer_within(2 * _SECONDS_TO_CONNECT, client.close)


def _answer_within(seconds: float, request: Callable[[], Result]) -> Result:
    """The result of a request to Dask, which itself waits for ever on a connection that is open but silent."""
    answer = Future[Result]()

    def ask() -> None:
        try:
            answer.set_result(request())
        except BaseException as failure:
            answer.set_exception(failure)

    threading.Thread(target=ask, daemon=True).start()  # a pool's thread would keep the program from ending
    if not wait([answer], seconds).done:
        raise TimeoutError(f"it was silent for {seconds:g} s")
    return answer.result()


class _DaskCluster:
    """Hands out tasks a few at a time, and turns Dask's failures into messages that give the fix."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._source = client, f"--cluster '{address}'"
        self._threads, self._counted_at, self._had_workers_at = 0, -float("inf"), time.monotonic()
        with self._explaining_failures():
            _answer_within(_SECONDS_TO_ANSWER, lambda: client.register_plugin(_wanted_tasks_plugin()))

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], receive: Receiver[Result], limit: int | None
    ) -> list[Result]:
        """As on threads, no more items start after a failure, and the error of the first failed item is raised."""
        send, finished = self._sender(function), SimpleQueue[Any]()
        running: dict[Any, int] = {}
        replies: dict[int, _Reply] = {}
        wanted, sent, self._had_workers_at = len(items), 0, time.monotonic()
        try:
            while running or sent < wanted:
                with self._explaining_failures():
                    room = _TASKS_PER_THREAD * self._count_threads()
                    while sent < wanted and len(running) < min(room, limit or room):
                        future = send(items[sent])
                        running[future], sent = sent, sent + 1
                        future.add_done_callback(finished.put)
                    try:
                        future = finished.get(timeout=_SECONDS_BETWEEN_COUNTS)
                    except Empty:
                        continue
                    index = running.pop(future)
                    replies[index] = pickle.loads(future.result(timeout=_SECONDS_TO_ANSWER))
                if replies[index].failure:
                    wanted = 0
                else:
                    receive(index, replies[index].result)
        finally:
            for future in running:
                with suppress(Exception):
                    future.release()
        for _, reply in sorted(replies.items()):
            for message in reply.warnings:
                warn(message)
            if reply.failure:
                raise reply.failure
        return [replies[index].result for index in range(len(items))]

    def _sender(self, function: Callable[[Item], Result]) -> Callable[[Item], Any]:
        """A function that submits one item. Each task is self-contained, so any worker can take over from another."""
        import cloudpickle

        # This function is pickled by value and its arguments are bytes, so the scheduler does not need cutwise.
        def cutwise(entry: bytes, *parts: object) -> bytes:
            import pickle

            return pickle.loads(entry)(*parts)

        try:
            shared = pickle.dumps(_reply_to), code_digest(), cloudpickle.dumps(function)
        except (TypeError, pickle.PicklingError) as failure:
            raise CutwiseError(
                f"{self._source}: the work cannot be sent there ({failure}). Remove any open file or lock from it."
            ) from None
        return lambda item: self._client.submit(cutwise, *shared, cloudpickle.dumps(item), pure=False)

    def _count_threads(self) -> int:
        if time.monotonic() - self._counted_at >= _SECONDS_BETWEEN_COUNTS:
            if self._client.status != "running":
                raise OSError("the connection is closed")
            threads = _answer_within(_SECONDS_TO_ANSWER, self._client.nthreads)
            self._threads, self._counted_at = sum(threads.values()), time.monotonic()
        if self._threads:
            self._had_workers_at = time.monotonic()
        elif time.monotonic() - self._had_workers_at < _SECONDS_WITHOUT_WORKERS:
            progress.note("Waiting for a worker to join the cluster.")
        else:
            raise CutwiseError(
                f"{self._source}: there was no worker for {_SECONDS_WITHOUT_WORKERS} s. Start one with `dask worker`."
            )
        return self._threads

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except CutwiseError:
            raise
        except KilledWorker:
            raise CutwiseError(
                f"{self._source}: every worker that ran one of the tasks died. Check their logs and memory limits."
            ) from None
        except ImportError as failure:
            raise CutwiseError(
                f"{self._source}: a worker lacks a library ({failure}). Install the same cutwise on every worker."
            ) from None
        except Exception as failure:  # Dask has no single exception for a lost connection
            raise CutwiseError(
                f"{self._source}: the scheduler was lost ({failure!r:.120}). Restart it and repeat the command."
            ) from None


def _wanted_tasks_plugin() -> Any:
    """A worker plugin that knows which running tasks a client still waits for."""
    from distributed import WorkerPlugin

    # A local class is pickled by value, so a worker without cutwise can still start.
    class WantedTasks(WorkerPlugin):
        name = _PLUGIN_NAME
        idempotent = True  # a second client must not replace it while tasks are running

        def setup(self, worker: Any) -> None:
            self.keys: set[Any] = set()

        def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
            # A cancelled task that is wanted again keeps running, and is reported as "waiting".
            if finish in ("waiting", "executing", "long-running"):
                self.keys.add(key)
            else:
                self.keys.discard(key)

    return WantedTasks()


@dataclass(frozen=True)
class _Reply:
    """What a worker sends back for one task."""

    result: Any
    warnings: list[str]
    failure: Exception | None = None


def _reply_to(digest: str, function: bytes, item: bytes) -> bytes:
    """Run one task on a worker, and return its pickled `_Reply`."""
    import cloudpickle

    with collecting_warnings() as warnings, single_threaded_blas():
        try:
            reply = _Reply(copy_context().run(_run_task, digest, function, item), warnings)
        except Exception as failure:
            reply = _Reply(None, warnings, failure)
    return cloudpickle.dumps(reply)


def _run_task(digest: str, function: bytes, item: bytes) -> Any:
    from distributed import get_worker

    worker, here = get_worker(), f"The cluster's worker on {socket.gethostname()}"
    if digest != code_digest():
        raise CutwiseError(f"{here} runs another version of cutwise. Install this version there and restart it.")
    try:
        work = pickle.loads(function)
    except ImportError as failure:
        raise CutwiseError(f"{here} cannot import a module that the work needs ({failure}). Install it.") from None
    key, wanted = worker.get_current_task(), worker.plugins[_PLUGIN_NAME].keys
    cancellation_check.set(lambda: key not in wanted)
    is_cluster_task.set(True)
    return work(pickle.loads(item))
