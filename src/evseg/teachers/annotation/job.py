"""The parts of `evseg annotate` that need no page: masks from prompts, and a recording's labelled events."""

import glob
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.events import UNKNOWN
from evseg.core.recording import Timeline
from evseg.core.runtime.output import claim_folder, new_file
from evseg.core.runtime.progress import progress_bar
from evseg.formats.annotations.editable import EditableMasks
from evseg.formats.annotations.objects import classes_of
from evseg.formats.capture.folder import is_capture, open_capture
from evseg.formats.images.files import LazyImages
from evseg.teachers.annotation.subject import Subject
from evseg.teachers.flow import flows_to_first, flows_to_last, linked, warp
from evseg.teachers.footage import PICTURE_US
from evseg.teachers.prompts import Prompt
from evseg.teachers.transfer import Labelled, Masks, stack_masks, write_labelled

if TYPE_CHECKING:
    from evseg.teachers.sam import Sam

_CARRY_US = 500_000  # Flow drifts, so a mask labels the events for this long before and after its frame.
_OWNER = ".recording"  # Among the masks, it says which recording they are of.


def check_prompts(prompts: Sequence[Prompt], subject: Subject, masks: EditableMasks, overwrite: bool) -> None:
    """Also gives the labels their ids."""
    for prompt in prompts:
        prompt.check(len(subject), *subject.size)
        masks.require_unlocked(prompt.frame)
        masks.id_of(str(prompt.label))
        if prompt.frame in masks.annotated and not overwrite:
            raise InputError(
                f"{masks.folder} already has a mask of frame {prompt.frame}. Pass --overwrite to replace it."
            )


def follow_prompts(
    prompts: Sequence[Prompt], subject: Subject, masks: EditableMasks, sam: "Sam"
) -> Iterator[int]:
    """Saves each frame's mask, and yields the frame."""
    for frame, group in groupby(sorted(prompts, key=lambda one: one.frame), lambda one: one.frame):
        embedding, own = sam.encode(subject.rgb(frame)), list(group)
        regions = [sam.segment(embedding, prompt.box, prompt.points or ()) for prompt in own]
        ids = [masks.id_of(str(prompt.label)) for prompt in own]
        mask = stack_masks(regions, ids, np.zeros(subject.size[::-1], np.uint8))
        for number in sorted(set(ids) - set(np.unique(mask).tolist())):
            warn(f"SAM finds no {masks.names[number]!r} on frame {frame}. Check its box and points.")
        masks.save({frame: mask})
        yield frame


def propagate_masks(
    subject: Subject, masks: EditableMasks, load_sam: Callable[[], "Sam"], progress: bool
) -> None:
    """Adds the masks of a capture's other views, unless they are there or all masks were made elsewhere."""
    if masks.outdated:
        masks.save({})  # This removes them.
    elif masks.propagated or masks.annotated <= masks.locked:
        return
    if subject.footage or not is_capture(subject.path) or not masks.annotated:
        return
    from evseg.teachers.annotation.propagation import Propagation

    annotated, own = tuple(sorted(masks.annotated)), LazyImages(range(len(subject)), masks.read)
    try:
        capture = open_capture(subject.path, need_masks=False)
        propagation = Propagation(replace(capture, annotated=annotated, masks=own))
    except InputError as error:
        warn(f"The masks are saved, but not propagated to other views. {error} Then run `annotate` again.")
        return
    found = {}
    with progress_bar("Propagating", len(propagation.views), progress) as update:
        for frame, mask in propagation.masks(load_sam()) if propagation.views else ():
            found[frame] = mask
            update(advance=1)
    if found := {frame: mask for frame, mask in found.items() if frame not in masks.locked}:
        masks.save(found, propagated=True)


def check_labelled_recording(subject: Subject) -> None:
    """Before any work is done. The file follows from the masks, so each run replaces its own."""
    if subject.footage:
        name = glob.escape(_target(subject).name)
        with claim_folder(subject.out, [name], verb="annotate", inputs=[subject.path]) as output:
            output.check(overwrite=True)


def claim_masks(subject: Subject, masks: EditableMasks) -> None:
    """A recording's masks are named by frame number alone, so they would fit any other recording too."""
    if not (footage := subject.footage):
        return
    first = footage.recording.read(footage.start, footage.start + PICTURE_US)
    owner = masks.folder / _OWNER
    identity = f"{footage.start} {footage.end} {zlib.crc32(first.x.tobytes()):08x}"
    if masks.annotated and owner.exists() and owner.read_text() != identity:
        raise InputError(
            f"{masks.folder} holds the masks of another recording than {subject.path}. "
            "Give each recording its own output folder."
        )
    owner.write_text(identity)


def write_labelled_recording(subject: Subject, masks: EditableMasks) -> Path | None:
    """None for a capture, whose events `evseg label` labels."""
    if not (subject.footage and subject.timeline and masks.annotated):
        return None
    classes, class_ids = classes_of(masks.names)
    frames, conditions = (
        _carried(subject.timeline, masks, class_ids),
        {"labels": "model-labelled from prompts"},
    )
    with new_file(_target(subject), True, verb="annotate", inputs=[subject.path]) as staged:
        write_labelled(staged, subject.footage, frames, classes, conditions, instances=True)
    return _target(subject)


def _target(subject: Subject) -> Path:
    return subject.out / f"{subject.path.resolve().stem}.h5"


def _carried(timeline: Timeline, masks: EditableMasks, class_ids: np.ndarray) -> Iterator[Labelled]:
    """The frames near annotated ones, each with the nearest mask."""
    annotated, t = np.array(sorted(masks.annotated)), timeline.t
    nearest = annotated[np.searchsorted((t[annotated[1:]] + t[annotated[:-1]]) // 2, t)]
    nearest[annotated] = annotated
    chosen = np.flatnonzero(np.abs(t - t[nearest]) <= _CARRY_US).tolist()
    numbered = zip(chosen, linked((t[index], timeline[index]) for index in chosen), strict=True)
    for source, group in groupby(numbered, lambda pair: int(nearest[pair[0]])):
        indices, frames = zip(*group, strict=True)
        mask, at = masks.read(source), indices.index(source)
        flows = flows_to_last(frames[: at + 1]) + flows_to_first(frames[at:])[1:]
        for frame, flow in zip(frames, flows, strict=True):
            ids = warp(mask, flow, UNKNOWN)
            yield frame, Masks(class_ids[ids], np.where(ids == UNKNOWN, 0, ids).astype(np.uint16))
