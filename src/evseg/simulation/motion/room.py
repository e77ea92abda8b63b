"""The box that a scene takes place in. A street is a long room, and a table a floor seen from above."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evseg.simulation.motion.paths import pose
from evseg.simulation.sensor import log_uniform

VERTICAL = 1
"""The axis that the floor and the ceiling face."""


@dataclass(frozen=True, eq=False)
class Room:
    """Opposite corners, in metres from the camera, and the pose that the camera moves around."""

    low: np.ndarray
    high: np.ndarray
    viewpoint: np.ndarray

    @classmethod
    def random(cls, rng: Generator, place: str, style: str) -> "Room":
        side, floor, ahead = log_uniform(rng, 1.5, 8), log_uniform(rng, 0.2, 1.8), log_uniform(rng, 2, 10)
        ceiling, pitch, yaw = log_uniform(rng, 1, 4), rng.normal(-0.15, 0.2), rng.uniform(-0.8, 0.8)
        if place == "table":
            pitch = -rng.uniform(0.5, 1.5)
        elif place == "wall":
            side, floor, ceiling, ahead = 6, rng.uniform(0.8, 4), 6, 1.5
            pitch, yaw = rng.normal(0, 0.15), yaw / 2
        elif place == "street":
            side, floor, ceiling, ahead = rng.uniform(5, 18), rng.uniform(0.8, 2), rng.uniform(6, 25), 120
            pitch, yaw = rng.normal(0, 0.07), rng.normal(0, 0.1 if style == "driving" else 0.8)
            if style == "resting" and rng.random() < 0.5:  # a traffic camera
                floor, pitch = rng.uniform(3, 9), -rng.uniform(0.2, 0.8)
        roll = rng.normal(0, 0.06 if rng.random() < 0.85 else 1)
        viewpoint = pose((0, yaw, 0)) @ pose((pitch, 0, 0)) @ pose((0, 0, roll))
        return cls(np.array([-side, -ceiling, -ahead]), np.array([side, floor, ahead]), viewpoint)

    @property
    def floor(self) -> float:
        return self.high[VERTICAL]

    @property
    def leeway(self) -> np.ndarray:
        """How far the camera may travel along each axis."""
        return 0.6 * np.minimum(-self.low, self.high)

    def to_wall(self, origin: np.ndarray, ray: np.ndarray) -> tuple[float, int]:
        """How many times `ray` fits before it meets a wall, and the axis that this wall faces."""
        lengths = np.abs(np.where(ray > 0, self.high, self.low) - origin) / (np.abs(ray) + 1e-9)
        return float(lengths.min()), int(lengths.argmin())
