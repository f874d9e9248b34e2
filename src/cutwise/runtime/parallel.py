"""Threads for work that releases the GIL. Neither results nor errors depend on their number."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

from cutwise.errors import CutwiseError
from cutwise.runtime import progress

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_jobs(jobs: int | None) -> int:
    """A number of threads, by scikit-learn's rule: -1 is every core, and None is one."""
    if jobs == 0:
        raise CutwiseError("The number of jobs cannot be 0. Give a number of cores, or -1 for all.")
    if jobs is None or jobs > 0:
        return jobs or 1
    from joblib import cpu_count

    return max(1, cpu_count() + 1 + jobs)


def one_thread_each() -> AbstractContextManager[object]:
    """Keep linear algebra on its caller's thread: `jobs` then bounds the cores used, and rounding stays the same."""
    import scipy.linalg  # noqa: F401  # it has a library of its own, which must be loaded to be limited
    from threadpoolctl import threadpool_limits

    limits: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limits


class Workers:
    """A pool whose threads, the caller's among them, each take the next item when free."""

    def __init__(self, jobs: int | None) -> None:
        self.count = count_jobs(jobs)
        self._pool = ThreadPoolExecutor(self.count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._pool.shutdown(wait=failure is None, cancel_futures=True)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        waiting = deque(enumerate(items))
        results: list[Any] = [None] * len(items)
        failures: dict[int, Exception] = {}

        def work() -> None:
            while not failures:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                try:
                    results[index] = function(item)
                except Exception as failure:
                    failures[index] = failure

        helpers = [self._pool.submit(work) for _ in range(min(self.count, len(items)) - 1)]
        try:
            work()
        finally:
            waiting.clear()  # after Ctrl-C, the others start nothing more
        for helper in helpers:
            helper.result()
        if failures:
            raise failures[min(failures)]
        return results


def read_ahead(items: Iterator[Item], depth: int) -> Generator[Item, None, None]:
    """The same items, up to `depth` of them being made on another thread while one is used."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


def map_with_progress(
    label: str, function: Callable[[Item], Result], items: Sequence[Item], *, jobs: int | None
) -> list[Result]:
    advance = progress.stage(label, len(items))

    def step(item: Item) -> Result:
        result = function(item)
        advance()
        return result

    with Workers(jobs) as workers:
        return workers.map(step, items)
