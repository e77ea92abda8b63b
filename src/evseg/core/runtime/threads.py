"""Reading and writing beside a job's main work, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

Item = TypeVar("Item")
_DEPTH = 3


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """`items`, which must not be None, fetched by another thread a few steps early."""
    source = (item for item in items)
    with ThreadPoolExecutor(1) as reader:
        try:
            ahead = deque(reader.submit(next, source, None) for _ in range(_DEPTH))
            while (item := ahead.popleft().result()) is not None:
                ahead.append(reader.submit(next, source, None))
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
