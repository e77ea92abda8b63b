"""`evseg simulate tabletop`: a dataset of labelled recordings, and captures to label."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from evseg.core.errors import InputError, unknown_name
from evseg.formats.splits import SPLITS
from evseg.simulation.scenes import Slot, split_scenes, write_scenes
from evseg.simulation.tabletop.capture import CaptureSettings, write_capture
from evseg.simulation.tabletop.record import MASK_US, at_rate, write_recording
from evseg.simulation.tabletop.setups import CONDITIONS, esd_setup, spread_conditions, varied_setup


def simulate_tabletop(
    out: str | Path,
    *,
    scenes: int = 10,
    unknown: int | None = None,
    captures: int | None = None,
    duration: float = 1.0,
    event_rate: float | None = None,
    varied: bool = False,
    trajectory: str | None = None,
    speed: float | None = None,
    light: str | None = None,
    height: float | None = None,
    objects: int | None = None,
    moving_object: bool = False,
    clock_offset: float = 0.0,
    poses: bool = True,
    annotate_every: int = 1,
    **writing: Any,
) -> Path:
    """Writes `scenes` recordings of known objects to train/, val/ and test/, and `unknown` more of others.

    Captures go to captures/, and their events' true labels to truth/. Times are in seconds. Conditions
    that are not given cycle through ESD's. `varied` makes training data for class-agnostic models instead.
    `writing` are `seed`, `workers`, `overwrite` and `progress`, as for `write_scenes`.
    """
    fixed = {"trajectory": trajectory, "speed": speed, "light": light, "height": height, "objects": objects}
    timing = {"duration": duration, "event_rate": event_rate, "clock_offset": clock_offset}
    _check(fixed | timing | {"annotate_every": annotate_every})
    if varied and (unknown or captures or any(value is not None for value in fixed.values())):
        raise InputError(
            "--varied draws its own objects and conditions, and makes no captures. Use it alone."
        )
    counts = split_scenes(scenes)
    counts["unknown"] = (0 if varied else counts["test"]) if unknown is None else unknown
    counts["captures"] = int(not varied) if captures is None else captures
    capture = CaptureSettings(round(clock_offset * 1e6), poses, annotate_every)
    duration_us = round(duration * 1e6)

    def write(slot: Slot) -> None:
        rng = slot.rng()
        conditions = spread_conditions(slot.index + 7 * slot.seed, fixed)
        setup = varied_setup(rng) if varied else esd_setup(conditions, slot.split == "unknown", rng)
        setup = replace(setup, moving=moving_object)
        if event_rate is not None:
            setup = at_rate(setup, event_rate, rng)
        if slot.split == "captures":
            truth = slot.path.parents[1] / "truth" / slot.path.name
            write_capture(slot.path, truth, setup, duration_us, capture, rng)
        else:
            write_recording(slot.path.with_suffix(".h5"), setup, duration_us, rng, frames=not varied)

    return write_scenes(out, write, counts, products=("captures", "truth", *SPLITS), **writing)


_LIMITS = {
    "speed": (0.01, 3, "m/s"),
    "height": (0.5, 1.2, "m"),
    "objects": (1, 10, "objects"),
    "duration": (MASK_US / 1e6, 3600, "s"),
    "event_rate": (1000, 10_000_000, "events a second"),
    "clock_offset": (-0.9, 0.9, "s"),
    "annotate_every": (1, 1_000_000, "frames"),
}


def _check(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is None:
            continue
        if name in _LIMITS:
            low, high, unit = _LIMITS[name]
            if not low <= value <= high:
                raise InputError(f"--{name.replace('_', '-')} is {value:g}. Give {low:,} to {high:,} {unit}.")
        elif value not in CONDITIONS[name]:
            raise unknown_name(name, str(value), CONDITIONS[name])
