"""Writing events as Prophesee RAW, in EVT 3.0."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numba import int64

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.runtime.jit import njit
from evseg.formats.cameras.evt import ADDR_X, ADDR_Y, TIME_HIGH, TIME_LOW, Evt3Decoder

_LONGEST_SIDE = 2048
_PERIOD_US = 1 << 24
_WORDS_PER_EVENT, _WORDS_PER_PERIOD = 4, 8
_LONGEST_LEAD_IN_US = 24 * 3600 * 10**6


def write_raw(path: Path, width: int, height: int, chunks: Iterable[Events]) -> int:
    """Returns the part of the times, such as a date, that only a line in the header could hold."""
    if max(width, height) > _LONGEST_SIDE:
        raise InputError(
            f"EVT3 holds sensors of up to {_LONGEST_SIDE} pixels a side. Convert to .h5 instead."
        )
    state, t_offset, latest = (-1, -1, -1), 0, 0
    with path.open("wb") as file:
        for chunk in chunks:
            if not file.tell():
                start = int(chunk.t[0])
                t_offset = 0 if 0 <= start < _LONGEST_LEAD_IN_US else start - start % _PERIOD_US
                file.write(_header(width, height, t_offset))
            t = chunk.t - t_offset
            if t[0] < latest or (t[1:] < t[:-1]).any():
                raise ValueError("Events must be written in time order.")
            periods, latest = (t[-1] - latest) // _PERIOD_US + 2, t[-1]
            words = np.empty(_WORDS_PER_EVENT * len(t) + _WORDS_PER_PERIOD * periods, Evt3Decoder.word)
            count, state = _encode(chunk.x, chunk.y, t, chunk.p, state, words)
            file.write(words[:count].data)
    return t_offset


def _header(width: int, height: int, t_offset: int) -> bytes:
    lines = ["evt 3.0", f"format EVT3;height={height};width={width}", f"geometry {width}x{height}"]
    lines += [f"t_offset {t_offset}", "end"] if t_offset else ["end"]
    return "".join(f"% {line}\n" for line in lines).encode()


@njit(cache=True, nogil=True)
def _encode(
    x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray, state: tuple[int, ...], words: np.ndarray
) -> tuple[int, tuple[int, ...]]:
    high, time, row = state
    count = 0
    for i in range(len(t)):
        while high < t[i] >> 12:
            # A pause stops on both sides of every quarter turn, so any decoder sees each roll-over.
            high = min(t[i] >> 12, high | 0x3FF if (high + 1) & 0x3FF else high + 1)
            words[count] = TIME_HIGH << 12 | high & 0xFFF
            count += 1
        words[count] = TIME_LOW << 12 | t[i] & 0xFFF
        count += t[i] != time
        words[count] = ADDR_Y << 12 | y[i]
        count += y[i] != row
        words[count] = ADDR_X << 12 | (p[i] > 0) << 11 | x[i]
        count += 1
        time, row = t[i], int64(y[i])
    return count, (high, time, row)
