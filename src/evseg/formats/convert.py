"""Writing a recording in another format."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.events import Events
from evseg.core.recording import Recording, Timeline
from evseg.core.runtime.output import new_file
from evseg.core.runtime.progress import progress_bar
from evseg.core.streams import SequentialStream
from evseg.formats.annotations.class_names import Classes
from evseg.formats.annotations.drawn import export_frames, with_drawn_masks
from evseg.formats.images.files import LazyImages
from evseg.formats.open import open_source, validate
from evseg.formats.sensors import MAX_SIDE
from evseg.formats.source import Hints, Source
from evseg.formats.stored import RecordingWriter
from evseg.formats.tables.numpy_files import write_npz
from evseg.formats.validation.outliers import OutlierFilter
from evseg.formats.validation.survey import numbered_parts

_EVENT_EXTRAS = {"label", "instance", "depth"}
_RECORDING_EXTRAS = ("classes", "masks", "instance_masks", "frames", "camera", "rectify_map", "conditions")


def convert(
    source: str | Path,
    target: str | Path,
    *,
    start: float | None = None,
    end: float | None = None,
    part: int | None = None,
    masks: str | Path | None = None,
    classes: Classes | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **reading: Any,
) -> int:
    """Write `source` as .h5, .raw (EVT3), .csv or .npz, and return the number of events written.

    `start` and `end` are seconds after the first event. Where the clock jumps, `part` picks one stretch
    between jumps, counting from 1. Whatever the target cannot hold is named in a warning. `reading` are the
    options of `open_recording`.

    A `target` without a suffix is a folder, which gets the recording's frames as PNGs, and their number is
    returned. `masks` attaches masks that were drawn on those frames, and `classes` names their ids.
    """
    target = Path(target)
    write = _WRITERS.get(target.suffix.lower())
    if write is None and target.suffix and not target.is_dir():
        raise InputError(f"{target}: its suffix must name a format to write: {', '.join(_WRITERS)}.")
    if (masks or classes) and not (masks and write is _write_stored):
        raise InputError("To attach masks, give them with --masks, and name a .h5 file as the target.")
    opened = open_source(Path(source), Hints.parse(**reading))
    if part is not None:
        events = SequentialStream(partial(_one_part, opened, part))
        opened = replace(opened, recording=replace(opened.recording, events=events))
    recording = validate(opened)
    span = _span(recording, start, end)
    if write is None:
        chosen = _positions(recording.frames, *span) if recording.frames else range(0)
        return export_frames(recording, chosen, target, overwrite, progress)
    if masks:
        recording = with_drawn_masks(recording, Path(masks), classes)
    recording, chunks = _cut(recording, span)
    count = 0
    # A file inside a sequence's folder may be the sequence's own events.
    inside = target if target.resolve().is_relative_to(recording.path.resolve()) else None
    inputs = [source, recording.path, inside, masks, classes]
    output = new_file(target, overwrite, verb="convert", inputs=inputs)
    with output as staged, progress_bar("Converting", None, progress) as update:

        def counted() -> Iterator[Events]:
            nonlocal count
            for chunk in chunks:
                count += len(chunk)
                update(description=f"Converting: {count:,} events")
                yield chunk

        lost = write(staged, recording, counted())
    if lost:
        warn(f"{target} cannot hold {', '.join(lost)}. A .h5 file holds everything.")
    if recording.unread:
        warn(
            f"{target} lacks {', '.join(recording.unread)} of {source}, which evseg does not read. "
            "Keep the source."
        )
    return count


def _one_part(source: Source, part: int) -> Iterator[Events]:
    recording = source.recording
    outliers = OutlierFilter(recording.width or MAX_SIDE, recording.height or MAX_SIDE, source.strays)
    pieces = numbered_parts(recording, outliers)
    last = -1
    for last, events in takewhile(lambda piece: piece[0] < part, pieces):
        if last == part - 1:
            yield events
    outliers.warn(recording.path)
    if not 0 <= last == part - 1:
        raise InputError(f"{recording.path} has no part {part}. `evseg info` lists its parts, from 1.")


def _span(recording: Recording, start: float | None, end: float | None) -> list[int | None]:
    """From seconds after the first event to the recording's own clock."""
    if not all(isfinite(seconds) and abs(seconds) < 1e12 for seconds in (start or 0, end or 0)):
        raise InputError("--start and --end are seconds after the first event. Give ordinary numbers.")
    origin = int(next(iter(recording)).t[0])
    return [None if seconds is None else origin + round(seconds * 1e6) for seconds in (start, end)]


