"""The .bin files of N-MNIST and N-Caltech101: five bytes an event, with no header."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import SequentialStream
from evseg.formats.source import Hints, Source, read_words

_EVENT = np.dtype("5u1")
_OVERFLOW_ROW, _OVERFLOW_US = 240, 1 << 13  # A word in this row is no event, and advances the clock.
_NMNIST_SIDE = 34
_SAMPLE_EVENTS = 1 << 16
_LONGEST_STEP_US = 100_000


def fits(path: Path) -> bool:
    """Other data has the suffix too, but not a clock that runs forwards in every fifth byte."""
    if path.suffix.lower() != ".bin":
        return False
    events, _ = _events(np.fromfile(path, _EVENT, _SAMPLE_EVENTS).reshape(-1, 5), 0)
    if len(steps := np.diff(events.t)) < 2 or events.y.max() > _OVERFLOW_ROW:
        return False
    return bool(steps.sum() > 0 and np.mean((steps >= 0) & (steps < _LONGEST_STEP_US)) >= 0.95)


def read(path: Path, hints: Hints) -> Source:
    """N-Caltech101's recordings differ in size, so theirs is left to be inferred."""
    events = SequentialStream(partial(_decode, path))
    if hints.size or any(max(chunk.x.max(), chunk.y.max()) >= _NMNIST_SIDE for chunk in events.chunks()):
        return Source(Recording(path, 0, 0, events, format="N-MNIST"))
    note = "The sensor size is not stated; the events fit N-MNIST's."
    return Source(Recording(path, _NMNIST_SIDE, _NMNIST_SIDE, events, format="N-MNIST", inferred=(note,)))


def _decode(path: Path) -> Iterator[Events]:
    overflows = 0
    for rows in read_words(path, 0, _EVENT):
        events, overflows = _events(rows, overflows)
        yield events


def _events(rows: np.ndarray, overflows: int) -> tuple[Events, int]:
    """With the number of overflows after them, given the number before."""
    x, y, high, middle, low = rows.T.astype(np.int64)
    marks = y == _OVERFLOW_ROW
    t = ((high & 0x7F) << 16 | middle << 8 | low) + (overflows + np.cumsum(marks)) * _OVERFLOW_US
    return Events(x, y, t, high >> 7)[~marks], overflows + int(marks.sum())
