"""Writing events as CSV, over ten times as fast as `numpy.savetxt`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numba import uint64

from evseg.core.events import Events
from evseg.core.runtime.jit import njit

_ORDER = ("t", "x", "y", "p", "label", "instance", "depth")
_DEPTH_DECIMALS = 9  # Enough to restore a float32 of 2 cm or more exactly.
_ROWS_AT_ONCE = 1 << 15
_WIDEST_CELL = 22
_COMMA, _NEWLINE, _MINUS, _POINT, _ZERO = b",\n-.0"


def write_csv(path: Path, chunks: Iterable[Events]) -> None:
    with path.open("wb") as file:
        for chunk in chunks:
            names = [name for name in _ORDER if name in chunk.columns()]
            if not file.tell():
                file.write(",".join(["t_us", *names[1:]]).encode() + b"\n")
            decimals = np.array([_DEPTH_DECIMALS * (name == "depth") for name in names])
            for first in range(0, len(chunk), _ROWS_AT_ONCE):
                columns = chunk[first : first + _ROWS_AT_ONCE].columns()
                if "depth" in columns:
                    metres = np.nan_to_num(columns["depth"].astype(float), posinf=0, neginf=0).clip(-1e9, 1e9)
                    columns["depth"] = np.rint(metres * 10**_DEPTH_DECIMALS).astype(np.int64)
                file.write(_format(np.array([columns[name] for name in names], np.int64), decimals).data)


@njit(cache=True, nogil=True)
def _format(columns: np.ndarray, decimals: np.ndarray) -> np.ndarray:
    """Digits come last first, so the text is filled from its end."""
    text = np.empty(columns.size * _WIDEST_CELL, np.uint8)
    position = len(text)
    for row in range(columns.shape[1] - 1, -1, -1):
        for column in range(len(columns) - 1, -1, -1):
            position -= 1
            text[position] = _NEWLINE if column == len(columns) - 1 else _COMMA
            rest, digits = uint64(abs(columns[column, row])), 0
            while rest or digits <= decimals[column]:
                if 0 < digits == decimals[column]:
                    position -= 1
                    text[position] = _POINT
                position -= 1
                text[position] = uint64(_ZERO) + rest % uint64(10)
                rest, digits = rest // uint64(10), digits + 1
            if columns[column, row] < 0:
                position -= 1
                text[position] = _MINUS
    return text[position:]
