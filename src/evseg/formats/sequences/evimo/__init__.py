"""EVIMO and EVIMO2, with the objects that move as one class, "moving", and all else as background."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.palette import default_colours
from evseg.core.recording import Recording
from evseg.formats.sequences.evimo.files import is_sequence as is_sequence
from evseg.formats.sequences.evimo.files import read_files
from evseg.formats.sequences.evimo.labels import CLASSES, with_labels
from evseg.formats.sequences.layout import Download
from evseg.formats.source import Hints
from evseg.formats.splits import split_of

_FRAME_CAMERA, _INVERTED_CAMERA = "flea3_7", "samsung_mono"
_FORM = re.compile(r"[._]?(npz|txt)")
_STATIC_CATEGORIES = {"sfm", "sfm_ll", "sanity", "sanity_ll"}
_DEEPEST = 6  # As in npz_left_camera_imo/left_camera/imo/train/SEQUENCE, in a folder of its own.


def read(path: Path, hints: Hints) -> Recording:
    recording, truth = read_files(path)
    if truth:
        recording = with_labels(replace(recording, camera=truth.camera), truth)
    # Only the download's folders, CAMERA/CATEGORY/SPLIT/SEQUENCE, say which camera a sequence is from.
    if _INVERTED_CAMERA in path.resolve().parts[-4:]:
        note = f"Polarity is inverted, because EVIMO2's {_INVERTED_CAMERA} stores ON as 0."
        events, inferred = recording.events.mapped(_inverted), (*recording.inferred, note)
        recording = replace(recording, events=events, inferred=inferred)
    return recording


def _inverted(events: Events) -> Events:
    return replace(events, p=events.p == 0)


def find(root: Path, class_count: int | None) -> Download | None:
    """The publishers' train and eval folders, as train and test."""
    if not (found := _sequences(root)):
        return None
    if class_count not in (None, len(CLASSES)):
        raise InputError(
            f"{root} is EVIMO, which has 2 classes, not {class_count}. Use a model such as motion."
        )
    found = _in_one_form(found)
    moving = [path for path in found if _STATIC_CATEGORIES.isdisjoint(path.relative_to(root).parts)]
    splits: dict[str, list[Path]] = {}
    for path in moving or found:
        # The folder that was named may itself be the eval folder, or lie just inside it.
        is_eval = path != root and "eval" in path.absolute().parts[-4:-1]
        split = split_of(path.relative_to(root).parts[:-1], loosely=True) or ("test" if is_eval else "")
        splits.setdefault(split, []).append(path)
    divided = any(splits)
    splits["train"] = splits.get("train", []) + splits.pop("", [])
    classes = dict(zip(CLASSES, default_colours(len(CLASSES)), strict=True))
    return Download(classes, splits, partial(read, hints=Hints()), divided)


def _in_one_form(sequences: list[Path]) -> list[Path]:
    """Each sequence is published twice, such as box/npz/seq_00.npz and box/txt/seq_00. Text is slower."""
    text_first = sorted(sequences, key=lambda path: not (path / "meta.txt").exists())
    return sorted({_FORM.sub("", path.as_posix()): path for path in text_first}.values())


def _sequences(root: Path) -> list[Path]:
    """Empty if other recordings lie among them: the folder is then the user's own dataset."""
    found = []
    for folder, inner, names in os.walk(root, followlinks=True):
        here = Path(folder)
        inner[:] = [name for name in inner if name[0] != "." and name != _FRAME_CAMERA]
        archives = sorted(here / name for name in names if name.endswith(".npz") and name[0] != ".")
        if is_sequence(here):
            found.append(here)
        elif any(name.endswith(".h5") for name in names):
            return []
        elif archives and is_sequence(archives[0]):
            found += filter(is_sequence, archives)
        if found[-1:] == [here] or len(here.relative_to(root).parts) == _DEEPEST:
            inner.clear()
    return sorted(found)
