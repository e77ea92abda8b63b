"""Faults that moving the camera hides well enough for a fit to pass, and that still spoil the labels."""

from dataclasses import replace
from functools import partial

import numpy as np

from evseg.labelling.calibration.fitting import find_fits
from evseg.labelling.calibration.mean_shift import ALL, COARSE, DRIFT, FINE, LENS, Fit, mean_shift
from evseg.labelling.calibration.probes import Evidence

_LENS_TOLERANCE = 0.08, 0.2
CLEARLY_SHARPER = 1.15  # A sound rig gains up to 5% from another lens, or 12% with one object in view.
_SHORTEST_JUMP_US = 15_000
_LONGEST_JUMP_US = 500_000  # Longer gaps may lie between the probes, where no events were sampled.


def has_wrong_lens(evidence: Evidence, fit: Fit) -> bool:
    """Whether a clearly different lens fits clearly better."""
    freed = partial(mean_shift, evidence, fit.correction, free=np.r_[ALL, LENS], held_back=fit.held_back)
    differs = np.linalg.norm(freed(COARSE).lens / _LENS_TOLERANCE) > 1
    return bool(differs and freed(COARSE + FINE).contrast > CLEARLY_SHARPER * fit.contrast)


def clock_drift(evidence: Evidence, fit: Fit) -> float:
    """By what share the event clock runs faster than the frames', as far as the events show."""
    return mean_shift(evidence, fit.correction, COARSE[2:], np.r_[ALL, DRIFT]).drift


def clock_jump(evidence: Evidence, fit: Fit) -> int:
    """The length of a gap in the events, if they fit better without it. Lost packets leave a gap too."""
    t = evidence.events.t
    gaps = np.diff(t, prepend=t[:1])
    gaps[gaps > _LONGEST_JUMP_US] = 0
    if (gap := int(gaps.max(initial=0))) < _SHORTEST_JUMP_US:
        return 0
    closed = replace(evidence, events=replace(evidence.events, t=t - gap * (t >= t[gaps.argmax()])))
    return gap if find_fits(closed)[0].contrast > CLEARLY_SHARPER * fit.contrast else 0
