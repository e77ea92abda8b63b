"""Pinhole cameras with lens distortion. x is right, y down, z forward; pixel centres are whole numbers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

WIDEST_RAY = 2.0
"""The tangent of the largest angle from the optical axis that an undistorted image covers: 63° each way."""
Intrinsics = tuple[float, float, float, float]


@dataclass(frozen=True)
class Camera:
    """`distortion` is in OpenCV's order: k1 k2 p1 p2 [k3 …] for radtan, k1 k2 k3 k4 for equidistant."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    lens: Literal["radtan", "equidistant"] = "radtan"

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    @property
    def intrinsics(self) -> Intrinsics:
        return float(self.fx), float(self.fy), float(self.cx), float(self.cy)

    def rays(self) -> np.ndarray:
        """[H, W, 2]: the x/z and y/z of the ray through each pixel."""
        import cv2

        pixels = np.indices((self.height, self.width), np.float64)[::-1].reshape(2, -1, 1).transpose(1, 2, 0)
        arguments = (np.ascontiguousarray(pixels), self.matrix, np.array(self.distortion, float))
        until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)
        if self.lens == "equidistant":
            rays = cv2.fisheye.undistortPoints(*arguments, criteria=until)
        else:
            undistorted = cv2.undistortImagePoints(*arguments, None, until)
            rays = (undistorted - (self.cx, self.cy)) / (self.fx, self.fy)
        return rays.reshape(self.height, self.width, 2)


def back_project(camera: Camera, u: np.ndarray, v: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The points [..., 3] at these undistorted pixels and depths. This is ESD's Eq. 2."""
    return np.stack([(u - camera.cx) * depth / camera.fx, (v - camera.cy) * depth / camera.fy, depth], -1)


def project(camera: Camera, points: np.ndarray) -> np.ndarray:
    """The undistorted pixels [..., 2] of points [..., 3]: ESD's Eq. 4. Points behind land far outside."""
    rays = points[..., :2] / np.maximum(points[..., 2:], 1e-9)
    return rays * (camera.fx, camera.fy) + (camera.cx, camera.cy)


def in_image(camera: Camera, pixels: np.ndarray) -> np.ndarray:
    x, y = pixels[..., 0], pixels[..., 1]
    return (x >= 0) & (x <= camera.width - 1) & (y >= 0) & (y <= camera.height - 1)


def pinhole_around(rays: np.ndarray, focal: float, border: int = 0) -> Camera:
    """The smallest undistorted camera that sees all of `rays` [..., 2], up to the widest."""
    pixels = focal * rays.reshape(-1, 2).clip(-WIDEST_RAY, WIDEST_RAY)
    low, high = np.floor(np.nanmin(pixels, axis=0)) - border, np.ceil(np.nanmax(pixels, axis=0)) + border
    width, height = (high - low + 1).astype(int).tolist()
    return Camera(width, height, focal, focal, -float(low[0]), -float(low[1]))
