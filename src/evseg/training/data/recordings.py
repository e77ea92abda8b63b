"""Recordings made ready for drawing clips at random, from disk or from memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import psutil

from evseg.core.errors import InputError
from evseg.core.geometry.view import View
from evseg.core.recording import Recording, Timeline
from evseg.core.runs import run_lengths
from evseg.core.runtime.progress import progress_bar
from evseg.core.streams import EventTable, MemoryTable
from evseg.evaluation.protocol import has_event_labels
from evseg.formats.hdf5.arrays import Hdf5Array
from evseg.formats.images.files import LazyImages
from evseg.inference.pictures.reconstructor import PictureSeeker, Reconstructor
from evseg.models.base import Model
from evseg.models.spec import InputSettings
from evseg.rendering.pictures import as_rgb
from evseg.training.data.workers import in_workers

_RECORDINGS_AT_ONCE = 8
_MASKS_AT_ONCE = 64
_SPARE_BYTES = 2 << 30


@dataclass(frozen=True, eq=False)
class IndexedRecording:
    """A recording whose events span [start, end)."""

    recording: Recording
    table: EventTable
    view: View
    start: int
    end: int
    labels_events: bool
    pictures: Timeline | None = None
    """Reconstructed from the events, in the view, at the times that training needs."""

    @classmethod
    def of(cls, recording: Recording, settings: InputSettings) -> IndexedRecording:
        """`recording` must have events."""
        table = recording.events.table()
        (first, last), view = table.span(), View.of(recording, settings)
        return cls(recording, table, view, first, last + 1, has_event_labels(recording))

    @property
    def masks(self) -> Timeline | None:
        """Of classes, or else of instances."""
        return self.recording.masks or self.recording.instance_masks

    def window_ends(self, window_us: int) -> np.ndarray:
        return np.append(np.arange(self.start + window_us, self.end, window_us), self.end)

    def picture(self, time: int) -> np.ndarray:
        """The last one made by `time`, or else the first, as RGB."""
        assert self.pictures is not None
        return as_rgb(self.pictures[max(self.pictures.latest(time), 0)])

    def read(self, start: int, end: int) -> MemoryTable:
        """Quicker than `between`, which reads a margin for events that are out of order at the ends."""
        first = self.table.index(start)
        return MemoryTable(self.table.rows(first, max(first, self.table.index(end))))


def index_recordings(
    recordings: Sequence[Recording], model: Model, in_memory: bool, workers: int, progress: bool
) -> list[IndexedRecording]:
    """Those of `recordings` that have events."""
    blocks = [slice(i, i + _RECORDINGS_AT_ONCE) for i in range(0, len(recordings), _RECORDINGS_AT_ONCE)]
    instances = model.instances or model.spec.notes.get("class_agnostic", False)
    open_block = partial(_open_block, recordings, model.spec.inputs, in_memory, instances)
    indexed: list[IndexedRecording] = []
    with progress_bar("Opening recordings", len(blocks), progress) as update:
        for block in in_workers(open_block, blocks, workers if len(blocks) > workers else 0):
            indexed += block
            update(advance=1)
    return indexed


def with_pictures(
    recordings: Sequence[IndexedRecording], times: Sequence[np.ndarray], window_us: int, progress: bool
) -> list[IndexedRecording]:
    """Each with pictures at its `times`. Making one takes all the events before it, so they are made once."""
    pairs, made = list(zip(recordings, times, strict=True)), []
    reconstructor = Reconstructor(window_us=window_us)
    size = sum(len(own) * one.view.width * one.view.height for one, own in pairs)
    require_memory(size, "The reconstructed pictures", "Train on fewer or shorter recordings.")
    with progress_bar("Reconstructing pictures", len(pairs), progress) as update:
        for one, own in pairs:
            seeker = PictureSeeker(one.recording, reconstructor)
            images = [one.view.image(seeker(int(time))) for time in own]
            made.append(replace(one, pictures=Timeline(own, images)))
            update(advance=1)
    return made


def require_memory(size: int, what: str, remedy: str) -> None:
    if size + _SPARE_BYTES > (free := psutil.virtual_memory().available) and size > free / 2:
        raise InputError(
            f"{what} need {size / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. {remedy}"
        )


def _open_block(
    recordings: Sequence[Recording], settings: InputSettings, in_memory: bool, instances: bool, block: slice
) -> list[IndexedRecording]:
    indexed = []
    for recording in recordings[block]:
        if recording.rectified != settings.rectify:
            raise InputError(
                f"{recording.path} is {'' if recording.rectified else 'not '}labelled in a rectified view, "
                "unlike the first training recording. Train on one kind."
            )
        if not instances:
            recording = replace(recording, instance_masks=None)
        if in_memory:
            recording = _read_whole(recording, instances)
        if len(table := recording.events.table()):
            indexed.append(IndexedRecording.of(replace(recording, events=table), settings))
    return indexed


def _read_whole(recording: Recording, instances: bool) -> Recording:
    table = recording.events.table()
    if 32 * len(table) + _SPARE_BYTES > psutil.virtual_memory().available:
        raise InputError(f"The memory is full at {recording.path}. Train with in_memory = false.")
    events = table.between()
    events = replace(events, depth=None, instance=events.instance if instances else None)
    masks, instance_masks = map(_in_runs, (recording.masks, recording.instance_masks))
    return replace(recording, events=MemoryTable(events), masks=masks, instance_masks=instance_masks)


def _in_runs(masks: Timeline | None) -> Timeline | None:
    """Run-length coded, masks take a small fraction of their size."""
    if not masks:
        return None
    runs = []
    for mask in _images(masks):
        values, lengths = run_lengths(mask)
        runs.append((values, lengths.astype(np.int32)))
    return Timeline(masks.t, LazyImages(runs, partial(_from_runs, mask.shape)))


def _from_runs(shape: tuple[int, ...], runs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.repeat(*runs).reshape(shape)


def _images(timeline: Timeline) -> Iterator[np.ndarray]:
    if isinstance(timeline.images, Hdf5Array):  # Opening the file costs more than reading an image.
        for first in range(0, len(timeline), _MASKS_AT_ONCE):
            yield from timeline.images[first : first + _MASKS_AT_ONCE]
    else:
        yield from (timeline[index] for index in range(len(timeline)))
