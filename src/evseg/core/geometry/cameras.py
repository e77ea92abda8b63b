"""Pinhole cameras with lens distortion. x is right, y down, z forward; pixel centres are whole numbers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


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

    def rays(self) -> np.ndarray:
        """[H, W, 2]: the x/z and y/z of the ray through each pixel."""
        import cv2

        pixels = np.indices((self.height, self.width), np.float64)[::-1].reshape(2, -1, 1).transpose(1, 2, 0)
        arguments = (np.ascontiguousarray(pixels), self.matrix, np.array(self.distortion, float))
        until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)
        if self.lens == "equidistant":
            rays = cv2.fisheye.undistortPoints(*arguments, criteria=until)
        else:
            rays = (cv2.undistortImagePoints(*arguments, None, until) - (self.cx, self.cy)) / (
                self.fx,
                self.fy,
            )
        return rays.reshape(self.height, self.width, 2)