def _cut(recording: Recording, span: list[int | None]) -> tuple[Recording, Iterator[Events]]:
    """The recording with the images of that time, and the events of that time."""
    chunks = recording.events.chunks(*span)
    if (first := next(chunks, None)) is None:
        raise InputError(
            f"{recording.path} has no events then. --start and --end are seconds after its first event."
        )
    timelines = (recording.masks, recording.instance_masks, recording.frames)
    masks, instance_masks, frames = (
        timeline and _select(timeline, _positions(timeline, *span)) for timeline in timelines
    )
    cut = replace(recording, masks=masks, instance_masks=instance_masks, frames=frames)
    return cut, chain([first], chunks)


def _positions(timeline: Timeline, start: int | None, end: int | None) -> range:
    """An image at `end` is kept, since a mask describes the events before it."""
    first = 0 if start is None else timeline.latest(start - 1) + 1
    last = len(timeline) if end is None else timeline.latest(end) + 1
    return range(first, last)


def _select(timeline: Timeline, chosen: range) -> Timeline:
    return Timeline(timeline.t[chosen.start : chosen.stop], LazyImages(chosen, timeline.__getitem__))


def _write_stored(path: Path, recording: Recording, chunks: Iterable[Events]) -> list[str]:
    with RecordingWriter.like(recording, path) as writer:
        for chunk in chunks:
            writer.add_events(chunk)
        writer.add_masks_of(recording)
        if frames := recording.frames:
            for i, t in enumerate(frames.t):
                writer.add_frame(t, frames[i])
    return []


def _write_raw(path: Path, recording: Recording, chunks: Iterator[Events]) -> list[str]:
    from evseg.formats.cameras.raw_writer import write_raw

    first = next(chunks)
    lost = [f"each event's {name}" for name in first.columns() if name in _EVENT_EXTRAS] + _extras(recording)
    if t_offset := write_raw(path, recording.width, recording.height, chain([first], chunks)):
        lost.append(f"the full times (evseg restores them from the header; other readers miss {t_offset} µs)")
    return lost


def _write_csv(path: Path, recording: Recording, chunks: Iterable[Events]) -> list[str]:
    from evseg.formats.tables.csv_writer import write_csv

    write_csv(path, chunks)
    return [f"the sensor's size ({recording.width}x{recording.height})", *_extras(recording)]


def _write_npz(path: Path, recording: Recording, chunks: Iterable[Events]) -> list[str]:
    facts = {"width": recording.width, "height": recording.height, "time_unit": "us"}
    write_npz(path, chunks, facts | ({"classes": recording.classes} if recording.classes else {}))
    return [name for name in _extras(recording) if name != "the classes"]


def _extras(recording: Recording) -> list[str]:
    values = {name: getattr(recording, name) for name in _RECORDING_EXTRAS}
    present = [name for name, value in values.items() if isinstance(value, np.ndarray) or value]
    return [f"the {name.replace('_', ' ')}" for name in present]


_WRITERS: dict[str, Callable[[Path, Recording, Iterator[Events]], list[str]]] = {
    ".h5": _write_stored,
    ".hdf5": _write_stored,
    ".raw": _write_raw,
    ".csv": _write_csv,
    ".npz": _write_npz,
}
