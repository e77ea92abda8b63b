"""The shapes of things. Still and moving things come from these same generators, so looks are no cue.

A thing is a list of parts around its own origin, and about 1 in radius.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from evseg.simulation.motion.paths import Curve, constant, direction, pose, wander
from evseg.simulation.motion.raster import BOX, CARD, ELLIPSOID
from evseg.simulation.sensor import log_uniform


@dataclass(frozen=True, eq=False)
class Part:
    """A unit shape that is stretched to `radii`, moved by `offset`, and then carried by its `joint`."""

    shape: int
    radii: np.ndarray | tuple[float, float, float]
    offset: np.ndarray | tuple[float, float, float] = (0, 0, 0)
    joint: Curve | None = field(default=None, repr=False)

    def transform(self, t: np.ndarray) -> np.ndarray:
        """[T, 4, 4], or [4, 4] for a rigid part: from the unit shape to the thing."""
        matrix = np.diag([*self.radii, 1.0])
        matrix[:3, 3] = self.offset
        return matrix if self.joint is None else self.joint(t) @ matrix


def ball(_: Generator) -> list[Part]:
    return [Part(ELLIPSOID, (1, 1, 1))]


def lump(rng: Generator) -> list[Part]:
    """A box, an ellipsoid or a cut-out, often with smaller ones stuck to it: furniture, toys and tools."""
    radii = rng.lognormal(-0.15, 0.35, 3)
    parts = [Part(rng.choice([BOX, BOX, ELLIPSOID, CARD]), radii)]
    for _ in range(rng.choice([0, 0, 1, 2, 3, 4])):
        parts.append(Part(int(rng.integers(3)), rng.lognormal(-1, 0.55, 3), radii * rng.uniform(-1, 1, 3)))
    return parts


def rod(rng: Generator) -> list[Part]:
    """A pole, a cable or a shelf."""
    thickness = log_uniform(rng, 0.03, 0.2)
    return [Part(BOX, rng.permutation([thickness, rng.choice([thickness, 0.7]), rng.uniform(1.5, 4)]))]


def creature(rng: Generator) -> list[Part]:
    """A body with limbs that flap or spin: an animal, a hand, a drone or a fan."""
    parts = lump(rng)[:2]
    spin = rng.normal(0, 25) * direction(rng) * (rng.random() < 0.25)
    for _ in range(rng.integers(2, 6)):
        root, length = pose(rng.normal(0, 1.2, 3), rng.uniform(-0.6, 0.6, 3)), rng.uniform(0.4, 0.9)
        flap = wander(rng, rng.uniform(0.5, 4), 0.5, 3)

        def joint(t: np.ndarray, root: np.ndarray = root, flap: Curve = flap) -> np.ndarray:
            return root @ pose(flap(t) + t[:, None] * spin)

        parts.append(Part(ELLIPSOID, (rng.uniform(0.08, 0.25), length, 0.12), (0, length, 0), joint))
    return parts


def person(rng: Generator) -> list[Part]:
    """Faces along x, and walks or only gestures."""
    girth, cadence, phase = rng.uniform(0.85, 1.4), rng.uniform(3, 9), rng.uniform(0, 2 * np.pi)
    stride = rng.uniform(0.15, 0.6) * (rng.random() < 0.7)
    nod = wander(rng, rng.exponential(0.3), 0.3, 1.5)
    parts = [
        Part(ELLIPSOID, (0.14 * girth, 0.42, 0.2 * girth), (0, -0.32, 0)),
        Part(ELLIPSOID, (0.12 * girth, 0.14, 0.28), (0, -0.57, 0)),
        Part(ELLIPSOID, (0.12, 0.15, 0.11), (0, -0.15, 0), lambda t: pose(nod(t), (0, -0.7, 0))),
    ]

    def limb(
        root: tuple[float, float, float], length: float, radius: float, swing: float, fidget: float
    ) -> None:
        gesture, bend = wander(rng, fidget, 0.3, 1.5), rng.uniform(0, 0.8)

        def upper(t: np.ndarray) -> np.ndarray:
            return pose(gesture(t) + np.sin(cadence * t + phase)[:, None] * (0, 0, swing), root)

        def lower(t: np.ndarray) -> np.ndarray:
            angle = bend + swing * np.cos(cadence * t + phase)
            return upper(t) @ pose(angle[:, None] * (0, 0, 1), (0, length, 0))

        for joint, width in ((upper, radius * girth), (lower, 0.8 * radius * girth)):
            parts.append(Part(ELLIPSOID, (width, 0.65 * length, width), (0, length / 2, 0), joint))

    for side in (-1, 1):
        limb((0, -0.6, side * 0.25), 0.33, 0.06, side * stride, rng.exponential(0.8))
        limb((0, 0, side * 0.1), 0.48, 0.095, -side * stride, 0)
    sway = wander(rng, rng.uniform(0.02, 0.15) * np.array([1, 0.6, 1]), 0.6, 2)
    return [_carried(part, lambda t: pose(position=sway(t))) for part in parts]


def vehicle(rng: Generator) -> list[Part]:
    """Faces along x."""
    height, wheel = rng.uniform(0.16, 0.35), rng.uniform(0.15, 0.26)
    cabin = (rng.uniform(0.4, 0.8), rng.uniform(0.15, 0.3), 0.38)
    parts = [
        Part(rng.choice([BOX, ELLIPSOID]), cabin, (rng.uniform(-0.2, 0.2), -1.4 * height, 0)),
        Part(rng.choice([BOX, BOX, ELLIPSOID]), (1, height, 0.42)),
    ]
    turning = np.array([0, 0, rng.normal(0, 8)])
    tyre = Part(ELLIPSOID, (wheel, wheel, 0.07), joint=lambda t: pose(t[:, None] * turning))
    hubs = [pose(position=(x, height, z)) for x in (-0.62, 0.62) for z in (-0.42, 0.42)]
    return parts + [_carried(tyre, constant(hub)) for hub in hubs]


def sparks(rng: Generator) -> list[Part]:
    """Thin streaks that shoot out of one place, over and over: sparks, spray and insects."""
    parts = [Part(ELLIPSOID, np.full(3, rng.uniform(0.03, 0.15)))]
    hertz, width = log_uniform(rng, 2, 20), log_uniform(rng, 0.008, 0.03)
    for _ in range(rng.integers(4, 24)):
        aim, phase, reach = pose(rng.normal(0, 2, 3)), rng.random(), rng.uniform(0.5, 2)

        def joint(
            t: np.ndarray, aim: np.ndarray = aim, phase: float = phase, reach: float = reach
        ) -> np.ndarray:
            return aim @ pose(position=((t * hertz + phase) % 1)[:, None] * (reach, 0, 0))

        parts.append(Part(ELLIPSOID, (rng.uniform(0.05, 0.25), width, width), joint=joint))
    return parts


def _carried(part: Part, carrier: Curve) -> Part:
    joint = part.joint
    return replace(part, joint=carrier if joint is None else lambda t: carrier(t) @ joint(t))
