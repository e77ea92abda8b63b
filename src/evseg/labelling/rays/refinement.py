"""Correcting the camera's poses over one step, so that the events fall on the objects' outlines."""

from dataclasses import replace

import numpy as np
from numba import njit

from evseg.core.events import Events
from evseg.core.geometry.poses import about, rigid
from evseg.labelling.rays.casting import Sweep, cast
from evseg.labelling.rays.eye import Eye
from evseg.labelling.rays.view import BAND, View

_KNOTS = 8  # The correction is a twist at each, and linear between them.
_SAMPLE, _FEWEST = 2500, 30
_WORTH = 250  # Neighbouring events share their errors, so any number says about as much as this many.
_SMOOTH_US = 15_000  # How long a pose error takes to change.
_WIDTHS = ((2.5, 1.7, 1.7), (1.4, 1.2, 0.8), (0.7, 0.6, 0.45, 0.45))
"""How near an outline events must be to count, in pixels. Rays are cast again for each group."""


def thin(events: Events, most: int) -> Events:
    return events[:: 1 + len(events) // most]


def refine(view: View, sweep: Sweep, eye: Eye, events: Events) -> Sweep:
    """Mean shift under a prior. Where the events say little, the poses stay as they were."""
    events = thin(events, 3 * _SAMPLE)
    events = thin(events[np.flatnonzero(np.abs(cast(view, sweep, eye.rays, events).outside) < BAND)], _SAMPLE)
    if len(events) < _FEWEST:
        return sweep
    pivot, units, slopes = _outline_slopes(view)
    knot = (events.t - sweep.start) * ((_KNOTS - 1) / (sweep.end - sweep.start))
    prior, worth = _prior(sweep), min(0.5, _WORTH / len(events))
    # The last unknown is how far outside the outlines events gather, which no pose can explain.
    correction, corrected = np.zeros(6 * _KNOTS + 1), sweep
    for widths in _WIDTHS:
        hits, applied = cast(view, corrected, eye.rays, events), np.append(correction[:-1], 0)
        for width in widths:
            hessian, gradient = _normal_equations(
                hits.outside, hits.outline, slopes, knot, correction - applied, width * eye.pixel
            )
            # Mean shift falls short at every step, hence the 1.4.
            correction -= 1.4 * np.linalg.solve(
                worth * hessian + prior, worth * gradient + prior @ correction
            )
        twists = _between_knots(len(sweep.poses)) @ correction[:-1].reshape(_KNOTS, 6) * units
        corrected = replace(sweep, poses=about(pivot, rigid(twists)) @ sweep.poses)
    return corrected


@njit(cache=True, nogil=True, error_model="numpy")
def _normal_equations(
    outside: np.ndarray,
    outline: np.ndarray,
    slopes: np.ndarray,
    knot: np.ndarray,
    change: np.ndarray,
    width: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Events count by how close they are to an outline after `change`, as many lie on texture instead."""
    hessian, gradient = np.zeros((len(change), len(change))), np.zeros(len(change))
    row, columns = np.ones(13), np.full(13, len(change) - 1, np.uint32)
    for i in range(len(outside)):
        if outline[i] < 0:
            continue
        first = min(int(knot[i]), _KNOTS - 2)
        distance = outside[i] + change[-1]
        for j in range(12):
            row[j] = slopes[outline[i], j % 6] * (1 - abs(knot[i] - first - j // 6))
            columns[j] = 6 * first + j
            distance += row[j] * change[columns[j]]
        if abs(distance) < 3 * width:
            weight = np.exp(-0.5 * (distance / width) ** 2) / width**2
            for j in range(13):
                gradient[columns[j]] += weight * row[j] * distance
                for k in range(13):
                    hessian[columns[j], columns[k]] += weight * row[j] * row[k]
    return hessian, gradient


def _outline_slopes(view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outlines' centre, twists about it that move them by about a pixel, and how far out each goes."""
    camera, (u, v, nx, ny, nearness, _) = view.camera, view.outlines.T
    x, y = (u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy
    points = np.stack([x, y, np.ones_like(x)]) / nearness
    pivot, radius = points.mean(axis=1), np.sqrt(points.var(axis=1).sum()) + 1e-3
    outward = np.stack([nx, ny, -nx * x - ny * y]) * (camera.fx * nearness)
    tilt = max(1 / pivot[2], 0.1 / radius)
    units = np.array([tilt, tilt, 1 / radius, 1, 1, 0.5]) * pivot[2] / camera.fx
    slopes = np.vstack([np.cross(points - pivot[:, None], outward, axis=0), outward]).T * units
    return pivot, units, np.ascontiguousarray(slopes)


def _between_knots(count: int) -> np.ndarray:
    """[count, knots]: linear interpolation at even steps."""
    return np.maximum(0, 1 - np.abs(np.linspace(0, _KNOTS - 1, count)[:, None] - np.arange(_KNOTS)))


def _prior(sweep: Sweep) -> np.ndarray:
    """The inverse covariance of errors that are about a pixel in size and change smoothly."""
    t = np.linspace(0, sweep.end - sweep.start, _KNOTS)
    covariance = 1 + 2 * np.exp(-0.5 * ((t[:, None] - t) / _SMOOTH_US) ** 2) + 0.002 * np.eye(_KNOTS)
    prior = np.eye(6 * _KNOTS + 1)
    prior[:-1, :-1] = np.kron(np.linalg.inv(covariance), np.eye(6))
    return prior
