"""Putting objects on the table: apart, touching, or dropped onto one another. The table is z = 0."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from evseg.core.runtime.jit import njit
from evseg.simulation.tabletop.objects import Mesh

CELL, CELLS = 0.005, 256
"""A height map has CELLS × CELLS squares of CELL metres, around the middle of the table."""
CANDIDATE_PLACES = 48
MAX_STACKED_AREA = 0.007
"""Objects of more square metres than this only lean on others, so that none is buried."""


def height_map(corners: np.ndarray) -> np.ndarray:
    heights = np.zeros((CELLS, CELLS), np.float32)
    _raise_to(heights, corners)
    return heights


def arrange(items: Sequence[Mesh], rng: Generator, reach: np.ndarray, occlusion: bool) -> list[np.ndarray]:
    """A pose [4, 4] for each item, with its centre within `reach` (x and y) of the table's."""
    heights, poses = np.zeros((CELLS, CELLS), np.float32), {}
    stacking, touching = rng.dirichlet([1.5, 1.5, 2])[:2] * occlusion
    for index in np.argsort([-item.footprint * rng.uniform(0.5, 1) for item in items]):
        pose = np.eye(4)
        pose[:3, :3] = rotation(0, 0, rng.uniform(0, 2 * np.pi))
        points = _surface_points(items[index].corners, rng) @ pose[:3, :3].T
        places = rng.uniform(-1, 1, (CANDIDATE_PLACES, 2)) * reach
        draw = rng.random()
        if draw < stacking:
            overlap = rng.uniform(0.1, 1) * min(1, MAX_STACKED_AREA / items[index].footprint)
            place = _place_on_top(heights, points, places, overlap)
        else:
            place = _free_place(heights, points, places, touch=draw < stacking + touching)
        tilt, lift = _settle(heights, points, place, rng)
        pose[:3, :3], pose[:3, 3] = tilt @ pose[:3, :3], (*place, lift)
        _raise_to(heights, items[index].corners @ pose[:3, :3].T + pose[:3, 3])
        poses[index] = pose
    return [poses[index] for index in range(len(items))]


def rotation(x: float, y: float, z: float) -> np.ndarray:
    """The matrix of a rotation vector."""
    return cv2.Rodrigues(np.array([x, y, z], float))[0]


def _place_on_top(heights: np.ndarray, points: np.ndarray, places: np.ndarray, overlap: float) -> np.ndarray:
    """The place where that share of the object lies over others. Low supports are preferred to towers."""
    below = _height_at(heights, points[:, :2] + places[:, None])
    return places[(np.abs((below > 0).mean(1) - overlap) + 6 * below.max(1)).argmin()]


def _free_place(heights: np.ndarray, points: np.ndarray, places: np.ndarray, touch: bool) -> np.ndarray:
    """The place with the narrowest gap to the other objects, or else the first with a wide one."""
    clearance = cv2.distanceTransform((heights == 0).view(np.uint8), cv2.DIST_L2, 3) * CELL
    below = _height_at(clearance, points[:, :2] + places[:, None])
    gap = below.min(1) - (below == 0).mean(1)
    return places[np.abs(gap).argmin() if touch else np.minimum(gap, 0.04).argmax()]


def _settle(
    heights: np.ndarray, points: np.ndarray, place: np.ndarray, rng: Generator
) -> tuple[np.ndarray, float]:
    """The tilt, out of a few, at which an object rests lowest, and how far it is then lifted."""
    if not _height_at(heights, points[:, :2] + place).any():
        return np.eye(3), 0.0
    tilts = np.stack([np.eye(3), *(rotation(x, y, 0) for x, y in rng.normal(0, 0.3, (12, 2)))])
    tilted = points @ tilts.swapaxes(1, 2)
    lifts = (_height_at(heights, tilted[..., :2] + place) - tilted[..., 2]).max(1)
    return tilts[lifts.argmin()], lifts.min()


def _surface_points(corners: np.ndarray, rng: Generator, count: int = 200) -> np.ndarray:
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    chosen = corners[rng.choice(len(corners), count, p=areas / areas.sum())]
    return np.einsum("nc,ncd->nd", rng.dirichlet([0.5] * 3, count), chosen)


def _height_at(heights: np.ndarray, xy: np.ndarray) -> np.ndarray:
    cells = np.clip((xy / CELL + (CELLS + 1) / 2).astype(np.intp), 0, CELLS - 1)
    return heights[cells[..., 1], cells[..., 0]]


@njit(cache=True, nogil=True)
def _raise_to(heights: np.ndarray, corners: np.ndarray) -> None:
    """Raises a height map to the triangles that face up."""
    for triangle in corners:
        (ax, bx, cx), (ay, by, cy) = triangle[:, 0] / CELL + CELLS / 2, triangle[:, 1] / CELL + CELLS / 2
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area < 1e-6:
            continue
        for y in range(max(int(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, CELLS)):
            for x in range(max(int(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, CELLS)):
                a = ((bx - x) * (cy - y) - (by - y) * (cx - x)) / area
                b = ((cx - x) * (ay - y) - (cy - y) * (ax - x)) / area
                if min(a, b, 1 - a - b) >= 0:
                    z = a * triangle[0, 2] + b * triangle[1, 2] + (1 - a - b) * triangle[2, 2]
                    heights[y, x] = max(heights[y, x], z)
