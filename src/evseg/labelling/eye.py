"""An event camera carried along a body's motion, and its view of that body over one step."""

from dataclasses import dataclass

import numpy as np

from evseg.core.cameras import Camera
from evseg.core.capture import EventCamera
from evseg.labelling.casting import Sweep
from evseg.labelling.frames import pinhole_around, usable_rays
from evseg.labelling.poses import Motion, invert, transform
from evseg.labelling.scene import Layers
from evseg.labelling.view import View, draw

_POSES = 25  # for one step; linear between them
_MOST_PIXELS = 1.5e6


@dataclass(frozen=True, eq=False)
class Sight:
    """A view, and the pose in the body's frame that it was drawn from."""

    view: View
    pose: np.ndarray


class Eye:
    def __init__(self, rig: EventCamera, colour: Camera) -> None:
        self.rig, self.rays = rig, usable_rays(rig.camera)
        rows, columns = (np.linspace(0, size - 1, 17).astype(int) for size in self.rays.shape[:2])
        grid = self.rays[np.ix_(rows, columns)].reshape(-1, 2)
        grid = grid[np.isfinite(grid[:, 0])]
        self.grid = np.column_stack([grid, np.ones(len(grid))])
        """A few rays [N, 3] that span the sensor."""
        # Views keep the masks' detail, but no more of it than events can show.
        self._focal = min(colour.fx, 2 * rig.camera.fx, np.sqrt(_MOST_PIXELS / np.ptp(grid, axis=0).prod()))
        self.pixel = self._focal / rig.camera.fx
        """The size of a sensor pixel in a view."""

    def pose(self, motion: Motion, t: np.ndarray | int) -> np.ndarray:
        return motion.at(t) @ invert(self.rig.from_colour)

    def look(self, layers: Layers, motion: Motion, start: int, end: int, distance: float) -> Sight:
        """A view from the middle of the span, wide enough for all of it."""
        poses = self.pose(motion, np.linspace(start, end, 3))
        swept = transform(invert(poses[1]) @ poses, 0.7 * distance * self.grid)
        rays = (swept[..., :2] / swept[..., 2:].clip(1e-3)).clip(
            self.grid[:, :2].min(axis=0) - 0.3, self.grid[:, :2].max(axis=0) + 0.3
        )
        camera = pinhole_around(rays, self._focal, border=8)
        return Sight(draw(camera, layers.squares, invert(poses[1]) @ layers.pose), poses[1])

    def sweep(self, sight: Sight, motion: Motion, start: int, end: int, offset: int) -> Sweep:
        """The poses over a span of the frame clock, for events whose clock is `offset` µs ahead."""
        poses = invert(sight.pose) @ self.pose(motion, np.linspace(start, end, _POSES))
        return Sweep(start + offset, end + offset, poses)
