"""Fitting the extrinsics and the clock offset together, so that the events fall on edges.

Those are the objects' contours, and the frames' brightness edges of each event's own polarity.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from evseg.labelling.calibration.probes import MAX_OFFSET_US, Correction, Evidence
from evseg.labelling.calibration.search import SEARCH_US, search
from evseg.labelling.rays.casting import cast
from evseg.labelling.rays.refinement import subsample
from evseg.labelling.rays.rendering import NORMAL_U, NORMAL_V

TWIST, OFFSET, LENS, BIAS, LAG, DRIFT = slice(6), 6, [7, 8], 9, 10, 11
"""The unknowns. Events gather by a bias outside contours, and lag behind brightness edges, whatever the pose.

Two errors are only measured, and never corrected: the clock's in rate, which is drift, and the lens's.
With the lens's a and b, a ray at the radius r belongs at r (1 + a + b r²).
"""
SAME_CONTRAST = 0.95
_CLOCK_ONLY, _EXTRINSICS_ONLY = np.r_[OFFSET, BIAS, LAG], np.r_[TWIST, BIAS, LAG]
_ALL = np.r_[TWIST, _CLOCK_ONLY]
_TWIST_PRIOR = np.repeat([np.radians(2), 0.005], 3)  # These are deviations in radians and metres.
_OFFSET_PRIOR_US, _CLOCK_WEIGHT = 10_000, 6
_LENS_PRIOR, _BIAS_PRIOR, _LAG_PRIOR, _DRIFT_PRIOR = (0.05, 0.3), 0.3, 1.0, 0.1
_LENS_TOLERANCE, _BETTER_LENS = (0.05, 0.1), 1.12  # Freeing a right lens gains up to 5% of contrast.
_ITERATIONS, _OVER_RELAXATION = 5, 1.7  # Mean shift undershoots at every step.
_EVENTS = 2000  # This many are cast in each probe.
_EFFECTIVE_EVENTS = 1000  # Neighbouring events share their errors, so only this many count as independent.
_COARSE, _FINE = (2.5, 2.0, 1.5, 1.2), (1.0, 0.8, 0.6, 0.6)  # Rays are cast once for each kernel width.
_CONTRAST_WEIGHT = 100  # A fit with 1% more contrast is taken to be e times as likely.
_MAX_CLOCK_PENALTY = 30
_EXTRINSICS_PENALTY = 10  # The extrinsics stay as given unless changing them is worth this much.


@dataclass(frozen=True, eq=False)
class Fit:
    """`contrast` is the mean `_ridge` of the events, and `deviation` the offset's standard error in µs."""

    correction: Correction
    contrast: float
    deviation: float
    drift: float
    lens: np.ndarray


def find_fits(evidence: Evidence, reach: int = SEARCH_US, rounds: int = 1) -> list[Fit]:
    """A few rival fits, the likeliest first, among offsets of up to `reach` µs either way."""
    peaks, as_given = search(evidence, reach, rounds)
    coarse = _ranked(evidence, [_mean_shift(evidence, peak, _COARSE, _ALL) for peak in peaks])
    sharpest = max(coarse, key=lambda fit: fit.contrast)
    starts = coarse[:1] if coarse[0].contrast > SAME_CONTRAST * sharpest.contrast else [coarse[0], sharpest]
    fits = [_mean_shift(evidence, start.correction, _FINE, _ALL) for start in starts]
    return _ranked(evidence, [*fits, _mean_shift(evidence, as_given, _COARSE[2:] + _FINE[1:], _CLOCK_ONLY)])


def with_offset(evidence: Evidence, fit: Fit, offset: float) -> Fit:
    twist = fit.correction.twist
    free = _EXTRINSICS_ONLY if twist.any() else np.r_[BIAS, LAG]
    return replace(_mean_shift(evidence, Correction(twist, offset), _FINE[1:], free), deviation=fit.deviation)


def clock_drift(evidence: Evidence, fit: Fit) -> float:
    """By what share the event clock runs faster than the frames', as far as the events show."""
    return _mean_shift(evidence, fit.correction, _COARSE[2:], np.r_[_ALL, DRIFT]).drift


