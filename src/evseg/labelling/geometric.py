"""The default method: each event's ray meets the labelled 3D scene, from the pose at that event's time."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from evseg.core.capture import Capture
from evseg.core.errors import InputWarning
from evseg.core.events import UNKNOWN, Events
from evseg.labelling.bodies import Body, find_bodies
from evseg.labelling.casting import Hits, cast
from evseg.labelling.clock import WIDEST_OFFSET_US, Probe, agree, find_peak
from evseg.labelling.depth import RESTING
from evseg.labelling.eye import Eye, Sight
from evseg.labelling.frames import Frames
from evseg.labelling.margins import claim_edges
from evseg.labelling.refinement import refine, thin
from evseg.labelling.scene import Scene
from evseg.labelling.steps import Labelled, Step, centred_steps, frame_interval

_STEP_US = 90_000
_PROBES, _PROBE_EVENTS = 5, 30_000


class GeometricMethod:
    def __init__(
        self, capture: Capture, distance: float, pool: Executor, reached: Callable[[int], None]
    ) -> None:
        """`distance` is the scene's typical depth. `reached` hears of each frame whose pose is estimated."""
        frames = Frames(capture)
        self._distance = distance
        self._bodies, self.notes = find_bodies(capture, frames, pool, reached)
        self._eyes = list(pool.map(lambda rig: Eye(rig, frames.camera), capture.event_cameras))
        self.steps = centred_steps(frames.t, _STEP_US, reach=3 * frame_interval(frames.t) // 2)
        self._scene = Scene(frames, self._bodies, [step.middle for step in self.steps], distance)
        self.offsets = self._estimate_offsets(pool)
        if None in self.offsets:
            warnings.warn(
                f"{capture.path}: the events did not show their clock's offset from the frames', so it was taken "
                f"as 0. If the rig moved, check the calibration, and that the clocks are within "
                f"{WIDEST_OFFSET_US // 1000} ms.",
                InputWarning,
                stacklevel=2,
            )

    def label(self, step: Step, batches: list[Events]) -> list[Labelled]:
        hits: list[list[Hits]] = [[] for _ in batches]
        residuals: list[list[float]] = [[] for _ in batches]
        for body in self._bodies:
            for number, sight in enumerate(self._look(body, step)):
                eye, events = self._eyes[number], batches[number]
                sweep = eye.sweep(sight, body.motion, step.start, step.end, self.offsets[number] or 0)
                sweep = refine(sight.view, sweep, eye, events)
                hits[number].append(cast(sight.view, sweep, eye.rays, events))
                residuals[number].append(claim_edges(sight.view, hits[number][-1], eye.pixel))
        return [
            Labelled(_nearest(events, found), np.fmax.reduce(residual))
            for events, found, residual in zip(batches, hits, residuals, strict=True)
        ]

    def _look(self, body: Body, step: Step) -> list[Sight]:
        viewpoints = [eye.pose(body.motion, step.middle) for eye in self._eyes]
        layers = self._scene.layers(body, step.middle, viewpoints, [eye.grid for eye in self._eyes])
        return [eye.look(layers, body.motion, step.start, step.end, self._distance) for eye in self._eyes]

    def _estimate_offsets(self, pool: Executor) -> list[int | None]:
        """From the step with the most motion in each of a few parts of the capture."""
        inner = self.steps[2:-2] or self.steps
        ends = np.array([(step.start, step.end) for step in inner])
        change = sum(
            np.abs(np.diff(body.motion.at(ends), axis=1)).sum(axis=(1, 2, 3)) for body in self._bodies
        )
        parts = np.array_split(np.arange(len(inner)), min(_PROBES, len(inner)))
        probes = list(pool.map(self._probes, [inner[part[change[part].argmax()]] for part in parts]))
        by_camera = [
            [probe for step in probes for probe in step[number]] for number in range(len(self._eyes))
        ]
        return agree(list(pool.map(find_peak, self._eyes, by_camera)))

    def _probes(self, step: Step) -> list[list[Probe]]:
        """One for each camera and body."""
        sights = [self._look(body, step) for body in self._bodies]
        probes = []
        for number, eye in enumerate(self._eyes):
            events = eye.rig.recording.read(step.start - WIDEST_OFFSET_US, step.end + WIDEST_OFFSET_US)
            events = thin(events, _PROBE_EVENTS)
            probes.append([
                Probe(sight[number].view, eye.sweep(sight[number], body.motion, step.start, step.end, 0), events)
                for body, sight in zip(self._bodies, sights, strict=True)
            ])  # fmt: skip
        return probes


def _nearest(events: Events, hits: list[Hits]) -> Events:
    """The events with the label and depth of the nearest body."""
    label, depth = hits[0].label, hits[0].depth
    for hit in hits[1:]:
        wins = (hit.label != UNKNOWN) & (
            (label == UNKNOWN) | (hit.depth < np.where(label, 1, RESTING) * depth)
        )
        label, depth = np.where(wins, hit.label, label), np.where(wins, hit.depth, depth)
    # Whole millimetres are finer than any depth camera, and compress to half the size.
    return replace(events, label=label, depth=np.rint(depth * 1000) / 1000)
