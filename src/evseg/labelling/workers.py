"""The threads that label. Decoding and the kernels release the GIL, so they run side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from os import cpu_count
from typing import TypeVar

WORKERS = min(cpu_count() or 1, 8)

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(pool: Executor, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `pool.map`, but only a few items ahead, so that memory stays flat."""
    working: deque[Future[Result]] = deque()
    for item in items:
        working.append(pool.submit(work, item))
        if len(working) > WORKERS + 1:
            yield working.popleft().result()
    while working:
        yield working.popleft().result()
