"""What moves how: the camera through the still scene, and each object that moves on its own."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from evseg.core.capture import Capture, Trajectory
from evseg.core.errors import InputWarning
from evseg.labelling.frames import Frames
from evseg.labelling.movers import check_frames, follow_objects
from evseg.labelling.odometry import estimate_poses
from evseg.labelling.poses import Motion
from evseg.labelling.steps import frame_interval

_SPARSEST_POSES_US = 60_000


@dataclass(frozen=True, eq=False)
class Body:
    """What moves as one. `ids` [256] flags its mask ids; `motion` takes the colour camera's frame to its own."""

    ids: np.ndarray
    motion: Motion


def find_bodies(
    capture: Capture, frames: Frames, pool: Executor, reached: Callable[[int], None]
) -> tuple[list[Body], list[str]]:
    """The still scene first, then the moving objects. Also notes on how they were found."""
    fault, camera = "", None
    if (given := capture.trajectory) is not None and not _covers(given, frames.t):
        fault = "has no pose near some of the frames"
    elif given is not None:
        camera = Motion(given.t, given.poses)
        checks = check_frames(frames, camera, pool)
        if sum(0 in check.strays for check in checks) > 0.4 * len(checks):
            fault, camera = "disagrees with the frames (it must take cam0 to the world, in metres)", None
    notes = ["The poses are from poses.txt." if camera else "The poses were estimated from the frames."]
    if fault:
        warnings.warn(f"{capture.path / 'poses.txt'} {fault}. {notes[0]}", InputWarning, stacklevel=2)
        notes.append(f"poses.txt {fault}.")
    if camera is None:
        camera = Motion(frames.t, estimate_poses(frames, reached))
        checks = check_frames(frames, camera, pool)
    strays = {label for check in checks for label in check.strays} - {0}
    motions = follow_objects(frames, camera, strays) if strays else {}
    if motions:
        notes.append(f"Followed as moving on their own: ids {', '.join(map(str, sorted(motions)))}.")
    ids = np.arange(256)
    movers = [Body(ids == label, motion) for label, motion in sorted(motions.items())]
    return [Body(~np.isin(ids, list(motions)), camera), *movers], notes


def _covers(trajectory: Trajectory, t: np.ndarray) -> bool:
    after = np.searchsorted(trajectory.t, t).clip(0, len(trajectory.t) - 1)
    gaps = np.abs(trajectory.t[[(after - 1).clip(0), after]] - t).min(axis=0)
    return bool(gaps.max() <= max(_SPARSEST_POSES_US, frame_interval(t)))
