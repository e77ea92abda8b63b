"""Procedural shapes of household objects, in metres, resting on the plane z = 0.

Every part is a loft: an outline that is scaled and raised along a profile, as a pot is on a wheel.
A shape is its triangles, [N, 3 corners, 3], anticlockwise from outside.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

SQUARE = np.array([(1.0, -1.0), (1, 1), (-1, 1), (-1, -1)])
SOLID = np.array([(0.0, 0.0), (1, 0), (1, 1), (0, 1)])


def loft(outline: np.ndarray, profile: np.ndarray, size: tuple[float, float, float]) -> np.ndarray:
    """`outline` is x and y from -1 to 1, and `profile` scale and z from 0 to 1, from the bottom up."""
    closed = np.vstack([outline, outline[:1]])
    rings = np.empty((len(profile), len(closed), 3))
    rings[..., :2] = profile[:, None, :1] * closed / 2
    rings[..., 2] = profile[:, 1:]
    rings *= size
    a, b, c, d = rings[:-1, :-1], rings[:-1, 1:], rings[1:, 1:], rings[1:, :-1]
    lower, upper = np.stack([a, b, c], 2)[profile[:-1, 0] > 0], np.stack([a, c, d], 2)[profile[1:, 0] > 0]
    return np.concatenate([lower, upper]).reshape(-1, 3, 3)


def circle(corners: int = 20, radius: np.ndarray | float = 1.0) -> np.ndarray:
    angle = np.arange(corners) * 2 * np.pi / corners
    return np.stack([np.cos(angle) * radius, np.sin(angle) * radius], 1)


def _rounded(points: np.ndarray, squareness: float) -> np.ndarray:
    """A circle's points, pushed out towards the square around it."""
    return points / np.linalg.norm(points, squareness, axis=1, keepdims=True)


def _dome(squareness: float = 2.0) -> np.ndarray:
    scale, z = _rounded(np.roll(circle(16), 4, axis=0)[:9], squareness).round(9).T
    return np.stack([scale, (z + 1) / 2], 1)


def _lying(triangles: np.ndarray) -> np.ndarray:
    return triangles[..., [2, 0, 1]] - (triangles[..., 2].max() / 2, 0, triangles[..., 1].min())


def _turned(rng: Generator, profile: np.ndarray, width: float, length: float) -> np.ndarray:
    """A round thing that stands or lies."""
    triangles = loft(circle(), profile, (width, width, length))
    return _lying(triangles) if rng.random() < 0.55 else triangles


def box(rng: Generator) -> np.ndarray:
    return loft(SQUARE, SOLID, (rng.uniform(0.05, 0.19), rng.uniform(0.04, 0.12), rng.uniform(0.02, 0.12)))


def book(rng: Generator) -> np.ndarray:
    length = rng.uniform(0.11, 0.26)
    return loft(SQUARE, SOLID, (length, length * rng.uniform(0.5, 0.85), rng.uniform(0.006, 0.035)))


def can(rng: Generator) -> np.ndarray:
    rimmed = np.array([(0, 0), (1, 0), (1, 1), (0.88, 1), (0.85, 0.96), (0, 0.96)])
    return _turned(
        rng, rimmed if rng.random() < 0.4 else SOLID, rng.uniform(0.045, 0.1), rng.uniform(0.04, 0.22)
    )


def bottle(rng: Generator) -> np.ndarray:
    shoulder, neck = rng.uniform(0.5, 0.7), rng.uniform(0.3, 0.55)
    profile = [
        (0, 0),
        (1, 0),
        (1, shoulder),
        (0.85, shoulder + 0.08),
        (neck, shoulder + 0.18),
        (neck, 1),
        (0, 1),
    ]
    return _turned(rng, np.array(profile), rng.uniform(0.05, 0.085), rng.uniform(0.12, 0.22))


def ball(rng: Generator) -> np.ndarray:
    width = rng.uniform(0.04, 0.13)
    return loft(circle(), _dome(), (width * max(1, rng.uniform(0.5, 1.7)), width, width))


def cup(rng: Generator) -> np.ndarray:
    """From a mug to a bowl."""
    width, foot = rng.uniform(0.06, 0.14), rng.uniform(0.5, 1)
    height = rng.uniform(0.03, 0.17 - width / 2)
    profile = np.array([(0, 0), (foot, 0), (1, 1), (0.92, 1), (0.9 * foot, 0.1), (0, 0.1)])
    body = loft(circle(), profile, (width, width, height))
    handle = loft(SQUARE, SOLID, (0.035, 0.012, height / 2)) + np.array([width / 2 + 0.012, 0, 0.4 * height])
    return np.concatenate([body, handle]) if rng.random() < 0.35 else body


def ring(rng: Generator) -> np.ndarray:
    width, hole = rng.uniform(0.06, 0.13), rng.uniform(0.4, 0.75)
    profile = np.array([(hole, 0), (1, 0), (1, 1), (hole, 1), (hole, 0)])
    return loft(circle(), profile, (width, width, rng.uniform(0.015, 0.05)))


