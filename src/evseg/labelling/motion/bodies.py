"""The rigid bodies of a capture: the static scene, and each object that moves on its own."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from evseg.core.capture import Capture, Trajectory
from evseg.core.errors import warn
from evseg.core.geometry.poses import PoseSpline
from evseg.labelling.checks import require_same_scale
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.moving_objects import find_moving
from evseg.labelling.motion.object_tracking import track_objects
from evseg.labelling.motion.odometry import estimate_poses
from evseg.labelling.steps import frame_interval

_MAX_POSE_GAP_US = 60_000
_FEWEST_POSES = 8
_MAX_JITTER = 0.005  # in radians and metres. Larger jumps from frame to frame are true motion between stills.


@dataclass(frozen=True, eq=False)
class Body:
    """What moves as one. `ids` [256] flags its mask ids. `motion` takes the colour camera to its frame."""

    ids: np.ndarray
    motion: PoseSpline


def find_bodies(
    capture: Capture, frames: PinholeFrames, pool: Executor, reached: Callable[[int], None]
) -> tuple[list[Body], list[str]]:
    """The still scene first, then the moving objects. Also notes on how they were found."""
    camera, moving, notes = _camera_motion(capture, frames, pool, reached)
    motions = track_objects(frames, camera, moving - {0}, pool) if moving - {0} else {}
    if motions:
        notes.append(f"Followed as moving on their own: ids {', '.join(map(str, sorted(motions)))}.")
    ids = np.arange(256)
    movers = [Body(ids == label, motion) for label, motion in sorted(motions.items())]
    return [Body(~np.isin(ids, list(motions)), camera), *movers], notes


def _camera_motion(
    capture: Capture, frames: PinholeFrames, pool: Executor, reached: Callable[[int], None]
) -> tuple[PoseSpline, set[int], list[str]]:
    """From poses.txt, unless odometry fits the frames clearly better. Also the ids that move otherwise."""
    trajectory, given, notes = capture.trajectory, None, []
    if trajectory and _covers(trajectory, frames.t):
        given = PoseSpline(trajectory.t, trajectory.poses)
        if _is_mostly_jitter(given.at(frames.t)):
            camera = estimate_poses(frames, pool, reached)
            note = "poses.txt jitters more than the camera moves. The poses were estimated from the frames."
            return camera, set(find_moving(frames, camera, pool)), [note]
        moving = find_moving(frames, given, pool)
        as_given = given, set(moving), ["The poses are from poses.txt."]
        if 0 not in moving and len(set(moving)) < 3:
            return as_given
    camera = estimate_poses(frames, pool, reached)
    still_moving = find_moving(frames, camera, pool)
    if given and 2 * len(still_moving) >= len(moving):
        return as_given
    if given:
        require_same_scale(capture, given.at(frames.t), camera.at(frames.t))
        notes.append("poses.txt disagrees with the frames: it must take cam0 to the world.")
    elif trajectory:
        notes.append("poses.txt has no pose near some of the frames.")
    notes.append("The poses were estimated from the frames.")
    if trajectory:
        warn(f"{capture.path}: {' '.join(notes)}")
    return camera, set(still_moving), notes


def _is_mostly_jitter(poses: np.ndarray) -> bool:
    """Such poses put edges in the right place, but do not tell which way they move."""
    if len(poses) < _FEWEST_POSES:
        return False
    steps, bends = (np.median(np.abs(np.diff(poses, order, axis=0)).max(axis=(1, 2))) for order in (1, 2))
    return bool(steps < min(bends, _MAX_JITTER))


def _covers(trajectory: Trajectory, t: np.ndarray) -> bool:
    after = np.searchsorted(trajectory.t, t).clip(0, len(trajectory.t) - 1)
    gaps = np.abs(trajectory.t[[(after - 1).clip(0), after]] - t).min(axis=0)
    return bool(gaps.max() <= max(_MAX_POSE_GAP_US, frame_interval(t)))
