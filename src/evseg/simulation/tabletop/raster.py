"""A triangle rasteriser that is exact for any lens, because it tests each pixel's own ray."""

import numpy as np

from evseg.core.runtime.jit import njit

NEAR = 0.02


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def rasterise(
    corners: np.ndarray, rays: np.ndarray, inv_depth: np.ndarray, triangle_id: np.ndarray
) -> np.ndarray:
    """Draws triangles [N, 3, 3], given in the camera's frame, over what the buffers already hold.

    `rays` [2, H, W] are each pixel's x/z and y/z. `inv_depth` gets 1/z and `triangle_id` the triangle.
    Returns [N, 3, 3]: matrices that take a ray (x/z, y/z, 1) to its barycentric weights over z.
    """
    _, height, width = rays.shape
    weights = np.empty((len(corners), 3, 3), np.float32)
    for index in range(len(corners)):
        triangle, w = corners[index], weights[index]
        if min(triangle[0, 2], triangle[1, 2], triangle[2, 2]) < NEAR or not _invert(triangle, w):
            continue
        left, right, top, bottom = _bounds(triangle, rays)
        ax, ay, az, bx, by, bz, cx, cy, cz = w.ravel()
        for row in range(max(top, 0), min(bottom + 1, height)):
            for column in range(np.uint64(max(left, 0)), np.uint64(min(right + 1, width))):
                x, y = rays[0, row, column], rays[1, row, column]
                a, b, c = ax * x + ay * y + az, bx * x + by * y + bz, cx * x + cy * y + cz
                # The slack closes the cracks that rounding would open between neighbours.
                if min(a, b, c) >= np.float32(-2e-5) and a + b + c > inv_depth[row, column]:
                    inv_depth[row, column], triangle_id[row, column] = a + b + c, index
    return weights


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _invert(triangle: np.ndarray, inverse: np.ndarray) -> bool:
    """Inverts the matrix whose columns are the corners, unless the triangle faces away or is edge on."""
    a, b, c = triangle[0], triangle[1], triangle[2]
    rows = (_cross(b, c), _cross(c, a), _cross(a, b))
    volume = rows[0][0] * a[0] + rows[0][1] * a[1] + rows[0][2] * a[2]
    if volume > -1e-7:
        return False
    for i in range(3):
        for j in range(3):
            inverse[i, j] = rows[i][j] / volume
    return True


@njit(cache=True, fastmath=True, inline="always")
def _cross(a: np.ndarray, b: np.ndarray) -> tuple[float, float, float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _bounds(triangle: np.ndarray, rays: np.ndarray) -> tuple[int, int, int, int]:
    ax, ay = _pixel(triangle[0], rays)
    bx, by = _pixel(triangle[1], rays)
    cx, cy = _pixel(triangle[2], rays)
    left, right, top, bottom = min(ax, bx, cx), max(ax, bx, cx), min(ay, by, cy), max(ay, by, cy)
    bulge = 0.6 + 0.06 * (right - left + bottom - top)  # a lens bends long edges
    return int(left - bulge + 1), int(max(right + bulge, 0)), int(top - bulge + 1), int(bottom + bulge)


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _pixel(point: np.ndarray, rays: np.ndarray) -> tuple[float, float]:
    """Where a point appears, found by stepping through the table of rays."""
    _, height, width = rays.shape
    x, y = point[0] / point[2], point[1] / point[2]
    row, column = height // 2, width // 2
    focal = (width - 1) / (rays[0, row, width - 1] - rays[0, row, 0])
    u = v = 0.0
    for _ in range(3):
        u, v = column + (x - rays[0, row, column]) * focal, row + (y - rays[1, row, column]) * focal
        column, row = min(max(int(u + 0.5), 0), width - 1), min(max(int(v + 0.5), 0), height - 1)
    return u, v
