"""Where a set of 3D points went in another RGB-D frame, from its brightness and depth, coarse to fine."""

from dataclasses import dataclass
from operator import attrgetter

import cv2
import numpy as np
from numba import njit

from evseg.core.geometry.cameras import Camera, Intrinsics
from evseg.core.geometry.poses import about, rigid, transform
from evseg.labelling.frames import Frames
from evseg.labelling.surfaces.surfels import moved

LEVELS = 4
_WIDEST = 400  # The finest level is halved until it is no wider than this.
_GREY_NOISE, _DEPTH_NOISE = 0.03, 0.004  # as shares of the mean brightness, and of the depth
_SEARCH = 7  # how far a search looks each way, in pixels of the level searched
_COST = attrgetter("cost")


@dataclass(frozen=True, eq=False)
class Level:
    """A frame at one scale. `image` [H, W, 2] holds relative brightness and nearness (0 where unknown)."""

    image: np.ndarray
    lens: Intrinsics
    shrink: int


@dataclass(frozen=True, eq=False)
class Fit:
    """`cost` runs from 0, for points that look as they did, to 1. `seen` is the share of them in view."""

    pose: np.ndarray
    cost: float
    seen: float


def pyramid(frames: Frames, frame: int) -> list[Level]:
    """The frame at `LEVELS` scales, finest first."""
    grey, nearness = frames.grey(frame), frames.nearness(frame)
    planes = [grey * np.float32(1 / max(cv2.mean(grey)[0], 1)), nearness, (nearness > 0).astype(np.float32)]
    levels: list[Level] = []
    shrink = 1
    while len(levels) < LEVELS:
        if planes[0].shape[1] <= _WIDEST:
            brightness, total, weight = planes
            image = cv2.merge([brightness, total / np.maximum(weight, 0.15) * (weight > 0.15)])
            levels.append(Level(image, _shrunk(frames.camera, shrink), shrink))
        planes, shrink = [cv2.pyrDown(plane) for plane in planes], 2 * shrink
    return levels


def pick_points(level: Level, where: np.ndarray, most: int) -> np.ndarray:
    """[N, 5]: position, brightness and nearness × depth of the telling pixels among `where` [H, W]."""
    cell = max(1, round(np.sqrt(np.count_nonzero(where) / most)))
    return _pick(level.image, where, level.lens, cell)


