"""Random square textures: patterns of log intensity around 0, and cut-outs of opacity from 0 to 1."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from evseg.simulation.noise import noise
from evseg.simulation.sensor import log_uniform

SIDE = 256
LEVELS = 9
"""Mipmap levels, from the whole texture down to one texel."""


def mipmaps(textures: Sequence[np.ndarray]) -> np.ndarray:
    """[N, texels]: each texture's levels one after the other, finest first."""
    rows = []
    for texture in textures:
        levels = [texture.astype(np.float32)]
        for _ in range(LEVELS - 1):
            levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        rows.append(np.concatenate([level.ravel() for level in levels]))
    return np.stack(rows)


def pattern(rng: Generator) -> np.ndarray:
    """Anything from a nearly bare wall to dense clutter, print, tiles or fabric."""
    image = noise(rng, SIDE, SIDE, log_uniform(rng, 20, 120)) * log_uniform(rng, 0.03, 0.4)
    layers = (_dead_leaves, _lines, _tiles, _print, _grain)
    for index in rng.choice(len(layers), rng.integers(1, 4), p=(0.36, 0.18, 0.16, 0.08, 0.22)):
        layers[index](rng, image)
    return image - image.mean()


def silhouette(rng: Generator) -> np.ndarray:
    """An ellipse, a polygon, a star or ragged foliage."""
    if rng.random() < 0.2:
        radius = np.hypot(*np.ogrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])
        return (noise(rng, SIDE, SIDE, log_uniform(rng, 6, 50)) * 0.2 + 0.65 > radius) & (radius < 0.98)
    image = np.zeros((SIDE, SIDE), np.float32)
    cv2.fillPoly(image, [_texels((_outline(rng) * 0.47 + 0.5) * SIDE)], 1)
    return image


def mesh(rng: Generator) -> np.ndarray:
    """One cell of a net, a fence or a blind."""
    across, down = np.arange(SIDE) < SIDE * rng.uniform(0.05, 0.25, (2, 1))
    return across | (down[:, None] & (rng.random() < 0.8))


def _dead_leaves(rng: Generator, image: np.ndarray) -> None:
    """Overlapping patches, the small ones commonest, as in photographs."""
    count, smallest = int(log_uniform(rng, 4, 250)), log_uniform(rng, 2, 10)
    radii = smallest * (45 / smallest) ** rng.random((count, 1)) ** 2 * rng.lognormal(0, 0.45, (count, 2))
    outlines = [_outline(rng) for _ in range(5)]
    centres, levels = rng.random((count, 2)) * SIDE, rng.normal(0, 0.8, count)
    for index in range(count):
        cv2.fillPoly(image, [_texels(outlines[index % 5] * radii[index] + centres[index])], levels[index])


def _lines(rng: Generator, image: np.ndarray) -> None:
    """Tape, cables and skirting: mostly at right angles."""
    for _ in range(int(log_uniform(rng, 2, 20))):
        angle = rng.integers(2) * np.pi / 2 if rng.random() < 0.7 else rng.uniform(0, np.pi)
        reach = np.array([np.cos(angle), np.sin(angle)]) * log_uniform(rng, 0.1, 2) * SIDE
        ends = _texels(rng.random(2) * SIDE + np.stack([-reach, reach]))
        cv2.polylines(image, [ends], False, rng.normal(0, 1.1), int(log_uniform(rng, 1, 9)))


def _tiles(rng: Generator, image: np.ndarray) -> None:
    """Windows, shelves, keyboards and chequerboards."""
    rows, columns = 2 ** np.clip(rng.integers(1, 6) + rng.integers(-1, 2, 2), 0, 5)
    levels = rng.normal(0, rng.uniform(0, 0.6), (rows, columns))
    if rng.random() < 0.25:
        levels += np.indices((rows, columns)).sum(axis=0) % 2 * 1.6
    tiles = levels.repeat(SIDE // rows, axis=0).repeat(SIDE // columns, axis=1)
    down, across = (
        np.arange(SIDE) % (SIDE // n) < log_uniform(rng, 0.02, 0.3) * SIDE / n for n in (rows, columns)
    )
    image += np.where(down[:, None] | across, rng.normal(0, 0.9), tiles)


def _print(rng: Generator, image: np.ndarray) -> None:
    ink = np.zeros((SIDE, SIDE), np.uint8)
    for _ in range(int(log_uniform(rng, 2, 20))):
        word, size = "".join(map(chr, rng.integers(48, 123, 8))), log_uniform(rng, 0.5, 2.5)
        corner = rng.integers(-30, SIDE, 2).tolist()
        cv2.putText(ink, word, corner, cv2.FONT_HERSHEY_SIMPLEX, size, 255, int(2 * size) + 1)
    image += ink * np.float32(rng.choice([-1.8, 1.8]) / 255)


def _grain(rng: Generator, image: np.ndarray) -> None:
    """Carpet, wood, foliage and folds of cloth."""
    cell, stretch = log_uniform(rng, 2, 16), log_uniform(rng, 1, 6) if rng.random() < 0.4 else 1
    image += noise(rng, SIDE, SIDE, cell, stretch) * log_uniform(rng, 0.08, 0.5)


def _outline(rng: Generator) -> np.ndarray:
    """The corners of a box, an ellipse, a polygon or a star that spans about -1 to 1."""
    kind = rng.random()
    if kind < 0.3:
        return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * rng.uniform(0.85, 1, (4, 2))
    corners = 24 if kind < 0.55 else rng.integers(3, 13)
    angles = (np.arange(corners) + rng.random()) * 2 * np.pi / corners
    radii = np.ones(corners) if kind < 0.55 else rng.uniform(0.7, 1, corners)
    if kind > 0.85 and corners > 5:
        radii[::2] *= 0.45
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii[:, None]


def _texels(points: np.ndarray) -> np.ndarray:
    return points.round().astype(np.int32)
