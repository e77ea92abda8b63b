"""Where a job's time goes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import get_ident
from time import perf_counter
from typing import TypeVar

Item = TypeVar("Item")


class Stopwatch:
    """Seconds spent in each named stage, less the stages inside it. Stages in different threads overlap."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._counted: dict[int, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        thread = get_ident()
        began = perf_counter() - self._counted[thread]
        yield
        own = perf_counter() - self._counted[thread] - began
        self.seconds[name] += own
        self._counted[thread] += own

    def timed(self, name: str, items: Iterable[Item]) -> Iterator[Item]:
        """`items`, which must not be None, with the time taken to produce them counted as a stage."""
        source = iter(items)
        while True:
            with self.stage(name):
                item = next(source, None)
            if item is None:
                return
            yield item
