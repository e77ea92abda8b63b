"""A recording's own frames out to an annotation tool, and the masks that were drawn on them back in."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.events import UNKNOWN, Events
from evseg.core.recording import Recording, Timeline
from evseg.core.runtime.output import new_folder
from evseg.core.runtime.progress import progress_bar
from evseg.core.streams import SequentialStream
from evseg.formats.annotations import read_export
from evseg.formats.annotations.class_names import Classes, read_class_names
from evseg.formats.annotations.export import Frames, list_export
from evseg.formats.annotations.objects import classes_of
from evseg.formats.images.files import LazyImages, write_image

_TIMES = "timestamps.txt"
_PRODUCTS = ("[0-9]" * 6 + "*.png", _TIMES)


def export_frames(recording: Recording, chosen: range, out: Path, overwrite: bool, progress: bool) -> int:
    """Each PNG is numbered by its position in the whole recording, so that its mask finds it again."""
    frames = _frames(recording)
    if not chosen:
        raise InputError(
            f"{recording.path} has no frames then. --start and --end are seconds after its first event."
        )
    output = new_folder(out, _PRODUCTS, overwrite, verb="convert frames", inputs=[recording.path])
    with output as folder, progress_bar("Frames", len(chosen), progress) as update:
        for index in chosen:
            write_image(folder / _name(index), frames[index])
            update(advance=1)
        np.savetxt(folder / _TIMES, frames.t[chosen], "%d")
    return len(chosen)


def with_drawn_masks(recording: Recording, masks: Path, classes: Classes | None) -> Recording:
    """The recording with these masks, each at its frame's time, in place of any labels that it had."""
    frames = _frames(recording)
    if not masks.exists():
        raise InputError(
            f"{masks} does not exist. Give --masks a folder of PNGs, or an export of CVAT or COCO."
        )
    height, width = frames[0].shape[:2]
    if width != recording.width or height > recording.height:
        raise InputError(
            f"{recording.path}: its frames are {width}×{height}, so they are not from the event sensor. "
            "Make a capture of it, and use `evseg label`."
        )
    names = Frames([_name(index) for index in range(len(frames))], (width, height), in_capture=False)
    export = list_export(masks, whole=True)
    if (
        any(file.path.parent == masks for file in export if file.suffix == ".png")
        and (masks / _TIMES).exists()
    ):
        raise InputError(f"{masks} holds the frames themselves. Put the masks in {masks / 'masks'}.")
    drawn = read_export(masks, export, names, objects=False)
    if not drawn.frames:
        raise InputError(
            f"{masks} holds no masks. Save them as PNGs named after their frames, such as 000012.png."
        )
    timeline = Timeline(frames.t[list(drawn.frames)], LazyImages(drawn.frames, drawn.masks.__getitem__))
    named = read_class_names(classes) if classes else drawn.classes
    for index, frame in enumerate(drawn.frames if classes else ()):
        mask = timeline[index]
        if (highest := mask.max(where=mask != UNKNOWN, initial=0)) >= len(named):
            raise InputError(
                f"{masks}: frame {frame} has the id {highest}. Name a class for every id, from 0."
            )
    first = next(iter(recording))
    if recording.masks or recording.instance_masks or first.label is not None:
        warn(f"{masks} takes the place of the labels of {recording.path}.")
        recording = replace(recording, events=SequentialStream(partial(_unlabelled, recording)))
    kinds, class_ids = classes_of(named)
    if len(kinds) == len(named):
        return replace(recording, classes=named, masks=timeline, instance_masks=None)
    # Where objects share a class, the masks' ids become instance ids.
    instance_ids = np.append(np.arange(UNKNOWN), 0)
    labels = Timeline(timeline.t, LazyImages(drawn.frames, lambda frame: class_ids[drawn.masks[frame]]))
    instances = Timeline(timeline.t, LazyImages(drawn.frames, lambda frame: instance_ids[drawn.masks[frame]]))
    return replace(recording, classes=tuple(kinds), masks=labels, instance_masks=instances)


def _frames(recording: Recording) -> Timeline:
    if not recording.frames:
        raise InputError(
            f"{recording.path} has no frames. To convert its events, name a .h5, .raw, .csv or .npz file, "
            "without --masks."
        )
    return recording.frames


def _name(index: int) -> Path:
    return Path(f"{index:06d}.png")


def _unlabelled(recording: Recording) -> Iterator[Events]:
    return (replace(chunk, label=None, instance=None) for chunk in recording)
