"""ESD's three cameras, and the ways that a robot arm carries them over the table."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evseg.core.geometry.cameras import Camera
from evseg.simulation.sensor import log_uniform
from evseg.simulation.tabletop.layout import rotation

COLOUR = Camera(640, 480, 613.088, 613.378, 324.548, 233.756)
LEFT = Camera(346, 260, 349.608, 349.947, 179.961, 125.955, (-0.3400, -0.0042, 0.00004, -0.0004, 0.5435))
RIGHT = Camera(346, 260, 344.432, 344.632, 161.914, 124.929, (-0.3634, 0.3007, -0.0004, -0.0014, -0.3923))
OTHER_LENSES = (
    Camera(346, 260, 350, 350, 173, 130),
    Camera(346, 260, 260, 260, 173, 130, (-0.3, 0.1, 0, 0)),
    Camera(346, 260, 450, 450, 173, 130, (-0.1, 0, 0, 0)),
)

TURNING_RADIUS = 0.35
"""Rotation's speed is stated as that of a point this many metres from the axis."""
_SHARPNESS = 0.97  # At 1 the arm would reverse in an instant, and at 0 it follows a sine.
_LOOK_DOWN = np.diag([1.0, -1, -1])


def _mount(x: float) -> np.ndarray:
    """From an event camera to the colour camera: `x` metres to its right and tilted 5° inwards."""
    pose = np.eye(4)
    pose[:3, :3], pose[0, 3] = rotation(0, -np.sign(x) * np.radians(5), 0), x
    return pose


EVENT_CAMERAS = {"cam1": (LEFT, _mount(-0.077)), "cam2": (RIGHT, _mount(0.14))}


@dataclass(frozen=True, eq=False)
class ArmTrajectory:
    """Back and forth at a steady speed along six axes: x, y, z, then turns about them.

    `heading` turns the x and y of travel. `lean` swings the whole path about the middle of the table.
    """

    height: float
    speed: np.ndarray
    reach: np.ndarray
    phase: np.ndarray
    heading: np.ndarray
    lean: np.ndarray

    @classmethod
    def of_esd(cls, trajectory: str, speed: float, height: float, rng: Generator) -> "ArmTrajectory":
        travel, turn = speed * (trajectory != "rotary"), speed / TURNING_RADIUS * (trajectory != "linear")
        heading = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
        return cls(
            height=height,
            speed=np.array([travel, 0, 0, 0, 0, turn * (0.5 if travel else 1)]),
            reach=np.array([rng.uniform(0.1, 0.2), 0, 0, 0, 0, rng.uniform(0.4, 0.8) * (turn > 0)]),
            phase=rng.uniform(-0.5, 0.5, 6) + rng.choice([0, np.pi], 6),
            heading=rotation(0, 0, heading),
            lean=np.eye(3),
        )

    @classmethod
    def random(cls, height: float, rng: Generator) -> "ArmTrajectory":
        """Any mix of travel, approach, roll and panning, which has no parallax, seen from above or aslant."""
        mixes = [
            (1, 0, 0, 0, 0, 0),
            (0, 0, 0, 0, 0, 2),
            (1, 1, 0, 0, 0, 2),
            (0, 0, 0, 1, 1, 1),
            (1, 1, 1, 1, 1, 2),
        ]
        mix = np.array(mixes[rng.choice(5, p=[0.25, 0.12, 0.25, 0.26, 0.12])]) * rng.uniform(0.05, 1, 6)
        mix /= np.linalg.norm(mix * (1, 1, 0.4, 1, 1, 0.4))
        metres = np.array([height, height, height, 1, 1, 1])
        heading = rng.choice([0, np.pi / 2, *rng.uniform(0, np.pi, 2)])
        return cls(
            height=height,
            speed=mix * metres * log_uniform(rng, 0.09, 2.2),
            reach=np.array([0.18, 0.14, 0.1, 0.12, 0.14, 0.8]) * metres * rng.uniform(0.4, 1, 6),
            phase=rng.uniform(0, 2 * np.pi, 6),
            heading=rotation(0, 0, heading),
            lean=rotation(*rng.uniform(-0.4, 0.4, 3) * (rng.random() < 0.3)),
        )

    def pose(self, t: float) -> np.ndarray:
        """Camera to world at `t` µs."""
        amplitude = self.reach / np.arcsin(_SHARPNESS)
        angle = self.phase + t / 1e6 * self.speed / (_SHARPNESS * np.maximum(amplitude, 1e-9))
        offset = amplitude * np.arcsin(_SHARPNESS * np.sin(angle))
        pose = np.eye(4)
        pose[:3, :3] = self.lean @ rotation(*offset[3:]) @ _LOOK_DOWN
        pose[:3, 3] = self.lean @ (self.heading @ offset[:3] + (0, 0, self.height))
        return pose

    def pixel_speed(self, camera: Camera) -> float:
        """Roughly how many pixels a second the table crosses, at full speed."""
        along, up = np.hypot(*self.speed[:2]) / self.height, self.speed[2] / self.height
        across = camera.fx * (along + np.hypot(*self.speed[3:5]))
        return float(np.hypot(across, 0.45 * camera.width * np.hypot(up, self.speed[5])))
