"""The default method: each event's ray meets the labelled 3D scene, from the pose at that event's time."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from evseg.core.capture import Capture
from evseg.core.events import UNKNOWN, Events
from evseg.labelling.calibration.outlines import require_matching_masks
from evseg.labelling.calibration.probes import Prober
from evseg.labelling.calibration.rig import calibrate
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.bodies import find_bodies
from evseg.labelling.rays.casting import Hits, cast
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
        frames = self._frames = PinholeFrames(capture)
        require_matching_masks(capture.path, frames, pool)
        self.steps = centred_steps(frames.t, _STEP_US, reach=3 * frame_interval(frames.t) // 2)
        self._bodies, self.notes = find_bodies(capture, frames, pool, reached)
        self._scene = KeyframeMap(frames, self._bodies, [step.middle for step in self.steps], distance)
        self.calibrations = calibrate(capture, Prober(frames, self._scene, self._bodies, self.steps), pool)
        self._virtuals = [VirtualCamera(one.rig, frames.camera) for one in self.calibrations]
        self._offsets = [one.offset_us or 0 for one in self.calibrations]

    def mask_of(self, step: Step) -> int:
        return self._frames.nearest_annotated(step.middle)

    def label(self, step: Step, batches: list[Events]) -> list[Labelled]:
        by_body = [render_step(self._scene, body, step, self._virtuals) for body in self._bodies]
        return list(map(_label_camera, self._virtuals, self._offsets, batches, zip(*by_body, strict=True)))


def _label_camera(
    virtual: VirtualCamera, offset: int, events: Events, views: tuple[StepView, ...]
) -> Labelled:
    """There is one view for each body. The residual is the worst of theirs."""
    hits, residuals = [], []
    for step_view in views:
        path = refine(step_view.view, step_view.path.shifted(offset), virtual, events)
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
