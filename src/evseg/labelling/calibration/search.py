"""A Hough transform over clock offset, roll, pan and tilt: events vote for what puts them on a contour,
and where the frame's gradients predict their polarity.
"""

import numpy as np

from evseg.core.geometry.poses import rigid
from evseg.core.runtime.jit import njit
from evseg.labelling.calibration.probes import (
    MAX_OFFSET_US,
    Correction,
    Evidence,
    Probe,
    band_pass,
    histogram,
)
from evseg.labelling.rays.rendering import INV_DEPTH, U, V

SEARCH_US = 1_200_000
"""Offsets are searched this far each way, and further if only that lets the events cover the frames."""
_CELL, _REACH = np.radians(0.45), 11  # Pan and tilt are searched this many cells each way.
_SIDE = 2 * _REACH + 1
_ROLLS = np.radians([-3.2, -1.6, 0, 1.6, 3.2])
_MAX_OFFSETS, _MAX_OFFSET_STEP_US = 800, 20_000
_ROW = 32  # A patch's rows are padded to whole SIMD registers.
_VOTERS, _MAX_VOTE = 128, 255  # This many votes of this size fit an int16.
_SUPPRESSED = 4, 1, 3, 3  # A peak hides this many cells around it, along each axis of the votes.
_CANDIDATES, _MIN_SHARE = 4, 0.75  # A peak needs this share of the highest one's votes.


def search(evidence: Evidence, reach: int, rounds: int) -> tuple[list[Correction], Correction]:
    """The best coarse corrections, one of them with the most overlap. Also the best of the clock alone.

    More events vote in each further round.
    """
    offsets = _offsets(evidence, reach)
    votes = np.zeros((len(offsets), len(_ROLLS), _SIDE, _SIDE), np.float32)
    events, rays = evidence.events, evidence.virtual.rays
    for probe in evidence.probes:
        templates, homographies = _templates(probe)
        starts, length = probe.path.start + offsets, probe.path.end - probe.path.start
        for phase in range(rounds):
            x, y, t, p = (np.ascontiguousarray(column[phase::rounds]) for column in events.columns().values())
            _vote(votes, templates, homographies, rays, x, y, t, p, starts, length)

    # Steady motion makes a ridge of equal peaks. A slight prior picks its likeliest point.
    low, high = evidence.overlap
    angles = np.square(_CELL * (np.arange(_SIDE) - _REACH))
    turn = np.square(_ROLLS)[:, None, None] + angles[:, None] + angles
    gap = np.abs(offsets - offsets.clip(low, high))
    apart = gap + np.abs(offsets) / 10
    votes *= (1 - 0.1 * apart / (apart + 50_000))[:, None, None, None] * (1 - 8 * turn)
    as_given = Correction(np.zeros(6), offsets[votes[:, len(_ROLLS) // 2, _REACH, _REACH].argmax()])
    peaks: list[Correction] = []

    def take_best(times: np.ndarray) -> None:
        time, roll, row, column = np.unravel_index(votes[times].argmax(), votes[times].shape)
        twist = np.array([_CELL * (_REACH - row), _CELL * (column - _REACH), _ROLLS[roll], 0, 0, 0])
        peaks.append(Correction(twist, offsets[times[time]]))
        around = zip((times[time], roll, row, column), _SUPPRESSED, strict=True)
        votes[tuple(slice(max(i - n, 0), i + n + 1) for i, n in around)] = 0

    least = _MIN_SHARE * votes.max()
    take_best(np.flatnonzero(gap == gap.min()))
    while len(peaks) < _CANDIDATES and votes.max() > least:
        take_best(np.arange(len(offsets)))
    return peaks, as_given


def _offsets(evidence: Evidence, reach: int) -> np.ndarray:
    """Spaced so that contours move by about a cell from one to the next."""
    low, high = evidence.overlap
    first = max(min(-reach, high - reach // 4), -MAX_OFFSET_US)
    last = min(max(reach, low + reach // 4), MAX_OFFSET_US)
    speed = (
        np.quantile(np.concatenate([probe.speeds for probe in evidence.probes]), 0.8) / evidence.virtual.focal
    )
    step = int(np.clip(_CELL / (speed + 1e-12), (last - first) / _MAX_OFFSETS, _MAX_OFFSET_STEP_US))
    return step * np.arange(first // step, last // step + 1)


def _templates(probe: Probe) -> tuple[np.ndarray, np.ndarray]:
    """The votes of an OFF and an ON event, and homographies [poses, rolls, 3, 3] from rays into them."""
    camera, edgels = probe.view.camera, probe.view.edgels
    scale, border = 1 / (_CELL * camera.fx), _ROW
    size = scale * np.array([camera.width, camera.height]) + 2 * border
    brightness = probe.brightness
    contours = band_pass(histogram(scale * edgels[:, [U, V]] + border, size, probe.speeds), 2.4)
    change = band_pass(histogram(scale * brightness.pixels + border, size, brightness.change), 3.2)
    change *= np.linalg.norm(contours) / (np.linalg.norm(change) + 1e-12)
    templates = np.stack([contours - change, contours + change])
    templates = np.rint(templates * (_MAX_VOTE / (np.abs(templates).max() + 1e-12))).astype(np.int16)

    to_cells = np.array([[scale, 0, border + 0.5], [0, scale, border + 0.5], [0, 0, 1]]) @ camera.matrix
    plane = np.array([0, 0, np.median(edgels[:, INV_DEPTH])])
    poses = probe.path.poses[:, None] @ rigid(np.outer(_ROLLS, np.eye(6)[2]))
    return templates, to_cells @ (poses[..., :3, :3] + poses[..., :3, 3:] * plane)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"})
def _vote(
    votes: np.ndarray,
    templates: np.ndarray,
    homographies: np.ndarray,
    rays: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    ts: np.ndarray,
    ps: np.ndarray,
    starts: np.ndarray,
    length: int,
) -> None:
    """Adds, for each start time, the mean of the template's patches around the motion-compensated events."""
    _, height, width = templates.shape
    flat, patch = templates.ravel(), np.empty(_SIDE * _ROW, np.int16)
    for number, start in enumerate(starts):
        first, last = np.searchsorted(ts, start), np.searchsorted(ts, start + length)
        stride = 1 + (last - first) // _VOTERS
        weight = np.float32(stride / (last - first + 20 * stride))
        for roll in range(votes.shape[1] if last > first else 0):
            patch[:] = 0
            for i in range(first, last, stride):
                k = round((ts[i] - start) * (len(homographies) - 1) / length)
                x, y, h = rays[ys[i], xs[i], 0], rays[ys[i], xs[i], 1], homographies[k, roll]
                z = h[2, 0] * x + h[2, 1] * y + h[2, 2]
                left = (h[0, 0] * x + h[0, 1] * y + h[0, 2]) / z - _REACH
                top = (h[1, 0] * x + h[1, 1] * y + h[1, 2]) / z - _REACH
                if 0 <= left < width - _ROW and 0 <= top < height - _SIDE:
                    corner = np.uint64(((ps[i] > 0) * height + int(top)) * width + int(left))
                    for row in range(_SIDE):
                        source, target = corner + np.uint64(row * width), np.uint64(row * _ROW)
                        for column in range(np.uint64(_ROW)):
                            patch[target + column] += flat[source + column]
            for row in range(_SIDE):
                for column in range(_SIDE):
                    votes[number, roll, row, column] += weight * patch[row * _ROW + column]
