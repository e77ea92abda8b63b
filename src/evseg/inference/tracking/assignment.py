"""Giving each foreground pixel to the object that its embedding, and earlier windows, make likeliest."""

from typing import NamedTuple

import numpy as np

from evseg.core.runtime.jit import helper, njit
from evseg.inference.tracking.clusters import InstanceMaps, marked_cells
from evseg.models.instances import LOG_SHARPNESS

CELL_PX = 4
"""Detection and the tracks' masks use a grid of cells about this wide."""

_PRESENCE_FLOOR = 0.05  # An object can win pixels where it was not predicted, at the cost of -log of this.
_MAX_COST = 15.0  # A pixel that costs every object more than this belongs to none.
# A speck, or a larger patch, belongs to an object only if one of its pixels costs less than this.
_SPECK_CORE_COST, _CORE_COST = 4.0, 9.0
_SPECK_AREA_PX = 160


class Candidates(NamedTuple):
    """A centre's cost at a pixel is `sharpness` × their embeddings' squared distance, plus `prior_cost`.

    `centres` is [K, 6], and `labels` [K] gives the object that each stands for, from 1. `prior_cost`
    [K, h, w] is -log of that object's expected presence in the middle slice, on a grid of `cell` pixels.
    `velocity` [K, 2], in pixels a slice, moves it to the other slices.
    """

    centres: np.ndarray
    labels: np.ndarray
    sharpness: np.ndarray
    prior_cost: np.ndarray
    velocity: np.ndarray
    cell: int

    @classmethod
    def of(
        cls, centres: np.ndarray, labels: np.ndarray, presence: np.ndarray, velocity: np.ndarray, cell: int
    ) -> "Candidates":
        sharpness, prior_cost = np.exp(centres[:, LOG_SHARPNESS]), -np.log(presence + _PRESENCE_FLOOR)
        return cls(centres, labels, sharpness, prior_cost, velocity, cell)

    @classmethod
    def without_priors(cls, centres: np.ndarray) -> "Candidates":
        count = len(centres)
        nowhere = np.zeros((count, 1, 1), np.float32)
        return cls.of(centres, np.arange(1, count + 1), nowhere, np.zeros((count, 2)), 1)


def label_cells(prediction: InstanceMaps, candidates: Candidates) -> np.ndarray:
    """int16 [slices, h, w]: the label of each cell's cheapest candidate, or 0."""
    shape, foreground = prediction.objectness.shape, marked_cells(prediction.objectness)
    labels, costs = np.zeros(shape, np.int16), np.empty(shape, np.float32)
    _label_cheapest(prediction, candidates, foreground, labels, costs)
    patch, speck_cells = np.empty((labels[0].size, 2), np.int32), _SPECK_AREA_PX / prediction.stride**2
    _apply_hysteresis(labels, costs, foreground, speck_cells, labels.copy(), patch)
    return labels


@njit(cache=True, nogil=True, fastmath=True)
def _label_cheapest(
    prediction: InstanceMaps, candidates: Candidates, cells: np.ndarray, labels: np.ndarray, costs: np.ndarray
) -> None:
    _, channels, stride = prediction
    for s, row, column in cells:
        u, v = channels[s, 0, row, column], channels[s, 1, row, column]
        a, b = channels[s, 2, row, column], channels[s, 3, row, column]
        best = _cheapest(candidates, (u, v, a, b), column * stride, row * stride, s - len(labels) // 2)
        labels[s, row, column], costs[s, row, column] = best


@njit(cache=True, nogil=True)
def _apply_hysteresis(
    labels: np.ndarray,
    costs: np.ndarray,
    foreground: np.ndarray,
    speck_cells: float,
    unvisited: np.ndarray,
    patch: np.ndarray,
) -> None:
    """Hysteresis, as in Canny's detector: costly cells count only if they are connected to cheap ones.

    Otherwise any speck of false foreground would join the nearest object and stretch its box.
    """
    _, rows, columns = labels.shape
    for s, top, left in foreground:
        label = unvisited[s, top, left]
        if label == 0:
            continue
        patch[0, 0], patch[0, 1], unvisited[s, top, left] = top, left, 0
        done, size, least = 0, 1, _MAX_COST
        while done < size:
            row, column, done = patch[done, 0], patch[done, 1], done + 1
            least = min(least, costs[s, row, column])
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    if unvisited[s, y, x] == label:
                        patch[size, 0], patch[size, 1], unvisited[s, y, x], size = y, x, 0, size + 1
        if least > (_SPECK_CORE_COST if size < speck_cells else _CORE_COST):
            for cell in range(size):
                labels[s, patch[cell, 0], patch[cell, 1]] = 0


@njit(cache=True, nogil=True, fastmath=True)
def paint_pixels(
    prediction: InstanceMaps, candidates: Candidates, labels: np.ndarray, ids: np.ndarray, out: np.ndarray
) -> None:
    """Upsamples the cells' `labels`, and writes `ids[label]` into the zeros of `out` [slices, H, W].

    The pixels between four cells read them bilinearly, as in training, but only where the cells disagree.
    """
    objectness, channels, stride = prediction
    slices, rows, columns = objectness.shape
    for s in range(slices):
        score, field, cells, age = objectness[s], channels[s], labels[s], s - slices // 2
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
                        if lowest == highest:
                            out[s, y, x] = ids[highest]
                            continue
                        across, along = (x + 0.5) / stride - 0.5 - column, (y + 0.5) / stride - 0.5 - row
                        at, label = (up, down, left, right, across, along), highest
                        if _bilinear(score, at) > 0:
                            if contested:
                                u, v = _bilinear(field[0], at), _bilinear(field[1], at)
                                a, b = _bilinear(field[2], at), _bilinear(field[3], at)
                                label = _cheapest(candidates, (u, v, a, b), x, y, age)[0]
                            out[s, y, x] = ids[label if label in four else highest]


@helper(fastmath=True, forceinline=True)
def _cheapest(
    candidates: Candidates, embedding: tuple[float, ...], x: float, y: float, age: int
) -> tuple[int, float]:
    """The label and the cost of the cheapest candidate at a pixel, `age` slices after the middle one."""
    centres, labels, sharpness, prior_cost, velocity, cell = candidates
    u, v, a, b = embedding
    best, least = 0, _MAX_COST
    for k in range(len(centres)):
        spatial = (u - centres[k, 0]) ** 2 + (v - centres[k, 1]) ** 2
        cost = sharpness[k] * (spatial + (a - centres[k, 2]) ** 2 + (b - centres[k, 3]) ** 2)
        if cost < least:
            column = min(max(int((x - age * velocity[k, 0]) / cell + 0.5), 0), prior_cost.shape[2] - 1)
            row = min(max(int((y - age * velocity[k, 1]) / cell + 0.5), 0), prior_cost.shape[1] - 1)
            cost += prior_cost[k, row, column]
            if cost < least:
                best, least = labels[k], cost
    return best, least


@helper(fastmath=True, forceinline=True)
def _bilinear(plane: np.ndarray, at: tuple[int, int, int, int, float, float]) -> float:
    """`at` holds the rows and columns of four cells, and how far across and down between them to read."""
    up, down, left, right, across, along = at
    upper = plane[up, left] + across * (plane[up, right] - plane[up, left])
    lower = plane[down, left] + across * (plane[down, right] - plane[down, left])
    return upper + along * (lower - upper)
