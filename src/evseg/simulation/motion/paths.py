"""How the camera and the moving things travel. Times are seconds; places are pixels from the image centre."""

import numpy as np
from numpy.random import Generator

from evseg.simulation.sensor import log_uniform


def wander(rng: Generator, t: np.ndarray, speed: float, low_hz: float, high_hz: float) -> np.ndarray:
    """A smooth, bounded path that is 0 halfway through, with a root-mean-square speed of `speed`."""
    pace = 2 * np.pi * np.array([log_uniform(rng, low_hz, high_hz) for _ in range(3)])
    path = np.sin(t[:, None] * pace + rng.uniform(0, 2 * np.pi, 3)) @ (speed * np.sqrt(2 / 3) / pace)
    return path - path[len(t) // 2]


def camera_path(rng: Generator, t: np.ndarray, focal: float) -> tuple[np.ndarray, np.ndarray]:
    """`turn` [T, 3, 3] and `shift` [T, 3], such that a still plane moves by turn + shift ⊗ plane."""
    speed = log_uniform(rng, 25, 280) * (rng.random() > 0.08) / focal
    sway, shake = speed * rng.random(2) ** 0.7, speed * rng.uniform(0, 0.7)
    pitch, yaw, roll = (
        wander(rng, t, sway[0] * share, 0.15, 1.5) + wander(rng, t, shake * rng.random(), 2, 14)
        for share in rng.uniform(0.1, 1, 3)
    )
    generator = np.stack([0 * t, -roll, yaw, roll, 0 * t, -pitch, -yaw, pitch, 0 * t], 1).reshape(-1, 3, 3)
    rotation = np.linalg.solve(np.eye(3) - generator / 2, np.eye(3) + generator / 2)  # Cayley's formula
    shares = rng.random(3) * (0.55, 0.25, 0.7)
    travel = np.stack([wander(rng, t, sway[1] * share, 0.15, 0.8) for share in shares], axis=1)
    lens = np.diag([focal, focal, 1])
    return lens @ rotation @ np.linalg.inv(lens), np.tanh(travel / 0.15) * 0.15 @ lens


def own_time(rng: Generator, t: np.ndarray) -> np.ndarray:
    """A moving thing's clock, which stands still while the thing rests: some start or stop midway."""
    if rng.random() < 0.75:
        return t
    running = np.clip((t - rng.uniform(t[0], t[-1])) / rng.uniform(0.03, 0.2) * rng.choice([-1, 1]), 0, 1)
    return np.cumsum(running) * (t[1] - t[0])


def thing_path(rng: Generator, t: np.ndarray, on_floor: bool) -> np.ndarray:
    """Affine maps [T, 3, 3] of a thing that rolls, walks or flies, about its place halfway through."""
    speed = log_uniform(rng, 22, 450)
    rise = rng.uniform(0.05, 0.6) if on_floor else 1
    x, y = (wander(rng, t, speed * share, 0.15, 0.7) for share in (1, rise))
    spin = wander(rng, t, rng.exponential(0.25 if on_floor else 1.2), 0.1, 1.5)
    zoom = wander(rng, t, rng.exponential(0.3), 0.15, 0.6)
    stretch, shear = (wander(rng, t, rng.exponential(0.3), 0.4, 2.5) for _ in range(2))
    wide, tall = np.exp(np.tanh(zoom + stretch)), np.exp(np.tanh(zoom))
    cos, sin = np.cos(spin), np.sin(spin)
    rows = [wide * cos, shear - tall * sin, x, wide * sin, tall * cos, y, 0 * t, 0 * t, 1 + 0 * t]
    return np.stack(rows, axis=1).reshape(-1, 3, 3)


def limb_path(rng: Generator, t: np.ndarray) -> np.ndarray:
    """Rotations [T, 3, 3] of a limb that swings about the origin."""
    angle = rng.uniform(0, 2 * np.pi) + wander(rng, t, rng.uniform(1, 5), 0.7, 2.5)
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([cos, -sin, 0 * t, sin, cos, 0 * t, 0 * t, 0 * t, 1 + 0 * t], axis=1).reshape(-1, 3, 3)


def flicker(rng: Generator, t: np.ndarray) -> np.ndarray:
    """The brightness [T] of a lamp or a screen, which fires many events without moving."""
    return np.exp(log_uniform(rng, 0.1, 1) * np.cos(2 * np.pi * rng.uniform(25, 100) * t))


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])
