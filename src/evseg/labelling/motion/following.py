"""Following each object that moves on its own through the frames, from mask to mask."""

from concurrent.futures import Executor

import numpy as np

from evseg.core.geometry.poses import Motion, invert, nearest_rigid, transform
from evseg.core.runtime.threads import ordered_map
from evseg.labelling.frames import Frames
from evseg.labelling.motion.strays import LOST, STIFFNESS, object_points
from evseg.labelling.motion.tracking import Level, follow, pyramid

_USUAL_COST = 0.2


def follow_objects(frames: Frames, camera: Motion, ids: set[int], pool: Executor) -> dict[int, Motion]:
    """For each id, the camera's motion in that object's own frame."""
    cameras = camera.at(frames.t)
    tracks = {label: _Track() for label in ids}
    _play(frames, cameras, tracks, range(int(frames.annotated[0]), len(frames.t)), pool)
    # The frames before an object's first mask are followed backwards from it.
    firsts = {label: min(track.places) for label, track in tracks.items() if track.places}
    earlier = {label: _Track(first) for label, first in firsts.items()}
    _play(frames, cameras, earlier, range(max(firsts.values(), default=0), -1, -1), pool)
    motions = {}
    for label in firsts:
        places = earlier[label].places | tracks[label].places
        motions[label] = Motion(
            frames.t, invert(np.array([places[frame] for frame in sorted(places)])) @ cameras
        )
    return motions


class _Track:
    """`places` take the object to the world, by frame, from the `first` frame or else its first mask on."""

    def __init__(self, first: int | None = None) -> None:
        self.places: dict[int, np.ndarray] = {}
        self._first = first
        self._points: list[np.ndarray] = []  # from the last mask that showed it
        self._from_points = self._place = self._velocity = np.eye(4)

    def visit(self, frame: int, levels: list[Level], camera: np.ndarray, shown: list[np.ndarray]) -> None:
        """`shown` are the object's points by this frame's own mask, if it has any."""
        if self._points:
            place = self._find(levels, camera, shown)
            self._place, self._velocity = place, place @ invert(self._place)
        elif not shown or self._first not in (None, frame):
            return
        if shown:
            self._points, self._from_points = shown, invert(self._place) @ camera
        self.places[frame] = self._place

    def _find(self, levels: list[Level], camera: np.ndarray, shown: list[np.ndarray]) -> np.ndarray:
        """By the best fit. Failing that, as for a thing that bends, by the mask's centre or as it was."""
        onward, still = (
            invert(camera) @ place @ self._from_points
            for place in (self._velocity @ self._place, self._place)
        )
        if shown:
            still[:3, 3] += shown[0][:, :3].mean(axis=0) - transform(still, self._points[0][:, :3]).mean(
                axis=0
            )
        fit = follow(self._points, levels, [onward, still], _USUAL_COST, STIFFNESS)
        return nearest_rigid(camera @ (fit.pose if fit.cost < LOST else still) @ invert(self._from_points))


def _play(
    frames: Frames, cameras: np.ndarray, tracks: dict[int, _Track], order: range, pool: Executor
) -> None:
    annotated = set(frames.annotated.tolist())

    def load(frame: int) -> tuple[int, list[Level], dict[int, list[np.ndarray]]]:
        levels = pyramid(frames, frame)
        return frame, levels, object_points(frames.mask(frame), levels, tracks) if frame in annotated else {}

    for frame, levels, shown in ordered_map(pool, load, order):
        for label, track in tracks.items():
            track.visit(frame, levels, cameras[frame], shown.get(label, []))
