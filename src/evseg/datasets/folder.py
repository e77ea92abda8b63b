"""A user's own data: train/, val/ and test/ folders of recordings, a flat folder, or one recording."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.palette import default_colours
from evseg.core.recording import Recording
from evseg.datasets.dataset import Dataset, LazyRecordings
from evseg.formats.open import find_recordings
from evseg.formats.splits import SPLITS, split_named

ASKED_FOR_NAMES = 32
"""Recordings of each split that are opened at once. The others are checked when they are first used."""

Opener = Callable[[Path], Recording]


def open_folder(path: Path, opener: Opener, class_count: int | None = None) -> Dataset:
    folders = split_folders(path)
    files = {split: found for split, folder in folders.items() if (found := find_recordings(folder))}
    if not folders and (found := find_recordings(path) if path.is_dir() else [path]):
        files = {"train": found}
    if not files:
        archive = min([*path.glob("*.zip"), *path.glob("*.tar.gz")], default=None)
        remedy = (
            f"Unpack {archive.name}" if archive else "Put labelled ones in it, or in its train/ and test/"
        )
        raise InputError(f"{path} has no recordings. {remedy}.")

    splits = {split: LazyRecordings(paths, opener) for split, paths in files.items()}
    known = [split for split in splits if split != "unknown"] or ["unknown"]
    reference = max((one for split in known for one in _spread(splits[split])), key=lambda r: len(r.classes))
    if classes := reference.classes:
        checked = partial(_open_like, reference=reference, opener=opener)
        splits |= {split: LazyRecordings(files[split], checked) for split in known}
    else:
        count = class_count or 1 + max(_highest_label(one) for split in known for one in splits[split])
        classes = tuple(map(str, range(count)))
    return Dataset(path, path.resolve().stem, classes, default_colours(len(classes)), splits, bool(folders))


def split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split under `root`, however its name is capitalised."""
    folders = sorted(entry for entry in root.iterdir() if entry.is_dir()) if root.is_dir() else []
    found = {}
    for split in SPLITS:
        matches = [folder for folder in folders if split_named(folder.name) == split]
        if len(matches) > 1:
            raise InputError(f"{root} has both {matches[0].name}/ and {matches[1].name}/. Merge them.")
        if matches:
            found[split] = matches[0]
    return found


def _spread(recordings: Sequence[Recording]) -> Sequence[Recording]:
    return recordings[:: -(-len(recordings) // ASKED_FOR_NAMES)]


def _open_like(path: Path, reference: Recording, opener: Opener) -> Recording:
    recording = reference if path == reference.path else opener(path)
    if recording.classes != reference.classes[: len(recording.classes)]:
        raise InputError(
            f"{path} has the classes {', '.join(recording.classes)}, but {reference.path} has "
            f"{', '.join(reference.classes)}. Give an id the same name in every recording of a dataset."
        )
    return recording


def _highest_label(recording: Recording) -> int:
    highest = max(
        (int(np.max(ids, where=ids != UNKNOWN, initial=0)) for ids, _ in recording.labels()), default=-1
    )
    if highest > UNKNOWN:
        raise InputError(f"{recording.path} has the label {highest}. Number classes from 0 to {UNKNOWN - 1}.")
    return highest
