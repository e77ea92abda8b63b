"""Playing a scene to an event camera."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import ceil
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from evseg.core.events import Events
from evseg.formats.stored import RecordingWriter
from evseg.simulation.sensor import Exposure, Sensor
from evseg.simulation.tabletop.render import render
from evseg.simulation.tabletop.scene import TabletopScene
from evseg.simulation.tabletop.setups import Setup

MASK_US = 25_000


def play(
    setup: Setup, scene: TabletopScene, duration_us: int, rng: Generator
) -> Iterator[tuple[Exposure, Events]]:
    """Each exposure with the events that led up to it. One falls on every multiple of MASK_US."""
    camera = setup.camera
    sensor = Sensor(setup.sensor, camera.width, camera.height, rng)
    per_mask = max(3, ceil(MASK_US / 1e6 * setup.trajectory.pixel_speed(camera) / setup.step))
    fired = 0
    for index in range(ceil(duration_us * per_mask / MASK_US) + 1):
        t = min(index * MASK_US // per_mask, duration_us)
        exposure = _through_lens(render(scene, camera, setup.pose(t), t), setup)
        events = sensor.observe(exposure)
        fired += len(events)
        if fired > (allowed := setup.max_rate * max(t, 1) / 1e6):
            events = events[np.flatnonzero(rng.random(len(events)) < allowed / fired)]
        yield exposure, events


def at_rate(setup: Setup, rate: float, rng: Generator) -> Setup:
    """A set-up that gives about `rate` events a second.

    The threshold falls and the table's contrast rises until there are enough. Any excess is dropped.
    """
    for attempt in range(10):
        sensor = replace(setup.sensor, threshold=0.4 * 0.83**attempt)
        trial = replace(setup, sensor=sensor, table_contrast=0.025 * 1.4**attempt)
        # The first exposures are skipped, as pixels have yet to settle.
        played = list(islice(play(trial, trial.scene(), 10**6, rng), 8, 20))
        if sum(len(events) for _, events in played[1:]) >= rate * (played[-1][0].t - played[0][0].t) / 1e6:
            break
    return replace(trial, max_rate=rate)


def write_recording(path: Path, setup: Setup, duration_us: int, rng: Generator, frames: bool) -> None:
    camera, scene, pending = setup.camera, setup.scene(), []
    with RecordingWriter(
        path, camera.width, camera.height, setup.classes, setup.conditions, camera
    ) as writer:
        for exposure, events in play(setup, scene, duration_us, rng):
            pending.append(events)
            if exposure.t and exposure.t % MASK_US == 0:
                writer.add_events(Events.concatenate(pending))
                writer.add_mask(exposure.t, exposure.label, exposure.instance)
                pending = []
                if frames:
                    writer.add_frame(exposure.t, photograph(setup, scene, exposure.t, rng))
        if pending:
            writer.add_events(Events.concatenate(pending))


def photograph(setup: Setup, scene: TabletopScene, t: int, rng: Generator) -> np.ndarray:
    """A uint8 RGB frame around `t`. In low light the shutter stays open longer and there is more noise."""
    shutter_us = 8000 / np.sqrt(setup.brightness)
    steps = min(8, ceil(shutter_us / 1e6 * setup.trajectory.pixel_speed(setup.camera) / 1.5))
    times = (t + shutter_us * ((np.arange(steps) + 0.5) / steps - 0.5)).astype(int)
    light = sum(render(scene, setup.camera, setup.pose(time), time, colour=True).intensity for time in times)
    image = 255 * cv2.pow(light * (setup.brightness**0.5 / steps), 0.6)
    image += rng.standard_normal(image.shape, np.float32) * (1.2 / setup.brightness**0.5)
    return np.clip(image, 0, 255).astype(np.uint8)


def _through_lens(exposure: Exposure, setup: Setup) -> Exposure:
    intensity = exposure.intensity * np.float32(setup.brightness)
    if not setup.blur:
        return replace(exposure, intensity=intensity)
    # A soft edge also lights the pixels beside it, whose events then belong to the object.
    assert exposure.instance is not None
    label, instance = (
        np.where(exposure.label, ids, cv2.dilate(ids, np.ones((3, 3), np.uint8)))
        for ids in (exposure.label, exposure.instance)
    )
    return Exposure(
        exposure.t, cv2.GaussianBlur(intensity, (3, 3), setup.blur), exposure.depth, label, instance
    )
