"""The default method: each event's ray meets the labelled 3D scene, from the pose at that event's time."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from evseg.core.capture import Capture
from evseg.core.events import UNKNOWN, Events
from evseg.labelling.casting import Hits, cast
from evseg.labelling.clock import WIDEST_OFFSET_US, Probe, estimate_offset
from evseg.labelling.depth import SAME_SURFACE
from evseg.labelling.eye import Eye, Sight
from evseg.labelling.frames import Frames
from evseg.labelling.odometry import estimate_poses
from evseg.labelling.poses import Motion
from evseg.labelling.refinement import refine, thin
from evseg.labelling.scene import Body, Scene
from evseg.labelling.steps import Labelled, Step, centred_steps, frame_interval

_STEP_US = 60_000
_PROBES = 5
P = dict(margin=0.5, refine=True)


class GeometricMethod:
    def __init__(
        self, capture: Capture, distance: float, pool: Executor, reached: Callable[[int], None]
    ) -> None:
        self.notes: list[str] = []
        frames = Frames(capture)
        if capture.trajectory is None:
            motion = Motion(frames.t, estimate_poses(frames, reached))
        else:
            motion = Motion(capture.trajectory.t, capture.trajectory.poses)
        self._frames, self._distance = frames, distance
        self._bodies = [Body(np.ones(256, bool), motion)]
        self._scene = Scene(frames, self._bodies, distance)
        self._eyes = [Eye(rig, frames.camera) for rig in capture.event_cameras]
        self.steps = centred_steps(frames.t, _STEP_US, int(1.5 * frame_interval(frames.t)))
        self.offsets = [
            estimate_offset(probes, eye.rays, eye.pixel)
            for eye, probes in zip(self._eyes, self._probes(), strict=True)
        ]

    def label(self, step: Step, batches: list[Events]) -> list[Labelled]:
        sights = [self._look(body, step) for body in self._bodies]
        return [
            self._label_camera(number, step, events, [sight[number] for sight in sights])
            for number, events in enumerate(batches)
        ]

    def _label_camera(self, number: int, step: Step, events: Events, sights: list[Sight]) -> Labelled:
        eye, hits, outside = self._eyes[number], [], []
        for body, sight in zip(self._bodies, sights, strict=True):
            sweep = eye.sweep(sight, body.motion, step.start, step.end, self.offsets[number] or 0)
            refined = refine(sight.view, sweep, eye.rays, events, eye.pixel)
            hits.append(
                cast(
                    sight.view,
                    refined.sweep if P["refine"] else sweep,
                    eye.rays,
                    events,
                    P["margin"] * eye.pixel,
                )
            )
            outside.append(refined.outside / eye.pixel)
        if "log" in P:
            P["log"].append((number, step, events, hits[0], sights[0]))
        label, depth = _nearest(hits)
        return Labelled(replace(events, label=label, instance=None, depth=depth))

    def _look(self, body: Body, step: Step) -> list[Sight]:
        middle = (step.start + step.end) // 2
        viewpoints = [eye.pose(body.motion, middle) for eye in self._eyes]
        layers = self._scene.layers(body, middle, viewpoints, [eye.grid for eye in self._eyes])
        return [eye.look(layers, body.motion, step.start, step.end, self._distance) for eye in self._eyes]

    def _probes(self) -> list[list[Probe]]:
        """For each camera, a few steps that tell much about the clock."""
        probes: list[list[Probe]] = [[] for _ in self._eyes]
        inner = self.steps[2:-2] or self.steps
        for part in np.array_split(np.arange(len(inner)), min(_PROBES, len(inner))):
            step = inner[part[len(part) // 2]]
            for body in self._bodies:
                for eye, sight, found in zip(self._eyes, self._look(body, step), probes, strict=True):
                    events = eye.rig.recording.read(
                        step.start - WIDEST_OFFSET_US, step.end + WIDEST_OFFSET_US
                    )
                    sweep = eye.sweep(sight, body.motion, step.start, step.end, 0)
                    found.append(Probe(sight.view, sweep, thin(events, 40_000)))
        return probes


def _nearest(hits: list[Hits]) -> tuple[np.ndarray, np.ndarray]:
    """The label and depth of the nearest body. An object beats the background that it rests on."""
    label, depth = hits[0].label, hits[0].depth
    for hit in hits[1:]:
        behind = np.where(label == 0, 1 + 2 * SAME_SURFACE, 1) * depth
        wins = (hit.label != UNKNOWN) & ((label == UNKNOWN) | (hit.depth < behind))
        label, depth = np.where(wins, hit.label, label), np.where(wins, hit.depth, depth)
    return label, depth
