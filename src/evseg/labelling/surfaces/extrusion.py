"""Extruding objects down to the table, for sides that an event camera sees and the colour camera cannot."""

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import Camera, Intrinsics, back_project
from evseg.core.runtime.jit import njit
from evseg.labelling.surfaces.depth import PIXEL_RADIUS, SAME_SURFACE

_SHARE_OF_DROP = 0.9  # Boxes reach the table, and round things curve away before it.
_SPACING = 2.0  # A side's surfels are this many pixels apart.
_OVERHANGING = 0.12  # An object overhangs if the camera saw under this share of its edge.
_MAX_HEIGHTS, _MAX_WIDTHS = 2, 3  # A side is at most so many heights long if it overhangs, else widths.
_TABLE_STRIDE, _OBJECT_STRIDE = 16, 3  # Pixels are sampled this far apart.
_TABLE_TOLERANCES = (0.2, 0.1, 0.05, 0.02, 0.01, 0.01)  # These are relative depths, one for each iteration.
_MIN_TABLE_POINTS, _MIN_TABLE_SHARE = 20, 0.5


def extrude_sides(camera: Camera, inv_depth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Surfels that drop from each occluding edge straight towards the table, while the object hides them."""
    table = _table_plane(camera, inv_depth, mask)
    if table is None:
        return np.empty((0, 5), np.float32)
    down = table / np.linalg.norm(table)
    farthest = cv2.erode(inv_depth, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    edge = (farthest < inv_depth * np.float32(1 - SAME_SURFACE / 2)) & (mask > 0)
    tops, ids = _points_at(camera, inv_depth, edge), mask[edge]
    drop = _SHARE_OF_DROP * (1 - tops @ table) / np.linalg.norm(table)
    spacing = _SPACING * tops[:, 2] / camera.fx
    wanted = (drop / spacing).clip(0, camera.width).astype(np.intp)
    hidden = _hidden_steps(tops, ids, down, spacing, wanted, inv_depth, mask, camera.intrinsics)
    # An object that the camera could see under is not a block standing on the table.
    overhangs = np.bincount(ids, hidden < wanted / 2, 256) > _OVERHANGING * np.bincount(ids, minlength=256)
    height, size = _extents(camera, inv_depth, mask, down)
    longest = np.where(overhangs, _MAX_HEIGHTS * height, _MAX_WIDTHS * size)[ids]
    steps = np.minimum(hidden, (longest / spacing).astype(np.intp))

    top = np.repeat(np.arange(len(tops)), steps)
    fall = (1 + np.arange(len(top)) - (steps.cumsum() - steps)[top]) * spacing[top]
    surfels = np.column_stack([tops, PIXEL_RADIUS * spacing / _SPACING, ids]).astype(np.float32)[top]
    surfels[:, :3] += fall[:, None] * down
    return surfels


def _table_plane(camera: Camera, inv_depth: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """The plane n · point = 1 that most of the background lies on, if any, by reweighted least squares."""
    grid = np.s_[::_TABLE_STRIDE, ::_TABLE_STRIDE]
    points = _points_at(camera, inv_depth, (mask[grid] == 0) & (inv_depth[grid] > 0), _TABLE_STRIDE)
    if len(points) < _MIN_TABLE_POINTS:
        return None
    weights = points[:, 2] ** -2
    for tolerance in _TABLE_TOLERANCES:
        plane = np.linalg.solve(points.T * weights @ points + 1e-9 * np.eye(3), points.T @ weights)
        error = points @ plane - 1
        weights = (points[:, 2] * (1 + (error / tolerance) ** 2)) ** -2
    return plane if np.mean(np.abs(error) < SAME_SURFACE) > _MIN_TABLE_SHARE else None


def _extents(
    camera: Camera, inv_depth: np.ndarray, mask: np.ndarray, down: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each id, how high and how wide the part seen is, in metres."""
    grid = np.s_[::_OBJECT_STRIDE, ::_OBJECT_STRIDE]
    where = (mask[grid] > 0) & (inv_depth[grid] > 0)
    points, ids = _points_at(camera, inv_depth, where, _OBJECT_STRIDE), mask[grid][where]
    top, bottom = np.full(UNKNOWN + 1, np.inf), np.full(UNKNOWN + 1, -np.inf)
    np.minimum.at(top, ids, points @ down)
    np.maximum.at(bottom, ids, points @ down)
    width = _OBJECT_STRIDE / camera.fx * np.sqrt(np.bincount(ids, points[:, 2] ** 2, UNKNOWN + 1))
    return np.maximum(bottom - top, 0), width


def _points_at(camera: Camera, inv_depth: np.ndarray, where: np.ndarray, stride: int = 1) -> np.ndarray:
    """The points [N, 3] at the pixels `where`, which is given on a grid of this stride."""
    v, u = stride * np.array(np.nonzero(where))
    return back_project(camera, u, v, 1 / inv_depth[v, u].astype(float))


@njit(cache=True, nogil=True, error_model="numpy")
def _hidden_steps(
    tops: np.ndarray,
    ids: np.ndarray,
    down: np.ndarray,
    spacing: np.ndarray,
    wanted: np.ndarray,
    inv_depth: np.ndarray,
    mask: np.ndarray,
    intrinsics: Intrinsics,
) -> np.ndarray:
    """How many of the `wanted` steps down from each top come before a place that the camera saw empty."""
    height, width = mask.shape
    fx, fy, cx, cy = intrinsics
    steps = wanted.copy()
    for i in range(len(tops)):
        for step in range(wanted[i]):
            fall = (step + 1) * spacing[i]
            x, y, z = tops[i, 0] + fall * down[0], tops[i, 1] + fall * down[1], tops[i, 2] + fall * down[2]
            u, v = fx * x / z + cx + 0.5, fy * y / z + cy + 0.5
            if not (0 <= u < width and 0 <= v < height):
                continue
            if inv_depth[int(v), int(u)] * z < 1 and mask[int(v), int(u)] != ids[i]:
                steps[i] = step
                break
    return steps
