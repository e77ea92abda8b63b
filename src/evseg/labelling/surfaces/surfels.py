"""What one annotated frame saw, as small labelled squares in 3D."""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from evseg.core.geometry.cameras import Camera, Intrinsics
from evseg.labelling.surfaces.depth import SAME_SURFACE, STEEPEST, repair
from evseg.labelling.surfaces.sides import hidden_sides

_BLOCK = 4  # Flat blocks of this many pixels a side become one square.
_MOST_COPIES = 12


@dataclass(frozen=True, eq=False)
class Surface:
    """`squares` [N, 5] are x, y, z, half the side, and the id, in the frame of `camera`.

    The first `seen` of them were measured, and the rest are inferred sides. Background whose depth is a
    guess has a negative side.
    """

    camera: Camera
    nearness: np.ndarray
    mask: np.ndarray
    squares: np.ndarray
    seen: int

    @classmethod
    def lift(cls, camera: Camera, nearness: np.ndarray, mask: np.ndarray) -> "Surface":
        repaired = repair(nearness, mask)
        guessed = (cv2.dilate(nearness, np.ones((3, 3), np.uint8)) == 0) & (mask == 0)
        seen = _squares(repaired, mask, guessed, camera.intrinsics)
        return cls(camera, repaired, mask, np.vstack([seen, hidden_sides(camera, repaired, mask)]), len(seen))

    def news(self, other: "Surface", to_self: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, float]:
        """The squares of `other` with these `ids` [256] that this frame could not see.

        Also the share of its objects, among those that this frame could see, on which the two agree.
        """
        return _news(other.squares, to_self, ids, self.nearness, self.mask, self.camera.intrinsics)


@njit(cache=True, nogil=True, error_model="numpy")
def _squares(nearness: np.ndarray, mask: np.ndarray, guessed: np.ndarray, lens: Intrinsics) -> np.ndarray:
    height, width = mask.shape
    fx, fy, cx, cy = lens
    squares, count = np.empty((2 * mask.size, 5), np.float32), 0
    for top in range(0, height, _BLOCK):
        for left in range(0, width, _BLOCK):
            side = _BLOCK if _is_flat(nearness, mask, top, left) else 1
            for y in range(top, min(top + _BLOCK, height), side):
                for x in range(left, min(left + _BLOCK, width), side):
                    near = (nearness[y, x] + nearness[y + side - 1, x + side - 1]) / 2
                    if near == 0:
                        continue
                    # A slope opens up when seen from the side, so it is stacked with copies.
                    step = _step_back(nearness, mask, y, x) if side == 1 else 0.0
                    copies = 1 + min(
                        int(0.5 * step / near * fx), _MOST_COPIES, len(squares) - count - mask.size
                    )
                    for copy in range(max(copies, 1)):
                        z, middle = 1 / (near - step * copy / max(copies, 1)), (side - 1) / 2
                        squares[count, 0] = (x + middle - cx) / fx * z
                        squares[count, 1] = (y + middle - cy) / fy * z
                        squares[count, 2] = z
                        squares[count, 3] = (0.55 if side == 1 else 0.72 * side) / fx * z
                        squares[count, 3] *= 1 - 2 * guessed[y, x]
                        squares[count, 4] = mask[y, x]
                        count += 1
    return squares[:count].copy()


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _is_flat(nearness: np.ndarray, mask: np.ndarray, top: int, left: int) -> bool:
    """Whether the block and the pixels around it show one object at about one depth."""
    if top + _BLOCK > mask.shape[0] or left + _BLOCK > mask.shape[1]:
        return False
    low = high = nearness[top, left]
    mixed = False
    for y in range(max(top - 1, 0), min(top + _BLOCK + 1, mask.shape[0])):
        for x in range(max(left - 1, 0), min(left + _BLOCK + 1, mask.shape[1])):
            mixed |= mask[y, x] != mask[top, left]
            low, high = min(low, nearness[y, x]), max(high, nearness[y, x])
    return not mixed and high - low <= SAME_SURFACE * (0.6 if mask[top, left] else 1.0) * low


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _step_back(nearness: np.ndarray, mask: np.ndarray, y: int, x: int) -> float:
    """How much inverse depth falls towards the farthest neighbour on the same surface."""
    height, width = mask.shape
    largest = 0.0
    for v, u in (
        (max(y - 1, 0), x),
        (min(y + 1, height - 1), x),
        (y, max(x - 1, 0)),
        (y, min(x + 1, width - 1)),
    ):
        step = nearness[y, x] - nearness[v, u]
        if mask[v, u] == mask[y, x] and step < (STEEPEST if mask[y, x] else SAME_SURFACE) * nearness[y, x]:
            largest = max(largest, step)
    return largest


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def moved(pose: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3],
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3],
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3],
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _news(
    squares: np.ndarray,
    pose: np.ndarray,
    ids: np.ndarray,
    nearness: np.ndarray,
    mask: np.ndarray,
    lens: Intrinsics,
) -> tuple[np.ndarray, float]:
    height, width = mask.shape
    fx, fy, cx, cy = lens
    kept, count = np.empty_like(squares), 0
    shared = agreed = 1e-9
    for i in range(len(squares)):
        label = int(squares[i, 4])
        if not ids[label]:
            continue
        x, y, z = moved(pose, squares[i, 0], squares[i, 1], squares[i, 2])
        near = 1 / z
        u, v, half = fx * x * near + cx + 0.5, fy * y * near + cy + 0.5, fx * abs(squares[i, 3]) * near
        if z > 0 and half <= u < width - half and half <= v < height - half:
            row, column, reach = int(v), int(u), int(half)
            nearest, gap = nearness[row, column], nearness[row, column] == 0
            for dv, du in ((reach, reach), (reach, -reach), (-reach, reach), (-reach, -reach)):
                nearest = max(nearest, nearness[row + dv, column + du])
            if not gap and nearest < near * (1 + SAME_SURFACE / 2):
                shared += (label > 0) * half * half
                agreed += (label > 0) * (mask[row, column] == label) * half * half
                continue
        kept[count, 0], kept[count, 1], kept[count, 2] = x, y, z
        kept[count, 3], kept[count, 4] = squares[i, 3], label
        count += 1
    return kept[:count], agreed / shared
