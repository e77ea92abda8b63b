"""Finding one window's objects as clusters of embeddings. models/instances.py describes those."""

import numpy as np

from evseg.core.runtime.jit import njit
from evseg.models.instances import LOG_SHARPNESS, SEED, UNIT

_MAX_CLUSTERS = 64
_MIN_SEED_LOGIT = -0.5
_MIN_AREA_PX = 40
_BANDWIDTH = 0.7  # Mean shift averages the points within this -log affinity of a centre.
_MIN_NEW = 0.6  # This share of a cluster's points must belong to no earlier cluster.
_SAMPLE_SPACING_PX = 6


def find_centres(objectness: np.ndarray, extra: np.ndarray, stride: int) -> np.ndarray:
    """[K, 5]: each object's embedding and log sharpness. The best seed left starts the next cluster.

    `objectness` [slices, h, w] is positive on objects, and `extra` [slices, 6, h, w] the instance channels.
    """
    skip = max(1, _SAMPLE_SPACING_PX // stride)
    points = sample_points(objectness, extra, stride, skip)
    min_points = _MIN_AREA_PX * len(extra) / (stride * skip) ** 2
    return _cluster(np.ascontiguousarray(points[np.argsort(-points[:, SEED])].T), min_points)


@njit(cache=True, nogil=True)
def sample_points(objectness: np.ndarray, extra: np.ndarray, stride: int, skip: int) -> np.ndarray:
    """[N, 6]: the channels of every `skip`-th cell on an object, with offsets turned into positions."""
    slices, channels, height, width = extra.shape
    points, count = np.empty((slices * (height // skip + 1) * (width // skip + 1), channels), np.float32), 0
    for s in range(slices):
        for row in range(s % skip, height, skip):
            for column in range(2 * s % skip, width, skip):
                if objectness[s, row, column] > 0:
                    for channel in range(channels):
                        points[count, channel] = extra[s, channel, row, column]
                    points[count, 0] += ((column + 0.5) * stride - 0.5) / UNIT
                    points[count, 1] += ((row + 0.5) * stride - 0.5) / UNIT
                    count += 1
    return points[:count]


@njit(cache=True, nogil=True, fastmath=True)
def _cluster(points: np.ndarray, min_points: float) -> np.ndarray:
    """`points` is [6, N], in falling order of seed."""
    centres, count = np.empty((_MAX_CLUSTERS, 5), np.float32), 0
    free = np.ones(points.shape[1], np.bool_)
    for seed in range(points.shape[1]):
        if points[SEED, seed] < _MIN_SEED_LOGIT or count == _MAX_CLUSTERS:
            break
        if not free[seed]:
            continue
        for channel in range(5):
            centres[count, channel] = points[channel, seed]
        _mean_shift(centres[count], points, seed)
        near, members, gained = _mean_shift(centres[count], points, seed), 0, 0
        for i in range(len(near)):
            members += near[i]
            gained += near[i] & free[i]
            free[i] &= not near[i]
        count += gained >= max(min_points, _MIN_NEW * members)
    return centres[:count]


@njit(cache=True, fastmath=True)
def _mean_shift(centre: np.ndarray, points: np.ndarray, seed: int) -> np.ndarray:
    """One step of mean shift. Returns which points were within the bandwidth."""
    radius2, near = _BANDWIDTH / np.exp(centre[LOG_SHARPNESS]), np.empty(points.shape[1], np.bool_)
    x, y, a, b = centre[0], centre[1], centre[2], centre[3]
    for i in range(len(near)):
        spatial = (points[0, i] - x) ** 2 + (points[1, i] - y) ** 2
        near[i] = spatial + (points[2, i] - a) ** 2 + (points[3, i] - b) ** 2 < radius2
    near[seed] = True
    for channel in range(5):
        total = members = np.float32(0)
        for i in range(len(near)):
            total += points[channel, i] * np.float32(near[i])
            members += np.float32(near[i])
        centre[channel] = total / members
    return near
