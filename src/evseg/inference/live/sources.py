"""Where live events come from, as packets that tie the camera's clock to this machine's."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.runtime.threads import read_ahead
from evseg.formats.open import open_recording
from evseg.formats.source import Hints
from evseg.formats.validation.jumps import steady_events
from evseg.inference.live.cameras import DRIVERS, open_camera
from evseg.inference.live.feed import camera_recording, own_copy

Chunks = Iterable[Events | np.ndarray | None]
Source = str | Path | Recording | Chunks | None

_REPLAY_STEP_US = 5_000
_PATIENCE_US = 50_000  # A driver's events may be this late, on top of the time that it takes to fill a chunk.
_LONGEST_GUESS_US = 600_000
"""A paused `ros2 bag play` resumes where it was, so a silence is trusted only this long, or one window."""
_CHUNKS_REMEMBERED = 50


class Packet(NamedTuple):
    """With these `events`, the stream is complete up to the time `until`, when `time.monotonic()` was `wall`.

    Times never fall. They are `shift` µs ahead of the camera's clock, if that was reset or a replay repeats.
    """

    events: Events
    until: int
    wall: float
    shift: int = 0


@contextmanager
def open_source(
    source: Source, repeat: bool, window_us: int = 0, **reading: Any
) -> Iterator[tuple[Recording, Iterator[Packet]]]:
    """A recording that describes the sensor, and its packets. Nothing is read until they are asked for."""
    make, _, serial = source.partition(":") if isinstance(source, str) else ("", "", "")
    if source is None or (make.lower() in DRIVERS and not Path(str(source)).is_file()):
        with open_camera(make.lower() or None, serial or None) as (size, chunks):
            yield camera_recording(size), _as_they_come(chunks, window_us)
    elif isinstance(source, str | Path | Recording):
        recording = source if isinstance(source, Recording) else open_recording(source, **reading)
        yield recording, _replayed(recording, repeat)
    elif (stated := Hints.parse(reading.get("size")).size) is not None:
        yield camera_recording(stated), _as_they_come(source, window_us)
    else:
        raise InputError("Chunks of events need their sensor's size: live(chunks, size=(width, height)).")


def _replayed(recording: Recording, repeat: bool) -> Iterator[Packet]:
    """A packet every few milliseconds. A reader that has fallen behind gets all that is due at once."""
    first, shift = None, 0
    while True:
        for chunk in read_ahead(filter(len, recording)):
            chunk = Events(chunk.x, chunk.y, chunk.t + shift, chunk.p)  # A camera gives no labels.
            if first is None:
                first, began, until = int(chunk.t[0]), time.monotonic(), int(chunk.t[0])
            last = int(chunk.t[-1])
            while len(chunk):
                elapsed = max(round((time.monotonic() - began) * 1e6), until - first + _REPLAY_STEP_US)
                until = min(first + elapsed - elapsed % _REPLAY_STEP_US, last)
                cut = int(np.searchsorted(chunk.t, until)) if until < last else len(chunk)
                wall = began + (until - first) / 1e6
                time.sleep(max(0.0, wall - time.monotonic()))
                yield Packet(chunk[:cut], until, wall, shift)
                chunk = chunk[cut:]
        if first is None or not repeat:
            return
        shift = until - first + _REPLAY_STEP_US


def _as_they_come(chunks: Chunks, window_us: int) -> Iterator[Packet]:
    """While no events come, this machine's clock stands in for the camera's, some way behind."""
    spans: deque[int] = deque(maxlen=_CHUNKS_REMEMBERED)
    latest, until, arrived, shift = None, 0, 0.0, 0
    for chunk in chunks:
        now = time.monotonic()
        events = Events.empty() if chunk is None else own_copy(chunk)
        if not len(events) and latest is not None:
            silence = round((now - arrived) * 1e6) - _PATIENCE_US - 2 * max(spans)
            until = latest + min(max(silence, 0), max(_LONGEST_GUESS_US, window_us))
            yield Packet(events, until, arrived + (until - latest) / 1e6, shift)
        while len(events):
            t = events.t + shift
            latest = int(t[0]) if latest is None else latest
            if steady := steady_events(t, latest):
                t = np.maximum.accumulate(np.maximum(t[:steady], latest))
                spans.append(int(t[-1] - t[0]))
                latest = until = int(t[-1])
                yield Packet(replace(events[:steady], t=t), until, arrived := now, shift)
                events = events[steady:]
            else:
                cause = f"The camera's clock jumps from {latest - shift} to {events.t[0]} µs."
                warn(f"{cause} The stream goes on as if it had not.")
                shift = until - int(events.t[0])
