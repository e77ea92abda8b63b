"""The one stage between every decoder and its users: events leave it in time order and inside the sensor."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.streams import CHUNK_EVENTS, EventStream, EventTable

MAX_DISORDER_US = 10_000
"""An event this much earlier than one before it is sorted into place. Any more is a clock reset."""
MAX_PAUSE_US = 3 * 3600 * 10**6


def clock_jumps(t: np.ndarray, latest: int | None) -> Iterator[tuple[int, int]]:
    """Each position where the clock resets or leaps ahead, with the latest time before it."""
    position = 0
    while position < len(t):
        # Looking ahead in growing steps keeps a file full of jumps linear.
        times = t[position : position + max(64, position)]
        first = times[0] if latest is None else latest
        before = np.maximum.accumulate(np.concatenate([[first], times]))
        steps = times.astype(float) - before[:-1]
        jumps = np.flatnonzero((steps < -MAX_DISORDER_US) | (steps > MAX_PAUSE_US))
        if len(jumps):
            yield position + int(jumps[0]), int(before[jumps[0]])
        position, latest = (
            (position + int(jumps[0]), None) if len(jumps) else (position + len(times), before[-1])
        )


@dataclass(frozen=True)
class Checks:
    path: Path
    width: int
    height: int

    def __call__(self, chunks: Iterable[Events], position: int = 0) -> Iterator[Events]:
        """Sorted chunks. The newest events are held back, since later ones may belong before them."""
        held: list[Events] = []
        for chunk in filter(len, chunks):
            self._require_inside(chunk, position)
            latest = int(held[-1].t[-1]) if held else int(chunk.t[0])
            if _continues(chunk.t, latest):
                held.append(chunk)
            else:
                jump, before = next(clock_jumps(chunk.t, latest), (len(chunk), None))
                held = _merge(held, chunk[:jump])
                if before is not None:
                    yield from held
                    raise self._jump_error(position + jump, before, int(chunk.t[jump]))
            position += len(chunk)
            while held[0].t[-1] <= held[-1].t[-1] - MAX_DISORDER_US or len(held) > 64:
                yield held.pop(0)
        yield from held

    def _require_inside(self, chunk: Events, position: int) -> None:
        if chunk.x.max() >= self.width or chunk.y.max() >= self.height:
            stray = int(np.argmax((chunk.x >= self.width) | (chunk.y >= self.height)))
            raise InputError(
                f"{self.path}: event {position + stray + 1:,} (x={chunk.x[stray]}, y={chunk.y[stray]}, "
                f"t={chunk.t[stray]} µs) is outside the {self.width}×{self.height} sensor. "
                "If the sensor is larger, give its size with --size."
            )

    def _jump_error(self, position: int, before: int, after: int) -> InputError:
        cause = "goes back" if after < before else "leaps ahead"
        return InputError(
            f"{self.path}: at event {position + 1:,} the clock {cause}, from {before} to {after} µs: a reset "
            "or a stray timestamp. `evseg info` lists the parts between such jumps, and "
            "`evseg convert --part N` keeps one."
        )


def _continues(t: np.ndarray, latest: int) -> bool:
    return bool(latest <= t[0] and int(t[-1]) - latest <= MAX_PAUSE_US and not (t[1:] < t[:-1]).any())


def _merge(held: list[Events], chunk: Events) -> list[Events]:
    if not len(chunk):
        return held
    earliest = int(chunk.t.min())
    settled = [part.between(None, earliest) for part in held]
    mixed = Events.concatenate([*(part.between(earliest, None) for part in held), chunk])
    return [*filter(len, settled), mixed[np.argsort(mixed.t, kind="stable")]]


@dataclass(frozen=True)
class CheckedTable(EventTable):
    """A table whose file may be slightly out of order, or worse."""

    unchecked: EventTable
    checks: Checks

    def __len__(self) -> int:
        return len(self.unchecked)

    def index(self, time: int) -> int:
        return self.unchecked.index(time)

    def rows(self, first: int, last: int) -> Events:
        events = self.unchecked.rows(first, last)
        return Events.concatenate([events[:0], *self.checks([events], first)])

    def between(self, start: int | None = None, end: int | None = None) -> Events:
        return self.rows(*self._around(start, end)).between(start, end)

    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        first, last = self._around(start, end)
        starts = range(first, last, CHUNK_EVENTS)
        pieces = (self.unchecked.rows(row, min(row + CHUNK_EVENTS, last)) for row in starts)
        return filter(len, (chunk.between(start, end) for chunk in self.checks(pieces, first)))

    def _around(self, start: int | None, end: int | None) -> tuple[int, int]:
        return self._positions(
            None if start is None else start - MAX_DISORDER_US, None if end is None else end + MAX_DISORDER_US
        )


@dataclass(frozen=True)
class CheckedStream(EventStream):
    unchecked: EventStream
    checks: Checks

    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        for chunk in self.checks(self.unchecked.chunks()):
            if len(inside := chunk.between(start, end)):
                yield inside
            if end is not None and chunk.t[-1] >= end:
                return


def checked(events: EventStream, path: Path, width: int, height: int) -> EventStream:
    checks = Checks(path, width, height)
    return CheckedTable(events, checks) if isinstance(events, EventTable) else CheckedStream(events, checks)
