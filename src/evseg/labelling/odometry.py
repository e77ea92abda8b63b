"""The colour camera's poses from its own frames."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evseg.core.threads import read_ahead
from evseg.labelling.frames import Frames, inside, project
from evseg.labelling.poses import invert, nearest_rigid, transform
from evseg.labelling.tracking import follow, pick_points, pyramid

_POINTS = (3000, 1500, 800, 400)
_OVERLAP = 0.7  # A key frame serves while this much of it is in view.
_KEPT_KEYS = 24


@dataclass(frozen=True, eq=False)
class _Key:
    points: list[np.ndarray]
    pose: np.ndarray


def estimate_poses(frames: Frames, reached: Callable[[int], None]) -> np.ndarray:
    """Camera to world [N, 4, 4]. Each frame is fitted to the oldest key frame in view, which limits drift."""
    poses: list[np.ndarray] = []
    keys: deque[_Key] = deque(maxlen=_KEPT_KEYS)
    usual = 0.0
    for levels in read_ahead(pyramid(frames, frame) for frame in range(len(frames.t))):
        if not poses:
            poses.append(np.eye(4))
        else:
            guess = poses[-1] @ invert(poses[max(len(poses) - 2, 0)]) @ poses[-1]
            key = _best_key(frames, keys, guess)
            fit = follow(key.points, levels, [invert(pose) @ key.pose for pose in (guess, poses[-1])], usual)
            usual = min(fit.cost, 1.1 * usual) if usual else fit.cost
            poses.append(nearest_rigid(key.pose @ invert(fit.pose)))
        if not any(_overlap(frames, key, poses[-1]) > _OVERLAP + 0.1 for key in keys):
            points = [
                pick_points(level, level.image[..., 1] > 0, n)
                for level, n in zip(levels, _POINTS, strict=True)
            ]
            keys.append(_Key(points, poses[-1]))
        reached(len(poses))
    return np.array(poses)


def _best_key(frames: Frames, keys: deque[_Key], pose: np.ndarray) -> _Key:
    return max(keys, key=lambda key: min(_overlap(frames, key, pose), _OVERLAP))


def _overlap(frames: Frames, key: _Key, pose: np.ndarray) -> float:
    pixels = project(frames.camera, transform(invert(pose) @ key.pose, key.points[-1][:, :3]))
    return np.count_nonzero(inside(frames.camera, pixels)) / max(len(pixels), 1)
