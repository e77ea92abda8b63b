"""The sides of objects that the colour camera could not see, but an event camera beside it can."""

import numpy as np
from numba import njit

from evseg.core.cameras import Camera
from evseg.labelling.depth import SAME_SURFACE
from evseg.labelling.frames import intrinsics

_SHARE_OF_DROP = 0.85  # Boxes reach the table, and round things curve away before it.


def hidden_sides(camera: Camera, nearness: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Squares that drop from each occluding edge straight to the table, while the object hides them."""
    table = _table_plane(camera, nearness, mask)
    if table is None:
        return np.empty((0, 5), np.float32)
    return _drop(nearness, mask, intrinsics(camera), table)


def _table_plane(camera: Camera, nearness: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """The n for which n · point = 1 over most of the background, if there is one."""
    v, u = np.nonzero((mask[::16, ::16] == 0) & (nearness[::16, ::16] > 0))
    if len(u) < 20:
        return None
    rays = np.column_stack(
        [(16 * u - camera.cx) / camera.fx, (16 * v - camera.cy) / camera.fy, np.ones(len(u))]
    )
    near, weights = nearness[16 * v, 16 * u], np.ones(len(u))
    for tolerance in (0.2, 0.1, 0.05, 0.02, 0.01, 0.01):
        plane = np.linalg.solve(rays.T * weights @ rays + 1e-9 * np.eye(3), rays.T * weights @ near)
        error = rays @ plane / near - 1
        weights = 1 / (1 + (error / tolerance) ** 2) ** 2
    return plane if np.mean(np.abs(error) < SAME_SURFACE) > 0.5 else None


@njit(cache=True, nogil=True, error_model="numpy")
def _drop(
    nearness: np.ndarray,
    mask: np.ndarray,
    lens: tuple[float, float, float, float],
    table: np.ndarray,
) -> np.ndarray:
    height, width = mask.shape
    fx, fy, cx, cy = lens
    squares, count = np.empty((mask.size, 5), np.float32), 0
    scale = 1 / np.sqrt(table[0] ** 2 + table[1] ** 2 + table[2] ** 2)
    nx, ny, nz = table[0] * scale, table[1] * scale, table[2] * scale
    for row in range(1, height - 1):
        for column in range(1, width - 1):
            near = nearness[row, column]
            if mask[row, column] == 0 or near == 0:
                continue
            farthest = min(
                nearness[row - 1, column],
                nearness[row + 1, column],
                nearness[row, column - 1],
                nearness[row, column + 1],
            )
            if farthest > near * (1 - SAME_SURFACE / 2):
                continue
            z = 1 / near
            x, y, step = (column - cx) / fx * z, (row - cy) / fy * z, 2.0 * z / fx
            fall = (scale - (x * nx + y * ny + z * nz)) * _SHARE_OF_DROP
            for _ in range(min(int(fall / step), len(squares) - count)):
                x, y, z = x + step * nx, y + step * ny, z + step * nz
                u, v = fx * x / z + cx + 0.5, fy * y / z + cy + 0.5
                if not (0 <= u < width and 0 <= v < height):
                    break
                if nearness[int(v), int(u)] * z < 1 and mask[int(v), int(u)] != mask[row, column]:
                    break
                square = squares[count]
                square[0], square[1], square[2], square[3], square[4] = (
                    x,
                    y,
                    z,
                    0.55 * z / fx,
                    mask[row, column],
                )
                count += 1
    return squares[:count].copy()
