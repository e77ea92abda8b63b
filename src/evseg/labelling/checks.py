"""Whether a capture's calibration and its frames can describe the same scene."""

import numpy as np

from evseg.core.capture import Capture, EventCamera
from evseg.core.errors import InputError
from evseg.labelling.poses import transform

_LEAST_IN_VIEW = 0.02


def scene_points(capture: Capture) -> np.ndarray:
    """A sample [N, 3] of what a few annotated frames saw, in the colour camera's frame."""
    camera, annotated = capture.camera, sorted(capture.annotated)
    v, u = np.mgrid[: camera.height : 8, : camera.width : 8]
    rays = np.stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones(u.shape)], axis=-1)
    for every in (len(annotated) // 3 + 1, 1):
        depths = (capture.depth[frame][::8, ::8] for frame in annotated[::every])
        points = np.concatenate([(rays * depth[..., None])[depth > 0] for depth in depths])
        if len(points):
            return points
    raise InputError(f"{capture.path}: no annotated frame has any depth. Annotate a frame that does.")


def require_in_view(capture: Capture, rig: EventCamera, points: np.ndarray) -> None:
    camera, (x, y, z) = rig.camera, transform(rig.from_colour, points).T
    across, down = (
        camera.fx * x + (camera.cx - camera.width / 2) * z,
        camera.fy * y + (camera.cy - camera.height / 2) * z,
    )
    share = np.mean((np.abs(across) < z * camera.width / 2) & (np.abs(down) < z * camera.height / 2))
    baseline, distance = np.linalg.norm(rig.from_colour[:3, 3]), np.median(points[:, 2])
    # From very far off, the whole scene is in view as a dot.
    if share < _LEAST_IN_VIEW or baseline > 5 * distance:
        turn = np.degrees(np.arccos(np.clip(rig.from_colour[2, 2], -1, 1)))
        raise InputError(
            f"{capture.path}: the extrinsics put the scene out of {rig.name}'s view. They place it {baseline:.3g} m "
            f"from the colour camera and turned by {turn:.0f}°, and the scene is {distance:.2f} m away. Check that "
            "the calibration is in metres, and that T_cn_cnm1 takes points from the previous camera to this one."
        )
