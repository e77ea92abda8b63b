"""Where a labelled region is, how large it is and how it moves, from its image moments."""

import math
from typing import NamedTuple

import numpy as np

from evseg.core.runtime.jit import njit
from evseg.inference.tracking.clusters import InstanceMaps, marked_cells
from evseg.models.instances import SEED

_EXTENT_NOISE_PX = 1.5
_LONE_EDGE_SPEEDS = 2  # The edge of a thing that enters is twice as fast as its centroid.
_LONE_EDGE_SLACK_PX = 4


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

    def displacement_from(self, earlier: "Region", expected: np.ndarray, elapsed: float) -> np.ndarray:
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
        # A lone edge also jumps when a part is lost or found, so the centroid's slope must bear it out.
        reach = _LONE_EDGE_SPEEDS * np.abs(self.velocity) * elapsed + _LONE_EDGE_SLACK_PX
        lowest, highest = np.minimum(expected - reach, 0), np.maximum(expected + reach, 0)  # It may stop.
        by_one = np.where(clipped[0], shift + growth, shift - growth).clip(lowest, highest)
        return np.where(clipped[0] & clipped[1], expected, np.where(clipped[0] | clipped[1], by_one, by_both))


def measure_regions(
    prediction: InstanceMaps, labels: np.ndarray, count: int, slice_seconds: float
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


def _moments(prediction: InstanceMaps, labels: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Fits a line to each label's positions over time, by least squares, in cells and slices."""
    sums, clipped = np.zeros((7, count, 2)), np.zeros((count, 2, 2), bool)
    _sum_moments(prediction, labels, marked_cells(labels), sums, clipped)
    cells, (t, tt, p, pp, pt, score) = sums[0, :, 0], sums[1:] / np.maximum(sums[0], 1)
    spread, covariance = tt - t**2, pt - p * t
    slope = np.divide(covariance, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    variance = np.maximum(pp - p**2 - slope * covariance, 0)
    return cells / len(labels), p - slope * t, variance, slope, clipped, score[:, 0]


@njit(cache=True, nogil=True, fastmath=True)
def _sum_moments(
    prediction: InstanceMaps, labels: np.ndarray, cells: np.ndarray, sums: np.ndarray, clipped: np.ndarray
) -> None:
    """For each label and axis: of 1, t, t², p, p², p t and the score, at time t and position p."""
    slices, rows, columns = labels.shape
    for s, row, column in cells:
        k, t = labels[s, row, column] - 1, float(s - slices // 2)
        foreground, seed = prediction.objectness[s, row, column], prediction.channels[s, SEED, row, column]
        score = 1 / math.sqrt((1 + math.exp(-foreground)) * (1 + math.exp(-seed)))
        for axis in range(2):
            p, size = (float(row), rows) if axis else (float(column), columns)
            for moment, term in enumerate((1.0, t, t * t, p, p * p, p * t, score)):
                sums[moment, k, axis] += term
            clipped[k, 0, axis] |= p == 0
            clipped[k, 1, axis] |= p == size - 1
