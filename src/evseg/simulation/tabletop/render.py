"""Drawing a scene through any lens: the picture, and the exact depth, label and instance of each pixel."""

from functools import lru_cache

import cv2
import numpy as np

from evseg.core.geometry.cameras import Camera
from evseg.core.runtime.jit import njit
from evseg.simulation.sensor import Exposure
from evseg.simulation.tabletop.layout import CELL, CELLS
from evseg.simulation.tabletop.raster import rasterise
from evseg.simulation.tabletop.scene import TABLE_TEXEL, TABLE_TEXELS, TabletopScene


def render(scene: TabletopScene, camera: Camera, pose: np.ndarray, t: int, colour: bool = False) -> Exposure:
    """The view from `pose` (camera to world) at `t` µs. Its intensity is grey, or RGB with `colour`."""
    rays, shape = _rays(camera), (camera.height, camera.width)
    inv_depth, triangle_id = np.zeros(shape, np.float32), np.full(shape, -1, np.int32)
    corners = (scene.corners_at(t / 1e6).reshape(-1, 3) - pose[:3, 3]) @ pose[:3, :3]
    weights = rasterise(corners.reshape(-1, 3, 3), rays, inv_depth, triangle_id)

    u, v, depth = _intersect_table(rays, pose.astype(np.float32))
    hit = np.flatnonzero(triangle_id >= 0)
    triangle = triangle_id.take(hit)
    diffuse, specular = _shade_objects(
        hit, triangle, weights, rays.reshape(2, -1), pose, scene.normals, scene.texels, scene.gloss,
        scene.light.direction, scene.light.ambient, scene.shadows, u.ravel(), v.ravel(), depth.ravel(),
    )  # fmt: skip
    image = cv2.remap(scene.colour_atlas if colour else scene.grey_atlas, u, v, cv2.INTER_LINEAR)
    _light(image.reshape(triangle_id.size, -1), hit, diffuse, specular)

    label, instance = np.zeros(shape, np.uint8), np.zeros(shape, np.uint16)
    label.ravel()[hit], instance.ravel()[hit] = scene.label.take(triangle), scene.instance.take(triangle)
    return Exposure(t, image, depth, label, instance)


@lru_cache(maxsize=16)
def _rays(camera: Camera) -> np.ndarray:
    return np.ascontiguousarray(camera.rays().transpose(2, 0, 1), np.float32)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _intersect_table(rays: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The texel and the depth at which each ray meets z = 0."""
    u, v, depth = np.empty_like(rays[0]), np.empty_like(rays[0]), np.empty_like(rays[0])
    xx, xy, xz, x0, yx, yy, yz, y0, zx, zy, zz, z0 = pose.ravel()[:12]
    scale, middle = np.float32(1 / TABLE_TEXEL), np.float32(TABLE_TEXELS / 2 + 0.5)
    first, last = np.float32(0), np.float32(TABLE_TEXELS - 1)
    for row in range(rays.shape[1]):
        for column in range(rays.shape[2]):
            x, y = rays[0, row, column], rays[1, row, column]
            z = -z0 / (zx * x + zy * y + zz)
            u[row, column] = min(max((x0 + z * (xx * x + xy * y + xz)) * scale + middle, first), last)
            v[row, column] = min(max((y0 + z * (yx * x + yy * y + yz)) * scale + middle, first), last)
            depth[row, column] = z
    return u, v, depth


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _shade_objects(
    hit: np.ndarray,
    triangle: np.ndarray,
    weights: np.ndarray,
    rays: np.ndarray,
    pose: np.ndarray,
    normals: np.ndarray,
    texels: np.ndarray,
    gloss: np.ndarray,
    to_light: np.ndarray,
    ambient: float,
    shadows: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    depth: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Sets the texel and depth of the `hit` pixels, and returns their Lambert and Phong terms."""
    diffuse, specular = np.empty(len(hit), np.float32), np.empty(len(hit), np.float32)
    lx, ly, lz = to_light
    for i in range(len(hit)):
        pixel, k = hit[i], triangle[i]
        ray = (rays[0, pixel], rays[1, pixel], np.float32(1))
        a, b, c = _times(weights[k], ray)
        z = depth[pixel] = np.float32(1) / (a + b + c)
        share = (a * z, b * z, c * z)
        u[pixel], v[pixel] = _blend(texels[k], share, 0), _blend(texels[k], share, 1)
        nx, ny, nz = _unit(
            _blend(normals[k], share, 0), _blend(normals[k], share, 1), _blend(normals[k], share, 2)
        )
        dx, dy, dz = _times(pose, ray)
        height = pose[2, 3] + z * dz
        cover = _sample(
            shadows, pose[0, 3] + z * dx - height * lx / lz, pose[1, 3] + z * dy - height * ly / lz
        )
        lit = min(max((height - cover + 0.025) / 0.015, 0.0), 1.0)
        facing = nx * lx + ny * ly + nz * lz
        dx, dy, dz = _unit(dx, dy, dz)
        mirrored = (lx - 2 * facing * nx) * dx + (ly - 2 * facing * ny) * dy + (lz - 2 * facing * nz) * dz
        diffuse[i] = ambient * (0.75 + 0.25 * nz) + (1 - ambient) * lit * max(facing, 0.0) / lz
        specular[i] = gloss[k] * lit * max(mirrored, 0.1) ** 16
    return diffuse, specular


@njit(cache=True, nogil=True)
def _light(pixels: np.ndarray, hit: np.ndarray, diffuse: np.ndarray, specular: np.ndarray) -> None:
    for channel in range(pixels.shape[1]):
        for i in range(len(hit)):
            pixels[hit[i], channel] = pixels[hit[i], channel] * diffuse[i] + specular[i]


Vector = tuple[float, float, float]


@njit(cache=True, fastmath=True)
def _times(matrix: np.ndarray, vector: Vector) -> Vector:
    x, y, z = vector
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z,
    )


@njit(cache=True, fastmath=True)
def _blend(corners: np.ndarray, share: Vector, axis: int) -> float:
    return corners[0, axis] * share[0] + corners[1, axis] * share[1] + corners[2, axis] * share[2]


@njit(cache=True, fastmath=True, error_model="numpy")
def _unit(x: float, y: float, z: float) -> Vector:
    scale = np.float32(1) / np.sqrt(x * x + y * y + z * z)
    return x * scale, y * scale, z * scale


@njit(cache=True, fastmath=True)
def _sample(heights: np.ndarray, x: float, y: float) -> float:
    """A height map at a place on the table, bilinearly."""
    x, y = min(max(x / CELL + CELLS / 2, 0), CELLS - 2), min(max(y / CELL + CELLS / 2, 0), CELLS - 2)
    column, row = int(x), int(y)
    upper = heights[row, column] + (x - column) * (heights[row, column + 1] - heights[row, column])
    left, right = heights[row + 1, column], heights[row + 1, column + 1]
    lower = left + (x - column) * (right - left)
    return upper + (y - row) * (lower - upper)
