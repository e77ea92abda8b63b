"""`evseg simulate motion`: recordings whose events are labelled background or moving."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import MemoryTable
from evseg.formats.stored import RecordingWriter
from evseg.simulation.motion.film import CLASSES, MASK_EVERY_US, film, random_sensor, shot_edges
from evseg.simulation.motion.scene import random_world
from evseg.simulation.scenes import Slot, require_sensor_size, split_scenes, write_scenes
from evseg.simulation.sensor import SensorSettings

_DEMO_SEED = 3


def simulate_motion(
    out: str | Path,
    *,
    scenes: int = 40,
    seconds: float = 1.0,
    width: int = 346,
    height: int = 260,
    flow: bool = False,
    seed: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Writes `scenes` recordings into OUT/train, OUT/val and OUT/test, with optical `flow` if asked."""
    size = (width, height)
    if not 0.05 <= seconds <= 60:
        raise InputError(f"A scene lasts 0.05 to 60 seconds, not {seconds}. For more data, raise --scenes.")
    require_sensor_size(width, height)
    write = partial(_write_scene, seconds=seconds, size=size, flow=flow)
    return write_scenes(
        out, write, split_scenes(scenes), seed=seed, workers=workers, overwrite=overwrite, progress=progress
    )


def scene_recording(
    rng: np.random.Generator,
    width: int,
    height: int,
    seconds: float,
    sensor: SensorSettings = SensorSettings(),  # noqa: B008
    **choices: Any,
) -> Recording:
    """One scene in memory, with its masks and frames. `choices` go to `random_world`."""
    shots = list(film(random_world(rng, width, height, seconds, **choices), shot_edges(seconds), sensor, rng))
    events, ends = Events.concatenate([shot.events for shot in shots]), np.array([shot.end for shot in shots])
    instances = np.stack([shot.instance for shot in shots])
    return Recording(
        Path("simulated scene"),
        width,
        height,
        MemoryTable(events),
        "simulated",
        CLASSES,
        masks=Timeline(ends, np.minimum(instances, 1)),
        instance_masks=Timeline(ends, instances.astype(np.uint16)),
        frames=Timeline(ends, np.stack([shot.frame for shot in shots])),
    )


def demo_recording() -> Recording:
    """Two seconds of a scene that no model was trained on."""
    rng = np.random.default_rng(_DEMO_SEED)
    return scene_recording(rng, 346, 260, 2.0, place="room", style="hand-held", movers=3)


def _write_scene(slot: Slot, seconds: float, size: tuple[int, int], flow: bool) -> None:
    rng = slot.rng()
    world = random_world(rng, *size, seconds)
    with RecordingWriter(slot.path.with_suffix(".h5"), *size, classes=CLASSES) as writer:
        for shot in film(world, shot_edges(seconds), random_sensor(rng), rng):
            writer.add_events(shot.events)
            if shot.end % MASK_EVERY_US == 0:
                writer.add_mask(shot.end, shot.instance > 0, shot.instance)
                writer.add_frame(shot.end, shot.frame)
                if flow:
                    writer.add_flow(shot.end, world.flow(shot.picture, shot.end / 1e6, shot.start / 1e6))
