"""Splatting surfels into an event camera's view, and finding the occluding contours to sub-pixel accuracy."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import Camera, Intrinsics
from evseg.core.runtime.jit import njit
from evseg.labelling.surfaces.depth import CONTACT, SAME_SURFACE
from evseg.labelling.surfaces.surfels import ID, RADIUS, X, Y, Z, transform_point

U, V, NORMAL_U, NORMAL_V, INV_DEPTH, OCCLUDER = range(6)
"""The columns of edgels [N, 6]: position, outward normal, and the nearer surface's inverse depth and id."""
BAND = 6  # Pixels this close to a contour know their nearest edgel.
WIDEST_BAND = 15  # Its square must fit a byte.
TILE = 8
_INPAINTED = np.float32(2**-24)  # Scaled by this, inpainted background loses every depth test.
_WINDOW = 3  # An edgel's position and normal come from the pixels this close.


@dataclass(frozen=True, eq=False)
class Rendering:
    """Maps of an undistorted `camera`, where unseen pixels have the id 255 and an `inv_depth` of 0.

    `nearest_edgel` indexes `edgels`, or is -1. `tile_max` is the most inverse depth in and around a tile.
    """

    camera: Camera
    ids: np.ndarray
    inv_depth: np.ndarray
    edgels: np.ndarray
    nearest_edgel: np.ndarray
    tile_max: np.ndarray


def render(camera: Camera, layers: Iterable[np.ndarray], pose: np.ndarray) -> Rendering:
    """Layers of surfels, moved by `pose`. Later ones show only where they are clearly in front."""
    ids = np.full((camera.height, camera.width), UNKNOWN, np.uint8)
    inv_depth = np.zeros(ids.shape, np.float32)
    for number, surfels in enumerate(layers):
        _splat(ids, inv_depth, surfels, pose, camera.intrinsics, 1 - SAME_SURFACE / 2 if number else 1.0)
    inv_depth[inv_depth < 1e-4] /= _INPAINTED
    for stride in (1, camera.width):
        _close_cracks(ids.ravel(), inv_depth.ravel(), stride)
    rim = cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    edgels = _edgels(ids, inv_depth, np.flatnonzero(rim.astype(bool)))
    tile_max = cv2.dilate(_tile_maxima(inv_depth), np.ones((3, 3), np.uint8))
    return Rendering(camera, ids, inv_depth, edgels, _nearest_edgel(edgels, *ids.shape, BAND), tile_max)


def with_edgels(view: Rendering, edgels: np.ndarray, band: int) -> Rendering:
    return replace(view, edgels=edgels, nearest_edgel=_nearest_edgel(edgels, *view.ids.shape, band))


@njit(cache=True, nogil=True, error_model="numpy")
def _splat(
    ids: np.ndarray,
    inv_depth: np.ndarray,
    surfels: np.ndarray,
    pose: np.ndarray,
    intrinsics: Intrinsics,
    depth_bias: float,
) -> None:
    """Draws each surfel as a square, with a z-buffer."""
    height, width = ids.shape
    fx, fy, cx, cy = intrinsics
    for i in range(len(surfels)):
        x, y, z = transform_point(pose, surfels[i, X], surfels[i, Y], surfels[i, Z])
        inv_z = np.float32(1 / z)
        u, v, radius = fx * x * inv_z + cx + 1, fy * y * inv_z + cy + 1, fx * abs(surfels[i, RADIUS]) * inv_z
        if not (0 < radius < 32 and 0 < u < width and 0 < v < height):
            continue
        label, tested = np.uint8(surfels[i, ID]), np.float32(inv_z * depth_bias)
        if surfels[i, RADIUS] < 0:
            inv_z = tested = inv_z * _INPAINTED
        for row in range(np.uint32(max(v - radius, 0)), np.uint32(min(v + radius, height))):
            for column in range(np.uint32(max(u - radius, 0)), np.uint32(min(u + radius, width))):
                wins = tested > inv_depth[row, column]
                inv_depth[row, column] = inv_z if wins else inv_depth[row, column]
                ids[row, column] = label if wins else ids[row, column]


@njit(cache=True, nogil=True, error_model="numpy")
def _close_cracks(ids: np.ndarray, inv_depth: np.ndarray, stride: int) -> None:
    """A pixel between two nearer ones of one object is a crack between surfels."""
    crack = np.zeros(len(ids), np.bool_)
    middle, after = inv_depth[stride:], inv_depth[2 * stride :]
    id_after, marks = ids[2 * stride :], crack[stride:]
    for i in range(len(after)):
        is_behind = min(inv_depth[i], after[i]) > middle[i] * np.float32(1 + SAME_SURFACE)
        marks[i] = (ids[i] == id_after[i]) & is_behind
    for i in range(len(ids)):
        if crack[i]:
            ids[i], inv_depth[i] = ids[i - stride], (inv_depth[i - stride] + inv_depth[i + stride]) / 2


