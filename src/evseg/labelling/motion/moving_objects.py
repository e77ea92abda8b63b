"""Detecting independent motion: objects that are not where the camera's motion alone would put them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import lru_cache, partial

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import in_image, project
from evseg.core.geometry.poses import PoseSpline, invert, transform
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.alignment import Alignment, Level, align, evaluate, pick_points, pyramid, track
from evseg.labelling.surfaces.depth import SAME_SURFACE

GOOD_COST, POOR_COST, LOST_COST = 0.15, 0.3, 0.55
OBJECT_DAMPING = 10.0  # Small objects constrain their rotation poorly, so it is held to the guess.
_NOISE_COST, _COST_RATIO = 0.13, 0.6  # A free fit must cut the cost above the noise to this share.
_VISIBLE_BEFORE, _VISIBLE_AFTER = 0.6, 0.5  # These shares of an object must be in view to judge it.
_MIN_MOTION, _MAX_CAMERA_ERROR = 2.5, 6  # Both are in pixels.
_CHECK_US = 250_000
_POINTS, _MIN_POINTS = (400, 200, 100), 40


def find_moving(frames: PinholeFrames, camera: PoseSpline, pool: Executor) -> list[int]:
    """Each id, 0 included, once for each check that finds it elsewhere than `camera` predicts."""
    levels_of = lru_cache(6)(partial(pyramid, frames))

    def compare(
        reference: int, frame: int, objects: dict[int, list[np.ndarray]]
    ) -> tuple[set[int], set[int]]:
        """The ids that are elsewhere in this frame, and those that should be out of its view."""
        levels, (before, after) = levels_of(frame), camera.at(frames.t[[reference, frame]])
        pose = _without_camera_error(frames, objects, levels, invert(after) @ before)
        mask = frames.mask(frame) if frame in frames.annotated else None
        fits = {label: evaluate(points[0], levels[0], pose) for label, points in objects.items()}
        moving, unseen = set(), {label for label, fit in fits.items() if fit.visible <= _VISIBLE_BEFORE}
        for label, fit in fits.items():
            # Being out of view is no evidence, and neither is being hidden.
            if label not in unseen and fit.cost > GOOD_COST:
                points, is_poor = objects[label], label and fit.cost > POOR_COST
                has_left = is_poor and _is_vacated(frames, points[0], pose, levels[0], mask)
                if has_left or _fits_elsewhere(frames, points, levels, fit):
                    moving.add(label)
        # Where most things are far from their places, so is the background, even if too plain to show it.
        if sum(fit.cost > LOST_COST for fit in fits.values()) > len(fits) / 2:
            moving.add(0)
        return moving, unseen

    def check(pair: tuple[int, int]) -> set[int]:
        reference, frame = pair
        objects = object_points(frames.mask(reference), levels_of(reference))
        moving, unseen = compare(reference, frame, objects)
        # A fast camera leaves objects behind between checks, so those get an earlier look.
        sooner = reference + round((frame - reference) / 3)
        if unseen - {0} and 0 < abs(frames.t[sooner] - frames.t[reference]) < _CHECK_US:
            moving |= compare(reference, sooner, objects)[0] & unseen - {0}
        return moving

    return [label for moving in pool.map(check, _pairs(frames)) for label in moving]


def object_points(
    mask: np.ndarray, levels: list[Level], ids: Iterable[int] = ()
) -> dict[int, list[np.ndarray]]:
    """Points at each level for these `ids`, or for all, of those that show enough."""
    masks = [np.ascontiguousarray(mask[:: level.downscale, :: level.downscale]) for level in levels]
    found = {}
    for label in set(ids or np.unique(masks[1]).tolist()) - {UNKNOWN}:
        points = list(map(pick_points, levels, (small == label for small in masks), _POINTS))
        if len(points[0]) >= _MIN_POINTS:
            found[label] = points
    return found


def _pairs(frames: PinholeFrames) -> Iterator[tuple[int, int]]:
    """An annotated frame and a frame to check. Those are annotated too if possible, to serve twice."""
    t, chosen = frames.t, []
    count = 2 + min(int((t[-1] - t[0]) // _CHECK_US), 2 * len(t))
    for time in np.linspace(t[0], t[-1], count).astype(np.int64):
        frame = frames.nearest_annotated(time)
        chosen.append(frame if abs(t[frame] - time) < _CHECK_US / 2 else int(np.searchsorted(t[:-1], time)))
    chosen = sorted(set(chosen))
    for before, frame in zip([chosen[0], *chosen], chosen, strict=False):
        if (reference := frames.nearest_annotated(t[before])) != frame:
            yield reference, frame


def _without_camera_error(
    frames: PinholeFrames, objects: dict[int, list[np.ndarray]], levels: list[Level], pose: np.ndarray
) -> np.ndarray:
    """`pose` less any small error that all objects share, which is the camera's and not their motion."""
    if not objects:
        return pose
    points = [np.concatenate(parts) for parts in zip(*objects.values(), strict=True)][:2]
    fit = align(points, levels, pose)
    return fit.pose if _displacement(frames, points[0], pose, fit.pose) < _MAX_CAMERA_ERROR else pose


def _is_vacated(
    frames: PinholeFrames, points: np.ndarray, pose: np.ndarray, level: Level, mask: np.ndarray | None
) -> bool:
    """Whether the camera sees past where most of the points should be, by its depth or by its mask."""
    points = transform(pose, points[:, :3])
    shown = in_image(frames.camera, pixels := project(frames.camera, points))
    x, y = pixels[shown].astype(np.intp).T
    # All around must be empty too, or a sliver with poor depth would seem to have gone.
    nearest = cv2.dilate(level.inv_depth, np.ones((1 + 24 // level.downscale,) * 2, np.uint8))
    nearer = nearest[y // level.downscale, x // level.downscale] * points[shown, 2]
    empty = (nearer > 0) & (nearer < 1 - SAME_SURFACE)
    if mask is not None:
        empty |= (cv2.dilate(mask, np.ones((25, 25), np.uint8))[y, x] == 0) & (nearer < 1 + SAME_SURFACE)
    return bool(empty.sum() > len(points) / 2)


def _fits_elsewhere(
    frames: PinholeFrames, points: list[np.ndarray], levels: list[Level], still: Alignment
) -> bool:
    free = track(points, levels, [still.pose], POOR_COST, OBJECT_DAMPING)
    is_better = free.cost < min(_COST_RATIO * (still.cost - _NOISE_COST), POOR_COST)
    has_moved = _displacement(frames, points[0], still.pose, free.pose) > _MIN_MOTION
    return is_better and has_moved and free.visible > _VISIBLE_AFTER


def _displacement(frames: PinholeFrames, points: np.ndarray, *poses: np.ndarray) -> float:
    """How many pixels apart two poses put the points."""
    first, second = project(frames.camera, transform(np.array(poses), points[:, :3]))
    return float(np.median(np.linalg.norm(second - first, axis=1)))
