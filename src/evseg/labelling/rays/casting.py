"""Ray marching: each event's ray meets a rendering, from the camera's pose at that event's own time."""

from dataclasses import dataclass

import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.cameras import Intrinsics
from evseg.core.runtime.jit import njit
from evseg.labelling.rays.rendering import INV_DEPTH, NORMAL_U, NORMAL_V, OCCLUDER, TILE, Rendering, U, V
from evseg.labelling.surfaces.depth import CONTACT, SAME_SURFACE

_STRIDE = 0.8  # A ray is sampled at steps of this many pixels of the rendering.


@dataclass(frozen=True, eq=False)
class CameraPath:
    """Poses [K, 4, 4] from the event camera to a view, at even steps from `start` to `end`."""

    start: int
    end: int
    poses: np.ndarray

    def shifted(self, offset: int) -> "CameraPath":
        return CameraPath(self.start + offset, self.end + offset, self.poses)

    def position(self, t: np.ndarray) -> np.ndarray:
        """Where these times lie among the poses, as fractional indices."""
        return (t - self.start) * ((len(self.poses) - 1) / (self.end - self.start))

    def points(self, rays: np.ndarray, events: Events, depth: np.ndarray) -> np.ndarray:
        """Motion compensation: the points [N, 3] in the view that lie at `depth` along the events' rays."""
        whole, share = np.divmod(self.position(events.t), 1)
        before, after = self.poses[whole.astype(np.intp), :3], self.poses[whole.astype(np.intp) + 1, :3]
        own = np.column_stack([rays[events.y, events.x] * depth[:, None], depth, np.ones(len(depth))])
        return np.einsum("nij,nj->ni", before + share[:, None, None] * (after - before), own)


@dataclass(frozen=True, eq=False)
class Hits:
    """For each event, the surface met, the closest `edgel` (or -1), and the signed `distance` outside it.

    `edge_depth` is that edgel's depth if it is another object's and in front, and else 0.
    """

    label: np.ndarray
    depth: np.ndarray
    edgel: np.ndarray
    distance: np.ndarray
    edge_depth: np.ndarray


def cast(view: Rendering, path: CameraPath, rays: np.ndarray, events: Events) -> Hits:
    position = path.position(events.t)
    maps = view.ids, view.inv_depth, view.edgels, view.nearest_edgel, view.tile_max
    return Hits(*_cast(events.x, events.y, position, rays, path.poses, view.camera.intrinsics, *maps))


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"})
def _cast(
    xs: np.ndarray,
    ys: np.ndarray,
    position: np.ndarray,
    rays: np.ndarray,
    poses: np.ndarray,
    intrinsics: Intrinsics,
    ids: np.ndarray,
    inv_depth: np.ndarray,
    edgels: np.ndarray,
    nearest_edgel: np.ndarray,
    tile_max: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    height, width = ids.shape
    fx, fy, cx, cy = intrinsics
    labels, depths = np.full(len(xs), UNKNOWN, np.uint8), np.zeros(len(xs), np.float32)
    closest, distances = np.full(len(xs), -1, np.int32), np.full(len(xs), np.inf, np.float32)
    edge_depths = np.zeros(len(xs), np.float32)
    nearest = tile_max.max()
    for i in range(len(xs)):
        ax, bx = _ray_row(poses, position[i], 0, rays[ys[i], xs[i], 0], rays[ys[i], xs[i], 1])
        ay, by = _ray_row(poses, position[i], 1, rays[ys[i], xs[i], 0], rays[ys[i], xs[i], 1])
        az, bz = _ray_row(poses, position[i], 2, rays[ys[i], xs[i], 0], rays[ys[i], xs[i], 1])
        if not az > 0:
            continue
        # In the view, the ray is the epipolar line (u0, v0) + inverse depth × (du, dv).
        ax, ay = ax / az, ay / az
        u0, v0, du, dv = fx * ax + cx, fy * ay + cy, fx * (bx - bz * ax), fy * (by - bz * ay)
        pixel = 1 / max(np.sqrt(du * du + dv * dv), 1e-3)
        inv_z, label, found, edge, distance = np.float64(nearest), UNKNOWN, 0.0, -1, np.inf
        while inv_z > 0:
            u, v = u0 + inv_z * du + 0.5, v0 + inv_z * dv + 0.5
            if not (0 <= u < width and 0 <= v < height):
                inv_z -= pixel * _STRIDE * 2
                continue
            row, column = int(v), int(u)
            top = tile_max[row // TILE, column // TILE]
            if inv_z - top > pixel * _STRIDE:
                inv_z = max(top, inv_z - pixel * (TILE - 1))
                continue
            candidate = nearest_edgel[row, column]
            if candidate >= 0:
                x = u0 + edgels[candidate, INV_DEPTH] * du - edgels[candidate, U]
                y = v0 + edgels[candidate, INV_DEPTH] * dv - edgels[candidate, V]
                across = x * edgels[candidate, NORMAL_U] + y * edgels[candidate, NORMAL_V]
                if abs(across) < abs(distance) and x * x + y * y - across * across < 4:
                    edge, distance = candidate, across
            surface = inv_depth[row, column]
            if surface > (inv_z + pixel * _STRIDE) * (1 + SAME_SURFACE) and (found or ids[row, column] == 0):
                break  # The ray went behind something, where the last surface that it crossed likely goes on.
            label, found = ids[row, column], surface
            inv_z -= pixel * _STRIDE
            if surface >= inv_z + pixel * _STRIDE / 2:
                break
        if edge >= 0:
            closest[i], distances[i] = edge, distance
            if label != edgels[edge, OCCLUDER] and edgels[edge, INV_DEPTH] * CONTACT > found:
                edge_depths[i] = (1 / edgels[edge, INV_DEPTH] - bz) / az
        if found:
            labels[i], depths[i] = label, (1 / found - bz) / az
    return labels, depths, closest, distances, edge_depths


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _ray_row(poses: np.ndarray, position: float, row: int, x: float, y: float) -> tuple[float, float]:
    """One coordinate of the ray's direction and of its origin, between two poses."""
    k = min(max(int(position), 0), len(poses) - 2)
    share = position - k
    before = poses[k, row, 0] * x + poses[k, row, 1] * y + poses[k, row, 2]
    after = poses[k + 1, row, 0] * x + poses[k + 1, row, 1] * y + poses[k + 1, row, 2]
    origin = poses[k, row, 3] + share * (poses[k + 1, row, 3] - poses[k, row, 3])
    return before + share * (after - before), origin
