"""Mask-guided depth repair: flying pixels are removed, holes inpainted and noise smoothed, by object."""

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.runtime.jit import njit

SAME_SURFACE = 0.025
"""Depths whose relative difference is less than this are one surface, as far as a depth camera can tell."""
CONTACT = 1 + 2 * SAME_SURFACE
"""An object that touches the background still occludes it if the background seems this much nearer."""
MAX_SLOPE = 0.12
"""A larger relative step between neighbouring pixels of an object is a depth discontinuity."""
PIXEL_RADIUS = 0.55
"""Half the side of one pixel's surfel, in pixels. A little over a half leaves no cracks between them."""
_SLOPE_GAIN = 1.5  # Holes gather where a surface turns away, so slopes steepen into them.
_RIM = np.ones((5, 5), np.uint8)
_BINS = 400  # These bins of log depth span 7 mm to 150 m.
_EMPTY_BIN, _SMALL_CLUSTER = 0.002, 0.2  # Both are shares of an object's pixels.
_BACKGROUND_REACH = 32  # Past this many pixels, the background's depth could be anything.


def repair(inv_depth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Inverse depth with a value for every object pixel, taken from that object alone where it has any."""
    measured = inv_depth * (mask != UNKNOWN)
    # Depth and mask never agree to the pixel, so depth at a border must agree with the interior.
    unreliable = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, _RIM) > 0
    unreliable.flat[_outliers(measured, mask)] = True
    filled = measured * ~unreliable
    _fill_holes(filled, mask, True, 0.0)
    _restore(filled, measured, unreliable, mask)
    _fill_holes(filled, mask, True, _SLOPE_GAIN)
    _fill_holes(filled, mask, False, 0.0)  # Some objects, such as glass, have no depth at all.
    return _smooth(filled, mask)


def _outliers(inv_depth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The pixels whose depth is cut off from the bulk of their object's, as where a mask spills over."""
    pixels = np.flatnonzero((mask > 0) & (inv_depth > 0))
    ids = mask.take(pixels).astype(np.intp)
    bins = (np.log(inv_depth.take(pixels)) / SAME_SURFACE + _BINS / 2).clip(1, _BINS - 1).astype(np.intp)
    counts = np.bincount(ids * _BINS + bins, minlength=_BINS * (ids.max(initial=0) + 1)).reshape(-1, _BINS)
    share = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cluster = np.cumsum(share < _EMPTY_BIN)
    is_small = np.bincount(cluster, share.ravel())[cluster] < _SMALL_CLUSTER
    return pixels[is_small[ids * _BINS + bins]]


@njit(cache=True, nogil=True, error_model="numpy")
def _restore(filled: np.ndarray, measured: np.ndarray, unreliable: np.ndarray, mask: np.ndarray) -> None:
    """Restores the plausible measurements, and reopens the objects' holes to be filled from them."""
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            guess, value = filled[y, x], measured[y, x]
            if value == 0 and mask[y, x]:
                filled[y, x] = 0
            elif unreliable[y, x]:
                fall = MAX_SLOPE if mask[y, x] else SAME_SURFACE
                if guess == 0 or -fall * guess < value - guess < SAME_SURFACE * guess:
                    filled[y, x] = value


@njit(cache=True, nogil=True, error_model="numpy")
def _fill_holes(values: np.ndarray, mask: np.ndarray, by_object: bool, slope: float) -> None:
    """Fills zeros from the border inwards, from their neighbours: those with the same id, or else any."""
    height, width = values.shape
    front, next_front = np.empty(values.size, np.int32), np.empty(values.size, np.int32)
    fills, waiting = np.empty(values.size, np.float32), np.zeros(values.shape, np.bool_)
    count = passes = 0
    for y in range(height):
        for x in range(width):
            if values[y, x] == 0 and mask[y, x] != UNKNOWN and (by_object or mask[y, x] > 0):
                front[count] = y << 16 | x
                count += 1
    while count:
        passes += 1
        for i in range(count):
            y, x = front[i] >> 16, front[i] & 0xFFFF
            fills[i] = _from_neighbours(values, mask, y, x, by_object, slope * (passes <= 2))
        for i in range(count):
            values[front[i] >> 16, front[i] & 0xFFFF] = fills[i]
        added = 0
        for i in range(count):
            y, x = front[i] >> 16, front[i] & 0xFFFF
            if fills[i] == 0 or (mask[y, x] == 0 and passes == _BACKGROUND_REACH):
                continue
            for v in range(max(y - 1, 0), min(y + 2, height)):
                for u in range(max(x - 1, 0), min(x + 2, width)):
                    if values[v, u] == 0 and mask[v, u] == mask[y, x] and not waiting[v, u]:
                        next_front[added], waiting[v, u] = v << 16 | u, True
                        added += 1
        front, next_front, count = next_front, front, added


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


def _smooth(inv_depth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Averages along rows and columns, twice: near neighbours first, then far ones."""
    values, ids, width = inv_depth.ravel(), mask.ravel(), mask.shape[1]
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
