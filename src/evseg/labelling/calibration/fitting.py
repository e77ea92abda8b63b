"""Fitting the extrinsics and the clock offset together, so that the events fall on the contours."""

from dataclasses import dataclass, replace

import numpy as np

from evseg.labelling.calibration.probes import MAX_OFFSET_US, Correction, Evidence
from evseg.labelling.calibration.search import SEARCH_US, search
from evseg.labelling.rays.casting import cast
from evseg.labelling.rays.refinement import subsample

TWIST, OFFSET, BIAS = slice(6), 6, 7
"""The unknowns. The bias is how far outside the contours events gather, which no pose can explain."""
SAME_CONTRAST = 0.95
_ALL, _CLOCK_ONLY, _EXTRINSICS_ONLY = np.arange(8), np.array([OFFSET, BIAS]), np.r_[TWIST, BIAS]
_TWIST_PRIOR = np.repeat([np.radians(2), 0.005], 3)  # These are deviations in radians and metres.
_OFFSET_PRIOR_US, _CLOCK_WEIGHT, _BIAS_PRIOR = 10_000, 6, 0.3
_ITERATIONS, _OVER_RELAXATION = 5, 1.7  # Mean shift undershoots at every step.
_EVENTS = 3000  # This many are cast in each probe.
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
    free = _EXTRINSICS_ONLY if twist.any() else np.array([BIAS])
    return replace(_mean_shift(evidence, Correction(twist, offset), _FINE[1:], free), deviation=fit.deviation)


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
    x = np.array([*start.twist, start.offset, 0])
    prior = np.array([*_TWIST_PRIOR, MAX_OFFSET_US, _BIAS_PRIOR]) ** -2.0
    for width in widths:
        distance, jacobian, share = _linearise(evidence, Correction(x[TWIST].copy(), x[OFFSET]))
        cast_at = np.append(x[:BIAS], 0)
        for _ in range(_ITERATIONS):
            residual = distance + jacobian @ (x - cast_at)
            kernel = np.exp(-0.5 * np.square(residual / width))
            weighted = jacobian.T * (kernel * min(0.5, _EFFECTIVE_EVENTS / (kernel.sum() + 1)) / width**2)
            information, gradient = weighted @ jacobian + np.diag(prior), weighted @ residual + prior * x
            hessian, excess = information.copy(), evidence.excess(x[OFFSET])
            if excess:  # The offset has a Cauchy prior, which clear evidence overrules.
                pull = 2 * _CLOCK_WEIGHT / (_OFFSET_PRIOR_US**2 + excess**2)
                hessian[OFFSET, OFFSET] += pull
                gradient[OFFSET] += pull * excess
            x[free] -= _OVER_RELAXATION * np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
    contrast = _ridge(distance + jacobian @ (x - cast_at), width) @ share
    variance = (
        np.linalg.inv(information)[OFFSET, OFFSET] if x[TWIST].any() else 1 / information[OFFSET, OFFSET]
    )
    return Fit(Correction(x[TWIST], x[OFFSET]), contrast / len(evidence.probes), np.sqrt(variance))


def _linearise(evidence: Evidence, correction: Correction) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the events near a contour: the distance, its derivatives [N, 8], and a share of the contrast."""
    parts = []
    for probe in evidence.probes:
        path = probe.corrected(correction)
        events = subsample(evidence.events.between(path.start, path.end), _EVENTS)
        hits = cast(probe.view, path, evidence.virtual.rays, events)
        near = np.flatnonzero(hits.edgel >= 0)
        by_twist = probe.jacobians[hits.edgel[near]] / evidence.pixel
        knot = path.position(events.t[near]).astype(np.intp)
        by_offset = -np.einsum("ni,ni->n", by_twist, probe.velocities[knot])
        jacobian = np.column_stack([by_twist, by_offset, np.ones(len(near))])
        parts.append(
            (hits.distance[near] / evidence.pixel, jacobian, np.full(len(near), 1 / (len(events) + 100)))
        )
    distance, jacobian, share = map(np.concatenate, zip(*parts, strict=True))
    return distance, jacobian, share
