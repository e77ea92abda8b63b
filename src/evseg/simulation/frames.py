"""Labelled images to labelled recordings: a video by optical flow, stills by a simulated camera motion."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from evseg.core.errors import InputError, unknown_name
from evseg.core.events import UNKNOWN
from evseg.core.runtime.threads import read_ahead
from evseg.formats.annotations.class_names import Classes
from evseg.formats.images.files import read_image
from evseg.formats.images.footage import SourceFootage, find_footage
from evseg.formats.source import Hints
from evseg.formats.stored import RecordingWriter
from evseg.simulation.footage_labels import ClassMap
from evseg.simulation.interpolation import exposures_between, follows
from evseg.simulation.motion.film import MASK_EVERY_US
from evseg.simulation.scenes import Slot, require_sensor_size, write_scenes
from evseg.simulation.sensor import Exposure, Sensor, SensorSettings
from evseg.simulation.stills import film_still

_KINDS = ("auto", "video", "stills")
_DEFAULT_FPS, _LONGEST_DEFAULT_SIDE = 30.0, 640
_HISTORY_US = 200_000  # A still's first mask waits for the four windows that KWYAF looks back on.
_VIDEO_SHARE = 0.7  # A video may have a few cuts or fast frames, which flow does not explain.
_LINEAR = ((np.arange(256) / 255) ** 2.2).astype(np.float32)


class _Instant(NamedTuple):
    """An exposure, with the frame to keep at its time, if any, and whether to keep its labels as a mask."""

    exposure: Exposure
    frame: np.ndarray | None = None
    is_masked: bool = False


@dataclass(frozen=True)
class _FilmSetup:
    """What all the recordings of one call share."""

    width: int
    height: int
    labels: ClassMap
    threshold: float | None
    fps: float | None
    duration_us: int

    def fps_of(self, footage: SourceFootage) -> float:
        return self.fps or footage.stated_fps() or _DEFAULT_FPS

    def intensity(self, picture: np.ndarray) -> np.ndarray:
        return self.fit(_LINEAR[cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)])

    def expose(self, t: int, picture: np.ndarray, mask: Path | None) -> Exposure:
        label = self.labels.read(mask) if mask else np.full(picture.shape[:2], UNKNOWN, np.uint8)
        if label.shape != picture.shape[:2]:
            sizes = [f"{width}×{height}" for height, width in (label.shape, picture.shape[:2])]
            raise InputError(f"{mask} is {sizes[0]}, but its image is {sizes[1]}. Give them one size.")
        return Exposure(t, self.intensity(picture), None, self.fit(label, cv2.INTER_NEAREST_EXACT))

    def fit(self, image: np.ndarray, method: int = cv2.INTER_AREA) -> np.ndarray:
        """The largest central part that has the sensor's shape, at the sensor's size."""
        height, width = image.shape[:2]
        scale = min(width / self.width, height / self.height)
        left, top = int(width - scale * self.width) // 2, int(height - scale * self.height) // 2
        part = image[top : height - top, left : width - left]
        return cv2.resize(part, (self.width, self.height), interpolation=method)


def simulate_frames(
    out: str | Path,
    *,
    source: str | Path,
    masks: str | Path | None = None,
    classes: Classes | None = None,
    void: int | None = None,
    kind: str = "auto",
    fps: float | None = None,
    duration: float = 0.4,
    takes: int = 1,
    size: str | tuple[int, int] | None = None,
    threshold: float | None = None,
    progress: bool = False,
    **writing: Any,
) -> Path:
    """Writes a recording for each labelled video or still under `source`, in the split that it came from.

    Training footage is filmed `takes` times, each with a random sensor. The rest gets the default sensor.
    `writing` are `seed`, `workers` and `overwrite`, as for `write_scenes`.
    """
    if kind not in _KINDS:
        raise unknown_name("kind of footage", kind, _KINDS)
    if takes < 1 or not 0.05 <= duration <= 60 or not (fps is None or 0.1 <= fps <= 100_000):
        raise InputError("Give at least one take, a duration of 0.05 to 60 s and 0.1 to 100,000 fps.")
    if threshold is not None and not 0.02 <= threshold <= 2:
        raise InputError(f"A threshold of {threshold} is no real sensor's. Give one from 0.02 to 2.")
    footage = find_footage(Path(source), Path(masks) if masks else None)
    labels = ClassMap.from_masks([mask for part in footage for mask in part.masks.values()], classes, void)
    duration_us = round(duration * 1e6 / MASK_EVERY_US) * MASK_EVERY_US
    setup = _FilmSetup(*_sensor_size(footage[0], size), labels, threshold, fps, duration_us)
    shots: dict[str, list[SourceFootage]] = defaultdict(list)
    for part in footage:
        pieces, description = _divide(part, kind, setup)
        shots[part.split] += pieces * (takes if part.split == "train" else 1)
        if progress:
            print(f"{part.path}: {description}", file=sys.stderr)
    # Splits with long videos go first, so that no core is left to finish one alone.
    shots = dict(sorted(shots.items(), key=lambda split: -max(len(shot.masks) for shot in split[1])))
    write = partial(_record, setup)
    return write_scenes(out, write, shots, progress=progress, inputs=[source, masks], **writing)


def _sensor_size(first: SourceFootage, size: str | tuple[int, int] | None) -> tuple[int, int]:
    if (size := Hints.parse(size).size) is None:
        height, width, _ = next(first.pictures()).shape
        scale = min(1, _LONGEST_DEFAULT_SIDE / max(width, height))
        size = round(width * scale), round(height * scale)
    require_sensor_size(*size)
    return size


def _divide(footage: SourceFootage, kind: str, setup: _FilmSetup) -> tuple[list[SourceFootage], str]:
    """A video stays whole. Stills become footage of one image each."""
    images = footage.images
    if not images or (len(images) > 1 and (kind == "video" or (kind == "auto" and _is_video(images, setup)))):
        return [footage], f"a video at {setup.fps_of(footage):g} fps, with {len(footage.masks)} masks"
    stills = [replace(footage, images=(images[at],), masks={0: mask}) for at, mask in footage.masks.items()]
    return stills, f"{len(stills)} stills"


def _is_video(images: Sequence[Path], setup: _FilmSetup) -> bool:
    """Whether most of a sample of the images follow from the one before."""
    sample = np.unique(np.linspace(1, len(images) - 1, 9).astype(int))
    pairs = (
        [setup.intensity(read_image(image, "upright")) for image in images[at - 1 : at + 1]] for at in sample
    )
    return bool(np.mean([follows(*pair) for pair in pairs]) > _VIDEO_SHARE)


def _record(setup: _FilmSetup, slot: Slot) -> None:
    footage, rng = slot.item, slot.rng()
    settings = SensorSettings.random(rng) if slot.split == "train" else SensorSettings()
    if setup.threshold is not None:
        settings = SensorSettings(threshold=setup.threshold)
    sensor = Sensor(settings, setup.width, setup.height, rng)
    if len(footage.images) == 1:
        name, steps = footage.images[0].stem, _film_still(setup, footage, rng)
    else:
        name, steps = footage.name or "video", read_ahead(_film_video(setup, footage))
    path = slot.path.with_name(f"{slot.path.name}-{name}.h5")
    with RecordingWriter(path, setup.width, setup.height, setup.labels.classes) as writer:
        for exposure, frame, is_masked in steps:
            writer.add_events(sensor.observe(exposure))
            if frame is not None:
                writer.add_frame(exposure.t, frame)
            if is_masked:
                writer.add_mask(exposure.t, exposure.label)


def _film_still(setup: _FilmSetup, footage: SourceFootage, rng: np.random.Generator) -> Iterator[_Instant]:
    """Each mask comes with a frame: the still as the camera then sees it."""
    picture = next(footage.pictures())
    still, frame = setup.expose(0, picture, footage.masks[0]), setup.fit(picture)
    first_mask = min(_HISTORY_US, setup.duration_us)
    for exposure, warp in film_still(still.intensity, still.label, setup.duration_us, rng):
        is_masked = exposure.t >= first_mask and exposure.t % MASK_EVERY_US == 0
        yield _Instant(exposure, warp(frame) if is_masked else None, is_masked)


def _film_video(setup: _FilmSetup, footage: SourceFootage) -> Iterator[_Instant]:
    """Every frame is kept. The first frame's mask is not, since no event comes before it."""
    frame_us, previous, position = 1e6 / setup.fps_of(footage), None, 0
    for position, picture in enumerate(footage.pictures()):
        exposure = setup.expose(round(position * frame_us), picture, footage.masks.get(position))
        if previous is not None:
            yield from map(_Instant, exposures_between(previous, exposure))
        yield _Instant(exposure, setup.fit(picture), position > 0 and position in footage.masks)
        previous = exposure
    if (last := max(footage.masks)) > position:
        raise InputError(f"{footage.masks[last]}: the video ends at frame {position}. Number masks from 0.")
