"""Which objects are not where the camera's motion alone would put them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import lru_cache, partial

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import in_image, project
from evseg.core.geometry.poses import Motion, invert, transform
from evseg.labelling.frames import Frames
from evseg.labelling.motion.tracking import Fit, Level, align, assess, follow, pick_points, pyramid
from evseg.labelling.surfaces.depth import SAME_SURFACE

POOR, LOST = 0.3, 0.55
"""Costs of a fit."""
STIFFNESS = 10.0
"""Small objects show little of their turning, so their fits are held to the guess."""
_CHECK_US = 250_000
_POINTS, _FEWEST_POINTS = (400, 200, 100), 40


def find_strays(frames: Frames, camera: Motion, pool: Executor) -> list[int]:
    """Each id, 0 included, once for each check that finds it elsewhere than `camera` predicts."""
    levels_of = lru_cache(6)(partial(pyramid, frames))

    def check(pair: tuple[int, int]) -> set[int]:
        reference, frame = pair
        objects, levels = object_points(frames.mask(reference), levels_of(reference)), levels_of(frame)
        before, after = camera.at(frames.t[[reference, frame]])
        pose = _settled(frames, objects, levels, invert(after) @ before)
        mask = frames.mask(frame) if frame in frames.annotated else None
        fits = {label: assess(points[0], levels[0], pose) for label, points in objects.items()}
        strays = {
            label
            for label, fit in fits.items()
            # Being out of view is no evidence, and neither is being hidden.
            if fit.seen > 0.6 and fit.cost > 0.15
            if (label and fit.cost > POOR and _has_left(frames, objects[label][0], pose, levels[0], mask))
            or _fits_elsewhere(frames, objects[label], levels, fit)
        }
        # Where most things are far from their places, so is the background, even if too plain to show it.
        return strays | {0} if sum(fit.cost > LOST for fit in fits.values()) > len(fits) / 2 else strays

    return [label for strays in pool.map(check, _pairs(frames)) for label in strays]


def object_points(
    mask: np.ndarray, levels: list[Level], ids: Iterable[int] = ()
) -> dict[int, list[np.ndarray]]:
    """Points at each level for these `ids`, or for all, of those that show enough."""
    masks = [np.ascontiguousarray(mask[:: level.shrink, :: level.shrink]) for level in levels]
    found = {}
    for label in set(ids or np.unique(masks[1]).tolist()) - {UNKNOWN}:
        points = list(map(pick_points, levels, (small == label for small in masks), _POINTS))
        if len(points[0]) >= _FEWEST_POINTS:
            found[label] = points
    return found


def _pairs(frames: Frames) -> Iterator[tuple[int, int]]:
    """An annotated frame and a frame to check. Those are annotated too if possible, to serve twice."""
    t, chosen = frames.t, []
    for time in np.linspace(t[0], t[-1], 2 + min(int((t[-1] - t[0]) // _CHECK_US), 2 * len(t))).astype(
        np.int64
    ):
        frame = frames.nearest_annotated(time)
        chosen.append(frame if abs(t[frame] - time) < _CHECK_US / 2 else int(np.searchsorted(t[:-1], time)))
    chosen = sorted(set(chosen))
    for before, frame in zip([chosen[0], *chosen], chosen, strict=False):
        if (reference := frames.nearest_annotated(t[before])) != frame:
            yield reference, frame


def _settled(
    frames: Frames, objects: dict[int, list[np.ndarray]], levels: list[Level], pose: np.ndarray
) -> np.ndarray:
    """`pose` less any small error that all objects share, which is the camera's and not their motion."""
    if not objects:
        return pose
    points = [np.concatenate(parts) for parts in zip(*objects.values(), strict=True)][:2]
    fit = align(points, levels, pose)
    return fit.pose if _shift(frames, points[0], pose, fit.pose) < 6 else pose


def _has_left(
    frames: Frames, points: np.ndarray, pose: np.ndarray, level: Level, mask: np.ndarray | None
) -> bool:
    """Whether the camera sees past where most of the points should be, by its depth or by its mask."""
    points = transform(pose, points[:, :3])
    shown = in_image(frames.camera, pixels := project(frames.camera, points))
    x, y = pixels[shown].astype(np.intp).T
    # All around must be empty too, or a sliver with poor depth would seem to have gone.
    nearest = cv2.dilate(level.image[..., 1], np.ones((1 + 24 // level.shrink,) * 2, np.uint8))
    nearer = nearest[y // level.shrink, x // level.shrink] * points[shown, 2]
    empty = (nearer > 0) & (nearer < 1 - SAME_SURFACE)
    if mask is not None:
        empty |= (cv2.dilate(mask, np.ones((25, 25), np.uint8))[y, x] == 0) & (nearer < 1 + SAME_SURFACE)
    return bool(empty.sum() > len(points) / 2)


def _fits_elsewhere(frames: Frames, points: list[np.ndarray], levels: list[Level], still: Fit) -> bool:
    free = follow(points, levels, [still.pose], POOR, STIFFNESS)
    is_better = free.cost < min(0.6 * (still.cost - 0.13), POOR) and free.seen > 0.5
    return is_better and _shift(frames, points[0], still.pose, free.pose) > 2.5


def _shift(frames: Frames, points: np.ndarray, *poses: np.ndarray) -> float:
    """How many pixels apart two poses put the points."""
    first, second = project(frames.camera, transform(np.array(poses), points[:, :3]))
    return float(np.median(np.linalg.norm(second - first, axis=1)))
