"""From the search's peaks to a few fits of a rig, in order of likelihood."""

from dataclasses import replace

import numpy as np

from evseg.labelling.calibration.mean_shift import (
    ALL,
    BIAS,
    CLOCK_WEIGHT,
    COARSE,
    FINE,
    LAG,
    OFFSET,
    OFFSET_PRIOR_US,
    TWIST,
    TWIST_PRIOR,
    Fit,
    mean_shift,
)
from evseg.labelling.calibration.probes import Correction, Evidence
from evseg.labelling.calibration.search import SEARCH_US, search
from evseg.labelling.rays.rendering import INV_DEPTH

SAME_CONTRAST = 0.95
_CLOCK_ONLY, _EXTRINSICS_ONLY = np.r_[OFFSET, BIAS, LAG], np.r_[TWIST, BIAS, LAG]
_CONTRAST_WEIGHT = 100  # A fit with 1% more contrast is taken to be e times as likely.
_MAX_CLOCK_PENALTY = 30
_EXTRINSICS_PENALTY = 10  # The extrinsics stay as given unless changing them is worth this much.
_FAR_SHIFT = 0.02  # metres
_CANCELLED = 0.75  # A turn has undone a shift if together they move the image by less than this share of it.
_NEARLY_AS_SHARP = 0.7


def find_fits(evidence: Evidence, reach: int = SEARCH_US, rounds: int = 1) -> list[Fit]:
    """A few rival fits, the likeliest first, among offsets of up to `reach` µs either way."""
    peaks, as_given = search(evidence, reach, rounds)
    coarse = _ranked(evidence, [mean_shift(evidence, peak, COARSE, ALL) for peak in peaks])
    sharpest = max(coarse, key=lambda fit: fit.contrast)
    starts = coarse[:1] if coarse[0].contrast > SAME_CONTRAST * sharpest.contrast else [coarse[0], sharpest]
    fits = [mean_shift(evidence, start.correction, FINE, ALL) for start in starts]
    fits += _slid_back(evidence, fits[0])
    return _ranked(evidence, [*fits, mean_shift(evidence, as_given, COARSE[2:] + FINE[1:], _CLOCK_ONLY)])


def with_offset(evidence: Evidence, fit: Fit, offset: float) -> Fit:
    twist = fit.correction.twist
    free = _EXTRINSICS_ONLY if twist.any() else np.r_[BIAS, LAG]
    moved = mean_shift(evidence, Correction(twist, offset), FINE[1:], free, fit.held_back)
    return replace(moved, deviation=fit.deviation)


def _slid_back(evidence: Evidence, fit: Fit) -> list[Fit]:
    """A rival to a fit that shifts the camera far and turns it back, if a smaller one does nearly as well.

    For objects at one distance a shift and a turn look alike, so a slight bias slides a fit a long way.
    """
    turn, shift = fit.correction.twist.reshape(2, 3)
    inv_depth = np.median(np.concatenate([probe.view.edgels[:, INV_DEPTH] for probe in evidence.probes]))
    as_turn = np.cross([0, 0, inv_depth], shift)
    net, *parts = np.linalg.norm([turn + as_turn, turn, _CANCELLED * as_turn], axis=1)
    if np.linalg.norm(shift) < _FAR_SHIFT or net > max(parts):
        return []
    start = Correction(np.r_[turn + as_turn, 0, 0, 0], fit.correction.offset)
    nearer = mean_shift(evidence, start, COARSE + FINE, ALL, held_back=True)
    return [nearer] if nearer.contrast > _NEARLY_AS_SHARP * fit.contrast else []


def _ranked(evidence: Evidence, fits: list[Fit]) -> list[Fit]:
    best = max(1e-9, *(fit.contrast for fit in fits))

    def cost(fit: Fit) -> float:
        twist, offset = fit.correction.twist, fit.correction.offset
        extrinsics = _EXTRINSICS_PENALTY * twist.any() + np.square(twist / TWIST_PRIOR).sum() / 2
        # Under steady motion an offset looks just like a moved camera. The recordings' ends then decide.
        clock = CLOCK_WEIGHT * np.log1p(np.square(evidence.excess(offset) / OFFSET_PRIOR_US))
        return extrinsics + min(clock, _MAX_CLOCK_PENALTY) - _CONTRAST_WEIGHT * fit.contrast / best

    return sorted(fits, key=cost)
