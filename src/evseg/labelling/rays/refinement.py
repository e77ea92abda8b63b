"""Correcting the camera's poses over one step, so that the events fall on the objects' contours."""

from dataclasses import replace

import numpy as np

from evseg.core.events import Events
from evseg.core.geometry.cameras import back_project
from evseg.core.geometry.poses import about, rigid
from evseg.core.runtime.jit import njit
from evseg.labelling.rays.casting import CameraPath, cast
from evseg.labelling.rays.rendering import BAND, INV_DEPTH, NORMAL_U, NORMAL_V, Rendering, U, V
from evseg.labelling.rays.virtual_camera import VirtualCamera

_KNOTS = 8  # The correction is a twist at each, and linear between them.
_SAMPLE, _MIN_EVENTS = 2500, 30
_EFFECTIVE_EVENTS = 250  # Neighbouring events share their errors, so at most this many count as independent.
_SMOOTH_US = 15_000  # This is the correlation time of pose errors.
_BANDWIDTHS = ((2.5, 1.7, 1.7), (1.4, 1.2, 0.8), (0.7, 0.6, 0.45, 0.45))
"""The kernel's width in pixels at each iteration. Rays are cast again for each group."""


def subsample(events: Events, most: int) -> Events:
    return events[:: 1 + len(events) // most]


def refine(view: Rendering, path: CameraPath, virtual: VirtualCamera, events: Events) -> CameraPath:
    """Mean shift under a prior. Poses that the events do not constrain stay as they were."""
    events = subsample(events, 3 * _SAMPLE)
    near = np.abs(cast(view, path, virtual.rays, events).distance) < BAND
    events = subsample(events[np.flatnonzero(near)], _SAMPLE)
    if len(events) < _MIN_EVENTS:
        return path
    pivot, units = _twist_units(view)
    jacobians = edgel_jacobians(view, pivot) * units
    knot = (events.t - path.start) * ((_KNOTS - 1) / (path.end - path.start))
    prior, weight = _prior(path), min(0.5, _EFFECTIVE_EVENTS / len(events))
    # The last unknown is how far outside the contours events gather, which no pose can explain.
    correction, corrected = np.zeros(6 * _KNOTS + 1), path
    for widths in _BANDWIDTHS:
        hits, applied = cast(view, corrected, virtual.rays, events), np.append(correction[:-1], 0)
        for width in widths:
            hessian, gradient = _normal_equations(
                hits.distance, hits.edgel, jacobians, knot, correction - applied, width * virtual.pixel
            )
            step = np.linalg.solve(weight * hessian + prior, weight * gradient + prior @ correction)
            correction -= 1.4 * step  # Mean shift undershoots, so each step is over-relaxed.
        twists = _between_knots(len(path.poses)) @ correction[:-1].reshape(_KNOTS, 6) * units
        corrected = replace(path, poses=about(pivot, rigid(twists)) @ path.poses)
    return corrected


@njit(cache=True, nogil=True, error_model="numpy")
def _normal_equations(
    distances: np.ndarray,
    edgel: np.ndarray,
    jacobians: np.ndarray,
    knot: np.ndarray,
    change: np.ndarray,
    width: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Events count by how close they are to a contour after `change`, as many lie on texture instead."""
    hessian, gradient = np.zeros((len(change), len(change))), np.zeros(len(change))
    row, columns = np.ones(13), np.full(13, len(change) - 1, np.uint32)
    for i in range(len(distances)):
        if edgel[i] < 0:
            continue
        first = min(int(knot[i]), _KNOTS - 2)
        distance = distances[i] + change[-1]
        for j in range(12):
            row[j] = jacobians[edgel[i], j % 6] * (1 - abs(knot[i] - first - j // 6))
            columns[j] = 6 * first + j
            distance += row[j] * change[columns[j]]
        if abs(distance) < 3 * width:
            weight = np.exp(-0.5 * (distance / width) ** 2) / width**2
            for j in range(13):
                gradient[columns[j]] += weight * row[j] * distance
                for k in range(13):
                    hessian[columns[j], columns[k]] += weight * row[j] * row[k]
    return hessian, gradient


def edgel_jacobians(view: Rendering, pivot: np.ndarray) -> np.ndarray:
    """[edgels, 6]: how many pixels a point at each edgel moves outwards, under a twist about `pivot`."""
    points, normals = edgel_points(view), view.edgels[:, [NORMAL_U, NORMAL_V]]
    along_z = -(normals * points[:, :2]).sum(axis=1) / points[:, 2]
    outward = np.column_stack([normals, along_z]) * (view.camera.fx / points[:, 2:])
    return np.hstack([np.cross(points - pivot, outward), outward])


def edgel_points(view: Rendering) -> np.ndarray:
    return back_project(view.camera, view.edgels[:, U], view.edgels[:, V], 1 / view.edgels[:, INV_DEPTH])


def _twist_units(view: Rendering) -> tuple[np.ndarray, np.ndarray]:
    """The edgels' centre, and the size of each twist about it that moves them by about a pixel."""
    points = edgel_points(view)
    pivot, radius = points.mean(axis=0), np.sqrt(points.var(axis=0).sum()) + 1e-3
    tilt = max(1 / pivot[2], 0.1 / radius)
    return pivot, np.array([tilt, tilt, 1 / radius, 1, 1, 0.5]) * pivot[2] / view.camera.fx


def _between_knots(count: int) -> np.ndarray:
    """[count, knots]: linear interpolation at even steps."""
    return np.maximum(0, 1 - np.abs(np.linspace(0, _KNOTS - 1, count)[:, None] - np.arange(_KNOTS)))


def _prior(path: CameraPath) -> np.ndarray:
    """The inverse covariance of errors that are about a pixel in size and change smoothly."""
    t = np.linspace(0, path.end - path.start, _KNOTS)
    covariance = 1 + 2 * np.exp(-0.5 * ((t[:, None] - t) / _SMOOTH_US) ** 2) + 0.002 * np.eye(_KNOTS)
    prior = np.eye(6 * _KNOTS + 1)
    prior[:-1, :-1] = np.kron(np.linalg.inv(covariance), np.eye(6))
    return prior
