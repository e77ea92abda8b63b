"""Probes: a few steps of the capture, rendered once, against which any correction of the rig is scored."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product

import cv2
import numpy as np

from evseg.core.capture import EventCamera
from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.poses import invert, rigid
from evseg.core.recording import Recording
from evseg.labelling.calibration.gradients import BrightnessEdges, Gradients
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.bodies import Body
from evseg.labelling.rays.casting import CameraPath
from evseg.labelling.rays.refinement import edgel_jacobians, subsample
from evseg.labelling.rays.rendering import BAND, WIDEST_BAND, Rendering, with_edgels
from evseg.labelling.rays.virtual_camera import StepView, VirtualCamera, render_step
from evseg.labelling.steps import Step
from evseg.labelling.surfaces.keyframes import KeyframeMap

MAX_OFFSET_US = 3_000_000
MIN_EDGELS = 20
_PROBES = 8
_LEAST_MOTION = 1e-3  # Contours that move by fewer radians in a probe may make no events.
_WEAK_EDGE = 0.2  # Edges that change pixels by less than this share of a strong one's make few events.
_MAX_FOCAL = 800  # Finer views would make the band around their contours too narrow to fit from.
_MAX_RATE = 0.1  # At most this many events are kept for each microsecond.
_HOT = 10  # A hot pixel fires this many times as often as the busiest of the others.
_FINEST_ANGLE = 1 / 380  # Masks are seldom finer than this many radians, however fine the sensor.
_STEADY_PROBES, _STEADY_SHARE = 4, 0.8
_CREEP = 0.5, 8.0  # A creeping camera moves contours by this many pixels in all probes together.
_NOISE_SIGMAS = 2.5


@dataclass(frozen=True, eq=False)
class Correction:
    """`twist` [6] moves the event camera in its own frame, and its clock is `offset` µs ahead."""

    twist: np.ndarray
    offset: float


@dataclass(frozen=True, eq=False)
class Probe:
    """One body in one step.

    `jacobians` [edgels, 6] say how many pixels of the view an event moves outwards under a twist, and
    `velocities` [poses - 1, 6] are the camera's twists for each microsecond along the `path`.
    """

    view: Rendering
    path: CameraPath
    jacobians: np.ndarray
    velocities: np.ndarray
    brightness: BrightnessEdges
    is_static: bool

    @classmethod
    def of(cls, step_view: StepView, brightness: BrightnessEdges, is_static: bool) -> "Probe":
        view, path = with_edgels(step_view.view, step_view.view.edgels, WIDEST_BAND), step_view.path
        change = invert(path.poses[:-1]) @ path.poses[1:]
        twists = np.column_stack([change[:, [2, 0, 1], [1, 2, 0]], change[:, :3, 3]])
        velocities = twists.round(12) * len(twists) / (path.end - path.start)
        return cls(view, path, edgel_jacobians(view, np.zeros(3)), velocities, brightness, is_static)

    @cached_property
    def speeds(self) -> np.ndarray:
        """Each edgel's speed along its normal, in pixels a microsecond. Only that motion makes events."""
        return np.abs(self.jacobians @ self.velocities[::4].T).mean(axis=1)

    @cached_property
    def by_polarity(self) -> list[tuple[Rendering, np.ndarray, np.ndarray]]:
        """For OFF and for ON events: a view of the edges that make them, their jacobians and weights."""
        edges, found = self.brightness, []
        least = _WEAK_EDGE * np.quantile(np.abs(np.append(edges.change, 0)), 0.9)
        for chosen in (edges.change < -least, edges.change > least):
            view = with_edgels(self.view, edges.edgels[chosen], BAND)
            found.append((view, edgel_jacobians(view, np.zeros(3)), edges.weight[chosen]))
        return found

    @property
    def motion(self) -> float:
        """How many pixels the contours typically move from start to end. Jitter cancels out."""
        return np.abs(self.jacobians @ self.velocities.mean(axis=0)).mean() * (
            self.path.end - self.path.start
        )

    @property
    def moves(self) -> bool:
        return self.motion > _LEAST_MOTION * self.view.camera.fx

    def corrected(self, correction: Correction) -> CameraPath:
        path = self.path.shifted(round(correction.offset))
        return replace(path, poses=path.poses @ rigid(correction.twist))


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that one camera is calibrated from.

    `events` are a sample around the probes. Offsets within `overlap` put the most events beside frames,
    which last for `duration` µs.
    """

    virtual: VirtualCamera
    probes: list[Probe]
    events: Events
    overlap: tuple[int, int]
    duration: int

    @property
    def pixel(self) -> float:
        """The unit of misalignment, in pixels of the views: one of the sensor's, unless that is too fine."""
        return max(self.virtual.pixel, _FINEST_ANGLE * self.virtual.focal)

    @property
    def motion(self) -> float:
        """How far contours move in all probes together, in units of `pixel`."""
        return sum(probe.motion for probe in self.probes) / self.pixel

    @property
    def creeps(self) -> bool:
        """Whether the camera keeps moving slowly one way, as the jitter in a resting one's poses does not."""
        probes = [probe for probe in self.probes if probe.is_static]
        motion = sum(probe.motion for probe in probes) / self.pixel
        if len(probes) < _STEADY_PROBES or not _CREEP[0] < motion < _CREEP[1]:
            return False
        flow = np.array([probes[0].jacobians @ probe.velocities.mean(axis=0) for probe in probes])
        return np.abs(flow.mean(axis=0)).mean() > _STEADY_SHARE * np.abs(flow).mean()

    def spans(self, path: CameraPath) -> bool:
        return len(self.events) > 0 and self.events.t[0] < path.start and path.end < self.events.t[-1]

    def with_polarity_inverted(self) -> "Evidence":
        return replace(self, events=replace(self.events, p=1 - self.events.p))

    def excess(self, offset: float) -> float:
        """By how many µs this offset misses the most overlap of events and frames."""
        return offset - np.clip(offset, *self.overlap)


