"""Prophesee's EVT 2.0, 2.1 and 3.0 encodings (docs.prophesee.ai, "Data Encoding Formats").

Each decoder takes a stream's words in blocks of any size. A first pass counts a block's events, so the second
cannot write past its output. Both avoid branching on the kind of a word, which a processor cannot predict:
every word is written as if it were an event, and the position advances only if it was one.
Like the vendor's decoders, they skip triggers, and events before the first TIME_HIGH.
"""

import numpy as np
from numba import njit, uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from evseg.core.events import COLUMN_TYPES, Events

Columns = tuple[np.ndarray, ...]

# The top four bits of a word give its kind.
CD_ON, EVT2_TIME_HIGH = 0x1, 0x8
ADDR_Y, ADDR_X, VECT_BASE_X, VECT_12, VECT_8, TIME_LOW, TIME_HIGH = 0x0, 0x2, 0x3, 0x4, 0x5, 0x6, 0x8

_NOT_YET = -1
_JITTER = 2  # TIME_HIGH steps that a sensor may go back by, even across a roll-over.


def allocate(count: int) -> Columns:
    """x, y, t and p, with a spare row for the words that are not events."""
    return tuple(np.empty(count + 1, COLUMN_TYPES[name]) for name in "xytp")


def filled(columns: Columns, count: int) -> Events:
    return Events(*(column[:count] for column in columns))


class Evt2Decoder:
    word = np.dtype("<u4")

    def __init__(self) -> None:
        self._high = _NOT_YET

    def __call__(self, words: np.ndarray) -> Events:
        columns = allocate(len(words))
        count, self._high = _decode_evt2(words, self._high, *columns)
        return filled(columns, count)


class Evt21Decoder:
    """Words have two halves: one as in EVT 2.0, and a mask of 32 pixels. `legacy` puts the mask second."""

    word = np.dtype("<2u4")

    def __init__(self, legacy: bool) -> None:
        self._legacy = legacy
        self._high = _NOT_YET

    def __call__(self, words: np.ndarray) -> Events:
        masks, heads = words.T[::-1] if self._legacy else words.T
        columns = allocate(int(np.bitwise_count(masks).sum()))
        count, self._high = _decode_evt21(heads, masks, self._high, *columns)
        return filled(columns, count)


class Evt3Decoder:
    word = np.dtype("<u2")

    def __init__(self) -> None:
        self._state = (_NOT_YET, 0, 0, 0, 0)

    def __call__(self, words: np.ndarray) -> Events:
        columns = allocate(_most_evt3_events(words))
        count, self._state = _decode_evt3(words, self._state, *columns)
        return filled(columns, count)


@njit(cache=True, nogil=True)
def _extend_high(previous: int, value: int, period: int) -> int:
    """A TIME_HIGH value with its roll-overs. A step back by under half its range is not one."""
    if previous == _NOT_YET:
        return value
    step = value - previous % period
    if step < -period // 2:
        step += period
    elif step >= period - _JITTER and previous >= period:
        step -= period
    return previous + step


@njit(cache=True, nogil=True)
def _decode_evt2(
    words: np.ndarray, high: int, x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray
) -> tuple[int, int]:
    count = uint64(0)
    for word in words:
        kind = word >> 28
        if kind == EVT2_TIME_HIGH:
            high = _extend_high(high, np.int64(word) & 0xFFFFFFF, 1 << 28)
        x[count], y[count], p[count] = word >> 11 & 0x7FF, word & 0x7FF, kind
        t[count] = high << 6 | np.int64(word) >> 22 & 0x3F
        count += uint64((kind <= CD_ON) & (high != _NOT_YET))
    return count, high


@njit(cache=True, nogil=True)
def _decode_evt21(
    heads: np.ndarray,
    masks: np.ndarray,
    high: int,
    x: np.ndarray,
    y: np.ndarray,
    t: np.ndarray,
    p: np.ndarray,
) -> tuple[int, int]:
    count = uint64(0)
    for i in range(len(heads)):
        head, mask = np.int64(heads[i]), np.int64(masks[i])
        kind = head >> 28
        if kind == EVT2_TIME_HIGH:
            high = _extend_high(high, head & 0xFFFFFFF, 1 << 28)
        elif kind <= CD_ON and high != _NOT_YET:
            while mask:
                x[count], y[count] = (head >> 11 & 0x7FF) + trailing_zeros(mask), head & 0x7FF
                t[count], p[count] = high << 6 | head >> 22 & 0x3F, kind
                count += uint64(1)
                mask &= mask - 1
    return count, high


@njit(cache=True, nogil=True)
def _most_evt3_events(words: np.ndarray) -> int:
    count = 0
    for i in range(len(words)):
        kind = words[i] >> 12
        count += (kind == ADDR_X) + 12 * (kind == VECT_12) + 8 * (kind == VECT_8)
    return count


@njit(cache=True, nogil=True)
def _decode_evt3(
    words: np.ndarray, state: tuple[int, ...], x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray
) -> tuple[int, tuple[int, ...]]:
    high, low, row, vector_x, vector_p = state
    count = uint64(0)
    for word in words:
        kind, value = np.int64(word) >> 12, np.int64(word) & 0xFFF
        row ^= (row ^ value & 0x7FF) & -np.int64(kind == ADDR_Y)
        low ^= (low ^ value) & -np.int64(kind == TIME_LOW)
        x[count], y[count], t[count], p[count] = value & 0x7FF, row, high << 12 | low, value >> 11
        count += uint64((kind == ADDR_X) & (high != _NOT_YET))
        if not (1 << VECT_BASE_X | 1 << VECT_12 | 1 << VECT_8 | 1 << TIME_HIGH) >> kind & 1:
            continue
        if kind == VECT_BASE_X:
            vector_x, vector_p = value & 0x7FF, value >> 11
        elif kind == TIME_HIGH:
            previous, high = high, _extend_high(high, value, 1 << 12)
            low = low if high == previous else 0
        elif high != _NOT_YET:
            length = 12 if kind == VECT_12 else 8
            mask = value & (1 << length) - 1
            while mask:
                x[count], y[count] = vector_x + trailing_zeros(mask), row
                t[count], p[count] = high << 12 | low, vector_p
                count += uint64(1)
                mask &= mask - 1
            vector_x = min(vector_x + length, 0x8000)  # Never wraps back inside the sensor.
    return count, (high, low, row, vector_x, vector_p)


class Evt3Encoder:
    """Takes events in time order, from time 0 on, with coordinates below 2048."""

    def __init__(self) -> None:
        self._state = (_NOT_YET, _NOT_YET, _NOT_YET)

    def __call__(self, events: Events) -> np.ndarray:
        periods = ((int(events.t[-1]) >> 12) - self._state[0] >> 12) + 2
        words = np.empty(4 * len(events) + 8 * periods, Evt3Decoder.word)
        count, self._state = _encode_evt3(events.x, events.y, events.t, events.p, self._state, words)
        return words[:count]


@njit(cache=True, nogil=True)
def _encode_evt3(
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
        time, row = t[i], np.int64(y[i])
    return count, (high, time, row)
