"""Cutting events into windows: forwards through a stream, or backwards from a label's time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.streams import EventTable


@dataclass(frozen=True)
class Window:
    """The events of the half-open interval [start, end), in µs.

    A count window runs from its first event to just after its last.
    """

    events: Events
    start: int
    end: int
    by_count: bool = False

    @classmethod
    def around(cls, events: Events, time_if_empty: int = 0) -> "Window":
        first, last = events.t[[0, -1]] if len(events) else (time_if_empty - 1, time_if_empty - 1)
        return cls(events, int(first), int(last) + 1, by_count=True)

    @classmethod
    def joined(cls, windows: Sequence["Window"]) -> "Window":
        """Consecutive windows as one."""
        events = Events.concatenate([window.events for window in windows])
        return replace(windows[-1], events=events, start=windows[0].start)

    def slice_stops(self, slices: int) -> np.ndarray:
        """For each of `slices` equal parts of the window, how many events come before its end."""
        ends = self.start - np.arange(1, slices + 1) * (self.start - self.end) // slices
        return np.searchsorted(self.events.t, ends)

    def slice_of_events(self, slices: int) -> np.ndarray:
        """For each event, which of `slices` equal parts of the window it falls in."""
        return (self.events.t - self.start) * slices // (self.end - self.start)


class WindowCutter:
    """Turns chunks into windows that start at the first event, however the chunks were cut.

    Of each run of empty windows, it gives at most the first `most_empty`.
    """

    def __init__(self, duration_us: int, count: int | None = None, most_empty: float = math.inf) -> None:
        if (duration_us if count is None else count) < 1:
            raise InputError("A window must be at least 1 µs or 1 event long.")
        self._duration, self._count, self._most_empty = duration_us, count, most_empty
        self.start: int | None = None
        """Of the open window, if windows go by time."""
        self._pending: list[Events] = []
        self._pending_events = self._empty_windows = 0

    def push(self, chunk: Events) -> Iterator[Window]:
        """The windows that this chunk completes, empty ones included."""
        if self.start is None and self._count is None and len(chunk):
            self.start = int(chunk.t[0])
        while len(chunk):
            yield from self.advance(int(chunk.t[0]))
            cut = self._room_in(chunk)
            self._pending.append(chunk[:cut])
            self._pending_events += cut
            chunk = chunk[cut:]
            if self._pending_events == self._count:
                yield self._close()

    def advance(self, t: int) -> Iterator[Window]:
        """The windows that end by `t`, given that no earlier events will come."""
        while self.start is not None and self.start + self._duration <= t:
            if self._pending_events or self._empty_windows < self._most_empty:
                yield self._close()
            else:
                self.start = t - (t - self.start) % self._duration

    def flush(self) -> Iterator[Window]:
        """The last, partial window."""
        if self._pending_events:
            yield self._close()

    def _room_in(self, chunk: Events) -> int:
        if self._count is not None:
            return min(len(chunk), self._count - self._pending_events)
        assert self.start is not None
        return int(np.searchsorted(chunk.t, self.start + self._duration))

    def _close(self) -> Window:
        events = Events.concatenate(self._pending)
        self._pending, self._pending_events = [events[:0]], 0  # An empty window has the same columns.
        self._empty_windows = 0 if len(events) else self._empty_windows + 1
        if self.start is None:
            return Window.around(events)
        self.start += self._duration
        return Window(events, self.start - self._duration, self.start)


def cut_windows(chunks: Iterable[Events], duration_us: int, count: int | None = None) -> Iterator[Window]:
    cutter = WindowCutter(duration_us, count)
    for chunk in chunks:
        yield from cutter.push(chunk)
    yield from cutter.flush()


def clip_before(
    table: EventTable, end: int, segments: int, duration_us: int, count: int | None = None
) -> list[Window]:
    """The `segments` consecutive windows that end at `end`, oldest first. Missing history is empty."""
    if count is None:
        starts = range(end - segments * duration_us, end, duration_us)
        events = table.between(starts[0], end)
        return [Window(events.between(t, t + duration_us), t, t + duration_us) for t in starts]
    last = table.index(end)
    events = table.rows(max(0, last - segments * count), last)
    stops = [max(0, len(events) - back * count) for back in reversed(range(segments))]
    return [Window.around(events[max(0, stop - count) : stop], end) for stop in stops]
