"""Following each event's ray into a view, from where the camera was at that event's own time."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.cameras import Intrinsics
from evseg.labelling.rays.view import TILE, View
from evseg.labelling.surfaces.depth import RESTING, SAME_SURFACE

_STRIDE = 0.8  # pixels of the view between samples of a ray


@dataclass(frozen=True, eq=False)
class Sweep:
    """Poses [K, 4, 4] from the event camera to a view, at even steps from `start` to `end`."""

    start: int
    end: int
    poses: np.ndarray

    def later(self, offset: int) -> "Sweep":
        return Sweep(self.start + offset, self.end + offset, self.poses)


@dataclass(frozen=True, eq=False)
class Hits:
    """For each event, the surface met, and the outline passed closest (or -1) with the distance `outside` it.

    `edge_depth` is that outline's depth if it is another object's and in front, and else 0.
    """

    label: np.ndarray
    depth: np.ndarray
    outline: np.ndarray
    outside: np.ndarray
    edge_depth: np.ndarray


def cast(view: View, sweep: Sweep, rays: np.ndarray, events: Events) -> Hits:
    position = (events.t - sweep.start) * ((len(sweep.poses) - 1) / (sweep.end - sweep.start))
    maps = view.ids, view.nearness, view.outlines, view.nearest_outline, view.ceiling
    return Hits(*_cast(events.x, events.y, position, rays, sweep.poses, view.camera.intrinsics, *maps))


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"})
def _cast(
    xs: np.ndarray,
    ys: np.ndarray,
    position: np.ndarray,
    rays: np.ndarray,
    poses: np.ndarray,
    lens: Intrinsics,
    ids: np.ndarray,
    nearness: np.ndarray,
    outlines: np.ndarray,
    nearest_outline: np.ndarray,
    ceiling: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    height, width = ids.shape
    fx, fy, cx, cy = lens
    labels, depths = np.full(len(xs), UNKNOWN, np.uint8), np.zeros(len(xs), np.float32)
    passed, outside = np.full(len(xs), -1, np.int32), np.full(len(xs), np.inf, np.float32)
    edge_depths = np.zeros(len(xs), np.float32)
    nearest = ceiling.max()
    for i in range(len(xs)):
        ax, bx = _ray_row(poses, position[i], 0, rays[ys[i], xs[i], 0], rays[ys[i], xs[i], 1])
        ay, by = _ray_row(poses, position[i], 1, rays[ys[i], xs[i], 0], rays[ys[i], xs[i], 1])
        az, bz = _ray_row(poses, position[i], 2, rays[ys[i], xs[i], 0], rays[ys[i], xs[i], 1])
        if not az > 0:
            continue
        # In the view, the ray is the line (u0, v0) + nearness × (du, dv).
        ax, ay = ax / az, ay / az
        u0, v0, du, dv = fx * ax + cx, fy * ay + cy, fx * (bx - bz * ax), fy * (by - bz * ay)
        pixel = 1 / max(np.sqrt(du * du + dv * dv), 1e-3)
        near, label, found, edge, distance = np.float64(nearest), UNKNOWN, 0.0, -1, np.inf
        while near > 0:
            u, v = u0 + near * du + 0.5, v0 + near * dv + 0.5
            if not (0 <= u < width and 0 <= v < height):
                near -= pixel * _STRIDE * 2
                continue
            row, column = int(v), int(u)
            top = ceiling[row // TILE, column // TILE]
            if near - top > pixel * _STRIDE:
                near = max(top, near - pixel * (TILE - 1))
                continue
            candidate = nearest_outline[row, column]
            if candidate >= 0:
                x = u0 + outlines[candidate, 4] * du - outlines[candidate, 0]
                y = v0 + outlines[candidate, 4] * dv - outlines[candidate, 1]
                across = x * outlines[candidate, 2] + y * outlines[candidate, 3]
                if abs(across) < abs(distance) and x * x + y * y - across * across < 4:
                    edge, distance = candidate, across
            surface = nearness[row, column]
            if surface > (near + pixel * _STRIDE) * (1 + SAME_SURFACE) and (found or ids[row, column] == 0):
                break  # The ray went behind something, where what it last passed over likely goes on.
            label, found = ids[row, column], surface
            near -= pixel * _STRIDE
            if surface >= near + pixel * _STRIDE / 2:
                break
        if edge >= 0:
            passed[i], outside[i] = edge, distance
            if label != outlines[edge, 5] and outlines[edge, 4] * RESTING > found:
                edge_depths[i] = (1 / outlines[edge, 4] - bz) / az
        if found:
            labels[i], depths[i] = label, (1 / found - bz) / az
    return labels, depths, passed, outside, edge_depths


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _ray_row(poses: np.ndarray, position: float, row: int, x: float, y: float) -> tuple[float, float]:
    """One coordinate of the ray's direction and of its origin, between two poses."""
    k = min(max(int(position), 0), len(poses) - 2)
    share = position - k
    before = poses[k, row, 0] * x + poses[k, row, 1] * y + poses[k, row, 2]
    after = poses[k + 1, row, 0] * x + poses[k + 1, row, 1] * y + poses[k + 1, row, 2]
    return before + share * (after - before), poses[k, row, 3] + share * (
        poses[k + 1, row, 3] - poses[k, row, 3]
    )
