"""Voxel grids: signed event counts, spread bilinearly over time bins."""

import numpy as np
from numba import float32, uint64

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.runtime.jit import njit


def voxelize(
    events: Events, width: int, height: int, bins: int = 3, start: int | None = None, end: int | None = None
) -> np.ndarray:
    """A float32 grid [bins, height, width] whose first bin sits at `start` and last at `end`.

    They default to the times of the first and the last event. Events outside them are left out.
    Training and GPUs use a batched twin, `_voxels` in models/packing.py: change both.
    """
    grid = np.zeros((bins, height, width), np.float32)
    if len(events):
        start = int(events.t[0]) if start is None else start
        end = int(events.t[-1]) if end is None else end
        bad = _accumulate(grid, events.x, events.y, events.t, events.p, start, end)
        if bad >= 0:
            raise InputError(
                f"The event at x={events.x[bad]}, y={events.y[bad]} is outside the {width}×{height} "
                "sensor. Give the sensor's true size."
            )
    return grid


@njit(cache=True, nogil=True)
def _accumulate(
    grid: np.ndarray, x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray, start: int, end: int
) -> int:
    """Returns the position of the first event outside the grid, or -1."""
    bins, height, width = grid.shape
    bins_per_us = (bins - 1) / max(end - start, 1)
    for i in range(len(t)):
        if x[i] >= width or y[i] >= height:
            return i
        if start <= t[i] <= end:
            position = float32((t[i] - start) * bins_per_us)
            lower = int(position)
            sign = float32(2 * (p[i] > 0) - 1)
            upper_share = sign * (position - float32(lower))
            # Unsigned indices spare the test for negative ones.
            grid[uint64(lower), y[i], x[i]] += sign - upper_share
            grid[uint64(min(lower + 1, bins - 1)), y[i], x[i]] += upper_share
    return -1
