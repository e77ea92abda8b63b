"""Work in other threads, in order and in bounded memory. Decoders and kernels release the GIL."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_DEPTH, _MOST_WORKERS = 3, 8
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # of cgroups 2, and 1


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Those that affinity and a container's quota allow. joblib knows too, but takes 50 ms to import."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # With no limit, the quota is "max" or -1.
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


WORKERS = min(usable_cores(), _MOST_WORKERS)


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
