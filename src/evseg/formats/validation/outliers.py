"""Dropping the lone events that real sensors give outside their pixels, or far from the others in time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from evseg.core.errors import warn
from evseg.core.events import Events
from evseg.formats.source import StrayRules
from evseg.formats.tables.columns import NO_POLARITY
from evseg.formats.validation.jumps import MAX_DISORDER_US, MAX_PAUSE_US, continues

MAX_RUN = 10
"""More events than this in a row are a jump of the clock."""
CONTEXT = 2 * (MAX_RUN + 1)
"""This many events around a jump show which side of it is wrong."""
_EVENTS_PER_OUTLIER = 1000
_LONE_US, _LONE_RATIO = 5_000_000, 100
"""A lone end is this far off, and this multiple of its neighbours' span."""


def most_outliers(events: int) -> int:
    """Any more of one kind mean a wrong size, a wrong reading or a damaged file."""
    return max(events // _EVENTS_PER_OUTLIER, min(MAX_RUN, events // 3))


def most_outside(events: int, strays: StrayRules) -> int:
    """Undistorting a wide lens moves up to about a third of the events off the sensor."""
    return events // 3 if strays.undistorted else most_outliers(events)


@dataclass
class OutlierFilter:
    """One pass over a recording. Outliers that are too many stay in, for the checks to stop at."""

    width: int
    height: int
    strays: StrayRules
    length: int = 0
    """The recording's number of events, if it is known beforehand."""
    outside: int = 0
    mistimed: int = 0
    no_polarity: int = 0

    def __call__(self, chunks: Iterable[Events], position: int = 0) -> Iterator[tuple[Events, bool]]:
        """Each chunk, and whether it is known to be sorted and inside the sensor, which saves a check.

        `position` is that of the first chunk in the file.
        """
        stated, chunks = self.length, filter(len, chunks)
        first = Events.empty()
        while len(first) < CONTEXT and (chunk := next(chunks, None)) is not None:
            first = Events.concatenate([first, chunk])
        lone = 0 if position else self._lone_run(first.t)
        pending, pending_clean, seen, at_start = Events.empty(), True, lone, True
        for chunk in filter(len, chain([first[lone:]], chunks)):
            self.length = max(self.length, seen := seen + len(chunk))
            chunk, inside = self._without_outside(chunk)
            if not len(chunk):
                continue
            clean = inside and continues(chunk.t, int(pending.t[-1] if len(pending) else chunk.t[0]))
            if clean and pending_clean and (len(chunk) >= CONTEXT or not len(pending)):
                ready, pending, ready_clean = pending, chunk, True
            else:
                joined = self._without_mistimed(Events.concatenate([pending, chunk]), at_start, at_end=False)
                ready, pending, ready_clean = joined[:-CONTEXT], joined[-CONTEXT:], False
                pending_clean = self._is_inside(pending) and continues(pending.t, int(pending.t[0]))
            if len(ready):
                at_start = False
                yield ready, ready_clean
        if len(pending):
            last = pending if pending_clean else self._without_mistimed(pending, at_start, at_end=True)
            lone = 0 if position + seen < stated else self._lone_run(-last.t[: -CONTEXT - 1 : -1])
            yield last[: len(last) - lone], pending_clean

    def warn(self, path: Path) -> None:
        for count, kind in [
            (self.outside, f"outside the {self.width}×{self.height} sensor"),
            (self.mistimed, "far from the others in time"),
            (self.no_polarity, "whose polarity is not 0, 1 or -1"),
        ]:
            if count:
                events = "1 stray event" if count == 1 else f"{count:,} stray events"
                warn(f"{path}: dropped {events} {kind}.")

    def _is_inside(self, events: Events) -> bool:
        return int(events.x.max()) < self.width and int(events.y.max()) < self.height

    def _without_outside(self, chunk: Events) -> tuple[Events, bool]:
        if self._is_inside(chunk):
            return chunk, True
        outside = (chunk.x >= self.width) | (chunk.y >= self.height)
        no_polarity = self.no_polarity + int(np.count_nonzero(chunk.x == NO_POLARITY))
        count = self.outside + int(np.count_nonzero(outside & (chunk.x != NO_POLARITY)))
        if count > most_outside(self.length, self.strays) or no_polarity > most_outliers(self.length):
            return chunk, False
        self.outside, self.no_polarity = count, no_polarity
        return chunk[~outside], True

    def _lone_run(self, t: np.ndarray) -> int:
        """How many of the first times stand alone, long before a busy stretch. They count as dropped."""
        if self.strays.keeps_ends or len(t) < CONTEXT:
            return 0
        times = t[:CONTEXT].astype(float)
        for run in range(MAX_RUN, 0, -1):
            if times[run:].min() - times[:run].max() > max(_LONE_US, _LONE_RATIO * np.ptp(times[run:])):
                self.mistimed += run
                return run
        return 0

    def _without_mistimed(self, events: Events, at_start: bool, at_end: bool) -> Events:
        """At each jump, drops the shorter of the runs after and before it whose removal closes the jump."""
        t = events.t.astype(float)
        jumps = np.flatnonzero(~_follows(t[:-1], t[1:])) + 1
        allowed = most_outliers(self.length) - self.mistimed
        if not 0 < len(jumps) <= 2 * allowed:
            return events
        keep = np.ones(len(t), bool)
        for jump in jumps[at_end | (jumps + MAX_RUN < len(t))]:
            before = np.arange(jump - 1, max(0, jump - CONTEXT) - 1, -1)
            before = before[keep[before]][: MAX_RUN + 1]
            after = np.arange(jump, min(jump + MAX_RUN + 1, len(t)))
            if keep[jump] and len(before):
                runs = [
                    *_run(after, _follows(t[before[0]], t[after]), at_end),
                    *_run(before, _follows(t[before], t[jump]), at_start and jump <= MAX_RUN),
                ]
                if runs:
                    keep[min(runs, key=lambda run: run[0])[1]] = False
        if not 0 < (count := int((~keep).sum())) <= allowed:
            return events
        self.mistimed += count
        return events[keep]


def _follows(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    return (later - earlier >= -MAX_DISORDER_US) & (later - earlier <= MAX_PAUSE_US)


def _run(rows: np.ndarray, closes: np.ndarray, at_edge: bool) -> Iterator[tuple[float, np.ndarray]]:
    """The rows before the first that closes a jump, with their cost. One up to the file's edge loses ties."""
    if closes.any():
        yield int(closes.argmax()), rows[: closes.argmax()]
    elif at_edge and len(rows) <= MAX_RUN:
        yield len(rows) + 0.5, rows
