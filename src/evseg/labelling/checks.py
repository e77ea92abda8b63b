"""Whether a capture's calibration and its frames can describe the same scene."""

import numpy as np

from evseg.core.capture import Capture, EventCamera
from evseg.core.errors import InputError
from evseg.core.geometry.cameras import back_project, in_image, project
from evseg.core.geometry.poses import transform

_MIN_IN_VIEW = 0.02
DIRECTION = "T_cn_cnm1 must take points from the previous camera to this one."


def scene_points(capture: Capture) -> np.ndarray:
    """A sample [N, 3] of what a few annotated frames saw, in the colour camera's frame."""
    camera, annotated = capture.camera, sorted(capture.annotated)
    v, u = np.mgrid[: camera.height : 8, : camera.width : 8]
    for every in (len(annotated) // 3 + 1, 1):
        depths = (capture.depth[frame][::8, ::8] for frame in annotated[::every])
        points = np.concatenate([back_project(camera, u, v, depth)[depth > 0] for depth in depths])
        if len(points):
            return points
    raise InputError(f"{capture.path}: no annotated frame has any depth. Annotate a frame that does.")


def require_in_view(capture: Capture, rig: EventCamera, points: np.ndarray) -> None:
    share = in_image(rig.camera, project(rig.camera, transform(rig.from_colour, points))).mean()
    baseline, distance = np.linalg.norm(rig.from_colour[:3, 3]), np.median(points[:, 2])
    # From very far off, the whole scene is in view as a dot.
    if share < _MIN_IN_VIEW or baseline > 5 * distance:
        turn = np.degrees(np.arccos(np.clip(rig.from_colour[2, 2], -1, 1)))
        raise InputError(
            f"{capture.path}: the extrinsics put the scene out of {rig.name}'s view. They place it "
            f"{baseline:.3g} m from the colour camera and turned by {turn:.0f}°, and the scene is "
            f"{distance:.2f} m away. Check that the calibration is in metres. {DIRECTION}"
        )


def require_same_scale(capture: Capture, given: np.ndarray, estimated: np.ndarray) -> None:
    """Estimated poses are in the depth's unit, so the lengths of the two paths tell if the units differ."""
    by_poses, by_depth = (np.ptp(poses[:, :3, 3], axis=0) for poses in (given, estimated))
    by_poses, by_depth = np.linalg.norm(by_poses), np.linalg.norm(by_depth)
    if min(by_poses, by_depth) > 0.01 and not 0.4 < by_depth / by_poses < 2.5:
        raise InputError(
            f"{capture.path}: the camera travels {by_depth:.3g} m by the depth images, but {by_poses:.3g} m "
            "by poses.txt. Give depth in millimetres, and poses in metres that take cam0 to the world."
        )
