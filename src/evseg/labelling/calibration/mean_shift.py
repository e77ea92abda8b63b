"""Refining the extrinsics and the clock offset together, so that the events fall on edges.

Those are the objects' contours, and the frames' brightness edges of each event's own polarity.
"""

from dataclasses import dataclass

import numpy as np

from evseg.labelling.calibration.probes import MAX_OFFSET_US, Correction, Evidence
from evseg.labelling.rays.casting import cast
from evseg.labelling.rays.refinement import subsample
from evseg.labelling.rays.rendering import NORMAL_U, NORMAL_V

TWIST, OFFSET, LENS, BIAS, LAG, DRIFT = slice(6), 6, [7, 8], 9, 10, 11
"""The unknowns. Events gather by a bias outside contours, and lag behind brightness edges, whatever the pose.

Two errors are only measured, and never corrected: the clock's in rate, which is drift, and the lens's.
With the lens's a and b, a ray at the radius r belongs at r (1 + a + b r²).
"""
ALL = np.r_[TWIST, OFFSET, BIAS, LAG]
TWIST_PRIOR = np.repeat([np.radians(2), 0.005], 3)  # These are deviations in radians and metres.
OFFSET_PRIOR_US, CLOCK_WEIGHT = 10_000, 6
COARSE, FINE = (2.5, 2.0, 1.5, 1.2), (1.0, 0.8, 0.6, 0.6)  # Rays are cast once for each kernel width.
_HELD_BACK_PRIOR = TWIST_PRIOR * np.repeat([1, 0.25], 3)
_LENS_PRIOR, _BIAS_PRIOR, _LAG_PRIOR, _DRIFT_PRIOR = (0.05, 0.3), 0.3, 1.0, 0.1
_ITERATIONS, _OVER_RELAXATION = 5, 1.7  # Mean shift undershoots at every step.
_EVENTS = 2000  # This many are cast in each probe.
_EFFECTIVE_EVENTS = 1000  # Neighbouring events share their errors, so only this many count as independent.


@dataclass(frozen=True, eq=False)
class Fit:
    """`contrast` is the mean `_ridge` of the events, and `deviation` the offset's standard error in µs."""

    correction: Correction
    contrast: float
    deviation: float
    drift: float
    lens: np.ndarray
    held_back: bool
    """Whether the camera was kept from shifting as far as the events would have it."""


def mean_shift(
    evidence: Evidence,
    start: Correction,
    widths: tuple[float, ...],
    free: np.ndarray,
    held_back: bool = False,
) -> Fit:
    """Reweighted Gauss-Newton with a shrinking Gaussian kernel, over the `free` unknowns."""
    x = np.array([*start.twist, start.offset, 0, 0, 0, 0, 0])
    twist_prior = _HELD_BACK_PRIOR if held_back else TWIST_PRIOR
    prior = np.r_[twist_prior, MAX_OFFSET_US, _LENS_PRIOR, _BIAS_PRIOR, _LAG_PRIOR, _DRIFT_PRIOR] ** -2.0
    for width in widths:
        lens = x[LENS] if LENS[0] in free else None
        distance, jacobian, weight, share = _linearise(evidence, Correction(x[TWIST], x[OFFSET]), lens)
        cast_at = np.r_[x[:BIAS], 0, 0, 0]
        for _ in range(_ITERATIONS):
            residual = distance + jacobian @ (x - cast_at)
            kernel = weight * np.exp(-0.5 * np.square(residual / width))
            weighted = jacobian.T * (kernel * min(0.5, _EFFECTIVE_EVENTS / (kernel.sum() + 1)) / width**2)
            information, gradient = weighted @ jacobian + np.diag(prior), weighted @ residual + prior * x
            hessian, excess = information.copy(), evidence.excess(x[OFFSET])
            # The offset has a Cauchy prior, which clear evidence overrules. With no excess, it still
            # damps the step: a slow camera's would leap to where there are no events.
            pull = 2 * CLOCK_WEIGHT / (OFFSET_PRIOR_US**2 + excess**2)
            hessian[OFFSET, OFFSET] += pull
            gradient[OFFSET] += pull * excess
            x[free] -= _OVER_RELAXATION * np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
    contrast = _ridge(distance + jacobian @ (x - cast_at), width) @ share
    fitted = ALL if x[TWIST].any() else np.r_[OFFSET]
    variance = np.linalg.inv(information[np.ix_(fitted, fitted)]).diagonal()[fitted == OFFSET].item()
    correction = Correction(x[TWIST], x[OFFSET])
    return Fit(correction, contrast / len(evidence.probes), np.sqrt(variance), x[DRIFT], x[LENS], held_back)


def _ridge(distance: np.ndarray, width: float) -> np.ndarray:
    """A difference of Gaussians. It sums to 0 over events that ignore the contour, such as noise."""
    squared = np.square(distance / width)
    return np.exp(-squared / 2) - 0.4 * np.exp(-squared * 0.4**2 / 2)


def _linearise(evidence: Evidence, correction: Correction, lens: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """For events near an edge: the distance, its derivatives [N, 12], a weight and a share of contrast."""
    parts, middle = [], np.mean([probe.path.start for probe in evidence.probes])
    rays = evidence.virtual.rays
    if lens is not None:
        rays = rays * (1 + lens[0] + lens[1] * np.square(rays).sum(-1, keepdims=True)).astype(rays.dtype)
    for probe in evidence.probes:
        path = probe.corrected(correction)
        sample = subsample(evidence.events.between(path.start, path.end), _EVENTS)
        cues = [(sample, probe.view, probe.jacobians, np.ones(len(probe.jacobians)), BIAS)]
        cues += [(sample[np.flatnonzero(sample.p == p)], *probe.by_polarity[p], LAG) for p in (0, 1)]
        for events, view, jacobians, weights, nuisance in cues:
            hits = cast(view, path, rays, events)
            near = np.flatnonzero(hits.edgel >= 0)
            jacobian, knot = np.zeros((len(near), DRIFT + 1)), path.position(events.t[near]).astype(np.intp)
            weight = weights[hits.edgel[near]]
            jacobian[:, TWIST], jacobian[:, nuisance] = jacobians[hits.edgel[near]] / evidence.pixel, 1
            jacobian[:, OFFSET] = -np.einsum("ni,ni->n", jacobian[:, TWIST], probe.velocities[knot])
            if lens is not None:
                ray = evidence.virtual.rays[events.y[near], events.x[near]]
                outwards = (ray * view.edgels[hits.edgel[near]][:, [NORMAL_U, NORMAL_V]]).sum(1)
                outwards *= view.camera.fx / evidence.pixel
                jacobian[:, LENS] = np.column_stack([outwards, outwards * np.square(ray).sum(1)])
            jacobian[:, DRIFT] = jacobian[:, OFFSET] * (probe.path.start - middle)
            share = weight / (len(sample) + 100)
            parts.append((hits.distance[near] / evidence.pixel, jacobian, weight, share))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
