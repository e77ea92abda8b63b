"""Prophesee's EVT 2.0, 2.1 and 3.0 encodings (docs.prophesee.ai, "Data Encoding Formats").

Like the vendor's decoders, these skip triggers, and events whose time, row or column is yet to come.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
from numba import int64, uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from evseg.core.events import COLUMN_TYPES, Events
from evseg.core.runtime.jit import njit

Columns = tuple[np.ndarray, ...]

# The top four bits of a word give its kind.
CD_ON = 0x1
ADDR_Y, ADDR_X, VECT_BASE_X, VECT_12, VECT_8, TIME_LOW, TIME_HIGH = 0x0, 0x2, 0x3, 0x4, 0x5, 0x6, 0x8

_NOT_YET = -1  # All its bits are set, so it survives a bitwise or.
_JITTER = 2  # TIME_HIGH steps that a sensor may go back by, even across a roll-over.


class Decoder(ABC):
    """Takes a stream's words in blocks of any size.

    It bounds a block's events first, so no input makes a compiled loop write past its output.
    """

    word: np.dtype

    @abstractmethod
    def most_events(self, words: np.ndarray) -> int: ...

    @abstractmethod
    def decode_into(self, words: np.ndarray, columns: Columns) -> int:
        """Returns how many rows it filled. It may scribble on one more."""

    def kinds(self, words: np.ndarray) -> np.ndarray:
        return words >> 8 * words.itemsize - 4

    def time_highs(self, words: np.ndarray) -> np.ndarray:
        """The values of the TIME_HIGH words."""
        return words[self.kinds(words) == TIME_HIGH] & (1 << 8 * words.itemsize - 4) - 1

    def __call__(self, words: np.ndarray) -> Events:
        return self.decode_all([words], 0)

    def decode_all(self, blocks: Iterable[np.ndarray], expected_events: int) -> Events:
        """Straight into one set of columns, since joining chunks would take as long as decoding them."""
        columns, count = _allocate(expected_events), 0
        for words in blocks:
            if (needed := count + self.most_events(words) + 1) > len(columns[0]):
                smaller, columns = columns, _allocate(needed + count)
                for old, new in zip(smaller, columns, strict=True):
                    new[:count] = old[:count]
            count += self.decode_into(words, tuple(column[count:] for column in columns))
        return Events(*(column[:count] for column in columns))


def _allocate(rows: int) -> Columns:
    return tuple(np.empty(rows, COLUMN_TYPES[name]) for name in "xytp")


class Evt2Decoder(Decoder):
    word = np.dtype("<u4")
    _high = _NOT_YET

    def most_events(self, words: np.ndarray) -> int:
        return len(words)

    def decode_into(self, words: np.ndarray, columns: Columns) -> int:
        others = np.flatnonzero(words >= (CD_ON + 1) << 28)
        count, self._high = _decode_evt2(words, others, self._high, columns)
        return count


class Evt21Decoder(Decoder):
    """Words have two halves: one as in EVT 2.0, and a mask of 32 pixels. `legacy` puts the mask second."""

    word = np.dtype("<2u4")
    _high = _NOT_YET

    def __init__(self, legacy: bool) -> None:
        self._head, self._mask = (0, 1) if legacy else (1, 0)

    def kinds(self, words: np.ndarray) -> np.ndarray:
        return words[:, self._head] >> 28

    def time_highs(self, words: np.ndarray) -> np.ndarray:
        return Evt2Decoder().time_highs(words[words[:, self._mask] == 0, self._head])

    def most_events(self, words: np.ndarray) -> int:
        return int(np.bitwise_count(words[:, self._mask]).sum())

    def decode_into(self, words: np.ndarray, columns: Columns) -> int:
        count, self._high = _decode_evt21(words[:, self._head], words[:, self._mask], self._high, columns)
        return count


class Evt3Decoder(Decoder):
    word = np.dtype("<u2")
    _state: tuple[int, ...] = (_NOT_YET, 0, _NOT_YET, _NOT_YET, 0)

    def most_events(self, words: np.ndarray) -> int:
        return _most_evt3_events(words)

    def decode_into(self, words: np.ndarray, columns: Columns) -> int:
        count, self._state = _decode_evt3(words, self._state, columns)
        return count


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
def _decode_evt2(words: np.ndarray, others: np.ndarray, high: int, columns: Columns) -> tuple[int, int]:
    """Between the `others`, every word is an event, so those runs compile to vector instructions."""
    x, y, t, p = columns
    count = start = uint64(0)
    for run in range(len(others) + 1):
        stop = uint64(others[run] if run < len(others) else len(words))
        if high != _NOT_YET:
            for i in range(stop - start):
                word, row = words[start + i], count + i
                x[row], y[row], p[row] = word >> 11 & 0x7FF, word & 0x7FF, word >> 28
                t[row] = high << 6 | int64(word >> 22 & 0x3F)
            count += stop - start
        if run < len(others) and words[stop] >> 28 == TIME_HIGH:
            high = _extend_high(high, int64(words[stop]) & 0xFFFFFFF, 1 << 28)
        start = stop + uint64(1)
    return count, high


@njit(cache=True, nogil=True)
def _decode_evt21(heads: np.ndarray, masks: np.ndarray, high: int, columns: Columns) -> tuple[int, int]:
    x, y, t, p = columns
    count = uint64(0)
    for i in range(len(heads)):
        head, mask = int64(heads[i]), int64(masks[i])
        kind = head >> 28
        if kind == TIME_HIGH:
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
def _decode_evt3(words: np.ndarray, state: tuple[int, ...], columns: Columns) -> tuple[int, tuple[int, ...]]:
    """The common kinds of word come in no predictable order, so they are handled without branches:
    every word is written as if it were an event, and the count advances only if it was one."""
    x, y, t, p = columns
    high, low, row, vector_x, vector_p = state
    count = uint64(0)
    for word in words:
        kind, value = int64(word) >> 12, int64(word) & 0xFFF
        row ^= (row ^ value & 0x7FF) & -int64(kind == ADDR_Y)
        low ^= (low ^ value) & -int64(kind == TIME_LOW)
        x[count], y[count], t[count], p[count] = value & 0x7FF, row, high << 12 | low, value >> 11
        count += uint64((kind == ADDR_X) & (high | row != _NOT_YET))
        if not (1 << VECT_BASE_X | 1 << VECT_12 | 1 << VECT_8 | 1 << TIME_HIGH) >> kind & 1:
            continue
        if kind == VECT_BASE_X:
            vector_x, vector_p = value & 0x7FF, value >> 11
        elif kind == TIME_HIGH:
            previous, high = high, _extend_high(high, value, 1 << 12)
            low = low if high == previous else 0
        elif high | row | vector_x != _NOT_YET:
            length = 12 if kind == VECT_12 else 8
            mask = value & (1 << length) - 1
            for step in range(length):
                x[count], y[count] = vector_x + trailing_zeros(mask | 1 << length), row
                t[count], p[count] = high << 12 | low, vector_p
                count += uint64(mask != 0)
                mask &= mask - 1
                if step & 1 and not mask:  # Most vectors end at the first look, which is predictable.
                    break
            vector_x = min(vector_x + length, 0x8000)  # Never wraps back inside the sensor.
    return count, (high, low, row, vector_x, vector_p)
