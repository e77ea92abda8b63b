"""The event generation model: a pixel's brightness changes by the image gradient along its motion.

So a frame's gradients predict where events fire and with which polarity, whatever the masks say.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import back_project, in_image, project
from evseg.core.geometry.poses import transform
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.rays.rendering import Rendering
from evseg.labelling.rays.virtual_camera import StepView
from evseg.labelling.surfaces.depth import CONTACT

_BLACK = 12  # Grey levels below about this are mostly noise, which the logarithm would amplify.
_MAX_WIDTH = 960  # Wider frames are halved until they are not.
_STEEPEST = 0.08  # This share of a frame's pixels is kept.
_EDGE = np.ones((7, 7), np.uint8)  # An edge belongs to the nearest surface in this neighbourhood.


@dataclass(frozen=True, eq=False)
class Gradients:
    """A frame's steepest `points` [N, 3], the `uphill` points a pixel away, and log intensity's `slope`."""

    points: np.ndarray
    uphill: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, frames: PinholeFrames, frame: int) -> Self:
        image, stride = cv2.log(frames.grey(frame) + np.float32(_BLACK)), 1
        while image.shape[1] > _MAX_WIDTH:
            image, stride = cv2.pyrDown(image), 2 * stride
        image = cv2.GaussianBlur(image, (0, 0), 1)
        du, dv = cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1)
        inv_depth = cv2.dilate(np.ascontiguousarray(frames.inv_depth(frame)[::stride, ::stride]), _EDGE)
        slope = cv2.magnitude(du, dv) * (inv_depth > 0)
        steep = v, u = np.nonzero(slope > np.quantile(slope[::5, ::5], 1 - _STEEPEST))
        u, v, slope, depth = stride * u, stride * v, slope[steep], 1 / inv_depth[steep]
        uphill = back_project(frames.camera, u + du[steep] / slope, v + dv[steep] / slope, depth)
        return cls(back_project(frames.camera, u, v, depth), uphill, slope)

    def seen_in(self, step_view: StepView, pose: np.ndarray) -> "BrightnessChange":
        """`pose` takes the frame's points to the view."""
        view, poses = step_view.view, step_view.path.poses
        points = transform(pose, self.points)
        pixels = project(view.camera, points)
        shown, ids = _shown(view, pixels, points[:, 2])
        points, pixels, slope = points[shown], pixels[shown], self.slope[shown]
        uphill = project(view.camera, transform(pose, self.uphill[shown])) - pixels
        first, last = project(view.camera, transform(poses[[0, -1]], points))
        return BrightnessChange(pixels, slope * np.einsum("ni,ni->n", uphill, last - first), ids)


@dataclass(frozen=True, eq=False)
class BrightnessChange:
    """At these `pixels` [N, 2] of a view, on or beside the objects `ids`: the `change` over a step."""

    pixels: np.ndarray
    change: np.ndarray
    ids: np.ndarray


def _shown(view: Rendering, pixels: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the points that lie beside a surface of the view and not behind one, and its ids."""
    inside = np.flatnonzero(in_image(view.camera, pixels))
    u, v = np.rint(pixels[inside]).astype(np.intp).T
    nearest, farthest = cv2.dilate(view.inv_depth, _EDGE)[v, u], cv2.erode(view.inv_depth, _EDGE)[v, u]
    shown = (nearest > 0) & (farthest * depth[inside] < CONTACT)
    return inside[shown], cv2.dilate(view.ids * (view.ids != UNKNOWN), _EDGE)[v, u][shown]
