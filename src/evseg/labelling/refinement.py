"""Correcting the camera's poses over one step, so that the events fall on the objects' outlines."""

from dataclasses import replace

import numpy as np

from evseg.core.events import Events
from evseg.labelling.casting import Sweep, cast
from evseg.labelling.eye import Eye
from evseg.labelling.poses import rigid
from evseg.labelling.view import BAND, View

_KNOTS = 7
_SAMPLE = 5000
_FEWEST = 30
_SMOOTH_US = 18_000  # How long a pose error takes to change.
P = dict(widths=((3.0, 2.0, 1.4), (1.2, 1.0, 0.8, 0.8, 0.8)), prior=1.0, share=0.3, gain=1.0, vary=0.5)


def thin(events: Events, most: int) -> Events:
    return events[:: 1 + len(events) // most]


def refine(view: View, sweep: Sweep, eye: Eye, events: Events) -> Sweep:
    events = thin(events, 4 * _SAMPLE)
    near = np.flatnonzero(np.abs(cast(view, sweep, eye.rays, events).outside) < BAND)
    events = thin(events[near], _SAMPLE)
    if len(events) < _FEWEST:
        return sweep
    pivot, units, slopes = _outline_slopes(view)
    shares = _knot_shares((events.t - sweep.start) / (sweep.end - sweep.start))
    prior = _prior(sweep)
    correction, corrected = np.zeros(6 * _KNOTS + 1), sweep
    for widths in P["widths"]:
        hits = cast(view, corrected, eye.rays, events)
        met = np.flatnonzero(np.abs(hits.outside) < BAND)
        # The last unknown is how far outside the outlines events gather, which no pose can explain.
        jacobian = np.ones((len(met), len(correction)), np.float32)
        jacobian[:, :-1] = (shares[met, :, None] * slopes[hits.outline[met], None]).reshape(
            len(met), 6 * _KNOTS
        )
        uncorrected = hits.outside[met] - jacobian[:, :-1] @ correction[:-1]
        for width in widths:
            correction = _solve(jacobian, uncorrected, correction, prior, width * eye.pixel / 1.75)
        twists = (
            _knot_shares(np.linspace(0, 1, len(sweep.poses))) @ correction[:-1].reshape(_KNOTS, 6) * units
        )
        change = rigid(twists)
        change[:, :3, 3] += pivot - change[:, :3, :3] @ pivot
        corrected = replace(sweep, poses=change @ sweep.poses)
    return corrected


def _solve(
    jacobian: np.ndarray, uncorrected: np.ndarray, correction: np.ndarray, prior: np.ndarray, width: float
) -> np.ndarray:
    """One step of mean shift: events count by how close they are to an outline, as most lie on texture."""
    outside = uncorrected + jacobian @ correction.astype(np.float32)
    # Neighbouring events share their errors, so a great many say little more than a few hundred.
    worth = min(1.0, 600 / len(outside)) * P["gain"]
    weighted = jacobian.T * (np.exp(-0.5 * (outside / width) ** 2) * worth / width**2).astype(np.float32)
    gradient = weighted @ outside + prior @ correction
    return correction - 1.4 * np.linalg.solve(weighted @ jacobian + prior, gradient)


def _outline_slopes(view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outlines' centre, the twists about it that move them by about a pixel, and how far each goes out."""
    camera, (u, v, nx, ny, nearness, _) = view.camera, view.outlines.T
    x, y = (u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy
    points = np.stack([x, y, np.ones_like(x)], axis=1) / nearness[:, None]
    pivot = points.mean(axis=0)
    radius = np.sqrt(points.var(axis=0).sum()) + 1e-3
    outward = np.stack([nx, ny, -nx * x - ny * y], axis=1) * (camera.fx * nearness)[:, None]
    tilt = 1 / pivot[2] if radius > 0.1 * pivot[2] else 0.3 / radius
    units = np.array([tilt, tilt, 1 / radius, 1, 1, 0.5]) * pivot[2] / camera.fx
    return pivot, units, (np.hstack([np.cross(points - pivot, outward), outward]) * units).astype(np.float32)


def _knot_shares(position: np.ndarray) -> np.ndarray:
    """[N, knots]: linear interpolation at positions from 0 to 1."""
    return np.maximum(0, 1 - np.abs(position[:, None] * (_KNOTS - 1) - np.arange(_KNOTS))).astype(np.float32)


def _prior(sweep: Sweep) -> np.ndarray:
    """The inverse covariance of errors that are about a pixel in size and change smoothly."""
    t = np.linspace(0, sweep.end - sweep.start, _KNOTS)
    covariance = P["prior"] ** 2 * (
        1 + P["vary"] * np.exp(-0.5 * ((t[:, None] - t) / _SMOOTH_US) ** 2) + 0.002 * np.eye(_KNOTS)
    )
    prior = np.eye(6 * _KNOTS + 1)
    prior[:-1, :-1] = np.kron(np.linalg.inv(covariance), np.eye(6))
    return prior
