"""An annotated RGB-D frame as surfels: small labelled squares in 3D that face the camera."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from evseg.core.geometry.cameras import Camera, Intrinsics
from evseg.core.runtime.jit import njit
from evseg.labelling.surfaces.depth import MAX_SLOPE, PIXEL_RADIUS, SAME_SURFACE, repair
from evseg.labelling.surfaces.extrusion import extrude_sides

X, Y, Z, RADIUS, ID = range(5)
"""The columns of surfels [N, 5]. Background whose depth was inpainted has a negative radius."""
_BLOCK = 4  # Flat blocks of this many pixels a side become one surfel.
_MAX_COPIES = 12
_WIDEST_BASELINE = 0.5  # Copies close the cracks up to a baseline of this share of the depth.
_BLOCK_RADIUS = 0.72  # This share of its side lets a block cover its corners however it turns.
_FLAT_OBJECT = 0.6  # An object's block is flat within this share of SAME_SURFACE.


@dataclass(frozen=True, eq=False)
class Keyframe:
    """The first `measured` of the `surfels`, in the frame of `camera`, were seen. The rest are extruded."""

    camera: Camera
    inv_depth: np.ndarray
    mask: np.ndarray
    surfels: np.ndarray
    measured: int

    @classmethod
    def from_depth(cls, camera: Camera, inv_depth: np.ndarray, mask: np.ndarray) -> Self:
        repaired = repair(inv_depth, mask)
        filled = (cv2.dilate(inv_depth, np.ones((3, 3), np.uint8)) == 0) & (mask == 0)
        measured = _surfels(repaired, mask, filled, camera.intrinsics)
        surfels = np.vstack([measured, extrude_sides(camera, repaired, mask)])
        return cls(camera, repaired, mask, surfels, len(measured))

    def disoccluded(self, other: Self, to_self: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, float]:
        """The surfels of `other` with these `ids` [256] that this frame could not see.

        Also returns the share of its objects, among those that this frame could see, on which the two agree.
        """
        return _disoccluded(other.surfels, to_self, ids, self.inv_depth, self.mask, self.camera.intrinsics)


@njit(cache=True, nogil=True, error_model="numpy")
def _surfels(
    inv_depth: np.ndarray, mask: np.ndarray, filled: np.ndarray, intrinsics: Intrinsics
) -> np.ndarray:
    height, width = mask.shape
    fx, fy, cx, cy = intrinsics
    surfels, count = np.empty((2 * mask.size, 5), np.float32), 0
    for top in range(0, height, _BLOCK):
        for left in range(0, width, _BLOCK):
            side = _BLOCK if _is_flat(inv_depth, mask, top, left) else 1
            for y in range(top, min(top + _BLOCK, height), side):
                for x in range(left, min(left + _BLOCK, width), side):
                    inv_z = (inv_depth[y, x] + inv_depth[y + side - 1, x + side - 1]) / 2
                    if inv_z == 0:
                        continue
                    # A slanted surface shows cracks from the side, so copies fill the step in depth.
                    step = _depth_step(inv_depth, mask, y, x) if side == 1 else 0.0
                    room = len(surfels) - count - mask.size
                    copies = max(1 + min(int(_WIDEST_BASELINE * step / inv_z * fx), _MAX_COPIES, room), 1)
                    for copy in range(copies):
                        z, middle = 1 / (inv_z - step * copy / copies), (side - 1) / 2
                        surfels[count, X] = (x + middle - cx) / fx * z
                        surfels[count, Y] = (y + middle - cy) / fy * z
                        surfels[count, Z] = z
                        surfels[count, RADIUS] = (
                            (PIXEL_RADIUS if side == 1 else _BLOCK_RADIUS * side) / fx * z
                        )
                        surfels[count, RADIUS] *= 1 - 2 * filled[y, x]
                        surfels[count, ID] = mask[y, x]
                        count += 1
    return surfels[:count].copy()


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _is_flat(inv_depth: np.ndarray, mask: np.ndarray, top: int, left: int) -> bool:
    """Whether the block and the pixels around it show one object at about one depth."""
    if top + _BLOCK > mask.shape[0] or left + _BLOCK > mask.shape[1]:
        return False
    low = high = inv_depth[top, left]
    mixed = False
    for y in range(max(top - 1, 0), min(top + _BLOCK + 1, mask.shape[0])):
        for x in range(max(left - 1, 0), min(left + _BLOCK + 1, mask.shape[1])):
            mixed |= mask[y, x] != mask[top, left]
            low, high = min(low, inv_depth[y, x]), max(high, inv_depth[y, x])
    return not mixed and high - low <= SAME_SURFACE * (_FLAT_OBJECT if mask[top, left] else 1.0) * low


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _depth_step(inv_depth: np.ndarray, mask: np.ndarray, y: int, x: int) -> float:
    """How much inverse depth falls towards the farthest neighbour on the same surface."""
    height, width = mask.shape
    largest = 0.0
    for dy, dx in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        v, u = min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)
        step = inv_depth[y, x] - inv_depth[v, u]
        if mask[v, u] == mask[y, x] and step < (MAX_SLOPE if mask[y, x] else SAME_SURFACE) * inv_depth[y, x]:
            largest = max(largest, step)
    return largest


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def transform_point(pose: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3],
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3],
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3],
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _disoccluded(
    surfels: np.ndarray,
    pose: np.ndarray,
    ids: np.ndarray,
    inv_depth: np.ndarray,
    mask: np.ndarray,
    intrinsics: Intrinsics,
) -> tuple[np.ndarray, float]:
    height, width = mask.shape
    fx, fy, cx, cy = intrinsics
    kept, count = np.empty_like(surfels), 0
    shared = agreed = 1e-9
    for i in range(len(surfels)):
        label = int(surfels[i, ID])
        if not ids[label]:
            continue
        x, y, z = transform_point(pose, surfels[i, X], surfels[i, Y], surfels[i, Z])
        inv_z = 1 / z
        u, v = fx * x * inv_z + cx + 0.5, fy * y * inv_z + cy + 0.5
        radius = fx * abs(surfels[i, RADIUS]) * inv_z
        if z > 0 and radius <= u < width - radius and radius <= v < height - radius:
            row, column, reach = int(v), int(u), int(radius)
            nearest, gap = inv_depth[row, column], inv_depth[row, column] == 0
            for dv, du in ((reach, reach), (reach, -reach), (-reach, reach), (-reach, -reach)):
                nearest = max(nearest, inv_depth[row + dv, column + du])
            if not gap and nearest < inv_z * (1 + SAME_SURFACE / 2):
                shared += (label > 0) * radius * radius
                agreed += (label > 0) * (mask[row, column] == label) * radius * radius
                continue
        kept[count, X], kept[count, Y], kept[count, Z] = x, y, z
        kept[count, RADIUS], kept[count, ID] = surfels[i, RADIUS], label
        count += 1
    return kept[:count], agreed / shared
