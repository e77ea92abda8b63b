"""ESD's Algorithm 1 as published: 2D ICP between a frame's edges and each group of 300 events."""

from functools import lru_cache

import cv2
import numpy as np

from evseg.core.capture import Capture, EventCamera
from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.cameras import back_project, in_image, project
from evseg.core.geometry.poses import transform
from evseg.core.runtime.jit import njit
from evseg.labelling.steps import Calibration, Labelled, Step, frame_steps

GROUP = 300
_MAX_PAIR_DISTANCE = 5  # Without this limit in pixels, noise and blind areas drag every fit away
_MAX_ITERATIONS, _MIN_PAIRS = 20, 10
_NOTHING = 2.0**40 + UNKNOWN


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
        self._points = lru_cache(4)(self._back_project)
        self.steps = frame_steps(capture.t)  # lines 3 to 5
        self.calibrations = [Calibration(rig) for rig in capture.event_cameras]
        self.notes: list[str] = []

    def mask_of(self, step: Step) -> int:
        return int(self._annotated[max(int(np.searchsorted(self._annotated, step.frame, "right")) - 1, 0)])

    def label(self, step: Step, batches: list[Events]) -> list[Labelled]:
        results = []
        for rig, events in zip(self._capture.event_cameras, batches, strict=True):
            edges, surfaces = _transform(rig, *self._points(self.mask_of(step)))
            label, z, residual = _inherit(events.x, events.y, _nearest_edges(edges), *_dilate(surfaces))
            results.append(Labelled(Events(events.x, events.y, events.t, events.p, label, depth=z), residual))
        return results

    def _back_project(self, frame: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Line 6. The points, edge flags and ids of the pixels that have a depth."""
        capture = self._capture
        edges = _canny(capture.colour[frame])
        depth = capture.depth[frame]
        v, u = np.nonzero(known := depth > 0)
        return back_project(capture.camera, u, v, depth[known]), edges[known], capture.masks[frame][known]


def _canny(colour: np.ndarray) -> np.ndarray:
    """With thresholds relative to the steepest edge, so that dark frames have edges too."""
    grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY).astype(np.int16) * 16
    grey = cv2.GaussianBlur(grey, (0, 0), np.sqrt(2))
    dx, dy = cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)
    steepest = float(np.hypot(dx, dy).max())
    return cv2.Canny(dx, dy, 0.08 * steepest, 0.2 * steepest, L2gradient=True) > 0


def _transform(
    rig: EventCamera, points: np.ndarray, on_edge: np.ndarray, ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lines 7 and 8: the edge image, and the depth and mask, in the event camera's view."""
    # The cameras are rigidly joined, so Eq. 3's two poses in the world reduce to the extrinsics.
    points = transform(rig.from_colour, points)
    seen = in_image(rig.camera, pixels := np.rint(project(rig.camera, points)))
    shape = rig.camera.height, rig.camera.width
    pixel = (pixels[seen] @ (1, shape[1])).astype(np.intp)
    edges, surfaces = np.zeros(shape, bool), np.full(shape, _NOTHING)
    edges.flat[pixel[on_edge[seen]]] = True
    # Depth in millimetres and id share one number, so that the least is the nearest surface's.
    np.minimum.at(surfaces.ravel(), pixel, np.rint(1000 * points[seen, 2]) * 256 + ids[seen])
    return edges, surfaces


def _dilate(surfaces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Line 9: the mask and depth, with objects grown by a pixel and pinholes in the background closed."""
    ids, around = surfaces % 256, np.ones((3, 3), np.uint8)
    objects = cv2.erode(np.where((ids > 0) & (ids != UNKNOWN), surfaces, _NOTHING), around)
    background = np.where(surfaces == _NOTHING, cv2.erode(surfaces, around), surfaces)
    millimetres, mask = np.divmod(np.where(objects == _NOTHING, background, objects), 256)
    return mask.astype(np.uint8), np.where(mask == UNKNOWN, 0, millimetres / 1000).astype(np.float32)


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
    """Lines 10 to 15, and the mean distance left to an edge.

    Moving the events back equals moving the mask. Each group's fit starts from the one before.
    """
    height, width = mask.shape
    labels, depths = np.full(len(xs), UNKNOWN, np.uint8), np.zeros(len(xs), np.float32)
    x, p, fit = np.empty((GROUP, 2)), np.empty((GROUP, 2)), (1.0, 0.0, 0.0, 0.0)
    residual = paired = 0.0
    for first in range(0, len(xs), GROUP):
        for _ in range(_MAX_ITERATIONS):
            (cos, sin, tx, ty), pairs, error = fit, 0, 0.0
            for i in range(first, min(first + GROUP, len(xs))):
                u, v = cos * xs[i] - sin * ys[i] + tx, sin * xs[i] + cos * ys[i] + ty
                column, row = round(u), round(v)
                labels[i], depths[i] = UNKNOWN, 0
                if 0 <= column < width and 0 <= row < height:
                    labels[i], depths[i] = mask[row, column], depth[row, column]
                    x[pairs, 0], x[pairs, 1] = nearest_edge[row, column, 0], nearest_edge[row, column, 1]
                    p[pairs, 0], p[pairs, 1] = xs[i], ys[i]
                    distance = np.sqrt((x[pairs, 0] - u) ** 2 + (x[pairs, 1] - v) ** 2)
                    if distance < _MAX_PAIR_DISTANCE:
                        pairs, error = pairs + 1, error + distance
            if pairs > _MIN_PAIRS:
                fit = fit_rigid(x[:pairs], p[:pairs])
            if fit == (cos, sin, tx, ty):
                break
        residual, paired = residual + error, paired + pairs
    return labels, depths, residual / paired
