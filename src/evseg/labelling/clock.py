"""The offset between an event camera's clock and the frames', from when its events meet the outlines."""

from dataclasses import dataclass, replace

import numpy as np

from evseg.core.events import Events
from evseg.labelling.casting import Sweep, cast
from evseg.labelling.refinement import thin
from evseg.labelling.view import View

WIDEST_OFFSET_US = 60_000
_SAMPLE = 1500


@dataclass(frozen=True, eq=False)
class Probe:
    """A view, its sweep on the frame clock, and the events up to the widest offset away."""

    view: View
    sweep: Sweep
    events: Events

    def shifted(self, offset: int) -> tuple[Sweep, Events]:
        sweep = replace(self.sweep, start=self.sweep.start + offset, end=self.sweep.end + offset)
        return sweep, self.events.between(sweep.start, sweep.end)


def estimate_offset(probes: list[Probe], rays: np.ndarray, pixel: float) -> int | None:
    """How many µs the event clock is ahead, or None if no offset fits clearly better than others."""
    coarse = np.arange(-WIDEST_OFFSET_US, WIDEST_OFFSET_US + 1, 2500)
    scores = np.array([_on_outlines(probes, rays, offset, pixel, _SAMPLE) for offset in coarse])
    best = int(scores.argmax())
    if scores[best] < 1.08 * scores.min() + 3 * np.sqrt(scores.min()) + 5 or best in (0, len(coarse) - 1):
        return None
    # The slower the camera, the broader the peak.
    width = max(2500, 1250 * np.count_nonzero(scores > 0.75 * scores[best] + 0.25 * scores.min()))
    fine = np.linspace(-width, width, 9)
    scores = np.array(
        [_on_outlines(probes, rays, coarse[best] + int(d), 0.7 * pixel, 4 * _SAMPLE) for d in fine]
    )
    weights = np.maximum(scores - np.median(scores), 1e-9)
    return int(coarse[best] + np.average(fine, weights=weights))


def _on_outlines(probes: list[Probe], rays: np.ndarray, offset: int, width: float, sample: int) -> float:
    """How many of `sample` events from each probe lie within about `width` of an outline."""
    total = 0.0
    for probe in probes:
        sweep, events = probe.shifted(int(offset))
        events = thin(events, sample)
        closeness = np.exp(-0.5 * (cast(probe.view, sweep, rays, events, 0.0).outside / width) ** 2)
        total += closeness.sum() / max(len(events), 50) * min(len(probe.events) / 4, sample)
    return total
