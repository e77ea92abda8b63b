"""Tracking the pose of each object that moves on its own, from mask to mask."""

from concurrent.futures import Executor

import numpy as np

from evseg.core.geometry.poses import PoseSpline, invert, nearest_rigid, transform
from evseg.core.runtime.threads import ordered_map
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.alignment import Level, pyramid, track
from evseg.labelling.motion.moving_objects import LOST_COST, OBJECT_DAMPING, object_points

_USUAL_COST = 0.2


def track_objects(
    frames: PinholeFrames, camera: PoseSpline, ids: set[int], pool: Executor
) -> dict[int, PoseSpline]:
    """For each id, the camera's motion in that object's own frame."""
    cameras = camera.at(frames.t)
    tracks = {label: _PoseTracker() for label in ids}
    _run(frames, cameras, tracks, range(int(frames.annotated[0]), len(frames.t)), pool)
    # The frames before an object's first mask are tracked backwards from it.
    firsts = {label: min(tracker.poses) for label, tracker in tracks.items() if tracker.poses}
    earlier = {label: _PoseTracker(first) for label, first in firsts.items()}
    _run(frames, cameras, earlier, range(max(firsts.values(), default=0), -1, -1), pool)
    motions = {}
    for label in firsts:
        poses = earlier[label].poses | tracks[label].poses
        to_world = np.array([poses[frame] for frame in sorted(poses)])
        motions[label] = PoseSpline(frames.t, invert(to_world) @ cameras)
    return motions


class _PoseTracker:
    """`poses` take the object to the world, by frame, from the `first` frame or else its first mask on."""

    def __init__(self, first: int | None = None) -> None:
        self.poses: dict[int, np.ndarray] = {}
        self._first = first
        self._points: list[np.ndarray] = []  # These are from the last mask that showed the object.
        self._from_points = self._pose = self._velocity = np.eye(4)

    def update(self, frame: int, levels: list[Level], camera: np.ndarray, masked: list[np.ndarray]) -> None:
        """`masked` are the object's points by this frame's own mask, if it has any."""
        if self._points:
            pose = self._find(levels, camera, masked)
            self._pose, self._velocity = pose, pose @ invert(self._pose)
        elif not masked or self._first not in (None, frame):
            return
        if masked:
            self._points, self._from_points = masked, invert(self._pose) @ camera
        self.poses[frame] = self._pose

    def _find(self, levels: list[Level], camera: np.ndarray, masked: list[np.ndarray]) -> np.ndarray:
        """By the best fit. Failing that, as for a deformable object, by the mask's centroid or unchanged."""
        predicted = invert(camera) @ (self._velocity @ self._pose) @ self._from_points
        still = invert(camera) @ self._pose @ self._from_points
        if masked:
            before, now = transform(still, self._points[0][:, :3]), masked[0][:, :3]
            still[:3, 3] += now.mean(axis=0) - before.mean(axis=0)
        fit = track(self._points, levels, [predicted, still], _USUAL_COST, OBJECT_DAMPING)
        pose = fit.pose if fit.cost < LOST_COST else still
        return nearest_rigid(camera @ pose @ invert(self._from_points))


def _run(
    frames: PinholeFrames, cameras: np.ndarray, tracks: dict[int, _PoseTracker], order: range, pool: Executor
) -> None:
    annotated = set(frames.annotated.tolist())

    def load(frame: int) -> tuple[int, list[Level], dict[int, list[np.ndarray]]]:
        levels = pyramid(frames, frame)
        return frame, levels, object_points(frames.mask(frame), levels, tracks) if frame in annotated else {}

    for frame, levels, masked in ordered_map(pool, load, order):
        for label, tracker in tracks.items():
            tracker.update(frame, levels, cameras[frame], masked.get(label, []))
