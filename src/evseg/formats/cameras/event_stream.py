"""Event Stream 2 (.es), as the Sepia library reads it: a byte of time and polarity, then x and y.

Coordinates are taken as they are stored, because its writers disagree on which way is up.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numba import int64

from evseg.core.errors import InputError
from evseg.core.events import COLUMN_TYPES, Events
from evseg.core.recording import Recording
from evseg.core.runtime.jit import njit
from evseg.core.streams import SequentialStream
from evseg.formats.packets import read_fields
from evseg.formats.source import Hints, Source, parsing, read_words, warn_cut_short

_HEADER_BYTES, _EVENT_BYTES = 20, 5
_DVS, _ATIS = 1, 2
_DVS_RESET, _DVS_OVERFLOW, _ATIS_OVERFLOW = 0xFE, 0xFF, 0xFC


def read(path: Path, hints: Hints) -> Source:
    with path.open("rb") as file, parsing(path):
        version, kind, width, height = read_fields(file, "<12xB2xBHH")
    if version != 2 or kind not in (_DVS, _ATIS):
        raise InputError(
            f"{path} is Event Stream {version} of type {kind}; evseg reads version 2's DVS and ATIS events. "
            "Export its events as CSV, with the headings x, y, t_us and p."
        )
    events = SequentialStream(partial(_decode, path, kind == _ATIS))
    return Source(Recording(path, width, height, events, format="Event Stream"))


def _decode(path: Path, atis: bool) -> Iterator[Events]:
    data, time = np.empty(0, np.uint8), 0
    for block in read_words(path, _HEADER_BYTES, data.dtype):
        data = np.concatenate([data, block])
        columns = tuple(np.empty(len(data) // _EVENT_BYTES, COLUMN_TYPES[name]) for name in "xytp")
        count, used, time = _decode_bytes(data, atis, time, columns)
        data = data[used:]
        yield Events(*(column[:count] for column in columns))
    if len(data):
        warn_cut_short(path, "in its last event")


@njit(cache=True, nogil=True)
def _decode_bytes(
    data: np.ndarray, atis: bool, time: int, columns: tuple[np.ndarray, ...]
) -> tuple[int, int, int]:
    """Returns the number of events, the bytes used and the time reached. An ATIS's exposures are skipped."""
    x, y, t, p = columns
    count = at = 0
    while at < len(data):
        byte = int64(data[at])
        if byte >= (_ATIS_OVERFLOW if atis else _DVS_RESET):
            time += 63 * (byte & 3) if atis else 127 * (byte == _DVS_OVERFLOW)
            at += 1
            continue
        if at + _EVENT_BYTES > len(data):
            break
        time += byte >> (2 if atis else 1)
        x[count] = data[at + 1] | int64(data[at + 2]) << 8
        y[count] = data[at + 3] | int64(data[at + 4]) << 8
        t[count], p[count] = time, byte >> 1 & 1 if atis else byte & 1
        count += not (atis and byte & 1)
        at += _EVENT_BYTES
    return count, at, time
