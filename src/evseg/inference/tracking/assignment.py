"""Giving each pixel to the object that its embedding, and the memory of earlier windows, favour."""

from typing import NamedTuple

import numpy as np
from numba import njit

from evseg.models.instances import UNIT

_STRAY = 15.0  # a pixel that costs every object more than this belongs to none


class Claims(NamedTuple):
    """An object's cost at a pixel is its `sharpness` × the squared distance to its centre, plus its `doubt`.

    `centres` is [K, 4]. `doubt` [h, w, K] is a coarse map, and `to_doubt` [slices, 2, 3] leads from each
    slice's pixels to it.
    """

    centres: np.ndarray
    sharpness: np.ndarray
    doubt: np.ndarray
    to_doubt: np.ndarray


@njit(cache=True, nogil=True, fastmath=True)
def assign_pixels(
    objectness: np.ndarray, extra: np.ndarray, claims: Claims, ids: np.ndarray, stride: int, out: np.ndarray
) -> None:
    """Writes `ids[1 + k]` wherever claim k wins, into the zeros of `out` [slices, H, W].

    The pixels between four cells read them bilinearly, as in training, but only where the cells disagree.
    """
    slices, rows, columns = objectness.shape
    for s in range(slices):
        score, field = objectness[s], extra[s]
        cells = _assign_cells(score, field, claims, s, stride)
        for row in range(-1, rows):
            up, down, top = max(row, 0), min(row + 1, rows - 1), row * stride + stride // 2
            for column in range(-1, columns):
                left, right = max(column, 0), min(column + 1, columns - 1)
                four = (cells[up, left], cells[up, right], cells[down, left], cells[down, right])
                lowest, highest, start = min(four), max(four), column * stride + stride // 2
                if highest == 0:
                    continue
                contested = _contested(four)
                for y in range(max(top, 0), min(top + stride, out.shape[1])):
                    for x in range(max(start, 0), min(start + stride, out.shape[2])):
                        at = (
                            up,
                            down,
                            left,
                            right,
                            (x + 0.5) / stride - 0.5 - column,
                            (y + 0.5) / stride - 0.5 - row,
                        )
                        if lowest > 0 or _between(score, at) > 0:
                            out[s, y, x] = ids[_settle(field, at, claims, s, x, y) if contested else highest]


@njit(cache=True, fastmath=True)
def _assign_cells(score: np.ndarray, field: np.ndarray, claims: Claims, s: int, stride: int) -> np.ndarray:
    cells = np.zeros(score.shape, np.int16)
    for row in range(score.shape[0]):
        for column in range(score.shape[1]):
            if score[row, column] > 0:
                x, y = (column + 0.5) * stride - 0.5, (row + 0.5) * stride - 0.5
                offset = (field[0, row, column], field[1, row, column])
                free = (field[2, row, column], field[3, row, column])
                cells[row, column] = _cheapest(claims, s, x, y, offset + free)
    return cells


@njit(cache=True)
def _contested(four: tuple[int, int, int, int]) -> bool:
    others = 0
    for cell in four:
        others += 0 < cell < max(four)
    return others > 0


Between = tuple[int, int, int, int, float, float]
"""The rows and columns of four cells, and how far across and down between them a pixel lies."""


@njit(cache=True, fastmath=True)
def _settle(field: np.ndarray, at: Between, claims: Claims, s: int, x: float, y: float) -> int:
    embedding = (
        _between(field[0], at),
        _between(field[1], at),
        _between(field[2], at),
        _between(field[3], at),
    )
    return _cheapest(claims, s, x, y, embedding)


@njit(cache=True, fastmath=True, inline="always")
def _cheapest(claims: Claims, s: int, x: float, y: float, embedding: tuple[float, ...]) -> int:
    centres, sharpness, doubt, to = claims
    column = min(max(int(to[s, 0, 0] * x + to[s, 0, 1] * y + to[s, 0, 2] + 0.5), 0), doubt.shape[1] - 1)
    row = min(max(int(to[s, 1, 0] * x + to[s, 1, 1] * y + to[s, 1, 2] + 0.5), 0), doubt.shape[0] - 1)
    u, v, a, b = embedding[0] + x / UNIT, embedding[1] + y / UNIT, embedding[2], embedding[3]
    best, least = 0, _STRAY
    for k in range(len(centres)):
        spatial = (u - centres[k, 0]) ** 2 + (v - centres[k, 1]) ** 2
        cost = (
            sharpness[k] * (spatial + (a - centres[k, 2]) ** 2 + (b - centres[k, 3]) ** 2)
            + doubt[row, column, k]
        )
        if cost < least:
            best, least = k + 1, cost
    return best


@njit(cache=True, fastmath=True)
def _between(plane: np.ndarray, at: Between) -> float:
    up, down, left, right, across, along = at
    upper = plane[up, left] + across * (plane[up, right] - plane[up, left])
    lower = plane[down, left] + across * (plane[down, right] - plane[down, left])
    return upper + along * (lower - upper)