def follow(
    points: list[np.ndarray],
    levels: list[Level],
    guesses: list[np.ndarray],
    usual: float,
    stiffness: float = 1.0,
) -> Fit:
    """The fit from the first guess, if it costs about the `usual`. Else the best of a wider search."""
    fit = align(points, levels, guesses[0], stiffness)
    if fit.cost <= 1.3 * usual:
        return fit
    coarsest = max((number for number, chosen in enumerate(points) if len(chosen) >= 30), default=0)
    starts = [*guesses[1:], *search(points[coarsest], levels[coarsest], guesses[-1], best=3)]
    # Only the best of them at the coarser levels is worth finishing, and only if it beats the first.
    half = min(coarsest, len(points) // 2)
    rival = min((align(points[half:], levels[half:], start, stiffness) for start in starts), key=_COST)
    if rival.cost > 0.95 * assess(points[half], levels[half], fit.pose).cost:
        return fit
    return min(fit, align(points, levels, rival.pose, stiffness), key=_COST)


def align(points: list[np.ndarray], levels: list[Level], guess: np.ndarray, stiffness: float = 1.0) -> Fit:
    """The pose near `guess` that takes `points` (one set a level) into the frame of `levels`.

    `stiffness` holds the turn to the guess where the points say little about it.
    """
    pose = guess
    for chosen, level in reversed(list(zip(points, levels, strict=False))):
        if len(chosen) >= 8:
            pose = _descend(chosen, level, pose, stiffness)
    return assess(points[0], levels[0], pose)


def assess(points: np.ndarray, level: Level, pose: np.ndarray) -> Fit:
    _, _, cost, seen = _normal_equations(points, level.image, level.lens, pose, 0.0, np.zeros(3), False)
    return Fit(pose, cost, seen)


def search(points: np.ndarray, level: Level, guess: np.ndarray, best: int) -> list[np.ndarray]:
    """The `best` sideways shifts of `guess`, for a motion too large to descend to."""
    if not len(points):
        return []
    sample = np.ascontiguousarray(points[:: 1 + len(points) // 250])
    pixel = abs(np.median(transform(guess, sample[:, :3])[:, 2])) / level.lens[0]
    twists = np.zeros(((2 * _SEARCH + 1) ** 2, 6))
    twists[:, 3:5] = pixel * (np.indices((2 * _SEARCH + 1,) * 2).reshape(2, -1).T - _SEARCH)
    poses = rigid(twists) @ guess
    costs = np.array([assess(sample, level, pose).cost for pose in poses]).reshape(2 * _SEARCH + 1, -1)
    minima = np.flatnonzero(costs == cv2.erode(costs, np.ones((3, 3), np.uint8)))
    return list(poses[minima[np.argsort(costs.flat[minima])[:best]]])


def _descend(points: np.ndarray, level: Level, pose: np.ndarray, stiffness: float) -> np.ndarray:
    """Gauss-Newton on a turn about the points' centre, a shift, and a change of exposure."""
    centre, exposure = points[:, :3].mean(axis=0), 0.0
    damping = np.diag([*[30 * stiffness] * 3, 30, 30, 30, 1e3])
    turned = np.zeros(7)
    for _ in range(10):
        pivot = pose[:3, :3] @ centre + pose[:3, 3]
        hessian, gradient, _, _ = _normal_equations(
            points, level.image, level.lens, pose, exposure, pivot, True
        )
        step = -np.linalg.solve(hessian + damping, gradient + damping @ turned)
        step[:6] *= 1.3  # Reweighted least squares falls short at every step.
        turned += step
        pose, exposure = about(pivot, rigid(step[:6])) @ pose, exposure + step[6]
        if level.lens[0] * (np.abs(step[3:6]).max() / abs(pivot[2]) + 0.3 * np.abs(step[:3]).max()) < 0.03:
            break
    return pose


def _shrunk(camera: Camera, shrink: int) -> Intrinsics:
    fx, fy, cx, cy = camera.intrinsics
    return fx / shrink, fy / shrink, cx / shrink, cy / shrink


@njit(cache=True, nogil=True, error_model="numpy")
def _pick(image: np.ndarray, where: np.ndarray, lens: Intrinsics, cell: int) -> np.ndarray:
    """The steepest pixel of each cell."""
    height, width = where.shape
    fx, fy, cx, cy = lens
    points, count = np.empty(((height // cell + 1) * (width // cell + 1), 5)), 0
    for top in range(2, height - 2, cell):
        for left in range(2, width - 2, cell):
            best, row, column = -1.0, 0, 0
            for y in range(top, min(top + cell, height - 2)):
                for x in range(left, min(left + cell, width - 2)):
                    if where[y, x] and image[y, x, 1] > 0:
                        slope = abs(image[y, x + 1, 0] - image[y, x - 1, 0]) + abs(
                            image[y + 1, x, 0] - image[y - 1, x, 0]
                        )
                        if slope > best:
                            best, row, column = slope, y, x
            if best >= 0:
                near = own = image[row, column, 1]
                for y in range(row - 1, row + 2):
                    for x in range(column - 1, column + 2):
                        if image[y, x, 1] > max(near, 1.02 * own):  # An edge moves with its nearer side.
                            near = image[y, x, 1]
                z = 1.0 / near
                point = points[count]
                point[0], point[1], point[2] = (column - cx) / fx * z, (row - cy) / fy * z, z
                point[3], point[4] = image[row, column, 0], own * z
                count += 1
    return points[:count]


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _normal_equations(
    points: np.ndarray,
    image: np.ndarray,
    lens: Intrinsics,
    pose: np.ndarray,
    exposure: float,
    pivot: np.ndarray,
    derive: bool,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    height, width = image.shape[:2]
    fx, fy, cx, cy = lens
    hessian, gradient, row = np.zeros((8, 8)), np.zeros(8), np.zeros(8)
    cost = seen = 0.0
    for i in range(len(points)):
        x, y, z = moved(pose, points[i, 0], points[i, 1], points[i, 2])
        near = 1 / max(z, 1e-6)
        u, v = fx * x * near + cx, fy * y * near + cy
        if not (0 <= u < width - 1 and 0 <= v < height - 1):
            continue
        seen += 1
        left, top = int(u), int(v)
        a, b = u - left, v - top
        for channel in range(2):
            nw, ne = image[top, left, channel], image[top, left + 1, channel]
            sw, se = image[top + 1, left, channel], image[top + 1, left + 1, channel]
            if channel and min(nw, ne, sw, se) == 0:
                cost += 0.2
                continue
            du = (ne - nw) * (1 - b) + (se - sw) * b
            dv = (sw - nw) * (1 - a) + (se - ne) * a
            value = nw + a * (ne - nw) + b * dv
            expected = points[i, 4] * near if channel else points[i, 3] + exposure
            noise = _DEPTH_NOISE * near if channel else _GREY_NOISE
            variance = noise * noise + (0.25 if channel else 0.04) * (du * du + dv * dv)
            error = value - expected
            weight = 1 / (4 * variance + error * error)  # Cauchy
            cost += 0.5 * error * error * weight
            if not derive:
                continue
            if channel and du * du + dv * dv < 4 * noise * noise:
                du = dv = 0.0  # Slopes of noise would hold the points where they are.
            gx, gy = du * fx * near, dv * fy * near
            gz = -(gx * x + gy * y) * near + channel * expected * near
            px, py, pz = x - pivot[0], y - pivot[1], z - pivot[2]
            row[0], row[1], row[2] = py * gz - pz * gy, pz * gx - px * gz, px * gy - py * gx
            row[3], row[4], row[5], row[6] = gx, gy, gz, channel - 1.0
            for j in range(7):
                gradient[j] += weight * error * row[j]
                for k in range(8):
                    hessian[j, k] += weight * row[j] * row[k]
    share = seen / max(len(points), 1)
    return hessian[:7, :7], gradient[:7], cost / seen if share > 0.15 else 1.0, share
