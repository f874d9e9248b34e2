"""Independent pieces of work, run on this machine's threads or on the cluster in use.

Threads help only where the work releases the GIL. Neither results nor errors depend on the number of threads.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, Protocol, Self, TypeVar

from cutwise.errors import CutwiseError
from cutwise.runtime import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
Receiver = Callable[[int, Result], None]  # gets each item's index and result as it finishes, always on this machine


class Cluster(Protocol):
    """Other machines that can run a function on each of many items, at most `limit` of them at once."""

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], receive: Receiver[Result], limit: int | None
    ) -> list[Result]: ...


cluster_in_use: ContextVar[Cluster | None] = ContextVar("cluster_in_use", default=None)
is_cluster_task = ContextVar("is_cluster_task", default=False)  # such a task has only one core

_blas_lock, _blas_limit = threading.Lock(), ExitStack()
_blas_users = 0  # the limit applies to the whole process, so the last user to leave lifts it


def parallel_map(
    label: str, function: Callable[[Item], Result], items: Sequence[Item], *, jobs: int | None
) -> list[Result]:
    """Each item's result, in order, with progress shown under `label`.

    On a cluster, `function` works on a copy of everything that it refers to, so it must change nothing else.
    """
    advance = progress.stage(label, len(items))
    return parallel_map_each(function, items, lambda *_: advance(), jobs=jobs)


def parallel_map_each(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    receive: Receiver[Result],
    *,
    jobs: int | None,
    most_on_cluster: int | None = None,
) -> list[Result]:
    """Like `parallel_map`, but `receive` gets each result once it is ready. After a failure, no later item starts."""
    if cluster := cluster_in_use.get():
        return cluster.map(function, items, receive, most_on_cluster)
    failed: list[int] = []

    def step(index: int) -> Any:
        if index > min(failed, default=index):
            return None
        try:
            result = function(items[index])
            receive(index, result)
        except BaseException:
            failed.append(index)
            raise
        return result

    with Workers(1 if len(items) == 1 and jobs else jobs) as workers:
        return workers.map(step, range(len(items)))


def count_jobs(jobs: int | None) -> int:
    """The number of threads, by scikit-learn's rule: -1 is every core, and None is one."""
    if jobs == 0:
        raise CutwiseError("The number of jobs cannot be 0. Give a number of cores, or -1 for all cores.")
    if is_cluster_task.get():
        return 1
    if jobs is None or jobs > 0:
        return jobs or 1
    from joblib import cpu_count

    return max(1, cpu_count() + 1 + jobs)


class Workers:
    """A `ThreadPoolExecutor` that runs a single job on the caller's thread, and does not wait after Ctrl-C."""

    def __init__(self, jobs: int | None) -> None:
        self.count = count_jobs(jobs)
        self._pool = ThreadPoolExecutor(self.count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown(wait=failure is None or issubclass(failure, Exception), cancel_futures=True)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Each item's result, in order. If several items fail, the error of the first is raised."""
        return list((self._pool.map if self.count > 1 else map)(function, items))

    def start(self, work: Callable[[], Result]) -> Future[Result]:
        """Start work that sees the caller's cluster. With a single job, it has finished when this returns."""
        if self.count > 1:
            return self._pool.submit(copy_context().run, work)
        finished = Future[Result]()
        finished.set_result(work())
        return finished


def read_ahead(items: Iterator[Item], depth: int) -> Generator[Item, None, None]:
    """Yield the same items, while another thread prepares up to `depth` of the next ones."""
    pool, context = ThreadPoolExecutor(1), copy_context()

    def following() -> Item | None:
        return context.run(lambda: next(items, None))

    try:
        coming = deque(pool.submit(following) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(following))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy has its own BLAS library, which must be loaded to be limited
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep linear algebra on the calling thread, so that `jobs` limits the cores used and rounding is repeatable."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_blas_libraries().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
