"""Masks for the views of a capture that no annotated frame shows, with no more input from the user.

One view hides some sides of each object, and may cut it off at the border. So the annotated masks are
reprojected into the most different views, where they prompt SAM again.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import cv2
import numpy as np

from evseg.core.capture import Capture
from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import project
from evseg.core.geometry.poses import invert
from evseg.core.runtime.threads import WORKERS
from evseg.labelling.checks import scene_points
from evseg.labelling.frames import PinholeFrames, usable_rays
from evseg.labelling.motion.bodies import find_bodies
from evseg.labelling.rays.rendering import render
from evseg.labelling.surfaces.depth import SAME_SURFACE
from evseg.labelling.surfaces.keyframes import KeyframeMap
from evseg.teachers.prompts import Box, Point
from evseg.teachers.transfer import stack_masks

if TYPE_CHECKING:
    from evseg.teachers.sam import Embedding, Sam

_MOST_VIEWS = 6
_NEW_VIEW = 0.05  # A view is new if it is this many radians from every annotated one.
_FEWEST_PIXELS = 30  # of an object, for a prompt
_LEAST_IOU = 0.7  # SAM's outline must fit the reprojected mask this well, or it has found something else.
_POINTS = 3
_GRID_STEP = 40  # pixels between the rays that stand for a view
_SURROUNDINGS = np.ones((31, 31), np.uint8)


class Propagation:
    """`views` are the frames that get masks, from those that `capture` has."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._frames = capture, PinholeFrames(capture)
        with ThreadPoolExecutor(WORKERS) as pool:
            self._bodies, _ = find_bodies(capture, self._frames, pool, lambda _: None)
        distance, times = float(np.median(scene_points(capture)[:, 2])), capture.t[list(capture.annotated)]
        self._scene = KeyframeMap(self._frames, self._bodies, times.tolist(), distance)
        rays = np.insert(usable_rays(capture.camera), 2, 1, axis=2)
        self._grid = np.nan_to_num(rays[::_GRID_STEP, ::_GRID_STEP]).reshape(-1, 3)
        # Reprojection is done without the lens, and this map puts its distortion back.
        self._distortion = np.nan_to_num(project(self._frames.camera, rays), nan=-1).astype(np.float32)
        self.views = self._new_views(distance)

    def masks(self, sam: "Sam") -> Iterator[tuple[int, np.ndarray]]:
        for frame in self.views:
            carried = self.reprojected(frame)
            areas = np.bincount(carried.ravel(), minlength=UNKNOWN + 1)[:UNKNOWN]
            if ids := [number for number in np.flatnonzero(areas >= _FEWEST_PIXELS).tolist() if number]:
                yield frame, _completed(carried, ids, sam, sam.encode(self._capture.colour[frame]))

    def reprojected(self, frame: int) -> np.ndarray:
        """The annotated masks in this frame's pixels. Surfaces that they do not show are unknown."""
        camera, t, measured = self._frames.camera, int(self._frames.t[frame]), self._frames.inv_depth(frame)
        ids, inv_depth = np.full(measured.shape, UNKNOWN, np.uint8), np.zeros_like(measured)
        for body in self._bodies:
            pose = body.motion.at(t)
            (*seen, _extruded), to_body = self._scene.layers(body, t, [pose], [self._grid])
            view = render(camera, seen, invert(pose) @ to_body)
            ids = np.where(view.inv_depth > inv_depth, view.ids, ids)
            inv_depth = np.maximum(inv_depth, view.inv_depth)
        ids[(measured > 0) & (np.abs(measured - inv_depth) > SAME_SURFACE * measured)] = UNKNOWN
        return cv2.remap(ids, self._distortion, None, cv2.INTER_NEAREST, borderValue=UNKNOWN)

    def _new_views(self, distance: float) -> list[int]:
        """Farthest-point sampling of the camera's poses, as each body sees them."""
        poses = np.stack([body.motion.at(self._frames.t)[:, :3] for body in self._bodies], axis=1)
        # Scaled so, a shift and a turn that move the image alike are equally far.
        places = (poses / [2**0.5, 2**0.5, 2**0.5, distance]).reshape(*poses.shape[:2], -1)

        def angles_from(frame: int) -> np.ndarray:
            return np.linalg.norm(places - places[frame], axis=2).max(axis=1)

        gaps, views = np.full(len(places), np.inf), list[int]()
        for frame in self._capture.annotated:
            gaps = np.minimum(gaps, angles_from(frame))
        while len(views) < _MOST_VIEWS and gaps.max() > _NEW_VIEW:
            views.append(int(gaps.argmax()))
            gaps = np.minimum(gaps, angles_from(views[-1]))
        return sorted(views)


def _completed(carried: np.ndarray, ids: list[int], sam: "Sam", image: "Embedding") -> np.ndarray:
    """The user's masks hold wherever they reach. SAM decides what is unknown in and around the objects."""
    # Depth noise leaves scattered pixels unknown, which would spoil the prompts.
    smooth = np.where(carried == UNKNOWN, cv2.medianBlur(carried, 5), carried)
    found = {n: region for n in ids if (region := _outline(smooth, n, sam, image)) is not None}
    outlined = stack_masks(list(found.values()), list(found), np.zeros_like(carried))
    is_near = cv2.dilate(outlined, _SURROUNDINGS) > 0
    return np.where(is_near & (carried == UNKNOWN), outlined, smooth)


def _outline(carried: np.ndarray, number: int, sam: "Sam", image: "Embedding") -> np.ndarray | None:
    """SAM's mask of one object, unless it contradicts what is known."""
    own, known = carried == number, carried != UNKNOWN

    def fits(region: np.ndarray) -> bool:
        # SAM's mask of a book takes in the cup on it, so other objects do not count against it.
        wrong = np.count_nonzero(region & (carried == 0))
        return bool(np.count_nonzero(region & own) >= _LEAST_IOU * (np.count_nonzero(own) + wrong))

    # A box would cut off the newly seen parts, so points find the object's extent first.
    extent = sam.segment(image, None, _inner_points(own)) & (own | ~known)
    for prompt in (own | extent if fits(extent) else own, own):
        if fits(region := sam.segment(image, _box(prompt))):
            return region
    return None


def _inner_points(region: np.ndarray) -> list[Point]:
    """Points deep inside the region, and far from each other."""
    depth = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    y, x = np.nonzero(depth >= depth.max() / 2)
    gaps, points = depth[y, x] * region.size, list[Point]()
    for _ in range(_POINTS):
        best = gaps.argmax()
        points.append((float(x[best]), float(y[best])))
        gaps = np.minimum(gaps, np.hypot(x - x[best], y - y[best]))
    return points


def _box(region: np.ndarray) -> Box:
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    return left, top, left + width, top + height
