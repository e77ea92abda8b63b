"""Random smooth motion. Lengths are metres and times seconds; x points right, y down and z forwards."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

Curve = Callable[[np.ndarray], np.ndarray]
"""From times [T] to values [T, ...]."""

_SINUSOIDS = 3
_CLOCK_TICK = 0.01


def pose(rotation: ArrayLike = (0, 0, 0), position: ArrayLike = (0, 0, 0)) -> np.ndarray:
    """Rigid transforms [..., 4, 4] from rotation vectors and positions [..., 3]."""
    shape = np.broadcast_shapes(np.shape(rotation), np.shape(position))[:-1]
    matrix = np.zeros((*shape, 4, 4))
    matrix[..., :3, :3] = Rotation.from_rotvec(rotation).as_matrix() if np.any(rotation) else np.eye(3)
    matrix[..., :3, 3], matrix[..., 3, 3] = position, 1
    return matrix


def constant(value: ArrayLike) -> Curve:
    """Its one row broadcasts over any number of times."""
    return lambda _: np.asarray(value)[None]


def wander(rng: Generator, speed: ArrayLike, low_hz: float, high_hz: float) -> Curve:
    """A smooth, bounded path [T, 3] with a root-mean-square `speed` along each axis."""
    frequency = 2 * np.pi * low_hz * (high_hz / low_hz) ** rng.random((_SINUSOIDS, 3))
    phase = rng.uniform(0, 2 * np.pi, (_SINUSOIDS, 3))
    amplitude = np.asarray(speed) * np.sqrt(2 / _SINUSOIDS) / frequency
    return lambda t: (amplitude * (np.sin(t[:, None, None] * frequency + phase) - np.sin(phase))).sum(axis=1)


def shuttle(velocity: ArrayLike, reach: float) -> Curve:
    """A path [T, 3] that passes the origin at `velocity`, and turns back at the distance `reach`."""
    frequency = max(float(np.linalg.norm(velocity)), 1e-9) / reach
    return lambda t: np.sin(t[:, None] * frequency) * np.asarray(velocity) / frequency


def stop_and_go(rng: Generator, seconds: float, zero_at: float) -> Curve:
    """A clock that stands still now and then. Whatever moves by it starts and stops smoothly."""
    ticks = np.arange(0, seconds + 2 * _CLOCK_TICK, _CLOCK_TICK)
    wave = np.sin(ticks * rng.uniform(2, 9) + rng.uniform(0, 2 * np.pi)) + rng.uniform(-0.2, 0.6)
    elapsed = np.cumsum(np.clip(wave * rng.uniform(1, 4), 0, 1)) * _CLOCK_TICK
    elapsed -= np.interp(zero_at, ticks, elapsed)
    return lambda t: np.interp(t, ticks, elapsed)


def direction(rng: Generator, weights: ArrayLike = (1, 1, 1)) -> np.ndarray:
    """A random unit vector that favours the axes with large weights."""
    vector = rng.standard_normal(3) * np.asarray(weights)
    return vector / np.linalg.norm(vector)
