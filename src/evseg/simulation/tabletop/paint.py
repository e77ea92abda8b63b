"""Procedural surfaces: patterns for anything, print for packages, and the marks that tables bear."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from evseg.core.palette import Colour
from evseg.simulation.noise import noise

_LETTERS = np.array(list(string.ascii_letters + "   "))


def _clouds(rng: Generator, width: int, height: int, cell: float) -> np.ndarray:
    return 0.8 * noise(rng, width, height, 3 * cell) + rng.uniform(0, 0.7) * noise(rng, width, height, cell)


def _grain(rng: Generator, width: int, height: int, cell: float) -> np.ndarray:
    return noise(rng, width, height, max(2, cell / 2), rng.uniform(1, 20))


def _speckle(rng: Generator, width: int, height: int, cell: float) -> np.ndarray:
    return noise(rng, width, height, max(2, cell / 2))


def _patches(rng: Generator, width: int, height: int, cell: float) -> np.ndarray:
    return np.clip((noise(rng, width, height, 1.5 * cell) - rng.uniform(0, 1)) * 8, -1, 1)


def _mosaic(rng: Generator, width: int, height: int, cell: float) -> np.ndarray:
    coarse = rng.standard_normal((int(height / cell) + 2, int(width / cell) + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST)


def _waves(rng: Generator, width: int, height: int, cell: float) -> np.ndarray:
    """Stripes, checks or dots, soft or sharp."""
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    cos, sin = float(np.cos(angle) * 2.5 / cell), float(np.sin(angle) * 2.5 / cell)
    first, second = np.sin(x * cos + y * sin + rng.uniform(0, 7)), np.sin(y * cos - x * sin)
    wave = (first, first * second, first + second - 1)[rng.choice([0, 0, 1, 1, 2])]
    return np.clip(wave * float(rng.choice([1, cell / 2])), -1, 1)


PATTERNS = (_clouds, _grain, _speckle, _patches, _mosaic, _waves, _waves)


def pattern(rng: Generator, width: int, height: int) -> np.ndarray:
    """Any of the patterns, at any scale, as float32 of about -1 to 1."""
    return PATTERNS[rng.integers(len(PATTERNS))](rng, width, height, 3.5 * 6 ** rng.random())


def random_colour(rng: Generator) -> Colour:
    """As reflectance: dark, pale or coloured."""
    level, saturation, *mix = rng.random(5)
    red, green, blue = (int(10 + 240 * level**1.2 * (1 - saturation * part)) for part in mix)
    return red, green, blue


def object_texture(rng: Generator, width: int, height: int, side: int) -> np.ndarray:
    """The uint8 RGB texture of an object: its top of `width` × `height` texels, with its sides folded out."""
    texture = np.empty((height + 2 * side, width + 2 * side, 3), np.uint8)
    texture[:] = random_colour(rng)
    style = rng.random()
    if style < 0.42:
        _print(rng, texture[side : side + height, side : side + width])
        _print_sides(rng, texture, side)
    elif style < 0.76:
        share = np.clip(0.5 + 0.45 * pattern(rng, texture.shape[1], texture.shape[0]), 0, 1)
        texture = cv2.blendLinear(texture, np.full_like(texture, random_colour(rng)), share, 1 - share)
    elif style < 0.83:
        _scribble(rng, texture)
    if rng.random() < 0.12:
        cv2.rectangle(
            texture, (side, side), (side + width, side + height), random_colour(rng), int(rng.integers(2, 7))
        )
    amount = rng.uniform(0, 0.12) * rng.random()
    wear = 1 + amount * _clouds(rng, texture.shape[1], texture.shape[0], rng.uniform(2, 9))
    return cv2.multiply(texture, cv2.merge([wear] * 3), dtype=cv2.CV_8U)


def _print_sides(rng: Generator, texture: np.ndarray, side: int) -> None:
    for face in (texture[:side], texture[-side:], texture[side:-side, :side], texture[side:-side, -side:]):
        if rng.random() < 0.3:
            face[:] = random_colour(rng)
        if rng.random() < 0.5:
            _write(rng, face)


def _print(rng: Generator, face: np.ndarray) -> None:
    """Bands, logos, pictures and text."""
    height, width = face.shape[:2]
    for kind in np.sort(rng.integers(0, 7, rng.integers(1, 7))):
        (left, top), (across, down) = rng.random(2), rng.uniform(0.15, 0.6, 2)
        x, y = int(left * (1 - across) * width), int(top * (1 - down) * height)
        w, h = int(across * width) + 1, int(down * height) + 1
        if kind == 0:
            band = face[:, :w] if rng.random() < 0.6 else face[y : y + h]
            band[:] = random_colour(rng)
        elif kind == 1:
            face[y : y + h, x : x + w] = random_colour(rng)
        elif kind == 2:
            axes = (min(w, h) // 2,) * 2 if rng.random() < 0.5 else (w // 2, h // 2)
            cv2.ellipse(
                face, (x + w // 2, y + h // 2), axes, 0, 0, 360, random_colour(rng), int(rng.choice([-1, 2]))
            )
        elif kind == 3:
            picture = 110 + 70 * _clouds(rng, w, h, rng.uniform(1.5, 4))[..., None] * rng.uniform(0.6, 1, 3)
            face[y : y + h, x : x + w] = np.clip(picture, 10, 250)
        else:
            _write(rng, face)


def _write(rng: Generator, face: np.ndarray) -> None:
    """A few lines of letters, along or across the face."""
    target = face if rng.random() < 0.6 else face.swapaxes(0, 1)
    page = np.ascontiguousarray(target)
    scale, ink = rng.uniform(0.2, 0.75), random_colour(rng)
    x, y = (rng.uniform(0.03, (0.35, 0.9)) * page.shape[1::-1]).astype(int)
    letters = max(2, int(rng.uniform(0.6, 1) * (page.shape[1] - x) / (20 * scale)))
    for line in range(rng.integers(1, 4)):
        text, origin = "".join(rng.choice(_LETTERS, letters)), (int(x), int(y + (line + 0.5) * 30 * scale))
        cv2.putText(page, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, ink, 1 + (scale > 0.45), cv2.LINE_AA)
    target[:] = page


def _scribble(rng: Generator, texture: np.ndarray) -> None:
    """The glints on crumpled foil or plastic."""
    strokes = int(texture.shape[0] * texture.shape[1] / rng.uniform(80, 400)) + 1
    paths = rng.random((strokes, 1, 2)) * texture.shape[1::-1] + rng.normal(0, 3, (strokes, 4, 2)).cumsum(1)
    cv2.polylines(texture, list(paths.astype(np.int32)), False, random_colour(rng), 1, cv2.LINE_AA)


def tabletop(rng: Generator, size: int, contrast: float) -> np.ndarray:
    """Float32 reflectance [size, size] whose logarithm deviates by about `contrast`."""
    log = pattern(rng, size, size) * contrast
    if rng.random() < 0.5:
        log += _speckle(rng, size, size, rng.uniform(4, 16)) * (rng.uniform(0, 0.5) * contrast + 0.01)
    marks = np.full((size, size), 128, np.uint8)
    for _ in range(rng.choice([0, 0, 1, 2, 3, 5])):
        _mark(rng, marks)
    log += cv2.blur(marks, (2, 2)) * np.float32(1 / 80) - 1.6
    return cv2.exp(log) * rng.uniform(0.08, 0.6)


def _mark(rng: Generator, marks: np.ndarray) -> None:
    """A seam, a strip of tape, the table's edge, or a rail with a row of holes."""
    size, angle = len(marks), rng.uniform(0, 2 * np.pi)
    out, along = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    width = int(rng.choice([1, 2, rng.uniform(5, 25), rng.uniform(10, 25), 200]))
    middle = size / 2 + out * (rng.uniform(0.12 if width > 2 else 0, 0.26) * size + width / 2)
    ends = (middle + np.outer([-size, size], along)).astype(int).tolist()
    cv2.line(marks, *ends, int(np.clip(rng.normal(128, 35), 0, 255)), width, cv2.LINE_AA)
    if 10 <= width < 200 and rng.random() < 0.7:
        radius, shade = int(rng.uniform(0.12, 0.3) * width) + 1, rng.uniform(30, 230)
        for step in np.arange(-size / 2, size / 2, rng.uniform(3.5, 9) * radius):
            centre = (middle + step * along).astype(int).tolist()
            cv2.circle(marks, centre, radius, int(shade + rng.normal(0, 20)), -1, cv2.LINE_AA)
