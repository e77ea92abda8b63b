"""How the camera moves. Each style gives its pose over time, relative to where it is halfway through."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from evseg.simulation.motion.paths import Curve, direction, pose, shuttle, stop_and_go, wander

STYLES = ("resting", "hand-held", "turning", "rolling", "sliding", "driving")
_WIDEST_TURN = 0.6  # radians
_ROLL_GAIN = 3  # A roll must be this much faster than a pan to move the image as much.


def camera_path(
    rng: Generator,
    style: str,
    base: np.ndarray,
    rate: float,
    distance: float,
    reach: ArrayLike,
    seconds: float,
) -> Curve:
    """Camera-to-world poses around `base`, no further from it along each axis than `reach` says.

    Things at `distance` cross the view at about `rate` radians a second.
    """
    reach, steady_turn, steady_travel = np.broadcast_to(reach, 3), np.zeros(3), np.zeros(3)
    sway, drift, shake = rng.random(3) ** 2 * (0.25, 0.25, 0.3) * (rng.random() < 0.7)
    if style == "resting":
        sway = drift = shake = 0
    elif style == "hand-held":
        share = rng.random()
        sway, drift, shake = share**0.5, (1 - share) ** 0.5, 0.6 * rng.random() ** 2
    elif style == "turning":
        steady_turn = direction(rng, (0.6, 1, 0.5))
    elif style == "rolling":
        steady_turn = direction(rng, (0.15, 0.15, 1)) * (1, 1, _ROLL_GAIN)
    elif style == "sliding":
        steady_travel = direction(rng, (1, 0.25, 0.5))
    elif style == "driving":
        steady_turn, steady_travel = np.array([0, rng.normal(0, 0.25), 0]), np.array([0, 0, 2.0])
        drift = 0
    turns = [
        shuttle(rate * steady_turn, _WIDEST_TURN),
        wander(rng, rate * sway * rng.uniform(0.2, 1, 3) * (0.8, 1, 1.5), 0.2, 1.5),
        wander(rng, rate * shake * rng.random(3), 2, 12),
    ]
    travels = [
        shuttle(rate * distance * steady_travel, reach[2]),
        wander(rng, rate * distance * drift * rng.uniform(0.2, 1, 3) * (1, 0.4, 1), 0.15, 1),
    ]
    middle = seconds / 2
    clock = stop_and_go(rng, seconds, middle) if rng.random() < 0.08 else lambda t: t - middle

    def path(t: np.ndarray) -> np.ndarray:
        t = clock(t)
        position = reach * np.tanh(sum(travel(t) for travel in travels) / reach)
        return pose(position=position) @ base @ pose(sum(turn(t) for turn in turns))

    return path
