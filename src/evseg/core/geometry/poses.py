"""Rigid motions as [..., 4, 4] matrices, and the camera's pose at any time."""

import numpy as np
from scipy.interpolate import CubicSpline

_SHORTEST_STEP_US = 4_000  # Closer poses add more noise than detail to a spline.
_SECANT_US = 20_000
_SKEW = np.cross(np.eye(3)[:, None], np.eye(3)[None]).transpose(0, 2, 1).reshape(3, 9)


def rigid(twist: np.ndarray) -> np.ndarray:
    """The motions that turn by the rotation vector twist[..., :3], then shift by twist[..., 3:]."""
    angle = np.sqrt(np.square(twist[..., :3]).sum(-1) + 1e-24)[..., None, None]
    axis = (twist[..., :3] @ _SKEW).reshape(*twist.shape[:-1], 3, 3) / angle
    rotation = np.eye(3) + np.sin(angle) * axis + (1 - np.cos(angle)) * axis @ axis
    return _assemble(rotation, twist[..., 3:])


def invert(pose: np.ndarray) -> np.ndarray:
    back = pose[..., :3, :3].swapaxes(-1, -2)
    return _assemble(back, -(back @ pose[..., :3, 3:])[..., 0])


def about(pivot: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """`motion`, turning about `pivot` instead of the origin."""
    return _assemble(motion[..., :3, :3], motion[..., :3, 3] + pivot - motion[..., :3, :3] @ pivot)


def nearest_rigid(pose: np.ndarray) -> np.ndarray:
    """With a true rotation again. Rounding errors that feed back through `invert` grow exponentially."""
    left, _, right = np.linalg.svd(pose[..., :3, :3])
    return _assemble(left @ right, pose[..., :3, 3])


def transform(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`points` [N, 3] under each pose, as [..., N, 3]."""
    return points @ pose[..., :3, :3].swapaxes(-1, -2) + pose[..., None, :3, 3]


class PoseSpline:
    """A cubic spline through camera-to-world poses, continued straight past its ends."""

    def __init__(self, t: np.ndarray, poses: np.ndarray) -> None:
        _, kept = np.unique((t - t[0]) // _SHORTEST_STEP_US, return_index=True)
        kept = kept[np.diff(t[kept], prepend=t[0] - _SECANT_US) >= _SHORTEST_STEP_US // 2]
        self.t, poses = t[kept], poses[kept]
        knots = self.t - self.t[0]
        if len(knots) == 1:
            knots, poses = np.array([0, 1]), poses[[0, 0]]
        self._spline, self._length = CubicSpline(knots, poses[:, :3]), knots[-1]

    def at(self, t: np.ndarray | int) -> np.ndarray:
        since = np.asarray(t - self.t[0], np.float64)
        inside = since.clip(0, self._length)
        values = self._spline(inside)
        if (beyond := since - inside).any():
            secant = min(_SECANT_US, self._length)
            slope = (values - self._spline(inside - np.sign(beyond) * secant)) / secant
            values += slope * np.abs(beyond)[..., None, None]
        return nearest_rigid(values)


def _assemble(rotation: np.ndarray, shift: np.ndarray) -> np.ndarray:
    pose = np.zeros((*shift.shape[:-1], 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, shift, 1
    return pose
