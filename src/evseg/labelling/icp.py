"""ESD's Algorithm 1 as published: 2D ICP between a frame's edges and each group of 300 events."""

from functools import lru_cache

import cv2
import numpy as np
from numba import njit

from evseg.core.cameras import Camera
from evseg.core.capture import Capture, EventCamera
from evseg.core.events import UNKNOWN, Events
from evseg.labelling.steps import Labelled, Step, frame_steps

GROUP = 300
_CANNY_THRESHOLDS = (50, 150)
_MOST_ITERATIONS = 20


def back_project(camera: Camera, u: np.ndarray, v: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Eq. 2: pixels with depth become points [3, N]."""
    return np.stack([(u - camera.cx) * z / camera.fx, (v - camera.cy) * z / camera.fy, z])


def to_event_camera(rig: EventCamera, points: np.ndarray) -> np.ndarray:
    """Eq. 3. The cameras are rigidly joined, so its two poses in the world reduce to the extrinsics."""
    return rig.from_colour[:3, :3] @ points + rig.from_colour[:3, 3:]


def project(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 4, which has no lens distortion."""
    x, y, z = points
    return camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy


@njit(cache=True, nogil=True, error_model="numpy")
def fit_rigid(x: np.ndarray, p: np.ndarray) -> tuple[float, float, float, float]:
    """Eq. 5: the cosine and sine of R, and t, that minimise the mean of |x − R p − t|² over [N, 2] pairs."""
    x0, x1, p0, p1 = x[:, 0].mean(), x[:, 1].mean(), p[:, 0].mean(), p[:, 1].mean()
    dot = cross = 0.0
    for i in range(len(x)):
        dot += (p[i, 0] - p0) * (x[i, 0] - x0) + (p[i, 1] - p1) * (x[i, 1] - x1)
        cross += (p[i, 0] - p0) * (x[i, 1] - x1) - (p[i, 1] - p1) * (x[i, 0] - x0)
    angle = np.arctan2(cross, dot)
    cos, sin = np.cos(angle), np.sin(angle)
    return cos, sin, x0 - cos * p0 + sin * p1, x1 - sin * p0 - cos * p1


class IcpMethod:
    """Events follow the frame before them. Where that has no mask, the last annotated frame stands in."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._annotated = capture, np.array(sorted(capture.annotated))
        self._lifted = lru_cache(4)(self._lift)
        self.steps = frame_steps(capture.t)  # lines 3 to 5
        self.offsets: list[int | None] = [None] * len(capture.event_cameras)
        self.notes: list[str] = []

    def label(self, step: Step, batches: list[Events]) -> list[Labelled]:
        frame = self._annotated[max(np.searchsorted(self._annotated, step.frame, "right") - 1, 0)]
        results = []
        for rig, events in zip(self._capture.event_cameras, batches, strict=True):
            edges, mask, depth = _transform(rig, *self._lifted(int(frame)))
            label, z, residual = _inherit(events.x, events.y, _nearest_edges(edges), *_dilate(mask, depth))
            results.append(Labelled(Events(events.x, events.y, events.t, events.p, label, depth=z), residual))
        return results

    def _lift(self, frame: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Line 6. The points, edge flags and ids of the pixels that have a depth."""
        capture = self._capture
        edges = cv2.Canny(cv2.cvtColor(capture.colour[frame], cv2.COLOR_RGB2GRAY), *_CANNY_THRESHOLDS)
        depth = capture.depth[frame]
        v, u = np.nonzero(known := depth > 0)
        return back_project(capture.camera, u, v, depth[known]), edges[known] > 0, capture.masks[frame][known]


def _transform(
    rig: EventCamera, points: np.ndarray, on_edge: np.ndarray, ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lines 7 and 8: the edge image, mask and depth in the event camera's view."""
    points = to_event_camera(rig, points)
    u, v = np.rint(project(rig.camera, points))
    shape = rig.camera.height, rig.camera.width
    seen = (points[2] > 0) & (u >= 0) & (u < shape[1]) & (v >= 0) & (v < shape[0])
    pixel = (v[seen] * shape[1] + u[seen]).astype(np.intp)
    edges, mask, depth = np.zeros(shape, bool), np.full(shape, UNKNOWN, np.uint8), np.zeros(shape, np.float32)
    edges.flat[pixel[on_edge[seen]]] = True
    mask.flat[pixel], depth.flat[pixel] = ids[seen], points[2, seen]
    return edges, mask, depth


def _dilate(mask: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Line 9: objects grow by a pixel over all else, then the background over what is still unknown."""
    # Id and depth in one number travel together, and the nearest object's is the largest.
    rank = np.where(mask == UNKNOWN, 0, (mask > 0) * 2**17 + 2**17 - np.rint(depth.clip(0, 65) * 1000))
    packed = rank * 256 + mask
    is_object = (mask > 0) & (mask != UNKNOWN)
    grown = cv2.dilate(packed.astype(np.float64), np.ones((3, 3), np.uint8)).astype(np.int64)
    keep = is_object | ((mask == 0) & (grown % 256 == 0))
    grown_depth = np.where(grown % 256 == UNKNOWN, 0, -(grown // 256) % 2**17 / 1000)
    return np.where(keep, mask, grown % 256).astype(np.uint8), np.where(keep, depth, grown_depth).astype(
        np.float32
    )


def _nearest_edges(edges: np.ndarray) -> np.ndarray:
    """[H, W, 2]: the x and y of the edge pixel nearest to each pixel, or its own if there are no edges."""
    from scipy.ndimage import distance_transform_edt

    if not edges.any():
        edges = ~edges
    y, x = distance_transform_edt(~edges, return_distances=False, return_indices=True)
    return np.dstack([x, y])


@njit(cache=True, nogil=True, error_model="numpy")
def _inherit(
    xs: np.ndarray, ys: np.ndarray, nearest_edge: np.ndarray, mask: np.ndarray, depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Lines 10 to 15, and the mean distance left to an edge. Moving the events back equals moving the mask."""
    height, width = mask.shape
    labels, depths, residual = np.full(len(xs), UNKNOWN, np.uint8), np.zeros(len(xs), np.float32), 0.0
    for first in range(0, len(xs), GROUP):
        p = np.empty((min(GROUP, len(xs) - first), 2))
        for i in range(len(p)):
            p[i, 0], p[i, 1] = xs[first + i], ys[first + i]
        x, fit = np.empty_like(p), (1.0, 0.0, 0.0, 0.0)
        for iteration in range(_MOST_ITERATIONS + 1):
            (cos, sin, tx, ty), error = fit, 0.0
            for i in range(len(p)):
                u, v = cos * p[i, 0] - sin * p[i, 1] + tx, sin * p[i, 0] + cos * p[i, 1] + ty
                column, row = min(max(round(u), 0), width - 1), min(max(round(v), 0), height - 1)
                x[i, 0], x[i, 1] = nearest_edge[row, column, 0], nearest_edge[row, column, 1]
                error += np.sqrt((x[i, 0] - u) ** 2 + (x[i, 1] - v) ** 2)
                seen = abs(column - u) <= 0.5 and abs(row - v) <= 0.5
                labels[first + i] = mask[row, column] if seen else UNKNOWN
                depths[first + i] = depth[row, column] * seen
            fit = fit_rigid(x, p)
            if fit == (cos, sin, tx, ty) or iteration == _MOST_ITERATIONS:
                residual += error
                break
    return labels, depths, residual / len(xs) if len(xs) else np.nan
