"""The RGB-D frames of a capture as an ideal pinhole camera would have seen them."""

import cv2
import numpy as np

from evseg.core.capture import Capture
from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import WIDEST_RAY, Camera, pinhole_around


class PinholeFrames:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.t, self.annotated = capture.t, np.array(sorted(capture.annotated))
        self._handovers = (self.t[self.annotated[1:]] + self.t[self.annotated[:-1]]) // 2
        self.camera = raw = capture.camera
        self._map = None
        if any(raw.distortion) or raw.lens != "radtan":
            self.camera = pinhole_around(usable_rays(raw), raw.fx)
            model = cv2.fisheye if raw.lens == "equidistant" else cv2
            size, lens = (self.camera.width, self.camera.height), (raw.matrix, np.array(raw.distortion))
            maps = model.initUndistortRectifyMap(*lens, np.eye(3), self.camera.matrix, size, cv2.CV_32FC1)
            self._map = np.dstack(maps)

    def grey(self, frame: int) -> np.ndarray:
        grey = cv2.cvtColor(self._capture.colour[frame], cv2.COLOR_RGB2GRAY)
        return self._undistort(grey, cv2.INTER_LINEAR, 0)

    def inv_depth(self, frame: int) -> np.ndarray:
        """Inverse depth, or 0 where unknown. Unlike depth, it is linear in the pixels of a plane."""
        depth = self._undistort(self._capture.depth[frame], cv2.INTER_NEAREST, 0)
        return (depth > 0) / np.maximum(depth, np.float32(1e-3))

    def mask(self, frame: int) -> np.ndarray:
        return self._undistort(self._capture.masks[frame], cv2.INTER_NEAREST, UNKNOWN)

    def nearest_annotated(self, t: int) -> int:
        return int(self.annotated[np.searchsorted(self._handovers, t)])

    def _undistort(self, image: np.ndarray, interpolation: int, outside: int) -> np.ndarray:
        if self._map is None:
            return image
        return cv2.remap(image, self._map, None, interpolation, borderValue=outside)


def usable_rays(camera: Camera) -> np.ndarray:
    """The camera's rays [H, W, 2], with NaN for those too oblique for a pinhole image."""
    rays = camera.rays().astype(np.float32)
    rays[~(np.abs(rays).max(axis=-1) <= WIDEST_RAY)] = np.nan
    return rays
