"""Direct RGB-D alignment: the pose that minimises photometric and depth error, coarse to fine."""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import cv2
import numpy as np

from evseg.core.geometry.cameras import Intrinsics
from evseg.core.geometry.poses import about, rigid, transform
from evseg.core.runtime.jit import njit
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.surfaces.surfels import transform_point

X, Y, Z, BRIGHTNESS, DEPTH_RATIO = range(5)
"""The columns of points [N, 5]. The ratio is a point's depth over its pixel's, which differ at an edge."""
LEVELS = 4
_MAX_WIDTH = 400  # The finest level is halved until it is no wider than this.
_GREY_NOISE, _DEPTH_NOISE = 0.03, 0.004  # These are relative to the mean brightness, and to the depth.
_SEARCH = 7  # The grid search reaches this many pixels of its level each way.
_GREY, _INV_DEPTH = range(2)  # These are the channels of a level's image.
_MIN_KNOWN = 0.15  # A coarse pixel has a depth if this share of the pixels under it do.
_MIN_POINTS, _MIN_SEARCH_POINTS, _MIN_VISIBLE = 8, 30, 0.15
_SEARCH_ABOVE, _REPLACE_BELOW = 1.3, 0.95  # These are multiples of the usual cost, and of the first fit's.
_CONVERGED_PX = 0.03
_NO_DEPTH_COST = 0.2
_COST = attrgetter("cost")


class Level(NamedTuple):
    """A frame at one scale. `image` [H, W, 2] has relative brightness and inverse depth (0 if unknown)."""

    image: np.ndarray
    intrinsics: Intrinsics
    downscale: int

    @property
    def inv_depth(self) -> np.ndarray:
        return self.image[..., _INV_DEPTH]


@dataclass(frozen=True, eq=False)
class Alignment:
    """`cost` runs from 0, for points that look as they did, to 1. `visible` is the share in view."""

    pose: np.ndarray
    cost: float
    visible: float


def pyramid(frames: PinholeFrames, frame: int) -> list[Level]:
    """The frame at `LEVELS` scales, finest first."""
    grey, inv_depth = frames.grey(frame), frames.inv_depth(frame)
    planes = [grey * np.float32(1 / max(cv2.mean(grey)[0], 1)), inv_depth, (inv_depth > 0).astype(np.float32)]
    levels: list[Level] = []
    downscale = 1
    while len(levels) < LEVELS:
        if planes[0].shape[1] <= _MAX_WIDTH:
            brightness, total, weight = planes
            image = cv2.merge([brightness, total / np.maximum(weight, _MIN_KNOWN) * (weight > _MIN_KNOWN)])
            fx, fy, cx, cy = (value / downscale for value in frames.camera.intrinsics)
            levels.append(Level(image, (fx, fy, cx, cy), downscale))
        planes, downscale = [cv2.pyrDown(plane) for plane in planes], 2 * downscale
    return levels


def pick_points(level: Level, where: np.ndarray, most: int) -> np.ndarray:
    """About `most` points, at the pixels with the steepest gradient among `where` [H, W]."""
    cell = max(1, round(np.sqrt(np.count_nonzero(where) / most)))
    return _pick(level.image, where, level.intrinsics, cell)


