"""Detecting objects as clusters of embeddings. models/instances.py describes those."""

import math
from typing import NamedTuple

import numpy as np

from evseg.core.runtime.jit import helper, njit
from evseg.models.instances import CHANNELS, LOG_SHARPNESS, SEED, UNIT

_MAX_CLUSTERS = 64
_MIN_AREA_PX = 32
_BANDWIDTH = 0.7  # Mean shift averages the points within this -log affinity of a centre.
_MIN_NEW = 0.6  # This share of a cluster's points must belong to no earlier cluster.
_MAX_POINTS = 3000
# Cells of two clusters lie on their seam if they are this many slices, rows and columns apart.
_SEAM_NEIGHBOURS = np.array([(1, 0, 0), (0, 1, 0), (0, 2, 0), (0, 3, 0), (0, 0, 1), (0, 0, 2), (0, 0, 3)])
_MAX_SEAM_GRADIENT = 1.5


class InstanceMaps(NamedTuple):
    """One pass of the network. `objectness` [slices, h, w] is a logit, positive on objects.

    `channels` [slices, 6, h, w] are the instance channels, with their offsets turned into positions.
    """

    objectness: np.ndarray
    channels: np.ndarray
    stride: int

    @classmethod
    def of(cls, logits: np.ndarray, stride: int) -> "InstanceMaps":
        channels = logits[:, -CHANNELS:].astype(np.float32, order="C")
        x, y = (((np.arange(n, dtype=np.float32) + 0.5) * stride - 0.5) / UNIT for n in logits.shape[:1:-1])
        channels[:, 0] += x
        channels[:, 1] += y[:, None]
        objectness = logits[:, 1:-CHANNELS].max(1) - logits[:, 0]
        return cls(np.ascontiguousarray(objectness, np.float32), channels, stride)

    def subsampled(self, step: int) -> "InstanceMaps":
        objectness, channels = (np.ascontiguousarray(maps[..., ::step, ::step]) for maps in self[:2])
        return InstanceMaps(objectness, channels, self.stride * step)

    def points(self, where: np.ndarray) -> np.ndarray:
        """[N, 6]: the channels of the cells that `where` [slices, h, w] marks."""
        slices, cells = np.divmod(np.flatnonzero(where), where[0].size)
        return self.channels.reshape(len(where), CHANNELS, -1)[slices, :, cells]


def find_centres(prediction: InstanceMaps) -> np.ndarray:
    """[K, 6]: each cluster's mean channels. The best seed left starts the next cluster."""
    points = prediction.points(prediction.objectness > 0)
    step = 1 + len(points) // _MAX_POINTS
    points = points[::step]
    min_points = _MIN_AREA_PX * len(prediction.objectness) / (step * prediction.stride**2)
    centres, (free, near) = np.empty((_MAX_CLUSTERS, CHANNELS), np.float32), np.ones((2, len(points)), bool)
    by_seed = np.ascontiguousarray(points[np.argsort(-points[:, SEED])].T)
    return centres[: _cluster(by_seed, min_points, free, near, centres)]


@njit(cache=True, nogil=True, fastmath=True)
def _cluster(
    points: np.ndarray, min_points: float, free: np.ndarray, near: np.ndarray, centres: np.ndarray
) -> int:
    """Lists the `centres` and counts them. `points` is [6, N], in falling order of seed, and all `free`."""
    count = 0
    for seed in range(points.shape[1]):
        if count == _MAX_CLUSTERS:
            break
        if not free[seed]:
            continue
        for channel in range(CHANNELS):
            centres[count, channel] = points[channel, seed]
        for _ in range(2):
            _mean_shift(centres[count], points, seed, near)
        members = gained = 0
        for i in range(len(near)):
            members += near[i]
            gained += near[i] & free[i]
            free[i] &= not near[i]
        count += gained >= max(min_points, _MIN_NEW * members)
    return count


@helper(fastmath=True)
def _mean_shift(centre: np.ndarray, points: np.ndarray, seed: int, near: np.ndarray) -> None:
    """One step of mean shift. Marks the points within the bandwidth as `near`."""
    radius2 = _BANDWIDTH / math.exp(centre[LOG_SHARPNESS])
    x, y, a, b = centre[0], centre[1], centre[2], centre[3]
    for i in range(len(near)):
        spatial = (points[0, i] - x) ** 2 + (points[1, i] - y) ** 2
        near[i] = spatial + (points[2, i] - a) ** 2 + (points[3, i] - b) ** 2 < radius2
    near[seed] = True
    for channel in range(CHANNELS):
        total = members = np.float32(0)
        for i in range(len(near)):
            total += points[channel, i] * np.float32(near[i])
            members += np.float32(near[i])
        centre[channel] = total / members


def merge_fragments(prediction: InstanceMaps, labels: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` clusters, the number of its detection. `labels` holds 1 + each cell's cluster.

    Between two objects the embedding jumps from one centre to the other. Where it changes no faster than
    position does, the network saw no boundary, and only failed to find the centre of one large object.
    """
    jumps, spans = np.zeros((count, count, 4)), np.zeros((count, count))
    _sum_seams(labels, marked_cells(labels), prediction.channels, jumps, spans)
    joined = np.linalg.norm(jumps, axis=2) * UNIT < _MAX_SEAM_GRADIENT * spans * prediction.stride
    groups = np.arange(count)
    for first, second in np.argwhere(joined):
        groups[groups == groups[second]] = groups[first]
    return np.unique(groups, return_inverse=True)[1]


def marked_cells(labels: np.ndarray) -> np.ndarray:
    """`np.argwhere(labels > 0)` for [slices, h, w], in a fraction of the time."""
    rest, columns = np.divmod(np.flatnonzero(labels > 0).astype(np.int32), labels.shape[2])
    return np.stack([*np.divmod(rest, labels.shape[1]), columns], 1)


@njit(cache=True, nogil=True)
def _sum_seams(
    labels: np.ndarray, cells: np.ndarray, channels: np.ndarray, jumps: np.ndarray, spans: np.ndarray
) -> None:
    """Over the pairs of cells on each seam: their embeddings' difference, and their distance."""
    slices, rows, columns = labels.shape
    for s, row, column in cells:
        own = labels[s, row, column]
        for later, down, across in _SEAM_NEIGHBOURS:
            t, y, x = s + later, row + down, column + across
            if t < slices and y < rows and x < columns and 0 < labels[t, y, x] != own:
                other = labels[t, y, x]
                low, high, sign = min(own, other) - 1, max(own, other) - 1, 1 if own < other else -1
                spans[low, high] += later + down + across
                for c in range(4):
                    jumps[low, high, c] += sign * (channels[t, c, y, x] - channels[s, c, row, column])