def pouch(rng: Generator) -> np.ndarray:
    size = (rng.uniform(0.07, 0.23), rng.uniform(0.04, 0.11), rng.uniform(0.015, 0.06))
    return loft(_rounded(circle(24), rng.uniform(2, 7)), _dome(rng.uniform(2, 6)), size)


def prism(rng: Generator) -> np.ndarray:
    """Also pyramids and cones."""
    profile = np.array([(0, 0), (1, 0), (rng.choice([1, 1, rng.uniform(0.05, 0.9)]), 1), (0, 1)])
    width = rng.uniform(0.05, 0.14)
    size = (width * rng.uniform(1, 1.4), width, rng.uniform(0.02, 0.12))
    return loft(circle(rng.choice([3, 4, 5, 6, 8, 20])), profile, size)


def lump(rng: Generator) -> np.ndarray:
    angle = np.arange(24) * np.pi / 12
    radius = 1 + sum(rng.uniform(0, 0.4 / k) * np.cos(k * angle + rng.uniform(0, 7)) for k in range(2, 6))
    size = (rng.uniform(0.05, 0.15), rng.uniform(0.04, 0.11), rng.uniform(0.02, 0.08))
    return loft(circle(24, radius), _dome(rng.uniform(2, 8)), size)


def banana(rng: Generator) -> np.ndarray:
    width = rng.uniform(0.025, 0.05)
    triangles = _lying(loft(circle(12), _dome(2.5), (width, width, rng.uniform(0.12, 0.22))))
    triangles[..., 1] += rng.uniform(0, 5) * triangles[..., 0] ** 2
    return triangles


def tool(rng: Generator) -> np.ndarray:
    """A handle with a head, in a T or an L."""
    length, width, reach = rng.uniform(0.1, 0.2), rng.uniform(0.02, 0.045), rng.uniform(0.05, 0.11)
    handle = loft(SQUARE, SOLID, (length, width, width))
    head = loft(SQUARE if rng.random() < 0.6 else circle(), SOLID, (rng.uniform(0.03, 0.06), reach, width))
    return np.concatenate(
        [handle, head + np.array([length / 2, rng.choice([0, (reach - width) / 2]), 0.001])]
    )


def cutout(rng: Generator) -> np.ndarray:
    """Any jagged or lobed outline."""
    corners = int(rng.integers(6, 19))
    notched = np.arange(corners) % rng.integers(2, 5) == 0
    radius = rng.uniform(rng.uniform(0.5, 1), 1, corners) * np.where(notched, rng.uniform(0.35, 0.9), 1)
    size = (rng.uniform(0.08, 0.18), rng.uniform(0.07, 0.14), rng.uniform(0.01, 0.07))
    return loft(circle(corners, radius), SOLID if rng.random() < 0.7 else _dome(4), size)


def spindle(rng: Generator) -> np.ndarray:
    """Anything from a lathe: a vase, a torch, a screwdriver, a chess piece."""
    steps = int(rng.integers(2, 5))
    ends = np.cumsum([0, *rng.dirichlet([4] * steps)])
    taper = 0.01 + 0.3 * rng.random() ** 2 * np.diff(ends)
    heights = np.stack([ends[:-1] + taper, ends[1:] - taper], 1).ravel()
    heights[[0, -1]] = 0, 1
    scales = np.repeat(rng.permutation(np.linspace(rng.uniform(0.25, 0.6), 1, steps)), 2)
    profile = np.vstack([(0, 0), np.stack([scales, heights], 1), (0, 1)])
    width = rng.uniform(0.04, 0.09)
    triangles = loft(circle(rng.choice([8, 16])), profile, (width, width, rng.uniform(0.1, 0.22)))
    return _lying(triangles) if rng.random() < 0.8 else triangles


def toy(rng: Generator) -> np.ndarray:
    """A body with limbs."""
    size = (rng.uniform(0.04, 0.11), rng.uniform(0.035, 0.07), rng.uniform(0.025, 0.06))
    parts = [loft(SQUARE, SOLID, size) if rng.random() < 0.4 else loft(circle(12), _dome(3), size)]
    for angle in rng.choice(8, rng.integers(1, 5), replace=False) * np.pi / 4:
        length, width = rng.uniform(0.05, 0.1), rng.uniform(0.015, 0.04)
        limb = loft(
            SQUARE if rng.random() < 0.5 else circle(12),
            SOLID,
            (length, width, rng.uniform(0.3, 0.9) * size[2]),
        )
        limb[..., 0] += 0.55 * length
        limb[..., :2] = limb[..., :2] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        parts.append(limb)
    return np.concatenate(parts)


def star(rng: Generator) -> np.ndarray:
    points, width = int(rng.integers(4, 7)), rng.uniform(0.09, 0.14)
    return loft(
        circle(2 * points, np.tile([1, 0.55], points)), SOLID, (width, width, rng.uniform(0.02, 0.05))
    )


def dumbbell(rng: Generator) -> np.ndarray:
    half = np.array([(0, 0), (1, 0), (1, 0.25), (0.45, 0.3)])
    profile = np.vstack([half, half[::-1] * (1, -1) + (0, 1)])
    width = rng.uniform(0.05, 0.07)
    return _lying(loft(circle(), profile, (width, width, rng.uniform(0.12, 0.18))))


Shape = Callable[[Generator], np.ndarray]
