"""What moves how: the camera through the still scene, and each object that moves on its own."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from evseg.core.capture import Capture, Trajectory
from evseg.core.errors import InputWarning
from evseg.core.geometry.poses import Motion
from evseg.labelling.checks import require_same_scale
from evseg.labelling.frames import Frames
from evseg.labelling.motion.following import follow_objects
from evseg.labelling.motion.odometry import estimate_poses
from evseg.labelling.motion.strays import find_strays
from evseg.labelling.steps import frame_interval

_SPARSEST_POSES_US = 60_000


@dataclass(frozen=True, eq=False)
class Body:
    """What moves as one. `ids` [256] flags its mask ids. `motion` takes the colour camera to its frame."""

    ids: np.ndarray
    motion: Motion


def find_bodies(
    capture: Capture, frames: Frames, pool: Executor, reached: Callable[[int], None]
) -> tuple[list[Body], list[str]]:
    """The still scene first, then the moving objects. Also notes on how they were found."""
    camera, strays, notes = _camera_motion(capture, frames, pool, reached)
    motions = follow_objects(frames, camera, strays - {0}, pool) if strays - {0} else {}
    if motions:
        notes.append(f"Followed as moving on their own: ids {', '.join(map(str, sorted(motions)))}.")
    ids = np.arange(256)
    movers = [Body(ids == label, motion) for label, motion in sorted(motions.items())]
    return [Body(~np.isin(ids, list(motions)), camera), *movers], notes


def _camera_motion(
    capture: Capture, frames: Frames, pool: Executor, reached: Callable[[int], None]
) -> tuple[Motion, set[int], list[str]]:
    """From poses.txt, unless the frames tell a clearly better story. Also the ids that stray from it."""
    trajectory, given, notes = capture.trajectory, None, []
    if trajectory and _covers(trajectory, frames.t):
        given = Motion(trajectory.t, trajectory.poses)
        strays = find_strays(frames, given, pool)
        as_given = given, set(strays), ["The poses are from poses.txt."]
        if 0 not in strays and len(set(strays)) < 3:
            return as_given
    camera = estimate_poses(frames, pool, reached)
    left = find_strays(frames, camera, pool)
    if given and 2 * len(left) >= len(strays):
        return as_given
    if given:
        require_same_scale(capture, given.at(frames.t), camera.at(frames.t))
        notes.append("poses.txt disagrees with the frames: it must take cam0 to the world.")
    elif trajectory:
        notes.append("poses.txt has no pose near some of the frames.")
    notes.append("The poses were estimated from the frames.")
    if trajectory:
        warnings.warn(f"{capture.path}: {' '.join(notes)}", InputWarning, stacklevel=2)
    return camera, set(left), notes


def _covers(trajectory: Trajectory, t: np.ndarray) -> bool:
    after = np.searchsorted(trajectory.t, t).clip(0, len(trajectory.t) - 1)
    gaps = np.abs(trajectory.t[[(after - 1).clip(0), after]] - t).min(axis=0)
    return bool(gaps.max() <= max(_SPARSEST_POSES_US, frame_interval(t)))