class Prober:
    """Gathers evidence from the steps with the most motion, for any calibration of a camera."""

    def __init__(
        self, frames: PinholeFrames, scene: KeyframeMap, bodies: list[Body], steps: list[Step]
    ) -> None:
        self._frames, self._scene, self._bodies = frames, scene, bodies
        self._steps = _fastest_steps(steps, bodies)
        self._gradients = cache(partial(Gradients.of, frames))
        self._samples: dict[Recording, tuple[Events, tuple[int, int]]] = {}

    @property
    def has_objects(self) -> bool:
        masks = (self._frames.mask(self._frames.nearest_annotated(step.middle)) for step in self._steps)
        return any((mask % UNKNOWN).any() for mask in masks)

    def gather(self, rigs: Sequence[EventCamera], pool: Executor) -> list[Evidence]:
        colour = replace(self._frames.camera, fx=min(self._frames.camera.fx, _MAX_FOCAL))
        virtuals = [VirtualCamera(rig, colour) for rig in rigs]

        def probe(step: Step, body: Body) -> list[Probe | None]:
            at_frame, at_middle = body.motion.at(np.array([self._frames.t[step.frame], step.middle]))
            to_middle, gradients = invert(at_middle) @ at_frame, self._gradients(step.frame)
            return [
                Probe.of(one, gradients.seen_in(one, rig.from_colour @ to_middle), body is self._bodies[0])
                if len(one.view.edgels) >= MIN_EDGELS
                else None
                for rig, one in zip(rigs, render_step(self._scene, body, step, virtuals), strict=True)
            ]

        unread = [rig.recording for rig in rigs if rig.recording not in self._samples]
        sample = partial(_sample_events, steps=self._steps, t=self._frames.t)
        samples = pool.map(sample, unread)
        rows = list(pool.map(lambda pair: probe(*pair), product(self._steps, self._bodies)))
        self._samples.update(zip(unread, samples, strict=True))
        duration = int(np.ptp(self._frames.t))
        evidence = [
            Evidence(virtual, list(filter(None, probes)), *self._samples[virtual.rig.recording], duration)
            for virtual, probes in zip(virtuals, zip(*rows, strict=True), strict=True)
        ]
        return [
            replace(one, events=sample(one.virtual.rig.recording, denoise=True)[0]) if one.creeps else one
            for one in evidence
        ]


def histogram(pixels: np.ndarray, size: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """An image of `size` (width, height) that counts the `pixels` [N, 2] inside it."""
    (x, y), (width, height) = np.rint(pixels).T, size.astype(int)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    flat = (y * width + x)[inside].astype(np.intp)
    counts = np.bincount(flat, None if weights is None else weights[inside], width * height)
    return counts.reshape(height, width).astype(np.float32)


def band_pass(image: np.ndarray, surround: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), 0.8) - cv2.GaussianBlur(image, (0, 0), surround)


def _fastest_steps(steps: list[Step], bodies: list[Body]) -> list[Step]:
    """The step with the most motion in each of a few parts of the capture."""
    inner = steps[1:-1] or steps
    ends = np.array([(step.start, step.end) for step in inner])
    change = np.sum([np.abs(np.diff(body.motion.at(ends), axis=1)) for body in bodies], axis=(0, 2, 3, 4))
    parts = np.array_split(np.arange(len(inner)), min(_PROBES, len(inner)))
    return [inner[part[change[part].argmax()]] for part in parts]


def _sample_events(
    recording: Recording, steps: Sequence[Step], t: np.ndarray, denoise: bool = False
) -> tuple[Events, tuple[int, int]]:
    """The `events` and `overlap` of `Evidence`, in one pass. `t` are the frames' times."""
    middles, parts, ends = np.array([step.middle for step in steps]), [], []
    for chunk in recording.events.chunks(int(t[0]) - MAX_OFFSET_US, int(t[-1]) + MAX_OFFSET_US):
        ends += [int(chunk.t[0]), int(chunk.t[-1])]
        chunk = _above_noise(chunk, recording) if denoise else chunk
        chunk = subsample(chunk, int(_MAX_RATE * max(ends[-1] - ends[-2], 100_000)))
        near = np.diff(np.searchsorted(middles, [chunk.t - MAX_OFFSET_US, chunk.t + MAX_OFFSET_US]), axis=0)
        parts.append(Events(chunk.x, chunk.y, chunk.t, chunk.p)[np.flatnonzero(near)])
    low, high = sorted((ends[0] - int(t[0]), ends[-1] - int(t[-1]))) if ends else (0, 0)
    events = Events.concatenate(parts)
    pixels = events.y.astype(np.intp) * recording.width + events.x
    counts = np.bincount(pixels)
    usual = np.quantile(counts[counts > 0], 0.98) if len(events) else 0
    return events[np.flatnonzero(counts[pixels] <= _HOT * usual)], (low, high)


def _above_noise(events: Events, recording: Recording) -> Events:
    """Those in places that are clearly busier than most. Slow edges give far fewer events than noise does."""
    counts = histogram(np.column_stack([events.x, events.y]), np.array([recording.width, recording.height]))
    around = cv2.boxFilter(counts, -1, (3, 3), normalize=False)
    usual = np.median(around)
    return events[np.flatnonzero(around[events.y, events.x] > usual + _NOISE_SIGMAS * np.sqrt(usual))]
