"""The offset between an event camera's clock and the frames', from when its events meet the outlines."""

from dataclasses import dataclass, replace

import numpy as np

from evseg.core.events import Events
from evseg.labelling.casting import Sweep, cast
from evseg.labelling.eye import Eye
from evseg.labelling.refinement import thin
from evseg.labelling.view import View

WIDEST_OFFSET_US = 100_000
_COARSE_US = 4000
_SAMPLE = 600


@dataclass(frozen=True, eq=False)
class Probe:
    """A view, its sweep on the frame clock, and the events up to the widest offset away."""

    view: View
    sweep: Sweep
    events: Events


@dataclass(frozen=True)
class Peak:
    """The best offset, and how far either way others fit nearly as well, in µs."""

    offset: int
    width: int


def find_peak(eye: Eye, probes: list[Probe]) -> Peak | None:
    """How far the event clock is ahead, or None if no offset fits clearly better than the rest."""
    coarse = np.arange(-WIDEST_OFFSET_US, WIDEST_OFFSET_US + 1, _COARSE_US)
    scores = _on_outlines(eye, probes, coarse, 1.0, _SAMPLE)
    best, floor = int(scores.argmax()), np.quantile(scores, 0.2)
    if scores[best] < 1.05 * floor + 3 * np.sqrt(floor) + 5 or best in (0, len(coarse) - 1):
        return None
    # The slower the camera, the broader the peak.
    width = _COARSE_US // 2 * (1 + np.count_nonzero(scores > 0.75 * scores[best] + 0.25 * floor))
    fine = coarse[best] + np.linspace(-width, width, 11).astype(int)
    scores = _on_outlines(eye, probes, fine, 0.7, 5 * _SAMPLE)
    return Peak(round(np.average(fine, weights=np.maximum(scores - np.median(scores), 1e-9))), int(width))


def agree(peaks: list[Peak | None]) -> list[int | None]:
    """Event cameras are mostly synchronised, so they share one offset unless their peaks rule that out."""
    found = [peak for peak in peaks if peak]
    if not found:
        return [None] * len(peaks)
    shared = round(np.average([peak.offset for peak in found], weights=[peak.width**-2.0 for peak in found]))
    if all(abs(peak.offset - shared) < peak.width / 2 for peak in found):
        return [shared] * len(peaks)
    return [peak.offset if peak else None for peak in peaks]


def _on_outlines(eye: Eye, probes: list[Probe], offsets: np.ndarray, width: float, sample: int) -> np.ndarray:
    """At each offset, how many of `sample` events a probe lie within about `width` pixels of an outline."""
    scores = np.zeros(len(offsets))
    for probe in probes:
        for number, offset in enumerate(offsets.tolist()):
            sweep = replace(probe.sweep, start=probe.sweep.start + offset, end=probe.sweep.end + offset)
            events = thin(probe.events.between(sweep.start, sweep.end), sample)
            outside = cast(probe.view, sweep, eye.rays, events).outside / (width * eye.pixel)
            share = np.exp(-0.5 * outside**2).sum() / (len(events) + 30)
            scores[number] += share * min(len(probe.events) / 4, sample)
    return scores
