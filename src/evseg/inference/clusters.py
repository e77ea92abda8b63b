"""Grouping one window's pixels into objects by their embeddings. models/instances.py describes those."""

import numpy as np
from numba import njit

from evseg.models.instances import LOG_SHARPNESS, SEED, UNIT

MAX_CLUSTERS = 64
_MIN_SEED = -0.5  # a logit
_MIN_AREA = 40  # pixels
_REACH = 0.9  # how far, in -log affinity, a centre claims pixels
_STRAY = 12.0  # and beyond which a pixel belongs to no object


def find_centres(objectness: np.ndarray, extra: np.ndarray, stride: int) -> np.ndarray:
    """[K, 5]: each object's embedding and sharpness. The most certain pixel left starts the next object.

    `objectness` [slices, h, w] is positive on objects, and `extra` [slices, 6, h, w] the instance channels.
    """
    skip = max(1, 6 // stride)
    points = _sample(objectness, extra, stride, skip)
    min_points = _MIN_AREA * len(extra) / (stride * skip) ** 2
    return _grow(np.ascontiguousarray(points[np.argsort(-points[:, SEED])].T), min_points)


@njit(cache=True, nogil=True)
def _sample(objectness: np.ndarray, extra: np.ndarray, stride: int, skip: int) -> np.ndarray:
    """[N, 6]: the objects' cells on a sparse lattice that shifts with the slice."""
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
def _grow(points: np.ndarray, min_points: float) -> np.ndarray:
    """`points` is [6, N], in falling order of seed."""
    centres, count = np.empty((MAX_CLUSTERS, 5), np.float32), 0
    free = np.ones(points.shape[1], np.bool_)
    for seed in range(points.shape[1]):
        if points[SEED, seed] < _MIN_SEED or count == MAX_CLUSTERS:
            break
        if not free[seed]:
            continue
        centre = points[:5, seed].copy()
        for _ in range(2):  # mean shift
            near = _within_reach(points, centre)
            near[seed] = True
            members = np.flatnonzero(near)
            for channel in range(5):
                centre[channel] = points[channel][members].mean()
        gained = free[members].sum()
        free[members] = False
        if gained >= max(min_points, 0.6 * len(members)):
            centres[count] = centre
            centres[count, LOG_SHARPNESS] = _sharpness(centre)
            count += 1
    return centres[:count]


@njit(cache=True, fastmath=True)
def _sharpness(centre: np.ndarray) -> float:
    return np.exp(min(max(centre[LOG_SHARPNESS], -4), 4))


@njit(cache=True, fastmath=True)
def _within_reach(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    x, y, a, b = centre[:4]
    distance = (points[0] - x) ** 2 + (points[1] - y) ** 2 + (points[2] - a) ** 2 + (points[3] - b) ** 2
    return distance < _REACH / _sharpness(centre)


@njit(cache=True, nogil=True, fastmath=True)
def draw_clusters(
    objectness: np.ndarray, extra: np.ndarray, centres: np.ndarray, stride: int, width: int, height: int
) -> np.ndarray:
    """uint8 [slices, height, width]: each pixel's centre, counted from 1, or 0 on the background.

    The pixels between four cells read them bilinearly, as in training, but only where the cells disagree.
    """
    slices, rows, columns = objectness.shape
    clusters = np.zeros((slices, height, width), np.uint8)
    for s in range(slices):
        score, field, drawn = objectness[s], extra[s], clusters[s]
        cells = _label_cells(score, field, centres, stride)
        for row in range(-1, rows):
            up, down = max(row, 0), min(row + 1, rows - 1)
            for column in range(-1, columns):
                left, right = max(column, 0), min(column + 1, columns - 1)
                four = (cells[up, left], cells[up, right], cells[down, left], cells[down, right])
                if max(four):
                    _draw_block(
                        drawn, score, field, centres, stride, row, column, (up, down, left, right), four
                    )
    return clusters


@njit(cache=True, fastmath=True, inline="always")
def _draw_block(
    drawn: np.ndarray,
    score: np.ndarray,
    field: np.ndarray,
    centres: np.ndarray,
    stride: int,
    row: int,
    column: int,
    sides: tuple[int, int, int, int],
    four: tuple[int, int, int, int],
) -> None:
    top, start, highest = row * stride + stride // 2, column * stride + stride // 2, max(four)
    contested = False
    for cell in four:
        contested |= 0 < cell < highest
    for y in range(max(top, 0), min(top + stride, drawn.shape[0])):
        for x in range(max(start, 0), min(start + stride, drawn.shape[1])):
            at = (*sides, (x + 0.5) / stride - 0.5 - column, (y + 0.5) / stride - 0.5 - row)
            if min(four) == 0 and _between(score, at) <= 0:
                continue
            if contested:
                u, v = _between(field[0], at) + x / UNIT, _between(field[1], at) + y / UNIT
                drawn[y, x] = _nearest(centres, u, v, _between(field[2], at), _between(field[3], at))
            else:
                drawn[y, x] = highest


@njit(cache=True, fastmath=True)
def _label_cells(score: np.ndarray, field: np.ndarray, centres: np.ndarray, stride: int) -> np.ndarray:
    cells = np.zeros(score.shape, np.uint8)
    for row in range(score.shape[0]):
        for column in range(score.shape[1]):
            if score[row, column] > 0:
                x = field[0, row, column] + ((column + 0.5) * stride - 0.5) / UNIT
                y = field[1, row, column] + ((row + 0.5) * stride - 0.5) / UNIT
                cells[row, column] = _nearest(centres, x, y, field[2, row, column], field[3, row, column])
    return cells


@njit(cache=True, fastmath=True)
def _nearest(centres: np.ndarray, x: float, y: float, a: float, b: float) -> int:
    best, least = 0, _STRAY
    for k in range(len(centres)):
        distance = (x - centres[k, 0]) ** 2 + (y - centres[k, 1]) ** 2
        distance += (a - centres[k, 2]) ** 2 + (b - centres[k, 3]) ** 2
        if distance * centres[k, LOG_SHARPNESS] < least:
            best, least = k + 1, distance * centres[k, LOG_SHARPNESS]
    return best


@njit(cache=True, fastmath=True)
def _between(plane: np.ndarray, at: tuple[int, int, int, int, float, float]) -> float:
    up, down, left, right, across, along = at
    upper = plane[up, left] + across * (plane[up, right] - plane[up, left])
    lower = plane[down, left] + across * (plane[down, right] - plane[down, left])
    return upper + along * (lower - upper)
