"""Independent pieces of work, on this machine's threads or on the cluster in use."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Protocol

from cutwise.runtime import progress
from cutwise.runtime.parallel import Item, Result, Workers

Receiver = Callable[[int, Result], None]  # gets each item's place and result as it finishes, always on this machine


class Elsewhere(Protocol):
    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], receive: Receiver[Result], most: int | None
    ) -> list[Result]: ...


cluster_in_use: ContextVar[Elsewhere | None] = ContextVar("cluster_in_use", default=None)


def spread(label: str, function: Callable[[Item], Result], items: Sequence[Item], *, jobs: int | None) -> list[Result]:
    """Each item's result, in order. On a cluster, `function` works on a copy of all that it refers to."""
    advance = progress.stage(label, len(items))
    return spread_each(function, items, lambda *_: advance(), jobs=jobs)


def spread_each(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    receive: Receiver[Result],
    *,
    jobs: int | None,
    most_on_cluster: int | None = None,
) -> list[Result]:
    if cluster := cluster_in_use.get():
        return cluster.map(function, items, receive, most_on_cluster)

    def step(place: int) -> Result:
        result = function(items[place])
        receive(place, result)
        return result

    with Workers(1 if len(items) == 1 and jobs else jobs) as workers:
        return workers.map(step, range(len(items)))
