"""Work in other threads, in order and in bounded memory. Decoders and kernels release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import repeat
from os import cpu_count
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
WORKERS = min(cpu_count() or 1, 8)
_DEPTH = 3


def ordered_map(
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int = WORKERS + 1
) -> Iterator[Result]:
    """Like `pool.map`, but at most `ahead` items ahead of the caller, so that memory stays flat."""
    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(pool.submit(work, item))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """`items`, which must not be None, fetched by another thread a few steps early."""
    source = (item for item in items)
    with ThreadPoolExecutor(1) as reader:
        try:
            fetched = ordered_map(reader, lambda _: next(source, None), repeat(None), _DEPTH)
            while (item := next(fetched)) is not None:
                yield item
        finally:
            with suppress(RuntimeError):  # the interpreter is already shutting down
                reader.submit(source.close)  # an SQLite file must be closed by the thread that opened it


@contextmanager
def write_behind(write: Callable[[Item], None]) -> Iterator[Callable[[Item], None]]:
    """Yields a `write` that runs in another thread. Its errors surface in a later call, or on leaving."""
    behind: deque[Future[None]] = deque()

    def submit(item: Item) -> None:
        if len(behind) == _DEPTH:
            behind.popleft().result()
        behind.append(writer.submit(write, item))

    with ThreadPoolExecutor(1) as writer:
        yield submit
        for unfinished in behind:
            unfinished.result()
