"""Giving each foreground pixel to the object that its embedding, and earlier windows, make likeliest."""

from typing import NamedTuple

import numpy as np

from evseg.core.runtime.jit import njit
from evseg.models.instances import UNIT

_MAX_COST = 15.0  # A pixel that costs every object more than this belongs to none.


class Candidates(NamedTuple):
    """An object's cost at a pixel is `sharpness` × the squared distance to its centre, plus `prior_cost`.

    `centres` is [K, 4]. `prior_cost` [h, w, K] is the negative log of each object's expected presence on a
    coarse grid, and the affine maps `to_grid` [slices, 2, 3] lead from each slice's pixels to that grid.
    """

    centres: np.ndarray
    sharpness: np.ndarray
    prior_cost: np.ndarray
    to_grid: np.ndarray


@njit(cache=True, nogil=True, fastmath=True)
def assign_pixels(
    objectness: np.ndarray,
    extra: np.ndarray,
    objects: Candidates,
    ids: np.ndarray,
    stride: int,
    out: np.ndarray,
) -> None:
    """Writes `ids[1 + k]` wherever object k is cheapest, into the zeros of `out` [slices, H, W].

    The pixels between four cells read them bilinearly, as in training, but only where the cells disagree.
    """
    slices, rows, columns = objectness.shape
    for s in range(slices):
        score, field = objectness[s], extra[s]
        cells = np.zeros(score.shape, np.int16)
        for row, column in np.argwhere(score > 0):
            x, y = (column + 0.5) * stride - 0.5, (row + 0.5) * stride - 0.5
            cells[row, column] = _cheapest(field, (row, row, column, column, 0.0, 0.0), objects, s, x, y)
        for row in range(-1, rows):
            up, down, top = max(row, 0), min(row + 1, rows - 1), row * stride + stride // 2
            for column in range(-1, columns):
                left, right = max(column, 0), min(column + 1, columns - 1)
                four = (cells[up, left], cells[up, right], cells[down, left], cells[down, right])
                lowest, highest, start = min(four), max(four), column * stride + stride // 2
                if highest == 0:
                    continue
                contested = False
                for cell in four:
                    contested |= 0 < cell < highest
                for y in range(max(top, 0), min(top + stride, out.shape[1])):
                    for x in range(max(start, 0), min(start + stride, out.shape[2])):
                        across, along = (x + 0.5) / stride - 0.5 - column, (y + 0.5) / stride - 0.5 - row
                        at = (up, down, left, right, across, along)
                        if lowest > 0 or _bilinear(score, at) > 0:
                            out[s, y, x] = ids[
                                _cheapest(field, at, objects, s, x, y) if contested else highest
                            ]


Between = tuple[int, int, int, int, float, float]
"""The rows and columns of four cells, and how far across and down between them a pixel lies."""


@njit(cache=True, fastmath=True)
def _cheapest(field: np.ndarray, at: Between, objects: Candidates, s: int, x: float, y: float) -> int:
    centres, sharpness, prior_cost, to = objects
    column = min(max(int(to[s, 0, 0] * x + to[s, 0, 1] * y + to[s, 0, 2] + 0.5), 0), prior_cost.shape[1] - 1)
    row = min(max(int(to[s, 1, 0] * x + to[s, 1, 1] * y + to[s, 1, 2] + 0.5), 0), prior_cost.shape[0] - 1)
    u, v = _bilinear(field[0], at) + x / UNIT, _bilinear(field[1], at) + y / UNIT
    a, b = _bilinear(field[2], at), _bilinear(field[3], at)
    best, least = 0, _MAX_COST
    for k in range(len(centres)):
        spatial = (u - centres[k, 0]) ** 2 + (v - centres[k, 1]) ** 2
        free = (a - centres[k, 2]) ** 2 + (b - centres[k, 3]) ** 2
        cost = sharpness[k] * (spatial + free) + prior_cost[row, column, k]
        if cost < least:
            best, least = k + 1, cost
    return best


@njit(cache=True, fastmath=True)
def _bilinear(plane: np.ndarray, at: Between) -> float:
    up, down, left, right, across, along = at
    upper = plane[up, left] + across * (plane[up, right] - plane[up, left])
    lower = plane[down, left] + across * (plane[down, right] - plane[down, left])
    return upper + along * (lower - upper)
