"""Objects: a shape with a texture. Two fixed sets stand for ESD's known and unknown ones."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from evseg.core.runtime.jit import njit
from evseg.simulation.tabletop import shapes
from evseg.simulation.tabletop.paint import object_texture

TEXEL = 0.0014
"""Metres on an object for each texel of its texture."""
CREASE = np.cos(np.radians(38))

KNOWN_SHAPES = (
    *(shapes.book, shapes.box, shapes.can, shapes.bottle, shapes.cup),
    *(shapes.pouch, shapes.box, shapes.ball, shapes.box, shapes.tool),
)
UNKNOWN_SHAPES = (
    *(shapes.star, shapes.dumbbell, shapes.box, shapes.can, shapes.lump),
    *(shapes.ring, shapes.prism, shapes.banana, shapes.book, shapes.ball),
)
# Without concave shapes, a model learns to split whatever has a waist or a limb.
ENDLESS_SHAPES = (
    *KNOWN_SHAPES,
    *UNKNOWN_SHAPES[2:],
    shapes.box,
    *(shapes.cutout, shapes.spindle) * 2,
    shapes.toy,
)


@dataclass(frozen=True, eq=False)
class Mesh:
    """`corners`, `normals` [N, 3, 3] and `texels` [N, 3, 2] describe each triangle's three corners."""

    corners: np.ndarray
    normals: np.ndarray
    texels: np.ndarray
    texture: np.ndarray
    gloss: float

    @property
    def footprint(self) -> float:
        return float(np.ptp(self.corners[..., 0]) * np.ptp(self.corners[..., 1]))


@cache
def known_items() -> tuple[Mesh, ...]:
    return tuple(_make(shape, np.random.default_rng([1, 0, i])) for i, shape in enumerate(KNOWN_SHAPES))


@cache
def unknown_items() -> tuple[Mesh, ...]:
    return tuple(_make(shape, np.random.default_rng([2, 0, i])) for i, shape in enumerate(UNKNOWN_SHAPES))


def new_item(rng: Generator) -> Mesh:
    """An object that has never been made before."""
    return _make(ENDLESS_SHAPES[rng.integers(len(ENDLESS_SHAPES))], rng)


def _make(shape: shapes.Shape, rng: Generator) -> Mesh:
    corners = shape(rng)
    low, high = corners.min((0, 1)), corners.max((0, 1))
    normals = _corner_normals(corners)
    width, height, side = ((high - low) / TEXEL).astype(int) + 2
    # Each point slides outwards by its drop from the top, which unfolds a box into a cross.
    unfolded = corners[..., :2] - low[:2] + normals[..., :2] * (high[2] - corners[..., 2:])
    texture = cv2.GaussianBlur(object_texture(rng, int(width), int(height), int(side)), (3, 3), 0.65)
    centred = corners - (*(low[:2] + high[:2]) / 2, 0)
    return Mesh(centred, normals, unfolded / TEXEL + side, texture, rng.choice([0, rng.uniform(0, 0.7)]))


@njit(cache=True, nogil=True)
def _corner_normals(corners: np.ndarray) -> np.ndarray:
    """The mean normal of the triangles that meet at each corner, less those beyond a crease."""
    faces = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    faces /= np.sqrt((faces**2).sum(1)).reshape(-1, 1)
    place = (corners[..., 0] + np.pi * corners[..., 1] + np.e * corners[..., 2]).ravel()
    order = np.argsort(place)
    first, last = np.searchsorted(place[order], place), np.searchsorted(place[order], place, side="right")
    normals = np.zeros((len(place), 3))
    for corner in range(len(place)):
        own = faces[corner // 3]
        for neighbour in order[first[corner] : last[corner]]:
            other = faces[neighbour // 3]
            if own[0] * other[0] + own[1] * other[1] + own[2] * other[2] > CREASE:
                normals[corner] += other
    return (normals / np.sqrt((normals**2).sum(1)).reshape(-1, 1)).reshape(corners.shape)
