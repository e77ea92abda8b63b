"""The undistorted virtual camera that renders a body for an event camera, once a step."""

from dataclasses import dataclass

import numpy as np

from evseg.core.capture import EventCamera
from evseg.core.geometry.cameras import Camera, pinhole_around
from evseg.core.geometry.poses import invert, transform
from evseg.labelling.frames import usable_rays
from evseg.labelling.motion.bodies import Body
from evseg.labelling.rays.casting import CameraPath
from evseg.labelling.rays.rendering import Rendering, render
from evseg.labelling.steps import Step
from evseg.labelling.surfaces.keyframes import KeyframeMap

_POSES = 33  # A step's path has this many poses, and is linear between them.
_MAX_PIXELS = 1.5e6


class VirtualCamera:
    """`rays` [H, W, 2] are the sensor's, and `grid` [N, 3] a few that span it.

    Its views have the focal length `focal`, at which a sensor pixel is `pixel` wide.
    """

    def __init__(self, rig: EventCamera, colour: Camera) -> None:
        self.rig, self.rays = rig, usable_rays(rig.camera)
        rows, columns = (np.linspace(0, size - 1, 13).astype(int) for size in self.rays.shape[:2])
        grid = self.rays[np.ix_(rows, columns)].reshape(-1, 2)
        grid = grid[np.isfinite(grid[:, 0])]
        self.grid = np.column_stack([grid, np.ones(len(grid))])
        # Views keep the masks' detail, but no more of it than events can show.
        affordable = np.sqrt(_MAX_PIXELS / np.ptp(grid, axis=0).prod())
        self.focal = float(min(colour.fx, 2 * rig.camera.fx, affordable))
        self.pixel = self.focal / rig.camera.fx

    def covering(self, path: CameraPath, distance: float) -> Camera:
        """A pinhole camera that covers all that this one sees along `path`, unless that is far too much."""
        swept = transform(path.poses[:: _POSES // 4], 0.7 * distance * self.grid)
        low, high = self.grid[:, :2].min(axis=0) - 0.3, self.grid[:, :2].max(axis=0) + 0.3
        rays = swept[..., :2] / swept[..., 2:].clip(1e-3)
        return pinhole_around(rays.clip(low, high), self.focal, border=12)


@dataclass(frozen=True, eq=False)
class StepView:
    """A view from the middle of a step, and the camera's path through that step on the frame clock."""

    view: Rendering
    path: CameraPath


def render_step(scene: KeyframeMap, body: Body, step: Step, virtuals: list[VirtualCamera]) -> list[StepView]:
    colour = body.motion.at(np.linspace(step.start, step.end, _POSES))
    paths = [colour @ invert(virtual.rig.from_colour) for virtual in virtuals]
    middles = [poses[_POSES // 2] for poses in paths]
    layers, pose = scene.layers(body, step.middle, middles, [virtual.grid for virtual in virtuals])
    views = []
    for virtual, poses in zip(virtuals, paths, strict=True):
        to_view = invert(poses[_POSES // 2])
        path = CameraPath(step.start, step.end, to_view @ poses)
        camera = virtual.covering(path, scene.distance)
        views.append(StepView(render(camera, layers, to_view @ pose), path))
    return views