def track(
    points: list[np.ndarray],
    levels: list[Level],
    guesses: list[np.ndarray],
    usual: float,
    damping: float = 1.0,
) -> Alignment:
    """The fit from the first guess, if it costs about the `usual`. Else the best of a wider search."""
    fit = align(points, levels, guesses[0], damping)
    if fit.cost <= _SEARCH_ABOVE * usual:
        return fit
    coarsest = max(
        (number for number, chosen in enumerate(points) if len(chosen) >= _MIN_SEARCH_POINTS), default=0
    )
    starts = [*guesses[1:], *grid_search(points[coarsest], levels[coarsest], guesses[-1], best=3)]
    # Only the best of them at the coarser levels is worth finishing, and only if it beats the first.
    half = min(coarsest, len(points) // 2)
    other = min((align(points[half:], levels[half:], start, damping) for start in starts), key=_COST)
    if other.cost > _REPLACE_BELOW * evaluate(points[half], levels[half], fit.pose).cost:
        return fit
    return min(fit, align(points, levels, other.pose, damping), key=_COST)


def align(
    points: list[np.ndarray], levels: list[Level], guess: np.ndarray, damping: float = 1.0
) -> Alignment:
    """The pose near `guess` that takes `points` (one set a level) into the frame of `levels`.

    `damping` holds the rotation to the guess where the points constrain it poorly.
    """
    pose = guess
    for chosen, level in reversed(list(zip(points, levels, strict=False))):
        if len(chosen) >= _MIN_POINTS:
            pose = _gauss_newton(chosen, level, pose, damping)
    return evaluate(points[0], levels[0], pose)


def evaluate(points: np.ndarray, level: Level, pose: np.ndarray) -> Alignment:
    _, _, cost, visible = _normal_equations(points, level, pose, 0.0, np.zeros(3), False)
    return Alignment(pose, cost, visible)


def grid_search(points: np.ndarray, level: Level, guess: np.ndarray, best: int) -> list[np.ndarray]:
    """The `best` sideways shifts of `guess`, for a motion too large for Gauss-Newton."""
    if not len(points):
        return []
    sample = np.ascontiguousarray(points[:: 1 + len(points) // 250])
    pixel = abs(np.median(transform(guess, sample[:, :3])[:, 2])) / level.intrinsics[0]
    twists = np.zeros(((2 * _SEARCH + 1) ** 2, 6))
    twists[:, 3:5] = pixel * (np.indices((2 * _SEARCH + 1,) * 2).reshape(2, -1).T - _SEARCH)
    poses = rigid(twists) @ guess
    costs = np.array([evaluate(sample, level, pose).cost for pose in poses]).reshape(2 * _SEARCH + 1, -1)
    minima = np.flatnonzero(costs == cv2.erode(costs, np.ones((3, 3), np.uint8)))
    return list(poses[minima[np.argsort(costs.flat[minima])[:best]]])


def _gauss_newton(points: np.ndarray, level: Level, pose: np.ndarray, damping: float) -> np.ndarray:
    """Gauss-Newton on a rotation about the points' centre, a translation, and a change of exposure."""
    centre, exposure = points[:, :3].mean(axis=0), 0.0
    prior = np.diag([*[30 * damping] * 3, 30, 30, 30, 1e3])
    turned = np.zeros(7)
    for _ in range(10):
        pivot = pose[:3, :3] @ centre + pose[:3, 3]
        hessian, gradient, _, _ = _normal_equations(points, level, pose, exposure, pivot, True)
        step = -np.linalg.solve(hessian + prior, gradient + prior @ turned)
        step[:6] *= 1.3  # Reweighted least squares undershoots, so each step is over-relaxed.
        turned += step
        pose, exposure = about(pivot, rigid(step[:6])) @ pose, exposure + step[6]
        radians = np.abs(step[3:6]).max() / abs(pivot[2]) + 0.3 * np.abs(step[:3]).max()
        if level.intrinsics[0] * radians < _CONVERGED_PX:
            break
    return pose


@njit(cache=True, nogil=True, error_model="numpy")
def _pick(image: np.ndarray, where: np.ndarray, intrinsics: Intrinsics, cell: int) -> np.ndarray:
    """The steepest pixel of each cell."""
    height, width = where.shape
    fx, fy, cx, cy = intrinsics
    points, count = np.empty(((height // cell + 1) * (width // cell + 1), 5)), 0
    for top in range(2, height - 2, cell):
        for left in range(2, width - 2, cell):
            best, row, column = -1.0, 0, 0
            for y in range(top, min(top + cell, height - 2)):
                for x in range(left, min(left + cell, width - 2)):
                    if where[y, x] and image[y, x, _INV_DEPTH] > 0:
                        du = image[y, x + 1, _GREY] - image[y, x - 1, _GREY]
                        dv = image[y + 1, x, _GREY] - image[y - 1, x, _GREY]
                        slope = abs(du) + abs(dv)
                        if slope > best:
                            best, row, column = slope, y, x
            if best >= 0:
                inv_z = own = image[row, column, _INV_DEPTH]
                for y in range(row - 1, row + 2):
                    for x in range(column - 1, column + 2):
                        # An edge moves with its nearer side.
                        if image[y, x, _INV_DEPTH] > max(inv_z, 1.02 * own):
                            inv_z = image[y, x, _INV_DEPTH]
                z = 1.0 / inv_z
                point = points[count]
                point[X], point[Y], point[Z] = (column - cx) / fx * z, (row - cy) / fy * z, z
                point[BRIGHTNESS], point[DEPTH_RATIO] = image[row, column, _GREY], own * z
                count += 1
    return points[:count]


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _normal_equations(
    points: np.ndarray, level: Level, pose: np.ndarray, exposure: float, pivot: np.ndarray, derive: bool
) -> tuple[np.ndarray, np.ndarray, float, float]:
    image, (fx, fy, cx, cy), _ = level
    height, width = image.shape[:2]
    hessian, gradient, row = np.zeros((8, 8)), np.zeros(8), np.zeros(8)
    cost = visible = 0.0
    for i in range(len(points)):
        x, y, z = transform_point(pose, points[i, X], points[i, Y], points[i, Z])
        inv_z = 1 / max(z, 1e-6)
        u, v = fx * x * inv_z + cx, fy * y * inv_z + cy
        if not (0 <= u < width - 1 and 0 <= v < height - 1):
            continue
        visible += 1
        left, top = int(u), int(v)
        a, b = u - left, v - top
        for channel in range(2):
            nw, ne = image[top, left, channel], image[top, left + 1, channel]
            sw, se = image[top + 1, left, channel], image[top + 1, left + 1, channel]
            if channel and min(nw, ne, sw, se) == 0:
                cost += _NO_DEPTH_COST
                continue
            du = (ne - nw) * (1 - b) + (se - sw) * b
            dv = (sw - nw) * (1 - a) + (se - ne) * a
            value = nw + a * (ne - nw) + b * dv
            expected = points[i, DEPTH_RATIO] * inv_z if channel else points[i, BRIGHTNESS] + exposure
            noise = _DEPTH_NOISE * inv_z if channel else _GREY_NOISE
            variance = noise * noise + (0.25 if channel else 0.04) * (du * du + dv * dv)
            error = value - expected
            weight = 1 / (4 * variance + error * error)  # This is Cauchy's robust weight.
            cost += 0.5 * error * error * weight
            if not derive:
                continue
            if channel and du * du + dv * dv < 4 * noise * noise:
                du = dv = 0.0  # Gradients of noise would hold the points where they are.
            gx, gy = du * fx * inv_z, dv * fy * inv_z
            gz = -(gx * x + gy * y) * inv_z + channel * expected * inv_z
            px, py, pz = x - pivot[0], y - pivot[1], z - pivot[2]
            row[0], row[1], row[2] = py * gz - pz * gy, pz * gx - px * gz, px * gy - py * gx
            row[3], row[4], row[5], row[6] = gx, gy, gz, channel - 1.0
            for j in range(7):
                gradient[j] += weight * error * row[j]
                for k in range(8):
                    hessian[j, k] += weight * row[j] * row[k]
    share = visible / max(len(points), 1)
    return hessian[:7, :7], gradient[:7], cost / visible if share > _MIN_VISIBLE else 1.0, share
