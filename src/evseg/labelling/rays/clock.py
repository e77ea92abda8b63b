"""The offset between an event camera's clock and the frames', from when its events meet the contours."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from evseg.core.events import Events
from evseg.labelling.motion.bodies import Body
from evseg.labelling.rays.casting import cast
from evseg.labelling.rays.refinement import subsample
from evseg.labelling.rays.virtual_camera import StepView, VirtualCamera, render_step
from evseg.labelling.steps import Step
from evseg.labelling.surfaces.keyframes import KeyframeMap

WIDEST_OFFSET_US = 100_000
_COARSE_US = 4000
_STEPS, _STEP_EVENTS, _SAMPLE = 4, 40_000, 700

Probe = tuple[StepView, Events]
"""The view of one step, with the events up to the widest offset away."""


@dataclass(frozen=True)
class Peak:
    """The best offset and how far either way others fit nearly as well, in µs.

    `height` counts the sampled events on contours there, and `floor` those at a wrong offset.
    """

    offset: int
    width: int
    height: float
    floor: float

    def exceeds(self, contrast: float) -> bool:
        """Whether it is this many times the floor, by more than chance, and inside the range searched."""
        significant = self.height > contrast * self.floor + 2 * np.sqrt(self.floor) + 5
        return bool(significant) and abs(self.offset) < WIDEST_OFFSET_US - _COARSE_US


def fastest_steps(steps: list[Step], bodies: list[Body]) -> list[Step]:
    """The step with the most motion in each of a few parts of the capture."""
    inner = steps[1:-1] or steps
    ends = np.array([(step.start, step.end) for step in inner])
    change = np.sum([np.abs(np.diff(body.motion.at(ends), axis=1)) for body in bodies], axis=(0, 2, 3, 4))
    parts = np.array_split(np.arange(len(inner)), min(_STEPS, len(inner)))
    return [inner[part[change[part].argmax()]] for part in parts]


def find_peaks(
    scene: KeyframeMap, bodies: list[Body], steps: list[Step], virtuals: list[VirtualCamera], pool: Executor
) -> list[Peak]:
    """For each camera, how far its clock is ahead."""

    def probe(step: Step) -> list[list[Probe]]:
        span = step.start - WIDEST_OFFSET_US, step.end + WIDEST_OFFSET_US
        events = [subsample(virtual.rig.recording.read(*span), _STEP_EVENTS) for virtual in virtuals]
        return [list(zip(render_step(scene, body, step, virtuals), events, strict=True)) for body in bodies]

    by_camera = zip(*(probes for bodies in pool.map(probe, steps) for probes in bodies), strict=True)
    return list(pool.map(_find_peak, virtuals, by_camera))


def agree(peaks: list[Peak]) -> list[int | None]:
    """Event cameras are mostly synchronised, so they share one offset unless their peaks rule that out."""
    clear = [peak for peak in peaks if peak.exceeds(1.2)]
    if clear:
        shared = round(
            np.average([peak.offset for peak in clear], weights=[peak.width**-2.0 for peak in clear])
        )
        if all(abs(peak.offset - shared) < peak.width / 2 for peak in clear):
            return [shared] * len(peaks)
    return [peak.offset if peak in clear else None for peak in peaks]


def _find_peak(virtual: VirtualCamera, probes: tuple[Probe, ...]) -> Peak:
    coarse = np.arange(-WIDEST_OFFSET_US, WIDEST_OFFSET_US + 1, _COARSE_US)
    scores = _on_contours(virtual, probes, coarse, 1.0, _SAMPLE)
    best = (scores * (1 - 0.1 * (coarse / WIDEST_OFFSET_US) ** 2)).argmax()  # small offsets are likelier
    height, floor = float(scores[best]), float(np.quantile(scores, 0.2))
    # The slower the camera, the broader the peak.
    width = _COARSE_US // 2 * (1 + int(np.count_nonzero(scores > 0.75 * height + 0.25 * floor)))
    fine = coarse[best] + np.linspace(-width, width, 11).astype(int)
    scores = _on_contours(virtual, probes, fine, 0.7, 5 * _SAMPLE)
    offset = np.average(fine, weights=np.maximum(scores - np.median(scores), 1e-9))
    return Peak(round(offset), width, height, floor)


def _on_contours(
    virtual: VirtualCamera, probes: tuple[Probe, ...], offsets: np.ndarray, width: float, sample: int
) -> np.ndarray:
    """At each offset, how many events lie within about `width` pixels of a contour, of `sample` a probe."""
    scores = np.zeros(len(offsets))
    for step_view, around in probes:
        for number, offset in enumerate(offsets.tolist()):
            path = step_view.path.shifted(offset)
            events = subsample(around.between(path.start, path.end), sample)
            outside = cast(step_view.view, path, virtual.rays, events).distance / (width * virtual.pixel)
            scores[number] += (
                np.exp(-0.5 * outside**2).sum() / (len(events) + 30) * min(len(around) / 3, sample)
            )
    return scores
