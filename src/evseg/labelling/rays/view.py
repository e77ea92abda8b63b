"""The labelled scene drawn from where an event camera stood, with its outlines to a fraction of a pixel."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import Camera, Intrinsics
from evseg.core.runtime.jit import njit
from evseg.labelling.surfaces.depth import RESTING, SAME_SURFACE
from evseg.labelling.surfaces.surfels import moved

BAND = 6
"""Pixels this close to an outline know their nearest piece of it."""
TILE = 8
_GUESS = np.float32(2**-24)
_FIT = 3  # An outline's place and direction come from the pixels this close.


@dataclass(frozen=True, eq=False)
class View:
    """Maps of an undistorted `camera`, where unseen pixels have the id 255 and a `nearness` of 0.

    `outlines` [N, 6] are x, y, the outward normal, and the nearness and id of the nearer surface.
    `nearest_outline` indexes them, or is -1. `ceiling` is the greatest nearness in and around each tile.
    """

    camera: Camera
    ids: np.ndarray
    nearness: np.ndarray
    outlines: np.ndarray
    nearest_outline: np.ndarray
    ceiling: np.ndarray


def draw(camera: Camera, layers: Iterable[np.ndarray], pose: np.ndarray) -> View:
    """Layers of squares, moved by `pose`. Later ones show only where they are clearly in front."""
    ids = np.full((camera.height, camera.width), UNKNOWN, np.uint8)
    nearness = np.zeros(ids.shape, np.float32)
    for number, squares in enumerate(layers):
        _splat(ids, nearness, squares, pose, camera.intrinsics, 1 - SAME_SURFACE / 2 if number else 1.0)
    nearness[nearness < 1e-4] /= _GUESS
    for stride in (1, camera.width):
        _close_cracks(ids.ravel(), nearness.ravel(), stride)
    rim = cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    outlines = _outlines(ids, nearness, np.flatnonzero(rim.astype(bool)))
    ceiling = cv2.dilate(_tile_maxima(nearness), np.ones((3, 3), np.uint8))
    return View(camera, ids, nearness, outlines, _nearest_outline(outlines, *ids.shape), ceiling)


@njit(cache=True, nogil=True, error_model="numpy")
def _splat(
    ids: np.ndarray,
    nearness: np.ndarray,
    squares: np.ndarray,
    pose: np.ndarray,
    lens: Intrinsics,
    handicap: float,
) -> None:
    """The depth test."""
    height, width = ids.shape
    fx, fy, cx, cy = lens
    for i in range(len(squares)):
        x, y, z = moved(pose, squares[i, 0], squares[i, 1], squares[i, 2])
        near = np.float32(1 / z)
        u, v, half = fx * x * near + cx + 1, fy * y * near + cy + 1, fx * abs(squares[i, 3]) * near
        if not (0 < half < 32 and 0 < u < width and 0 < v < height):
            continue
        label, claim = np.uint8(squares[i, 4]), np.float32(near * handicap)
        if squares[i, 3] < 0:  # A guess hides nothing, so it counts as all but infinitely far.
            near = claim = near * _GUESS
        for row in range(np.uint32(max(v - half, 0)), np.uint32(min(v + half, height))):
            for column in range(np.uint32(max(u - half, 0)), np.uint32(min(u + half, width))):
                wins = claim > nearness[row, column]
                nearness[row, column] = near if wins else nearness[row, column]
                ids[row, column] = label if wins else ids[row, column]


@njit(cache=True, nogil=True, error_model="numpy")
def _close_cracks(ids: np.ndarray, nearness: np.ndarray, stride: int) -> None:
    """A pixel between two nearer ones of one object is a crack between squares."""
    crack = np.zeros(len(ids), np.bool_)
    middle, after, id_after, marks = (
        nearness[stride:],
        nearness[2 * stride :],
        ids[2 * stride :],
        crack[stride:],
    )
    for i in range(len(after)):
        marks[i] = (ids[i] == id_after[i]) & (
            min(nearness[i], after[i]) > middle[i] * np.float32(1 + SAME_SURFACE)
        )
    for i in range(len(ids)):
        if crack[i]:
            ids[i], nearness[i] = ids[i - stride], (nearness[i - stride] + nearness[i + stride]) / 2


@njit(cache=True, nogil=True, error_model="numpy")
def _outlines(ids: np.ndarray, nearness: np.ndarray, rim: np.ndarray) -> np.ndarray:
    """One piece of outline for each pixel of an object that is in front of a neighbour."""
    height, width = ids.shape
    outlines, count = np.empty((len(rim), 6), np.float32), 0
    offsets = np.arange(-_FIT, _FIT + 1)
    weights = np.exp(-0.5 * (offsets / 1.3) ** 2)
    weights /= weights.sum()
    for pixel in rim:
        y, x = pixel // width, pixel % width
        label, near = ids[y, x], nearness[y, x]
        if label in (0, UNKNOWN) or not (BAND <= y < height - BAND and BAND <= x < width - BAND):
            continue
        in_front = False
        for dy, dx in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            in_front = in_front or (
                ids[y + dy, x + dx] != label and _is_in_front(ids, nearness, y, x, dy, dx)
            )
        if not in_front:
            continue
        cover = nx = ny = 0.0
        for j in range(len(offsets)):
            for i in range(len(offsets)):
                weight = weights[j] * weights[i] * (ids[y + j - _FIT, x + i - _FIT] == label)
                cover, nx, ny = cover + weight, nx - weight * (i - _FIT), ny - weight * (j - _FIT)
        length = np.hypot(nx, ny)
        if length > 0.05:
            # A blurred step is at one half on the edge, and rises by 1 / (σ √2π) a pixel inside it.
            out = max((cover - 0.5) * 3.35, 0.0) / length
            piece = outlines[count]
            piece[0], piece[1], piece[2], piece[3] = x + out * nx, y + out * ny, nx / length, ny / length
            piece[4], piece[5] = near, label
            count += 1
    return outlines[:count]


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _is_in_front(ids: np.ndarray, nearness: np.ndarray, y: int, x: int, dy: int, dx: int) -> bool:
    """Whether the object at (x, y) is in front of what lies beside it, across any sliver of a gap."""
    for step in range(1, 4):
        v, u = y + step * dy, x + step * dx
        if ids[v, u] != 0 and ids[v, u] != UNKNOWN and ids[v, u] != ids[y, x]:
            # Where two objects touch, the one that rises from the contact rests on the other.
            own = (
                nearness[y - 2 * dy, x - 2 * dx]
                if ids[y - 2 * dy, x - 2 * dx] == ids[y, x]
                else nearness[y, x]
            )
            other = (
                nearness[v + 2 * dy, u + 2 * dx]
                if ids[v + 2 * dy, u + 2 * dx] == ids[v, u]
                else nearness[v, u]
            )
            return nearness[y, x] + own >= nearness[v, u] + other
    return nearness[y, x] * RESTING >= nearness[y + dy, x + dx]


@njit(cache=True, nogil=True, error_model="numpy")
def _nearest_outline(outlines: np.ndarray, height: int, width: int) -> np.ndarray:
    nearest = np.full((height, width), -1, np.int32)
    distance = np.full((height, width), BAND * BAND + 1, np.uint8)
    for i in range(len(outlines)):
        x, y = int(outlines[i, 0] + 0.5), int(outlines[i, 1] + 0.5)
        for v in range(np.uint32(max(y - BAND, 0)), np.uint32(min(y + BAND + 1, height))):
            for u in range(np.uint32(max(x - BAND, 0)), np.uint32(min(x + BAND + 1, width))):
                squared = (np.int64(u) - x) ** 2 + (np.int64(v) - y) ** 2
                closer = squared < distance[v, u]
                distance[v, u] = squared if closer else distance[v, u]
                nearest[v, u] = i if closer else nearest[v, u]
    return nearest


def _tile_maxima(nearness: np.ndarray) -> np.ndarray:
    rows = cv2.dilate(nearness, np.ones((TILE, 1), np.uint8), anchor=(0, 0))[::TILE]
    return np.ascontiguousarray(cv2.dilate(rows, np.ones((1, TILE), np.uint8), anchor=(0, 0))[:, ::TILE])
