"""Random surfaces and things. Still and moving things look alike, so only motion tells them apart."""

import cv2
import numpy as np
from numpy.random import Generator

from evseg.simulation.noise import noise
from evseg.simulation.sensor import log_uniform


def surface(rng: Generator, width: int, height: int) -> np.ndarray:
    """The log intensity of a wall or floor, around 0: from nearly bare to densely cluttered."""
    image = noise(rng, width, height, log_uniform(rng, 20, 150)) * log_uniform(rng, 0.02, 0.3)
    if rng.random() < 0.5:
        _scatter(rng, image, int(log_uniform(rng, 3, 400)), 2, width / 6, log_uniform(rng, 0.15, 0.9))
    if rng.random() < 0.6:
        _draw_lines(rng, image, int(log_uniform(rng, 2, 30)))
    if rng.random() < 0.35:
        image += _grid(rng, width, height, log_uniform(rng, 30, 160)) * rng.normal(0, 0.6)
    if rng.random() < 0.4:
        image += _grid(rng, width, height, log_uniform(rng, 3.5, 14)) * rng.normal(0, 0.5)
    if rng.random() < 0.5:
        image += noise(rng, width, height, log_uniform(rng, 1.5, 8)) * log_uniform(rng, 0.02, 0.25)
    return image


def thing(rng: Generator, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """The log intensity and the opacity of one thing: a few patterned parts stuck together."""
    fine = (2 * height, 2 * width)
    image, opacity = np.zeros(fine, np.float32), np.zeros(fine, np.float32)
    contrast = log_uniform(rng, 0.25, 1.3)
    for part in range(rng.integers(1, 7)):
        is_body = part == 0 and rng.random() < 0.85
        size = rng.uniform(0.7, 0.98, 2) if is_body else rng.uniform(0.06, 0.65, 2)
        centre = rng.uniform(size / 2, 1 - size / 2)
        outline = _pixels((_outline(rng) * size / 2 + centre) * fine[::-1])
        cv2.fillPoly(image, [outline], rng.normal(0, contrast))
        cv2.fillPoly(opacity, [outline], 1)
    if rng.random() < 0.8:
        _scatter(rng, image, int(log_uniform(rng, 2, 40)), 2, max(3, min(fine) / 3), contrast)
    if rng.random() < 0.4:
        image += noise(rng, *fine[::-1], log_uniform(rng, 4, 24)) * rng.uniform(0.05, 0.4)
    return halve(image), halve(opacity)


def halve(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _outline(rng: Generator) -> np.ndarray:
    """A box, an ellipse or a ragged polygon that spans about -1 to 1."""
    kind = rng.random()
    if kind < 0.35:
        return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * rng.uniform(0.75, 1, (4, 2))
    corners = 20 if kind < 0.65 else rng.integers(4, 11)
    angles = (np.arange(corners) + rng.random()) * 2 * np.pi / corners
    radii = 1 if kind < 0.65 else rng.uniform(0.55, 1, (corners, 1))
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii


def _scatter(
    rng: Generator, image: np.ndarray, count: int, small: float, large: float, contrast: float
) -> None:
    """Overlapping patches, the small ones commonest, as in photographs."""
    for _ in range(count):
        size = small * (large / small) ** rng.random() ** 1.5 * np.exp(rng.normal(0, 0.5, 2))
        outline = _outline(rng) * size + rng.random(2) * image.shape[::-1]
        cv2.fillPoly(image, [_pixels(outline)], rng.normal(0, contrast))


def _draw_lines(rng: Generator, image: np.ndarray, count: int) -> None:
    """Tape, poles, cables and skirting: mostly at right angles."""
    for _ in range(count):
        angle = rng.integers(2) * np.pi / 2 if rng.random() < 0.7 else rng.uniform(0, np.pi)
        reach = np.array([np.cos(angle), np.sin(angle)]) * rng.uniform(0.03, 0.6) * image.shape[1]
        centre = rng.random(2) * image.shape[::-1]
        ends = _pixels(np.stack([centre - reach, centre + reach]))
        cv2.polylines(image, [ends], False, rng.normal(0, 0.9), int(log_uniform(rng, 1, 9)))


def _grid(rng: Generator, width: int, height: int, pitch: float) -> np.ndarray:
    """Tiles, nets and blinds."""
    thickness = rng.uniform(1, min(pitch / 2, 4))
    across, down = (
        np.clip(thickness / 2 + 0.5 - np.abs(np.arange(n) % period - period / 2), 0, 1).astype(np.float32)
        for n, period in ((width, pitch), (height, pitch * rng.uniform(0.8, 1.4)))
    )
    return np.maximum(across * (rng.random() < 0.85), down[:, None] * (rng.random() < 0.85))


def _pixels(points: np.ndarray) -> np.ndarray:
    return points.round().astype(np.int32)
