"""Where a job's time goes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TypeVar

Item = TypeVar("Item")


class Stopwatch:
    """Seconds spent in each named stage. Stages in different threads overlap."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = perf_counter()
        yield
        self.seconds[name] += perf_counter() - began

    def timed(self, name: str, items: Iterable[Item]) -> Iterator[Item]:
        """`items`, with the time taken to produce them counted as a stage."""
        began = perf_counter()
        for item in items:
            self.seconds[name] += perf_counter() - began
            yield item
            began = perf_counter()
