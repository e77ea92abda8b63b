"""The one stage between every decoder and its users: events leave it in time order and inside the sensor."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.streams import CHUNK_EVENTS, EventStream, EventTable, SequentialStream
from evseg.formats.source import StrayRules, no_events
from evseg.formats.tables.columns import NO_POLARITY, ColumnTable
from evseg.formats.validation.jumps import MAX_DISORDER_US, continues, steady_events
from evseg.formats.validation.outliers import CONTEXT, OutlierFilter

_END_EVENTS = 1024
_BUFFER_EVENTS = 1 << 22


@dataclass(frozen=True)
class Checks:
    path: Path
    width: int
    height: int
    strays: StrayRules
    length: int = 0
    """The recording's number of events, if it is known beforehand."""

    def __call__(
        self, chunks: Iterable[Events], position: int = 0, start: int | None = None, end: int | None = None
    ) -> Iterator[Events]:
        """The events with start <= t < end. `position` is that of the first chunk in the file."""
        outliers = OutlierFilter(self.width, self.height, self.strays, self.length)
        yield from SequentialStream(lambda: self._sorted(outliers(chunks, position), position)).chunks(
            start, end
        )
        outliers.warn(self.path)

    def _sorted(self, chunks: Iterable[tuple[Events, bool]], position: int) -> Iterator[Events]:
        """Sorted chunks, up to the first fault. The newest wait, as later events may go before them."""
        buffered: list[Events] = []
        latest = released = None
        for chunk, clean in chunks:
            latest = int(chunk.t[0]) if latest is None else latest
            valid = len(chunk) if clean else self._events_inside(chunk)
            if valid == len(chunk) and continues(chunk.t[[0, -1]] if clean else chunk.t, latest):
                buffered.append(chunk)
            elif valid := min(valid, steady_events(chunk.t, latest)):
                buffered = _merge(buffered, chunk[:valid], released)
            latest = int(buffered[-1].t[-1]) if buffered else latest
            if valid < len(chunk):
                if chunk.t[valid] < latest - MAX_DISORDER_US:
                    # The newest may be outliers, and nobody should wait through the empty time before them.
                    buffered = [part.between(None, latest - MAX_DISORDER_US) for part in buffered]
                yield from filter(len, buffered)
                raise self._fault(position + valid, chunk[valid:], latest)
            position += len(chunk)
            while buffered and (
                buffered[0].t[-1] <= latest - MAX_DISORDER_US or sum(map(len, buffered)) > _BUFFER_EVENTS
            ):
                released = int(buffered[0].t[-1])
                yield buffered.pop(0)
        yield from buffered

    def _events_inside(self, chunk: Events) -> int:
        """How many events come before the first one outside the sensor."""
        return int(np.argmax(np.append((chunk.x >= self.width) | (chunk.y >= self.height), True)))

    def _fault(self, position: int, rest: Events, latest: int) -> InputError:
        x, y, t = rest.x[0], rest.y[0], rest.t[0]
        if x == NO_POLARITY:
            return InputError(
                f"{self.path}: the polarity of event {position + 1:,} is not 0, 1 or -1, nor is that of too "
                "many others to drop. Correct the file, or give the order of its columns with --columns."
            )
        if x >= self.width or y >= self.height:
            x, y = x.astype(np.int16), y.astype(np.int16)  # Readers let negative coordinates wrap.
            return InputError(
                f"{self.path}: event {position + 1:,} (x={x}, y={y}, t={t} µs) is outside the "
                f"{self.width}×{self.height} sensor, as are too many others to drop. If the file states no "
                "size, give the true one with --size. Otherwise remove those events, or keep what comes "
                "before them with `evseg convert --end SECONDS`."
            )
        jump = "goes back" if t < latest else "leaps ahead"
        return InputError(
            f"{self.path}: at event {position + 1:,} the clock {jump}, from {latest} to {t} µs: a reset, or "
            "too many stray times to drop. `evseg info` lists the parts between such jumps, and "
            "`evseg convert --part N` keeps one."
        )


def _merge(buffered: list[Events], chunk: Events, released: int | None) -> list[Events]:
    if released is not None and chunk.t.min() < released:
        # Later than millions of events, which memory could not hold back.
        chunk = replace(chunk, t=np.maximum(chunk.t, released))
    earliest = int(chunk.t.min())
    settled = [part.between(None, earliest) for part in buffered]
    mixed = Events.concatenate([*(part.between(earliest, None) for part in buffered), chunk])
    return [*filter(len, settled), mixed[np.argsort(mixed.t, kind="stable")]]


@dataclass(frozen=True)
class CheckedTable(EventTable):
    """A table whose file may be slightly out of order, or worse."""

    unchecked: EventTable
    checks: Checks

    def __len__(self) -> int:
        return len(self.unchecked)

    def index(self, time: int) -> int:
        return self._searchable.index(time)

    def rows(self, first: int, last: int) -> Events:
        events = self.unchecked.rows(first, last)
        return Events.concatenate([events[:0], *self.checks([events], first)])

    def span(self) -> tuple[int, int]:
        """A clock that ends before it starts is reported, and not returned."""
        first = self.rows(0, _END_EVENTS).t[0]
        last = self.rows(max(0, len(self) - _END_EVENTS), len(self)).t[-1]
        if last < first:
            deque(self.chunks(), maxlen=0)
        return int(first), int(last)

    def between(self, start: int | None = None, end: int | None = None) -> Events:
        first, last = self._around(start, end)
        events = self.unchecked.rows(first, last)
        return Events.concatenate([events[:0], *self.checks([events], first, start, end)])

    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        first, last = self._around(start, end)
        starts = range(first, last, CHUNK_EVENTS)
        pieces = (self.unchecked.rows(row, min(row + CHUNK_EVENTS, last)) for row in starts)
        return self.checks(pieces, first, start, end)

    @cached_property
    def _searchable(self) -> EventTable:
        """A search could end on either side of a reset, so any sign of one has the whole table checked."""
        if isinstance(self.unchecked, ColumnTable):
            t = self.unchecked.sample_times()
            if (t < np.maximum.accumulate(t) - MAX_DISORDER_US).any():
                deque(self.chunks(), maxlen=0)
        return self.unchecked

    def _around(self, start: int | None, end: int | None) -> tuple[int, int]:
        """Rows that hold every event of that time, with enough beside them to tell outliers by."""
        first, last = self._positions(
            None if start is None else start - MAX_DISORDER_US, None if end is None else end + MAX_DISORDER_US
        )
        return max(0, first - 2 * CONTEXT), min(len(self), last + 2 * CONTEXT)


@dataclass(frozen=True)
class CheckedStream(EventStream):
    unchecked: EventStream
    checks: Checks

    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        chunks = filter(len, self.unchecked.chunks())
        if (first := next(chunks, None)) is None:
            raise no_events(self.checks.path)
        yield from self.checks(chain([first], chunks), 0, start, end)

    def between(self, start: int | None = None, end: int | None = None) -> Events:
        if start is None and end is None and len(events := self.unchecked.between()):
            return Events.concatenate(list(self.checks([events])))
        return super().between(start, end)


def checked(events: EventStream, path: Path, width: int, height: int, strays: StrayRules) -> EventStream:
    if not isinstance(events, EventTable):
        return CheckedStream(events, Checks(path, width, height, strays))
    if not len(events):
        raise no_events(path)
    return CheckedTable(events, Checks(path, width, height, strays, len(events)))