@njit(cache=True, nogil=True, error_model="numpy")
def _edgels(ids: np.ndarray, inv_depth: np.ndarray, rim: np.ndarray) -> np.ndarray:
    """One edgel for each pixel of an object that is in front of a neighbour."""
    height, width = ids.shape
    edgels, count = np.empty((len(rim), 6), np.float32), 0
    weights = np.exp(-0.5 * (np.arange(-_WINDOW, _WINDOW + 1) / 1.3) ** 2)
    weights /= weights.sum()
    for pixel in rim:
        y, x = pixel // width, pixel % width
        label, inv_z = ids[y, x], inv_depth[y, x]
        if label in (0, UNKNOWN) or not (BAND <= y < height - BAND and BAND <= x < width - BAND):
            continue
        in_front = False
        for dy, dx in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            in_front |= ids[y + dy, x + dx] != label and _is_in_front(ids, inv_depth, y, x, dy, dx)
        if not in_front:
            continue
        cover = nx = ny = 0.0
        for dy in range(-_WINDOW, _WINDOW + 1):
            for dx in range(-_WINDOW, _WINDOW + 1):
                weight = weights[dy + _WINDOW] * weights[dx + _WINDOW] * (ids[y + dy, x + dx] == label)
                cover, nx, ny = cover + weight, nx - weight * dx, ny - weight * dy
        length = np.hypot(nx, ny)
        if length > 0.05:
            # A blurred step is at one half on the edge, and rises by 1 / (σ √2π) a pixel inside it.
            out = max((cover - 0.5) * 3.35, 0.0) / length
            edgels[count, U], edgels[count, NORMAL_U] = x + out * nx, nx / length
            edgels[count, V], edgels[count, NORMAL_V] = y + out * ny, ny / length
            edgels[count, INV_DEPTH], edgels[count, OCCLUDER] = inv_z, label
            count += 1
    return edgels[:count]


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _is_in_front(ids: np.ndarray, inv_depth: np.ndarray, y: int, x: int, dy: int, dx: int) -> bool:
    """Whether the object at (x, y) is in front of what lies beside it, across any sliver of a gap."""
    for step in range(1, 4):
        v, u = y + step * dy, x + step * dx
        if ids[v, u] != 0 and ids[v, u] != UNKNOWN and ids[v, u] != ids[y, x]:
            # Where two objects touch, the one that rises from the contact rests on the other.
            own = 2 * (ids[y - 2 * dy, x - 2 * dx] == ids[y, x])
            other = 2 * (ids[v + 2 * dy, u + 2 * dx] == ids[v, u])
            rising = inv_depth[y, x] + inv_depth[y - own * dy, x - own * dx]
            return rising >= inv_depth[v, u] + inv_depth[v + other * dy, u + other * dx]
    return inv_depth[y, x] * CONTACT >= inv_depth[y + dy, x + dx]


@njit(cache=True, nogil=True, error_model="numpy")
def _nearest_edgel(edgels: np.ndarray, height: int, width: int, band: int) -> np.ndarray:
    nearest = np.full((height, width), -1, np.int32)
    distance = np.full((height, width), band * band + 1, np.uint8)
    for i in range(len(edgels)):
        x, y = int(edgels[i, U] + 0.5), int(edgels[i, V] + 0.5)
        for v in range(np.uint32(max(y - band, 0)), np.uint32(min(y + band + 1, height))):
            for u in range(np.uint32(max(x - band, 0)), np.uint32(min(x + band + 1, width))):
                squared = (np.int64(u) - x) ** 2 + (np.int64(v) - y) ** 2
                closer = squared < distance[v, u]
                distance[v, u] = squared if closer else distance[v, u]
                nearest[v, u] = i if closer else nearest[v, u]
    return nearest


def _tile_maxima(inv_depth: np.ndarray) -> np.ndarray:
    rows = cv2.dilate(inv_depth, np.ones((TILE, 1), np.uint8), anchor=(0, 0))[::TILE]
    return np.ascontiguousarray(cv2.dilate(rows, np.ones((1, TILE), np.uint8), anchor=(0, 0))[:, ::TILE])
