"""The default method: each event's ray meets the labelled 3D scene, from the pose at that event's time."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from evseg.core.capture import Capture
from evseg.core.errors import InputError, InputWarning
from evseg.core.events import UNKNOWN, Events
from evseg.labelling.checks import likely_mistakes
from evseg.labelling.frames import Frames
from evseg.labelling.motion.bodies import find_bodies
from evseg.labelling.rays.casting import Hits, cast
from evseg.labelling.rays.clock import WIDEST_OFFSET_US, agree, fastest_steps, find_peaks
from evseg.labelling.rays.edge_events import assign_edge_events
from evseg.labelling.rays.refinement import refine
from evseg.labelling.rays.virtual_camera import StepView, VirtualCamera, render_step
from evseg.labelling.steps import Labelled, Step, centred_steps, frame_interval
from evseg.labelling.surfaces.depth import CONTACT
from evseg.labelling.surfaces.keyframes import KeyframeMap

_STEP_US = 90_000


class GeometricMethod:
    def __init__(
        self, capture: Capture, distance: float, pool: Executor, reached: Callable[[int], None]
    ) -> None:
        """`distance` is the scene's typical depth. `reached` hears of each frame whose pose is estimated."""
        frames = self._frames = Frames(capture)
        self.steps = centred_steps(frames.t, _STEP_US, reach=3 * frame_interval(frames.t) // 2)
        self._bodies, self.notes = find_bodies(capture, frames, pool, reached)
        self._scene = KeyframeMap(frames, self._bodies, [step.middle for step in self.steps], distance)
        self._virtuals = list(pool.map(lambda rig: VirtualCamera(rig, frames.camera), capture.event_cameras))
        self.offsets = self._estimate_offsets(capture, pool)

    def mask_of(self, step: Step) -> int:
        return self._frames.nearest_annotated(step.middle)

    def label(self, step: Step, batches: list[Events]) -> list[Labelled]:
        by_body = [render_step(self._scene, body, step, self._virtuals) for body in self._bodies]
        return list(map(_label_camera, self._virtuals, self.offsets, batches, zip(*by_body, strict=True)))

    def _estimate_offsets(self, capture: Capture, pool: Executor) -> list[int | None]:
        steps = fastest_steps(self.steps, self._bodies)
        peaks = find_peaks(self._scene, self._bodies, steps, self._virtuals, pool)
        if not peaks[0].exceeds(2.5):  # A weak fit may be a faint scene, or a mistake that can be named.
            mistakes = likely_mistakes(capture.event_cameras[0])
            virtuals = [VirtualCamera(rig, self._frames.camera) for rig in mistakes.values()]
            undone = zip(mistakes, find_peaks(self._scene, self._bodies, steps, virtuals, pool), strict=True)
            advice, peak = max(undone, key=lambda pair: pair[1].height)
            if peak.exceeds(1.8) and peak.height > 1.5 * peaks[0].height:
                raise InputError(f"{capture.path}: the events fit the masks far better {advice}")
        # One pose tells no motion, and then a peak says nothing about the clock.
        offsets: list[int | None] = agree(peaks) if len(self._bodies[0].motion.t) > 1 else [None] * len(peaks)
        if None in offsets:
            warnings.warn(
                f"{capture.path}: the events did not show their clock's offset, so it was taken as 0. "
                "If the rig moved, check the calibration and the depth's unit, and that the clocks are "
                f"within {WIDEST_OFFSET_US // 1000} ms.",
                InputWarning,
                stacklevel=2,
            )
        return offsets


def _label_camera(
    virtual: VirtualCamera, offset: int | None, events: Events, views: tuple[StepView, ...]
) -> Labelled:
    """There is one view for each body. The residual is the worst of theirs."""
    hits, residuals = [], []
    for step_view in views:
        path = refine(step_view.view, step_view.path.shifted(offset or 0), virtual, events)
        hits.append(cast(step_view.view, path, virtual.rays, events))
        residuals.append(assign_edge_events(step_view.view, hits[-1], virtual.pixel))
    label, depth = _nearest(hits)
    # Whole millimetres are as fine as the depth images, and compress far better.
    depth = np.rint(depth * 1000) / 1000
    return Labelled(replace(events, label=label, depth=depth), np.fmax.reduce(residuals))


def _nearest(hits: list[Hits]) -> tuple[np.ndarray, np.ndarray]:
    """The label and depth of the nearest body that each event met."""
    label, depth = hits[0].label, hits[0].depth
    for hit in hits[1:]:
        in_front = hit.depth < np.where(label, 1, CONTACT) * depth
        wins = (hit.label != UNKNOWN) & ((label == UNKNOWN) | in_front)
        label, depth = np.where(wins, hit.label, label), np.where(wins, hit.depth, depth)
    return label, depth
