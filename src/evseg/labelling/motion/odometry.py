"""RGB-D visual odometry: the colour camera's poses from its own frames."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from evseg.core.geometry.cameras import in_image, project
from evseg.core.geometry.poses import PoseSpline, invert, nearest_rigid, transform
from evseg.core.runtime.threads import ordered_map
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.alignment import pick_points, pyramid, track
from evseg.labelling.steps import frame_interval

_POINTS = (3000, 1500, 800, 400)
_OVERLAP = 0.7  # A keyframe serves while this much of it is in view.
_MAX_KEYFRAMES = 24
_MIN_INTERVAL_US = 36_000  # Frames are skipped down to about 30 a second.


@dataclass(frozen=True, eq=False)
class _ReferenceFrame:
    points: list[np.ndarray]
    pose: np.ndarray


def estimate_poses(frames: PinholeFrames, pool: Executor, reached: Callable[[int], None]) -> PoseSpline:
    """Each frame is fitted to the oldest keyframe in view, which limits drift."""
    poses: list[np.ndarray] = []
    keys: deque[_ReferenceFrame] = deque(maxlen=_MAX_KEYFRAMES)
    costs: deque[float] = deque(maxlen=12)
    last, stride = len(frames.t) - 1, max(1, _MIN_INTERVAL_US // frame_interval(frames.t))
    order = [*range(0, last, stride), last]
    for frame, levels in zip(order, ordered_map(pool, partial(pyramid, frames), order), strict=True):
        if not poses:
            poses.append(np.eye(4))
        else:
            guess = poses[-1] @ invert(poses[max(len(poses) - 2, 0)]) @ poses[-1]
            key = _best_keyframe(frames, keys, guess)
            usual = float(np.quantile(costs, 0.7)) if len(costs) > 1 else 0.0
            fit = track(key.points, levels, [invert(pose) @ key.pose for pose in (guess, poses[-1])], usual)
            costs.append(fit.cost)
            poses.append(nearest_rigid(key.pose @ invert(fit.pose)))
        if not any(_overlap(frames, key, poses[-1]) > _OVERLAP + 0.1 for key in keys):
            has_depth = (level.inv_depth > 0 for level in levels)
            points = list(map(pick_points, levels, has_depth, _POINTS))
            keys.append(_ReferenceFrame(points, poses[-1]))
        reached(frame)
    return PoseSpline(frames.t[order], np.array(poses))


def _best_keyframe(frames: PinholeFrames, keys: deque[_ReferenceFrame], pose: np.ndarray) -> _ReferenceFrame:
    return max(keys, key=lambda key: min(_overlap(frames, key, pose), _OVERLAP))


def _overlap(frames: PinholeFrames, key: _ReferenceFrame, pose: np.ndarray) -> float:
    pixels = project(frames.camera, transform(invert(pose) @ key.pose, key.points[-1][:, :3]))
    return np.count_nonzero(in_image(frames.camera, pixels)) / max(len(pixels), 1)