def has_wrong_lens(evidence: Evidence, fit: Fit) -> bool:
    """Whether a clearly different lens fits clearly better. Moving the camera hides only part of that."""
    freed = partial(_mean_shift, evidence, fit.correction, free=np.r_[_ALL, LENS])
    differs = np.linalg.norm(freed(_COARSE).lens / _LENS_TOLERANCE) > 1
    return bool(differs and freed(_COARSE + _FINE).contrast > _BETTER_LENS * fit.contrast)


def _ranked(evidence: Evidence, fits: list[Fit]) -> list[Fit]:
    best = max(1e-9, *(fit.contrast for fit in fits))

    def cost(fit: Fit) -> float:
        twist, offset = fit.correction.twist, fit.correction.offset
        extrinsics = _EXTRINSICS_PENALTY * twist.any() + np.square(twist / _TWIST_PRIOR).sum() / 2
        # Under steady motion an offset looks just like a moved camera. The recordings' ends then decide.
        clock = _CLOCK_WEIGHT * np.log1p(np.square(evidence.excess(offset) / _OFFSET_PRIOR_US))
        return extrinsics + min(clock, _MAX_CLOCK_PENALTY) - _CONTRAST_WEIGHT * fit.contrast / best

    return sorted(fits, key=cost)


def _ridge(distance: np.ndarray, width: float) -> np.ndarray:
    """A difference of Gaussians. It sums to 0 over events that ignore the contour, such as noise."""
    squared = np.square(distance / width)
    return np.exp(-squared / 2) - 0.4 * np.exp(-squared * 0.4**2 / 2)


def _mean_shift(evidence: Evidence, start: Correction, widths: tuple[float, ...], free: np.ndarray) -> Fit:
    """Reweighted Gauss-Newton with a shrinking Gaussian kernel, over the `free` unknowns."""
    x = np.array([*start.twist, start.offset, 0, 0, 0, 0, 0])
    prior = np.r_[_TWIST_PRIOR, MAX_OFFSET_US, _LENS_PRIOR, _BIAS_PRIOR, _LAG_PRIOR, _DRIFT_PRIOR] ** -2.0
    for width in widths:
        distance, jacobian, weight, share = _linearise(evidence, Correction(x[TWIST], x[OFFSET]), x[LENS])
        cast_at = np.r_[x[:BIAS], 0, 0, 0]
        for _ in range(_ITERATIONS):
            residual = distance + jacobian @ (x - cast_at)
            kernel = weight * np.exp(-0.5 * np.square(residual / width))
            weighted = jacobian.T * (kernel * min(0.5, _EFFECTIVE_EVENTS / (kernel.sum() + 1)) / width**2)
            information, gradient = weighted @ jacobian + np.diag(prior), weighted @ residual + prior * x
            hessian, excess = information.copy(), evidence.excess(x[OFFSET])
            if excess:  # The offset has a Cauchy prior, which clear evidence overrules.
                pull = 2 * _CLOCK_WEIGHT / (_OFFSET_PRIOR_US**2 + excess**2)
                hessian[OFFSET, OFFSET] += pull
                gradient[OFFSET] += pull * excess
            x[free] -= _OVER_RELAXATION * np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
    contrast = _ridge(distance + jacobian @ (x - cast_at), width) @ share
    fitted = _ALL if x[TWIST].any() else np.r_[OFFSET]
    variance = np.linalg.inv(information[np.ix_(fitted, fitted)]).diagonal()[fitted == OFFSET].item()
    correction = Correction(x[TWIST], x[OFFSET])
    return Fit(correction, contrast / len(evidence.probes), np.sqrt(variance), x[DRIFT], x[LENS])


def _linearise(evidence: Evidence, correction: Correction, lens: np.ndarray) -> tuple[np.ndarray, ...]:
    """For events near an edge: the distance, its derivatives [N, 12], a weight and a share of contrast."""
    parts, middle = [], np.mean([probe.path.start for probe in evidence.probes])
    rays = evidence.virtual.rays
    if lens.any():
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
            ray = evidence.virtual.rays[events.y[near], events.x[near]]
            outwards = (ray * view.edgels[hits.edgel[near]][:, [NORMAL_U, NORMAL_V]]).sum(1)
            outwards *= view.camera.fx / evidence.pixel
            jacobian[:, LENS] = np.column_stack([outwards, outwards * np.square(ray).sum(1)])
            jacobian[:, DRIFT] = jacobian[:, OFFSET] * (probe.path.start - middle)
            share = weight / (len(sample) + 100)
            parts.append((hits.distance[near] / evidence.pixel, jacobian, weight, share))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
