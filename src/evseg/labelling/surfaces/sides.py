"""The sides of objects that the colour camera could not see, but an event camera beside it can."""

import cv2
import numpy as np
from numba import njit

from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import Camera, Intrinsics, back_project
from evseg.labelling.surfaces.depth import SAME_SURFACE

_SHARE_OF_DROP = 0.9  # Boxes reach the table, and round things curve away before it.
_SPACING = 2.0  # between a side's squares, in pixels
_OVERHANGING = 0.12  # the share of an object's edge that the camera saw under


def hidden_sides(camera: Camera, nearness: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Squares that drop from each occluding edge straight towards the table, while the object hides them."""
    table = _table_plane(camera, nearness, mask)
    if table is None:
        return np.empty((0, 5), np.float32)
    down = table / np.linalg.norm(table)
    farthest = cv2.erode(nearness, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    edge = np.flatnonzero((farthest < nearness * np.float32(1 - SAME_SURFACE / 2)) & (mask > 0))
    tops, ids = _points_at(camera, nearness, edge), mask.take(edge)
    drop = _SHARE_OF_DROP * (1 - tops @ table) / np.linalg.norm(table)
    spacing = _SPACING * tops[:, 2] / camera.fx
    wanted = (drop / spacing).clip(0, camera.width).astype(np.intp)
    hidden = _hidden_steps(tops, ids, down, spacing, wanted, nearness, mask, camera.intrinsics)
    # An object that the camera could see under is not a block standing on the table.
    overhangs = np.bincount(ids, hidden < wanted / 2, 256) > _OVERHANGING * np.bincount(ids, minlength=256)
    height, size = _extents(camera, nearness, mask, down)
    longest = np.where(overhangs, 2 * height, 3 * size)[ids]
    steps = np.minimum(hidden, (longest / spacing).astype(np.intp))

    squares = np.repeat(
        np.column_stack([tops, 0.55 * spacing / _SPACING, ids]).astype(np.float32), steps, axis=0
    )
    fall = (1 + np.arange(len(squares)) - np.repeat(steps.cumsum() - steps, steps)) * np.repeat(
        spacing, steps
    )
    for axis in range(3):
        squares[:, axis] += fall * down[axis]
    return squares


def _table_plane(camera: Camera, nearness: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """The n for which n · point = 1 over most of the background, if there is one."""
    pixels = _grid(mask.shape, 16)
    points = _points_at(camera, nearness, pixels[(mask.take(pixels) == 0) & (nearness.take(pixels) > 0)])
    if len(points) < 20:
        return None
    weights = points[:, 2] ** -2
    for tolerance in (0.2, 0.1, 0.05, 0.02, 0.01, 0.01):
        plane = np.linalg.solve(points.T * weights @ points + 1e-9 * np.eye(3), points.T @ weights)
        error = points @ plane - 1
        weights = (points[:, 2] * (1 + (error / tolerance) ** 2)) ** -2
    return plane if np.mean(np.abs(error) < SAME_SURFACE) > 0.5 else None


def _extents(
    camera: Camera, nearness: np.ndarray, mask: np.ndarray, down: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each id, how high and how wide the part seen is, in metres."""
    pixels = _grid(mask.shape, 3)
    pixels = pixels[(mask.take(pixels) > 0) & (nearness.take(pixels) > 0)]
    points, ids = _points_at(camera, nearness, pixels), mask.take(pixels)
    top, bottom = np.full(UNKNOWN + 1, np.inf), np.full(UNKNOWN + 1, -np.inf)
    np.minimum.at(top, ids, points @ down)
    np.maximum.at(bottom, ids, points @ down)
    return np.maximum(bottom - top, 0), 3 / camera.fx * np.sqrt(
        np.bincount(ids, points[:, 2] ** 2, UNKNOWN + 1)
    )


def _points_at(camera: Camera, nearness: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    v, u = np.divmod(pixels, camera.width)
    return back_project(camera, u, v, 1 / nearness.take(pixels).astype(float))


def _grid(shape: tuple[int, ...], stride: int) -> np.ndarray:
    return np.add.outer(np.arange(0, shape[0], stride) * shape[1], np.arange(0, shape[1], stride)).ravel()


@njit(cache=True, nogil=True, error_model="numpy")
def _hidden_steps(
    tops: np.ndarray,
    ids: np.ndarray,
    down: np.ndarray,
    spacing: np.ndarray,
    wanted: np.ndarray,
    nearness: np.ndarray,
    mask: np.ndarray,
    lens: Intrinsics,
) -> np.ndarray:
    """How many of the `wanted` steps down from each top come before a place that the camera saw empty."""
    height, width = mask.shape
    fx, fy, cx, cy = lens
    steps = wanted.copy()
    for i in range(len(tops)):
        for step in range(wanted[i]):
            fall = (step + 1) * spacing[i]
            x, y, z = tops[i, 0] + fall * down[0], tops[i, 1] + fall * down[1], tops[i, 2] + fall * down[2]
            u, v = fx * x / z + cx + 0.5, fy * y / z + cy + 0.5
            if not (0 <= u < width and 0 <= v < height):
                continue
            if nearness[int(v), int(u)] * z < 1 and mask[int(v), int(u)] != ids[i]:
                steps[i] = step
                break
    return steps
