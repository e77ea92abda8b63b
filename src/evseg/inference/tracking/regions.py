"""Where a labelled region is, how large it is and how it moves, from its image moments."""

from typing import NamedTuple

import numpy as np

from evseg.core.runtime.jit import njit
from evseg.inference.tracking.clusters import Prediction, marked_cells
from evseg.models.instances import SEED

_EXTENT_NOISE_PX = 1.5


class Region(NamedTuple):
    """One object in one pass of the network, at its middle slice. Vectors are (x, y), in pixels."""

    mask: np.ndarray
    """[h, w], in cells."""
    area: float
    centre: np.ndarray
    extent: np.ndarray
    """Half the sides of the rectangle that has the same variance."""
    clipped: np.ndarray
    """[2, 2]: whether it touches the left and the top of the view, then the right and the bottom."""
    velocity: np.ndarray
    """The slope of its centroid over the slices, in pixels a second."""
    score: float
    """Over its cells, the geometric mean of the network's beliefs in foreground and in this object."""

    def displacement_from(self, earlier: "Region", expected: np.ndarray) -> np.ndarray:
        """How far it has moved, judged by its edges, since its centroid also moves when a part is hidden.

        Along each axis this is the median of the two edges' displacements and the expected one, so that one
        edge alone changes nothing. An edge at the border of the view is not the object's, and is left out.
        """
        shift, growth = self.centre - earlier.centre, self.extent - earlier.extent
        clipped = self.clipped | earlier.clipped
        slack = np.maximum(np.abs(growth) - _EXTENT_NOISE_PX, 0)
        by_both = np.minimum(np.maximum(expected, shift - slack), shift + slack)
        if not clipped.any():
            return by_both
        by_one = np.where(clipped[0], shift + growth, shift - growth)
        return np.where(clipped[0] & clipped[1], expected, np.where(clipped[0] | clipped[1], by_one, by_both))


def measure_regions(
    prediction: Prediction, labels: np.ndarray, count: int, slice_seconds: float
) -> list[Region | None]:
    """The regions labelled 1 to `count` in `labels` [slices, h, w]. One that has no cells is None."""
    cell, middle = prediction.stride, labels[len(labels) // 2]
    cells, centre, variance, slope, clipped, score = _moments(prediction, labels, count)
    area, extent, velocity = cells * cell**2, np.sqrt(3 * variance) * cell, slope * cell / slice_seconds
    return [
        Region(middle == k + 1, area[k], centre[k] * cell, extent[k], clipped[k], velocity[k], score[k])
        if cells[k]
        else None
        for k in range(count)
    ]


@njit(cache=True, nogil=True, fastmath=True)
def _moments(prediction: Prediction, labels: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Fits a line to each label's positions over time, by least squares, in cells and slices."""
    slices, rows, columns = labels.shape
    n, t, tt, score = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count)
    p, pp, pt = np.zeros((count, 2)), np.zeros((count, 2)), np.zeros((count, 2))
    clipped = np.zeros((count, 2, 2), np.bool_)
    for s, row, column in marked_cells(labels):
        k, age = labels[s, row, column] - 1, s - slices // 2
        n[k], t[k], tt[k] = n[k] + 1, t[k] + age, tt[k] + age**2
        foreground, seed = prediction.objectness[s, row, column], prediction.channels[s, SEED, row, column]
        score[k] += 1 / np.sqrt((1 + np.exp(-foreground)) * (1 + np.exp(-seed)))
        for axis in range(2):
            position, size = (row, rows) if axis else (column, columns)
            p[k, axis] += position
            pp[k, axis] += position**2
            pt[k, axis] += position * age
            clipped[k, 0, axis] |= position == 0
            clipped[k, 1, axis] |= position == size - 1

    centre, variance, slope = np.zeros((count, 2)), np.zeros((count, 2)), np.zeros((count, 2))
    for k, axis in np.ndindex(count, 2):
        if n[k]:
            mean_age, mean = t[k] / n[k], p[k, axis] / n[k]
            spread, covariance = tt[k] / n[k] - mean_age**2, pt[k, axis] / n[k] - mean * mean_age
            slope[k, axis] = covariance / spread if spread > 1e-6 else 0
            centre[k, axis] = mean - slope[k, axis] * mean_age
            variance[k, axis] = max(pp[k, axis] / n[k] - mean**2 - slope[k, axis] * covariance, 0)
    return n / slices, centre, variance, slope, clipped, score / np.maximum(n, 1)
