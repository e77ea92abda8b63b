"""Filming a world with an event sensor, with as many rendered images as its motion needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator

from evseg.core.events import Events
from evseg.simulation.motion.world import Picture, World, project
from evseg.simulation.sensor import Exposure, Sensor, SensorSettings, log_uniform

CLASSES = ("background", "moving")
MASK_EVERY_US = 50_000

_RESTING = 1.0  # A thing rests while its own motion is below this many pixels a second.
_SHOTS_AT_ONCE = 10
_FLICKER_PIXELS = 25  # Flicker needs as many images as this much motion does.
# Images for a shot in which something moves this many pixels: about one a pixel, and fewer for fast motion.
_STEPS_BY_PIXELS = ((0, 2, 8, 25, 80), (3, 3, 8, 12, 25))
_ON_PART = np.vstack([np.hstack([np.eye(3), -np.eye(3)]) * 0.7, np.ones(6)])
_BLUR_REACH = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Shot:
    """The labelled events from `start` to `end` (µs), and the truth at `end`."""

    start: int
    end: int
    events: Events
    picture: Picture
    instance: np.ndarray
    """[H, W]: the id of each thing that moves in this shot, and 0 elsewhere."""
    own_motion: np.ndarray
    """By id: the pixels that each thing has moved, beyond what the camera's motion explains."""
    camera_motion: float
    """The pixels that a typical still thing has moved."""

    @property
    def frame(self) -> np.ndarray:
        """A frame camera's grey picture, with automatic exposure and a gamma of 2.2."""
        exposed = self.picture.intensity / np.float32(4 * self.picture.intensity.mean())
        return (255 * np.minimum(exposed, 1) ** np.float32(1 / 2.2)).round().astype(np.uint8)


def random_sensor(rng: Generator) -> SensorSettings:
    """`SensorSettings.random`, but now and then slow and noisy, as in dim light, or insensitive."""
    settings = SensorSettings.random(rng)
    if rng.random() < 0.3:
        lag_us, noise_hz = log_uniform(rng, 1000, 12_000), log_uniform(rng, 0.1, 4)
        return replace(settings, lag_us=lag_us, noise_hz=noise_hz, spread=rng.uniform(0.15, 0.4))
    if rng.random() < 0.2:
        return replace(settings, threshold=log_uniform(rng, 0.5, 0.9), spread=rng.uniform(0.2, 0.4))
    return settings


def shot_edges(seconds: float) -> np.ndarray:
    """The times in µs that cut a scene into shots of `MASK_EVERY_US`, and perhaps a shorter last one."""
    end = round(seconds * 1e6)
    return np.append(np.arange(0, end, MASK_EVERY_US), end)


def exposure_times(edges: np.ndarray, pixels: np.ndarray) -> list[np.ndarray]:
    """For each shot, in which things move by `pixels`, the times of its images. The last is its end."""
    steps = np.interp(pixels, *_STEPS_BY_PIXELS).round().astype(int)
    spans = zip(pairwise(edges), np.minimum(steps, np.diff(edges)), strict=True)
    return [np.linspace(*span, count + 1).round().astype(int)[1:] for span, count in spans]


def film(world: World, edges: np.ndarray, settings: SensorSettings, rng: Generator) -> Iterator[Shot]:
    """A shot between each two neighbours in `edges`, which are increasing times in µs."""
    sensor = Sensor(settings, world.lens.width, world.lens.height, rng)
    for first in range(0, len(edges) - 1, _SHOTS_AT_ONCE):
        block = edges[first : first + _SHOTS_AT_ONCE + 1]
        own_motion, camera_motion, fastest = measure_motion(world, block / 1e6)
        times = exposure_times(block, np.maximum(fastest, _FLICKER_PIXELS * world.flicker.any()))
        if first == 0:
            times[0] = np.append(edges[0], times[0])
        transforms = iter(world.transforms_at(np.concatenate(times) / 1e6))
        for index, (start, end) in enumerate(pairwise(block.tolist())):
            moving = own_motion[index] > _RESTING * (end - start) / 1e6
            ids, parts = world.instances * moving[world.instances], []
            for t in times[index].tolist():
                picture = world.render(t / 1e6, next(transforms))
                instance = ids.take(picture.part)
                # Blur spreads a thing's edge over the next pixel, whose events it therefore causes. The
                # sensor gives an edge to the nearer surface, so a moving thing is given the smaller depth.
                cause = cv2.dilate(instance, _BLUR_REACH)
                parts.append(
                    sensor.observe(Exposure(t, picture.intensity, (cause == 0).view(np.uint8), cause))
                )
            events = Events.concatenate(parts)
            assert events.label is not None
            events = replace(events, label=np.minimum(events.label, 1), instance=events.label, depth=None)
            yield Shot(start, end, events, picture, instance, own_motion[index], camera_motion[index])


def measure_motion(world: World, t: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixels moved between each two times: by each thing on its own, by still things, and by the fastest."""
    lens, projections = world.lens, world.projections_at(t)
    probes = np.array(
        [[x * lens.width, y * lens.height, 1, 1 / world.distance] for x in (0.2, 0.8) for y in (0.2, 0.8)]
    )
    earlier = probes @ (projections[:-1] @ np.linalg.inv(projections[1:])).swapaxes(1, 2)
    camera_motion = np.linalg.norm(project(earlier) - probes[:, :2], axis=2).mean(axis=1)

    parts = np.flatnonzero(world.instances)
    points = world.poses_at(t)[:, parts] @ _ON_PART

    def seen(cameras: slice, things: slice) -> np.ndarray:
        return project((projections[cameras, None] @ points[things]).swapaxes(2, 3))

    before, after = slice(-1), slice(1, None)
    now = seen(after, after)
    own, total = (
        np.linalg.norm(now - seen(camera, before), axis=3).mean(axis=2) for camera in (after, before)
    )
    own_motion = np.zeros((len(t) - 1, world.instances.max() + 1))
    np.maximum.at(own_motion.T, world.instances[parts], own.T)
    in_view = (np.abs(now - lens.centre) < lens.centre + total[..., None, None]).all(axis=3).any(axis=2)
    return (
        own_motion,
        camera_motion,
        np.maximum(1.3 * camera_motion, (total * in_view).max(axis=1, initial=0)),
    )
