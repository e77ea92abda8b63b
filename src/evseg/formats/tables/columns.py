"""Events held as columns of any numeric type, in memory or in a file."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.streams import EventTable

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
POLARITIES = (-1, 0, 1, 2**8 - 1, 2**16 - 1, 2**32 - 1, 2.0**64)
"""The large ones are -1 stored without a sign."""
NO_POLARITY = 2**15
"""The x of an event whose polarity is none of those. Rows keep their places, and the checks drop it."""
_FEW_POLARITIES = 10  # More bad ones than this, and than one in 100, mean that the column is another.
_LATEST_US = 2**62
_FARTHEST_PIXEL = 2**15 - 1
_SEARCHED_AT_ONCE = 1 << 15
_ALL_SAMPLED = 1 << 17
_MEDIAN_ROWS = 21


class Column(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Conventions:
    """How a file's numbers become ours. `origin` numbers its first pixel, and `on` is its ON polarity."""

    time_unit: str = "us"
    t_offset: int = 0
    origin: int = 0
    subpixel: bool = False
    on: int = 1

    def events(self, path: Path, columns: Mapping[str, np.ndarray], first: int = 0) -> Events:
        """`first` is the position of these events in the file, for messages."""
        converted = {**columns, "t": self.microseconds(path, columns["t"], first)}
        for axis in "xy":
            converted[axis] = self._pixels(path, axis, columns[axis], first)
        if (p := columns["p"]).dtype != bool and len(p) and not (p.min() >= -1 and p.max() <= 1):
            valid = np.isin(p, POLARITIES if self.on == 1 else (0, self.on))
            if np.count_nonzero(~valid) > max(_FEW_POLARITIES, len(p) // 100):
                _require(path, "polarity", p, valid, first, "0, 1 or -1")
            converted["x"] = np.where(valid, converted["x"], np.uint16(NO_POLARITY))
            converted["p"] = p == self.on
        try:
            return Events(**converted)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def microseconds(self, path: Path, t: np.ndarray, first: int = 0) -> np.ndarray:
        tick_ns = NANOSECONDS[self.time_unit]
        if t.dtype.kind == "f" or tick_ns > 1000:
            _require(path, "time", t, np.abs(t, dtype=float) < _LATEST_US * 1000 / tick_ns, first, "a time")
        if t.dtype.kind == "f":
            t = np.rint(np.multiply(t, tick_ns / 1000, dtype=float))
        elif tick_ns == 1:
            t = (t.astype(np.int64) + 500) // 1000
        elif tick_ns > 1000:
            t = t.astype(np.int64) * (tick_ns // 1000)
        return np.add(t, self.t_offset, dtype=np.int64, casting="unsafe")

    def _pixels(self, path: Path, axis: str, values: np.ndarray, first: int) -> np.ndarray:
        if values.dtype == np.uint16 and not self.origin:
            return values
        values = np.rint(values) if self.subpixel else values
        with np.errstate(invalid="ignore"):
            pixels = values.astype(np.int32)
        _require(path, axis, values, pixels == values, first, "a whole pixel number")
        # A coordinate that 16 bits cannot hold must stay outside every sensor, where the checks find it.
        return np.clip(pixels - self.origin, -_FARTHEST_PIXEL, _FARTHEST_PIXEL).astype(np.uint16)


def _require(path: Path, name: str, values: np.ndarray, valid: np.ndarray, first: int, wanted: str) -> None:
    if not valid.all():
        row = int(valid.argmin())
        raise InputError(
            f"{path}: the {name} of event {first + row + 1:,} is {values[row]}, which is not {wanted}. "
            "Correct the file. If its columns have no names, check their order and give it with --columns."
        )


@dataclass(frozen=True, eq=False)
class ColumnTable(EventTable):
    """`ms_to_idx` is DSEC's index of milliseconds. It only speeds up searches, so a wrong one is harmless."""

    path: Path
    columns: Mapping[str, Column]
    conventions: Conventions = Conventions()
    ms_to_idx: Column | None = None

    def __post_init__(self) -> None:
        lengths = {name: len(column) for name, column in self.columns.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise InputError(f"{self.path}: its columns differ in length ({listed}). Write it again.")

    def __len__(self) -> int:
        return len(self.columns["t"])

    def rows(self, first: int, last: int) -> Events:
        columns = {name: column[first:last] for name, column in self.columns.items()}
        return self.conventions.events(self.path, columns, first)

    def index(self, time: int) -> int:
        if self.ms_to_idx is not None and len(self.ms_to_idx):
            ms = min(max(0, (time - self.conventions.t_offset) // 1000), len(self.ms_to_idx) - 1)
            low, high, *_ = *map(int, self.ms_to_idx[ms : ms + 2]), len(self)
            low, high = max(0, low - 1), min(len(self), high + 1)
            found = low + int(np.searchsorted(self._times(low, high), time))
            if (low < found or low == 0) and (found < high or found == high == len(self)):
                return found
        starts = range(0, len(self), _SEARCHED_AT_ONCE)
        block = bisect_left(starts, time, key=self._time_near)
        low = max(0, block - 1) * _SEARCHED_AT_ONCE
        # Counting, unlike bisection, is not led astray by an outlier.
        return low + int(np.count_nonzero(self._times(low, low + _SEARCHED_AT_ONCE + _MEDIAN_ROWS) < time))

    def sample_times(self) -> np.ndarray:
        """All the times of a short table, and ever sparser ones of a long table.

        Each is less than twice as far in as the one before, so a clock that restarts between two has not
        caught up by the second.
        """
        times, row = [self._times(0, _ALL_SAMPLED)], _ALL_SAMPLED
        while row < len(self):
            row = min(row * 3 // 2, len(self))
            times.append(self._times(row - 1, row))
        return np.concatenate(times)

    def _time_near(self, row: int) -> int:
        times = np.sort(self._times(row, row + _MEDIAN_ROWS))
        return int(times[len(times) // 2])

    def _times(self, first: int, last: int) -> np.ndarray:
        return self.conventions.microseconds(self.path, self.columns["t"][first:last], first)
