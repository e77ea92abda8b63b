"""The event generation model: a pixel's brightness changes by the image gradient along its motion.

So a frame's gradients predict where events fire and with which polarity, however loose the masks are.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import back_project, in_image, project
from evseg.core.geometry.poses import transform
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.rays.rendering import OCCLUDER, U, V
from evseg.labelling.rays.virtual_camera import StepView
from evseg.labelling.surfaces.depth import CONTACT, SAME_SURFACE

_BLACK = 12  # Grey levels below about this are mostly noise, which the logarithm would amplify.
_MAX_WIDTH = 960  # Wider frames are halved until they are not.
_STEEPEST = 0.12  # Edges are sought among this share of a frame's pixels.
_SOFT = 0.08  # Where log intensity rises by less a pixel, events are spread out and come late.
_AT_CONTOUR = 0.1  # An object's silhouette differs between the cameras, so edges there count for less.
_BESIDE = np.ones((7, 7), np.uint8)  # An edge belongs to the nearest surface in this neighbourhood.


def sobel(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The change for each pixel to the right, and for each downwards."""
    return cv2.Sobel(image, -1, 1, 0, scale=1 / 8), cv2.Sobel(image, -1, 0, 1, scale=1 / 8)


def log_brightness(frames: PinholeFrames, frame: int) -> np.ndarray:
    return np.log(frames.grey(frame) + np.float32(_BLACK))


@dataclass(frozen=True, eq=False)
class BrightnessEdges:
    """A view's `edgels`, whose normals point the way that pixels cross them and whose ids are of objects.

    `change` is how much brighter those pixels get over the step, up to scale. `weight` is from 0 to 1.
    """

    edgels: np.ndarray
    change: np.ndarray
    weight: np.ndarray

    @property
    def pixels(self) -> np.ndarray:
        return self.edgels[:, [U, V]]

    @property
    def ids(self) -> np.ndarray:
        return self.edgels[:, OCCLUDER]


@dataclass(frozen=True, eq=False)
class Gradients:
    """A frame's edge `points` [N, 3], the `uphill` points a pixel away, and the `slope` of log intensity."""

    points: np.ndarray
    uphill: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, frames: PinholeFrames, frame: int) -> Self:
        image, stride = log_brightness(frames, frame), 1
        while image.shape[1] > _MAX_WIDTH:
            image, stride = cv2.pyrDown(image), 2 * stride
        image = cv2.GaussianBlur(image, (0, 0), 1.2)
        du, dv = sobel(image)
        slope = cv2.magnitude(du, dv)
        inv_depth = _edge_depth(np.ascontiguousarray(frames.inv_depth(frame)[::stride, ::stride]))
        is_steep = (slope > np.quantile(slope[::5, ::5], 1 - _STEEPEST)) & (inv_depth > 0)
        v, u = np.array(np.nonzero(is_steep[1:-1, 1:-1])) + 1
        # This is Canny's non-maximum suppression.
        x, y = np.rint([du[v, u], dv[v, u]] / slope[v, u]).astype(np.intp)
        is_ridge = slope[v, u] >= np.maximum(slope[v + y, u + x], slope[v - y, u - x])
        edge = v, u = v[is_ridge], u[is_ridge]
        u, v, slope, depth = stride * u, stride * v, slope[edge], 1 / inv_depth[edge]
        uphill = back_project(frames.camera, u + du[edge] / slope, v + dv[edge] / slope, depth)
        return cls(back_project(frames.camera, u, v, depth), uphill, slope)

    def seen_in(self, step_view: StepView, pose: np.ndarray) -> BrightnessEdges:
        """The edges that lie beside a surface of the view and not behind one. `pose` takes them there."""
        view, points = step_view.view, transform(pose, self.points)
        pixels, inv_depth = project(view.camera, points), 1 / points[:, 2]
        normals = project(view.camera, transform(pose, self.uphill)) - pixels
        normals /= np.hypot(*normals.T)[:, None] + 1e-12
        first, last = project(view.camera, transform(step_view.path.poses[[0, -1]], points))
        flow = np.einsum("ni,ni->n", normals, last - first)

        inside = in_image(view.camera, pixels)
        u, v = np.rint(pixels * inside[:, None]).astype(np.intp).T
        nearest, farthest = (extreme(view.inv_depth, _BESIDE)[v, u] for extreme in (cv2.dilate, cv2.erode))
        shown = inside & (nearest > 0) & (farthest < CONTACT * inv_depth)
        ids = cv2.dilate(view.ids * (view.ids != UNKNOWN), _BESIDE)[v, u]
        edgels = np.column_stack([pixels, normals * np.sign(flow)[:, None], inv_depth, ids])
        slope = self.slope[shown]
        sharpness = slope**2 / (slope**2 + _SOFT**2)
        weight = sharpness * np.where(view.nearest_edgel[v, u][shown] < 0, 1, _AT_CONTOUR)
        return BrightnessEdges(edgels[shown].astype(np.float32), slope * flow[shown], weight)


def _edge_depth(inv_depth: np.ndarray) -> np.ndarray:
    """A pixel's own inverse depth, but beside a step that of the nearer surface, whose edge it is."""
    touching = cv2.dilate(inv_depth, np.ones((3, 3), np.uint8))
    own = np.where(touching > inv_depth * np.float32(1 + SAME_SURFACE), touching, inv_depth)
    return np.where(own > 0, own, cv2.dilate(inv_depth, _BESIDE))
