"""Seeded events and recordings with no structure."""

from pathlib import Path

import numpy as np

from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import MemoryTable
from evseg.formats.stored import RecordingWriter

SIZE = (45, 33)
START = 7_000_123


def random_events(count=3000, duration=330_000, size=SIZE, seed=0):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.integers(duration, size=count))
    return Events(
        *(rng.integers(side, size=count) for side in size), START + t - t[0], rng.integers(2, size=count)
    )


def in_memory(events, size=SIZE, **fields):
    return Recording(Path("memory"), *size, MemoryTable(events), **fields)


def save_events(path, events=None, size=SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    with RecordingWriter(path, *size) as writer:
        writer.add_events(random_events() if events is None else events)
    return path
