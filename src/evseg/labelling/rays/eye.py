"""An event camera carried along a body's motion, and its view of that body over one step."""

from dataclasses import dataclass

import numpy as np

from evseg.core.capture import EventCamera
from evseg.core.geometry.cameras import Camera, pinhole_around
from evseg.core.geometry.poses import invert, transform
from evseg.labelling.frames import usable_rays
from evseg.labelling.motion.bodies import Body
from evseg.labelling.rays.casting import Sweep
from evseg.labelling.rays.view import View, draw
from evseg.labelling.steps import Step
from evseg.labelling.surfaces.scene import Scene

_POSES = 33  # for one step; linear between them
_MOST_PIXELS = 1.5e6


class Eye:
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
        self.focal = float(
            min(colour.fx, 2 * rig.camera.fx, np.sqrt(_MOST_PIXELS / np.ptp(grid, axis=0).prod()))
        )
        self.pixel = self.focal / rig.camera.fx

    def frame(self, sweep: Sweep, distance: float) -> Camera:
        """A pinhole camera that covers all that this one sees along `sweep`, unless that is far too much."""
        swept = transform(sweep.poses[:: _POSES // 4], 0.7 * distance * self.grid)
        low, high = self.grid[:, :2].min(axis=0) - 0.3, self.grid[:, :2].max(axis=0) + 0.3
        return pinhole_around(
            (swept[..., :2] / swept[..., 2:].clip(1e-3)).clip(low, high), self.focal, border=12
        )


@dataclass(frozen=True, eq=False)
class Sight:
    """A view from the middle of a step, and the camera's sweep through that step on the frame clock."""

    view: View
    sweep: Sweep


def look(scene: Scene, body: Body, step: Step, eyes: list[Eye]) -> list[Sight]:
    colour = body.motion.at(np.linspace(step.start, step.end, _POSES))
    paths = [colour @ invert(eye.rig.from_colour) for eye in eyes]
    layers = scene.layers(
        body, step.middle, [path[_POSES // 2] for path in paths], [eye.grid for eye in eyes]
    )
    sights = []
    for eye, path in zip(eyes, paths, strict=True):
        to_view = invert(path[_POSES // 2])
        sweep = Sweep(step.start, step.end, to_view @ path)
        sights.append(
            Sight(draw(eye.frame(sweep, scene.distance), layers.squares, to_view @ layers.pose), sweep)
        )
    return sights
