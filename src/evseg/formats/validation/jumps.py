"""Where a recording's clock resets, leaps ahead, or stays silent for too long."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events

MAX_DISORDER_US = 10_000
"""An event this much earlier than one before it is sorted into place. Any more is a clock reset."""
MAX_PAUSE_US = 3 * 3600 * 10**6
MAX_JUMPS = 10_000
MAX_EMPTY_WINDOWS = 1_000_000


def continues(t: np.ndarray, latest: int) -> bool:
    """Whether the times follow `latest` in order, with no leap."""
    return bool(latest <= t[0] and int(t[-1]) - latest <= MAX_PAUSE_US and not (t[1:] < t[:-1]).any())


def steady_events(t: np.ndarray, latest: int) -> int:
    """How many events come before the clock jumps. Growing steps keep a crowd of jumps cheap."""
    start = 0
    while start < len(t):
        times = t[start : 4 * start + 1024]
        if continues(times, latest):
            latest = int(times[-1])
        else:
            before = np.maximum.accumulate(np.concatenate([[latest], times]))
            steps = times.astype(float) - before[:-1]
            if (jumps := (steps < -MAX_DISORDER_US) | (steps > MAX_PAUSE_US)).any():
                return start + int(jumps.argmax())
            latest = int(before[-1])
        start += len(times)
    return start


def split_at_jumps(path: Path, chunks: Iterable[Events]) -> Iterator[tuple[int, Events]]:
    """The chunks, cut wherever the clock resets or leaps ahead, each with the number of jumps before it."""
    jumps, latest = 0, None
    for chunk in chunks:
        while len(chunk):
            count = steady_events(chunk.t, int(chunk.t[0]) if latest is None else latest)
            if count:
                yield jumps, chunk[:count]
            if count == len(chunk):
                latest = int(chunk.t.max()) if latest is None else max(latest, int(chunk.t.max()))
                break
            jumps, latest, chunk = jumps + 1, None, chunk[count:]
            if jumps > MAX_JUMPS:
                raise InputError(
                    f"{path}: its clock jumps more than {MAX_JUMPS:,} times, so it is damaged or out of "
                    "order. Sort its events by time, or check --columns and --time-unit."
                )


def without_endless_gaps(path: Path, chunks: Iterable[Events], window_us: int) -> Iterator[Events]:
    """The chunks, unless one gap between events would be cut into a million windows."""
    longest, latest = MAX_EMPTY_WINDOWS * window_us, None
    for chunk in filter(len, chunks):
        latest = int(chunk.t[0]) if latest is None else latest
        if int(chunk.t[-1]) - latest > longest and (gaps := np.diff(chunk.t, prepend=latest)).max() > longest:
            end = chunk.t[gaps.argmax()]
            raise InputError(
                f"{path} has no events from {end - gaps.max()} to {end} µs, which makes "
                f"{gaps.max() // window_us:,} empty windows. Choose a longer window, or keep one side of the "
                "gap with `evseg convert --start` or `--end`."
            )
        latest = int(chunk.t[-1])
        yield chunk
