"""Objects that move on their own: finding them, and following each through the frames."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.threads import read_ahead
from evseg.labelling.frames import Frames, project
from evseg.labelling.poses import Motion, invert, nearest_rigid, transform
from evseg.labelling.tracking import Fit, Level, align, assess, follow, pick_points, pyramid

_CHECK_US = 250_000
_POINTS = (400, 200, 100)
_FEWEST_POINTS = 40
_POOR, _LOST = 0.3, 0.55  # costs of a fit
_STIFFNESS = 10.0


def find_strays(frames: Frames, camera: Motion, pool: Executor) -> list[int]:
    """Each id, 0 included, once for each check that finds it elsewhere than `camera` predicts."""
    levels_of = lru_cache(6)(lambda frame: pyramid(frames, frame))

    def check(pair: tuple[int, int]) -> set[int]:
        reference, frame = pair
        before, after = camera.at(frames.t[[reference, frame]])
        objects = _objects(frames.mask(reference), levels_of(reference))
        pose = _settled(frames, objects, levels_of(frame), invert(after) @ before)
        levels = levels_of(frame)
        fits = {label: assess(points[0], levels[0], pose) for label, points in objects.items()}
        strays = {label for label, fit in fits.items() if _strayed(frames, objects[label], levels, fit)}
        # Where most things are far from their places, the background is too, even if it is too plain to show.
        return strays | {0} if sum(fit.cost > _LOST for fit in fits.values()) > len(fits) / 2 else strays

    return [label for strays in pool.map(check, _pairs(frames)) for label in strays]


def follow_objects(frames: Frames, camera: Motion, ids: set[int]) -> dict[int, Motion]:
    """For each id, the camera's motion in that object's own frame."""
    cameras = camera.at(frames.t)
    tracks = {label: _Track() for label in ids}
    _play(frames, cameras, tracks, range(int(frames.annotated[0]), len(frames.t)))
    tracks = {label: track for label, track in tracks.items() if track.places}
    # The frames before an object's first mask are followed backwards from it.
    earlier = {label: _Track(first=min(track.places)) for label, track in tracks.items()}
    _play(
        frames,
        cameras,
        earlier,
        range(max((track.first or 0 for track in earlier.values()), default=0), -1, -1),
    )
    places = {label: earlier[label].places | track.places for label, track in tracks.items()}
    return {
        label: Motion(frames.t, invert(np.array([place[frame] for frame in range(len(frames.t))])) @ cameras)
        for label, place in places.items()
    }


@dataclass(eq=False)
class _Track:
    """`places` take the object to the world, by frame. `points` are from the last mask that showed it."""

    first: int | None = None
    places: dict[int, np.ndarray] = field(default_factory=dict)
    points: list[np.ndarray] = field(default_factory=list)
    from_points: np.ndarray = field(default_factory=lambda: np.eye(4))
    place: np.ndarray = field(default_factory=lambda: np.eye(4))
    velocity: np.ndarray = field(default_factory=lambda: np.eye(4))

    def advance(self, levels: list[Level], camera: np.ndarray) -> None:
        guesses = [
            invert(camera) @ place @ self.from_points for place in (self.velocity @ self.place, self.place)
        ]
        fit = follow(self.points, levels, guesses, _POOR, _STIFFNESS)
        place = (
            nearest_rigid(camera @ fit.pose @ invert(self.from_points)) if fit.cost < _LOST else self.place
        )
        self.place, self.velocity = place, place @ invert(self.place)


def _play(frames: Frames, cameras: np.ndarray, tracks: dict[int, _Track], order: range) -> None:
    annotated = set(frames.annotated.tolist())
    for frame, levels in read_ahead((frame, pyramid(frames, frame)) for frame in order):
        shown = _objects(frames.mask(frame), levels, tracks) if frame in annotated else {}
        for label, track in tracks.items():
            if track.points:
                track.advance(levels, cameras[frame])
            if label in shown and (track.points or track.first in (None, frame)):
                track.points, track.from_points = shown[label], invert(track.place) @ cameras[frame]
            if track.points:
                track.places[frame] = track.place


def _pairs(frames: Frames) -> Iterator[tuple[int, int]]:
    """Annotated frames are preferred, so that each frame decoded serves two pairs."""
    t, chosen = frames.t, []
    for time in np.linspace(t[0], t[-1], 2 + int((t[-1] - t[0]) // _CHECK_US)).astype(np.int64):
        frame = frames.nearest_annotated(time)
        chosen.append(frame if abs(t[frame] - time) < _CHECK_US / 2 else int(np.abs(t - time).argmin()))
    chosen = sorted(set(chosen))
    for before, frame in zip([chosen[0], *chosen], chosen, strict=False):
        if (reference := frames.nearest_annotated(t[before])) != frame:
            yield reference, frame


def _objects(mask: np.ndarray, levels: list[Level], ids: Iterable[int] = ()) -> dict[int, list[np.ndarray]]:
    """Points at each level for these `ids`, or for all, of those that show enough."""
    small = [np.ascontiguousarray(mask[:: level.shrink, :: level.shrink]) for level in levels]
    found = {}
    for label in set(ids or np.unique(small[1]).tolist()) - {UNKNOWN}:
        points = [
            pick_points(level, ids == label, most)
            for level, ids, most in zip(levels, small, _POINTS, strict=False)
        ]
        if len(points[0]) >= _FEWEST_POINTS:
            found[label] = points
    return found


def _settled(
    frames: Frames, objects: dict[int, list[np.ndarray]], levels: list[Level], pose: np.ndarray
) -> np.ndarray:
    """`pose` less any small error that all objects share, which is the camera's and not their motion."""
    if not objects:
        return pose
    points = [np.concatenate(parts) for parts in zip(*objects.values(), strict=True)][:2]
    fit = align(points, levels, pose)
    return fit.pose if _shift(frames, points[0], pose, fit.pose) < 6 else pose


def _shift(frames: Frames, points: np.ndarray, *poses: np.ndarray) -> float:
    """How many pixels apart two poses put the points."""
    first, second = project(frames.camera, transform(np.array(poses), points[:, :3]))
    return float(np.median(np.linalg.norm(second - first, axis=1)))


def _strayed(frames: Frames, points: list[np.ndarray], levels: list[Level], still: Fit) -> bool:
    """Whether the points fit much better somewhere else. Being hidden or out of view is no evidence."""
    if still.seen < 0.6 or still.cost < 0.12:
        return False
    free = follow(points, levels, [still.pose], _POOR, _STIFFNESS)
    return bool(
        free.cost < min(0.5 * still.cost, still.cost - 0.1, _POOR)
        and free.seen > 0.5
        and _shift(frames, points[0], still.pose, free.pose) > 2.5
    )
