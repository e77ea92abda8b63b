"""Repairing a depth map with its mask: stray edge pixels out, holes filled and noise smoothed by object."""

import cv2
import numpy as np
from numba import njit

from evseg.core.events import UNKNOWN

SAME_SURFACE = 0.025
"""Depths that differ by less than this share are one surface, as far as a depth camera can tell."""
RESTING = 1 + 2 * SAME_SURFACE
"""An edge is an object's own even if the background beside it seems nearer by this factor."""
STEEPEST = 0.12
"""A larger share between neighbouring pixels of an object is a gap, not a slope."""
_CURVING = 1.5  # Holes gather where a surface turns away, so slopes steepen into them.
_RIM = np.ones((5, 5), np.uint8)
_BINS = 400  # of log depth, from 7 mm to 150 m
_BACKGROUND_REACH = 32  # Past this many pixels, the background's depth could be anything.


def repair(nearness: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Inverse depth with a value for every object pixel, taken from that object alone where it has any."""
    measured = nearness * (mask != UNKNOWN)
    # Depth and mask never agree to the pixel, so a rim's depth counts only where the inside bears it out.
    doubtful = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, _RIM) > 0
    doubtful.flat[_strays(measured, mask)] = True
    filled = measured * ~doubtful
    _spread(filled, mask, True, 0.0)
    _restore(filled, measured, doubtful, mask)
    _spread(filled, mask, True, _CURVING)
    _spread(filled, mask, False, 0.0)  # objects with no depth at all, such as glass
    return _smooth(filled, mask)


def _strays(nearness: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The pixels whose depth is cut off from the bulk of their object's, as where a mask spills over."""
    pixels = np.flatnonzero((mask > 0) & (nearness > 0))
    ids = mask.take(pixels).astype(np.intp)
    bins = (np.log(nearness.take(pixels)) / SAME_SURFACE + _BINS / 2).clip(1, _BINS - 1).astype(np.intp)
    counts = np.bincount(ids * _BINS + bins, minlength=_BINS * (ids.max(initial=0) + 1)).reshape(-1, _BINS)
    share = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cluster = np.cumsum(share < 0.002)  # runs of filled bins
    is_small = np.bincount(cluster, share.ravel())[cluster] < 0.2
    return pixels[is_small[ids * _BINS + bins]]


@njit(cache=True, nogil=True, error_model="numpy")
def _restore(filled: np.ndarray, measured: np.ndarray, doubtful: np.ndarray, mask: np.ndarray) -> None:
    """Takes back the plausible measurements, and reopens the objects' holes to be filled from them."""
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            guess, value = filled[y, x], measured[y, x]
            if value == 0 and mask[y, x]:
                filled[y, x] = 0
            elif doubtful[y, x]:
                fall = STEEPEST if mask[y, x] else SAME_SURFACE
                if guess == 0 or -fall * guess < value - guess < SAME_SURFACE * guess:
                    filled[y, x] = value


@njit(cache=True, nogil=True, error_model="numpy")
def _spread(values: np.ndarray, mask: np.ndarray, by_object: bool, slope: float) -> None:
    """Fills zeros ring by ring from their neighbours: those with the same id, or else any."""
    height, width = values.shape
    ring, next_ring = np.empty(values.size, np.int32), np.empty(values.size, np.int32)
    fills, waiting = np.empty(values.size, np.float32), np.zeros(values.shape, np.bool_)
    count = rings = 0
    for y in range(height):
        for x in range(width):
            if values[y, x] == 0 and mask[y, x] != UNKNOWN and (by_object or mask[y, x] > 0):
                ring[count] = y << 16 | x
                count += 1
    while count:
        rings += 1
        for i in range(count):
            y, x = ring[i] >> 16, ring[i] & 0xFFFF
            fills[i] = _from_neighbours(values, mask, y, x, by_object, slope * (rings <= 2))
        for i in range(count):
            values[ring[i] >> 16, ring[i] & 0xFFFF] = fills[i]
        added = 0
        for i in range(count):
            y, x = ring[i] >> 16, ring[i] & 0xFFFF
            if fills[i] == 0 or (mask[y, x] == 0 and rings == _BACKGROUND_REACH):
                continue
            for v in range(max(y - 1, 0), min(y + 2, height)):
                for u in range(max(x - 1, 0), min(x + 2, width)):
                    if values[v, u] == 0 and mask[v, u] == mask[y, x] and not waiting[v, u]:
                        next_ring[added], waiting[v, u] = v << 16 | u, True
                        added += 1
        ring, next_ring, count = next_ring, ring, added


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _from_neighbours(
    values: np.ndarray, mask: np.ndarray, y: int, x: int, by_object: bool, slope: float
) -> float:
    """Their mean, or 0. On an object, each continues its own slope times `slope`."""
    height, width = values.shape
    total, count, label = 0.0, 0, mask[y, x]
    for v in range(max(y - 1, 0), min(y + 2, height)):
        for u in range(max(x - 1, 0), min(x + 2, width)):
            if values[v, u] == 0 or (by_object and mask[v, u] != label):
                continue
            total, count = total + values[v, u], count + 1
            row, column = 2 * v - y, 2 * u - x
            if slope and label and 0 <= row < height and 0 <= column < width and mask[row, column] == label:
                fall = values[row, column] - values[v, u]
                total -= slope * fall * (abs(fall) < SAME_SURFACE * values[v, u])
    return total / max(count, 1)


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
