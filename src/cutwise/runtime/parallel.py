"""Threads for work that releases the GIL. Neither results nor errors depend on their number."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, Self, TypeVar

from cutwise.errors import CutwiseError

Item = TypeVar("Item")
Result = TypeVar("Result")
is_one_of_many = ContextVar("is_one_of_many", default=False)  # as a task on a cluster is, which has one core


def count_jobs(jobs: int | None) -> int:
    """A number of threads, by scikit-learn's rule: -1 is every core, and None is one."""
    if jobs == 0:
        raise CutwiseError("The number of jobs cannot be 0. Give a number of cores, or -1 for all.")
    if is_one_of_many.get():
        return 1
    if jobs is None or jobs > 0:
        return jobs or 1
    from joblib import cpu_count

    return max(1, cpu_count() + 1 + jobs)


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
