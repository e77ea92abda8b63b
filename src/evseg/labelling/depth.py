"""Repairing a depth map with its mask: stray edge pixels out, holes filled and noise smoothed by object."""

import cv2
import numpy as np
from numba import njit

from evseg.core.events import UNKNOWN

SAME_SURFACE = 0.025
"""Depths that differ by less than this share are one surface, as far as a depth camera can tell."""
_RIM = np.ones((5, 5), np.uint8)
_BACKGROUND_REACH = 32  # Past this many pixels, the background's depth could be anything.


def repair(nearness: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Inverse depth with a value for every object pixel, taken from that object alone where it has any."""
    measured = np.where(mask == UNKNOWN, np.float32(0), nearness)
    # Depth and mask never agree to the pixel, so a rim's depth counts only where the inside bears it out.
    rim = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, _RIM) > 0
    filled = measured * ~rim
    _spread(filled, mask, True)
    _restore_rim(filled, measured, rim)
    _spread(filled, mask, True)  # objects too thin to have an inside
    _spread(filled, mask, False)  # objects with no depth at all, such as glass
    return _smooth(filled, mask)


@njit(cache=True, nogil=True, error_model="numpy")
def _restore_rim(filled: np.ndarray, measured: np.ndarray, rim: np.ndarray) -> None:
    for y in range(rim.shape[0]):
        for x in range(rim.shape[1]):
            guess, value = filled[y, x], measured[y, x]
            if rim[y, x] and (guess == 0 or abs(value - guess) < SAME_SURFACE * guess):
                filled[y, x] = value


@njit(cache=True, nogil=True, error_model="numpy")
def _spread(values: np.ndarray, mask: np.ndarray, by_object: bool) -> None:
    """Fills zeros ring by ring from their neighbours: those with the same id, or else any."""
    height, width = values.shape
    queue, waiting = np.empty(values.size, np.int32), np.zeros(values.shape, np.bool_)
    fills = np.empty(values.size, np.float32)
    first = last = ring = 0
    for y in range(height):
        for x in range(width):
            if values[y, x] == 0 and mask[y, x] != UNKNOWN and (by_object or mask[y, x] > 0):
                queue[last], waiting[y, x] = y << 16 | x, True
                last += 1
    while first < last:
        ring += 1
        for i in range(last):
            y, x = queue[i] >> 16, queue[i] & 0xFFFF
            total, count = 0.0, 0
            for v in range(max(y - 1, 0), min(y + 2, height)):
                for u in range(max(x - 1, 0), min(x + 2, width)):
                    usable = (values[v, u] > 0) & ((mask[v, u] == mask[y, x]) | (not by_object))
                    total += values[v, u] * usable
                    count += usable
            fills[i] = total / max(count, 1)
            waiting[y, x] = False
        frontier = queue[:last].copy()
        last = 0
        for i in range(len(frontier)):
            values[frontier[i] >> 16, frontier[i] & 0xFFFF] = fills[i]
        for i in range(len(frontier)):
            y, x = frontier[i] >> 16, frontier[i] & 0xFFFF
            if fills[i] == 0 or (mask[y, x] == 0 and ring == _BACKGROUND_REACH):
                continue
            for v in range(max(y - 1, 0), min(y + 2, height)):
                for u in range(max(x - 1, 0), min(x + 2, width)):
                    if values[v, u] == 0 and mask[v, u] == mask[y, x] and not waiting[v, u]:
                        queue[last], waiting[v, u] = v << 16 | u, True
                        last += 1


def _smooth(nearness: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Averages along rows and columns, twice: near neighbours first, then far ones."""
    values, ids, width = nearness.ravel(), mask.ravel(), mask.shape[1]
    for stride in (1, width, 2, 2 * width):
        values = _average_pairs(values, ids, stride)
    return values.reshape(mask.shape)


@njit(cache=True, nogil=True, error_model="numpy")
def _average_pairs(values: np.ndarray, ids: np.ndarray, stride: int) -> np.ndarray:
    """Opposite neighbours count together or not at all, so planes stay as they are up to their edges."""
    smooth = values.copy()
    before, middle, after, out = values, values[stride:], values[2 * stride :], smooth[stride:]
    id_before, id_middle, id_after = ids, ids[stride:], ids[2 * stride :]
    for i in range(len(after)):
        bend = before[i] + after[i] - middle[i] - middle[i]
        alike = (id_before[i] == id_middle[i]) & (id_after[i] == id_middle[i])
        if alike & (abs(bend) < np.float32(SAME_SURFACE) * middle[i]):
            out[i] = middle[i] + bend * np.float32(1 / 3)
    return smooth
