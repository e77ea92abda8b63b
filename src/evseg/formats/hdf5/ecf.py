"""Prophesee's HDF5 files, whose chunks of events are compressed with ECF.

github.com/prophesee-ai/hdf5_ecf defines it.
A chunk starts with its number of events and two flags, then gives the times as runs. The flags say whether
rows, columns and polarities follow as runs too, or packed into 12 or 24 bits an event.
"""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numba import int64

from evseg.core.events import COLUMN_TYPES, Events
from evseg.core.recording import Recording
from evseg.core.runtime.jit import njit
from evseg.formats.cameras.prophesee import sensor_size
from evseg.formats.hdf5.arrays import reopen_hdf5
from evseg.formats.source import Source, parsing
from evseg.formats.tables.arrays import as_text
from evseg.formats.tables.columns import ColumnTable

_DATASET = "CD/events"
_ALL_PACKED, _COLUMNS_PACKED = 0b10, 0b01
_MOST_CHUNK_EVENTS = 65535
_TIME_STEP = 0xF  # In a byte's high half, it marks the low half as one digit of a long step in time.
_MASKED_COLUMNS = 5
_ROW_LENGTH_BITS, _POLARITY_LENGTH_BITS = 5, 7
_SPARE_ROWS = 8  # The last mask, or the last group of four, may reach past the events.


def read(path: Path, file: h5py.File) -> Source:
    fields = {name.lower(): as_text(value).lower() for name, value in file.attrs.items()}
    size, inferred = sensor_size(path, fields)
    events = _EcfTable(path, {"t": _Times(path.absolute(), len(file[_DATASET]))})
    return Source(Recording(path, *size, events, format="Prophesee HDF5", inferred=inferred))


@dataclass(frozen=True)
class _Times:
    path: Path
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.events(*rows.indices(self.length)[:2]).t

    def events(self, first: int, last: int) -> Events:
        with reopen_hdf5(self.path) as file, parsing(self.path):
            dataset, last = file[_DATASET], min(last, self.length)
            (size,) = dataset.chunks
            starts = range(first - first % size, last, size) if first < last else ()
            return Events.concatenate([_chunk(dataset, at)[max(0, first - at) : last - at] for at in starts])


class _EcfTable(ColumnTable):
    """All four columns come from one pass over the chunks."""

    def rows(self, first: int, last: int) -> Events:
        times = self.columns["t"]
        assert isinstance(times, _Times)
        return times.events(first, last)


def _chunk(dataset: h5py.Dataset, start: int) -> Events:
    count = min(dataset.chunks[0], len(dataset) - start)
    uncompressed, data = dataset.id.read_direct_chunk((start,))
    if uncompressed:
        rows = np.frombuffer(data, dataset.dtype, count)
        return Events(rows["x"], rows["y"], rows["t"], rows["p"] > 0)
    if len(events := decode(data)) < count:
        raise ValueError(f"the chunk at event {start:,} holds too few events")
    return events[:count]


def decode(data: bytes) -> Events:
    count, flags = divmod(int.from_bytes(data[:4], "little"), 4)
    if count > _MOST_CHUNK_EVENTS:
        raise ValueError(f"a chunk claims to hold {count:,} events")
    x, y, t, p = (np.empty(count + _SPARE_ROWS, COLUMN_TYPES[name]) for name in "xytp")
    chunk = np.frombuffer(data, np.uint8)
    at = _decode_times(chunk, 4, t[:count])
    if flags & _ALL_PACKED:
        packed = _unpack(np.frombuffer(data, "<u4", -(-count // 4) * 3, at))
        x, y, p = packed >> 1 & 0x7FF, packed >> 12 & 0x7FF, packed & 1
    elif flags & _COLUMNS_PACKED:
        at = _decode_runs(chunk, at, y[:count], _ROW_LENGTH_BITS)
        packed = _unpack(np.frombuffer(data, "<u2", -(-count // 4) * 3, at))
        x, p = packed >> 1, packed & 1
    else:
        at = _decode_columns(chunk, _decode_runs(chunk, at, y[:count], _ROW_LENGTH_BITS), x, count)
        _decode_runs(chunk, at, p[:count], _POLARITY_LENGTH_BITS)
    return Events(x[:count].astype(np.uint16), y[:count].astype(np.uint16), t[:count], p[:count] > 0)


def _unpack(words: np.ndarray) -> np.ndarray:
    """Three words hold four values. One that is split has its low bits in the earlier word."""
    quarter = 2 * words.itemsize
    a, b, c = words.reshape(-1, 3).T
    low = [(1 << quarters * quarter) - 1 for quarters in range(4)]
    second, third = a & low[1] | b >> 2 * quarter << quarter, b & low[2] | c >> 3 * quarter << 2 * quarter
    return np.column_stack([a >> quarter, second, third, c & low[3]]).ravel()


@njit(cache=True, nogil=True, inline="always")
def _number(chunk: np.ndarray, at: int, size: int) -> int:
    if at + size > len(chunk):
        raise ValueError("a chunk ends before its events do")
    value = 0
    for byte in range(size):
        value |= int64(chunk[at + byte]) << 8 * byte
    return value


@njit(cache=True, nogil=True, inline="always")
def _run_length(chunk: np.ndarray, at: int, length: int, escape: int) -> tuple[int, int]:
    """A length too large for its field follows in two more bytes. Returns it, and the position after it."""
    return (_number(chunk, at, 2), at + 2) if length == escape else (length, at)


@njit(cache=True, nogil=True)
def _decode_times(chunk: np.ndarray, at: int, t: np.ndarray) -> int:
    time, at, row, digit = _number(chunk, at, 8), at + 8, 0, 0
    while row < len(t):
        step, low = divmod(_number(chunk, at, 1), 16)
        if step == _TIME_STEP:
            time, at, digit = time + (low << min(4 * digit, 60)), at + 1, digit + 1
            continue
        length, at = _run_length(chunk, at + 1, low, 0xF)
        time, digit = time + step, 0
        for i in range(row, min(row + length, len(t))):
            t[i] = time
        row += length
    return at


@njit(cache=True, nogil=True)
def _decode_runs(chunk: np.ndarray, at: int, values: np.ndarray, length_bits: int) -> int:
    """A run is one word, as wide as one of the `values`: the value, above `length_bits` of length."""
    row, longest = 0, (1 << length_bits) - 1
    while row < len(values):
        word = _number(chunk, at, values.itemsize)
        length, at = _run_length(chunk, at + values.itemsize, word & longest, longest)
        for i in range(row, min(row + length, len(values))):
            values[i] = word >> length_bits
        row += length
    return at


@njit(cache=True, nogil=True)
def _decode_columns(chunk: np.ndarray, at: int, x: np.ndarray, count: int) -> int:
    """A word is a column, and a mask of those just right of it that fire next."""
    row = 0
    while row < count:
        word, at = _number(chunk, at, 2), at + 2
        mask = word | 1 << _MASKED_COLUMNS
        for step in range(_MASKED_COLUMNS + 1):
            x[row] = (word >> _MASKED_COLUMNS) + step
            row += mask >> _MASKED_COLUMNS - step & 1
    return at
