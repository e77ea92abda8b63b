"""Lazily read events: streams that play from their start, and tables that can be entered anywhere."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from evseg.core.events import Events

CHUNK_EVENTS = 1 << 18


class EventStream(ABC):
    """Events in time order and inside the sensor. It can be read any number of times, and pickled."""

    @abstractmethod
    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        """Non-empty chunks of bounded size that hold the events with start <= t < end."""

    def between(self, start: int | None = None, end: int | None = None) -> Events:
        return Events.concatenate(list(self.chunks(start, end)))

    def table(self) -> EventTable:
        """These events with random access. A stream that has none is read into memory."""
        return MemoryTable(self.between())

    def mapped(self, change: Callable[[Events], Events]) -> EventStream:
        """These events, changed as they are read. `change` must keep their number and their times."""
        return SequentialStream(partial(_mapped_chunks, self, change))


def _mapped_chunks(stream: EventStream, change: Callable[[Events], Events]) -> Iterator[Events]:
    return map(change, stream.chunks())


@dataclass(frozen=True)
class SequentialStream(EventStream):
    """A stream that `decode` plays from its start, as a camera's own file must be."""

    decode: Callable[[], Iterator[Events]]

    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        for chunk in self.decode():
            if len(inside := chunk.between(start, end)):
                yield inside
            if end is not None and len(chunk) and chunk.t[-1] >= end:
                return


class EventTable(EventStream):
    """A stream with random access by time and by position."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def rows(self, first: int, last: int) -> Events:
        """The events at positions first <= i < last."""

    @abstractmethod
    def index(self, time: int) -> int:
        """The position of the first event with t >= time."""

    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        first, last = self._positions(start, end)
        for position in range(first, last, CHUNK_EVENTS):
            yield self.rows(position, min(position + CHUNK_EVENTS, last))

    def between(self, start: int | None = None, end: int | None = None) -> Events:
        return self.rows(*self._positions(start, end))

    def table(self) -> EventTable:
        return self

    def mapped(self, change: Callable[[Events], Events]) -> EventTable:
        return _MappedTable(self, change)

    def span(self) -> tuple[int, int]:
        """The times of the first and the last event."""
        return int(self.rows(0, 1).t[0]), int(self.rows(len(self) - 1, len(self)).t[0])

    def _positions(self, start: int | None, end: int | None) -> tuple[int, int]:
        first = 0 if start is None else self.index(start)
        return first, max(first, len(self) if end is None else self.index(end))


@dataclass(frozen=True)
class MemoryTable(EventTable):
    events: Events

    def __len__(self) -> int:
        return len(self.events)

    def rows(self, first: int, last: int) -> Events:
        return self.events[first:last]

    def index(self, time: int) -> int:
        return int(np.searchsorted(self.events.t, time))


@dataclass(frozen=True)
class _MappedTable(EventTable):
    source: EventTable
    change: Callable[[Events], Events]

    def __len__(self) -> int:
        return len(self.source)

    def rows(self, first: int, last: int) -> Events:
        return self.change(self.source.rows(first, last))

    def index(self, time: int) -> int:
        return self.source.index(time)
