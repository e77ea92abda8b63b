"""The objects that a window reports."""

from dataclasses import dataclass

import cv2
import numpy as np

from evseg.core.geometry.view import View

_JACOBIAN_STEP_PX = 12
_MIN_AREA_PX = 20
_MIN_THICKNESS_PX = 3


@dataclass(frozen=True)
class TrackedObject:
    """One instance at the end of a window: its centroid, area and bounding box, in pixels.

    `vx` and `vy` are its velocity in pixels a second. `confidence`, from 0 to 1, grows with the network's
    belief in it and with the number of times that it has been detected.
    """

    instance: int
    x: float
    y: float
    area: int
    left: int
    top: int
    width: int
    height: int
    vx: float = 0.0
    vy: float = 0.0
    confidence: float = 1.0

    @classmethod
    def measure(
        cls, instance: int, mask: np.ndarray, velocity: np.ndarray, confidence: float
    ) -> "TrackedObject":
        """From a boolean `mask` [H, W]."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        moments = cv2.moments(mask[top : top + height, left : left + width].view(np.uint8))
        area = int(moments["m00"])
        x, y = round(left + moments["m10"] / (area or 1), 2), round(top + moments["m01"] / (area or 1), 2)
        vx, vy = (round(float(speed), 1) for speed in velocity)
        return cls(instance, x, y, area, left, top, width, height, vx, vy, round(float(confidence), 3))

    def on_sensor(self, view: View, mask: np.ndarray) -> "TrackedObject":
        """This object of a model's `view` in the sensor's own pixels, where its mask is `mask`."""
        steps, last = _JACOBIAN_STEP_PX * np.eye(2), (view.width - 1, view.height - 1)
        ahead, behind = ((sign * steps + (self.x, self.y)).round().clip(0, last) for sign in (1, -1))
        moves = view.points_to_sensor(ahead) - view.points_to_sensor(behind)
        velocity = (self.vx, self.vy) / np.maximum((ahead - behind).diagonal(), 1) @ moves
        return self.measure(self.instance, mask, velocity, self.confidence)

    @property
    def is_sliver(self) -> bool:
        return self.area < max(_MIN_AREA_PX, _MIN_THICKNESS_PX * max(self.width, self.height))
