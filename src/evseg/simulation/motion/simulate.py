"""`evseg simulate motion`: recordings whose events are labelled background or moving."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import MemoryTable
from evseg.formats.stored import RecordingWriter
from evseg.simulation.motion.render import render
from evseg.simulation.motion.scene import Scene
from evseg.simulation.scenes import Slot, require_sensor_size, split_scenes, write_scenes
from evseg.simulation.sensor import Exposure, Sensor, SensorSettings

CLASSES = ("background", "moving")
_STEP_US = 5_000
_MASK_US = 50_000
_DEMO_SEED = 12


def simulate_motion(
    out: str | Path,
    *,
    scenes: int = 40,
    seconds: float = 1.0,
    width: int = 346,
    height: int = 260,
    seed: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Writes `scenes` recordings into OUT/train, OUT/val and OUT/test."""
    size = (width, height)
    if not 0.05 <= seconds <= 60:
        raise InputError(f"A scene lasts 0.05 to 60 seconds, not {seconds}. For more data, raise --scenes.")
    require_sensor_size(width, height)
    write = partial(_write_scene, seconds=seconds, size=size)
    return write_scenes(
        out, write, split_scenes(scenes), seed=seed, workers=workers, overwrite=overwrite, progress=progress
    )


def demo_recording() -> Recording:
    """Two seconds of a scene that no model was trained on."""
    steps = _film(np.random.default_rng(_DEMO_SEED), 2.0, (346, 260), movers=3)
    events = Events.concatenate([events for events, _ in steps])
    return Recording(Path("simulated scene"), 346, 260, MemoryTable(events), "simulated", CLASSES)


def _write_scene(slot: Slot, seconds: float, size: tuple[int, int]) -> None:
    rng = slot.rng()
    movers = rng.choice(5, p=[0.06, 0.3, 0.3, 0.2, 0.14])
    with RecordingWriter(slot.path.with_suffix(".h5"), *size, classes=CLASSES) as writer:
        for events, exposure in _film(rng, seconds, size, movers):
            writer.add_events(events)
            if exposure.t and exposure.t % _MASK_US == 0:
                writer.add_mask(exposure.t, exposure.label)


def _film(
    rng: np.random.Generator, seconds: float, size: tuple[int, int], movers: int
) -> Iterator[tuple[Events, Exposure]]:
    times = np.arange(0, round(seconds * 1e6) + 1, _STEP_US)
    scene = Scene(rng, *size, times / 1e6, movers)
    sensor = Sensor(SensorSettings.random(rng), *size, rng)
    for exposure in render(scene.layers, *size, times, barrel=rng.uniform(0, 0.2)):
        yield replace(sensor.observe(exposure), depth=None), exposure
