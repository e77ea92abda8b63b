"""A user's own data: train/, val/ and test/ folders of recordings, a flat folder, or one recording."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.events import UNKNOWN
from evseg.core.palette import default_colours
from evseg.core.recording import Recording
from evseg.core.runtime.manifest import read_manifest
from evseg.datasets.dataset import Dataset, LazyRecordings
from evseg.formats.detect import SUFFIXES
from evseg.formats.open import find_recordings
from evseg.formats.splits import SPLITS, split_of

ASKED_FOR_NAMES = 32
"""Recordings of each split that are opened at once. The others are checked when they are first used."""
_RESULTS = re.compile("result|output|predict", re.IGNORECASE)  # Such labels are a model's, and no truth.
_SIMULATED = ("captures", "truth")  # The tabletop simulator writes these beside its splits.

Opener = Callable[[Path], Recording]


def open_folder(path: Path, opener: Opener, class_count: int | None = None) -> Dataset:
    files, divided = _find_splits(path) if path.is_dir() else ({"train": [path]}, False)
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
    return Dataset(path, path.resolve().stem, classes, default_colours(len(classes)), splits, divided)


def _find_splits(root: Path) -> tuple[dict[str, list[Path]], bool]:
    """The recordings of each split, and whether any name says that there are splits."""
    tops = sorted(root.glob("[!.]*/"))
    has_train = any(split_of([top.name]) == "train" for top in tops)
    paths = _beside_train(root, tops) if has_train else find_recordings(root)
    folders = [path.relative_to(root).parts[:-1] for path in paths]
    if has_train:  # Nothing inside test_night/ is for training, whatever its own name.
        folders = [parts if split_of(parts[:1]) else (str(split_of(parts[:1], True)),) for parts in folders]
    # Many a recording is called test, so its own name counts only if another is called train.
    if any(split_of([path.stem]) == "train" for path in paths):
        folders = [
            parts if split_of(parts) else (*parts, path.stem)
            for parts, path in zip(folders, paths, strict=True)
        ]
    placed = [split_of(parts, loosely=True) for parts in folders]
    if all(placed) and "train" not in placed and not any(map(split_of, folders)):
        placed = [None] * len(paths)  # Names such as test_drive, with nothing else to learn from.
    if "train" not in placed:
        named = [split_of([path.stem], loosely=True) for path in paths]
        if "train" in named and len(set(named) - {None}) > 1:  # such as train_kitchen and test_kitchen
            placed = [split or own for split, own in zip(placed, named, strict=True)]
        return _grouped(paths, [split or "train" for split in placed]), any(placed)
    if left_out := [path for path, split in zip(paths, placed, strict=True) if not split]:
        warn(f"{root}: left out {len(left_out)} recording(s) in no split's folder, such as {left_out[0]}.")
    return _grouped(paths, placed), True


def _beside_train(root: Path, tops: list[Path]) -> list[Path]:
    """The recordings in the folders that name a split, even as test_night does. Others are no part of it."""
    paths, left_out = [], []
    for top in tops:
        found = [] if top.name in _SIMULATED else find_recordings(top)
        if split_of([top.name]) or _is_held_out(top, found):
            paths += found
        elif found:
            left_out.append(f"{top.name}/")
    left_out += [path.name for path in sorted(root.glob("[!.]*")) if path.suffix.lower() in SUFFIXES][:3]
    if left_out:
        warn(f"{root}: left out {', '.join(left_out)}. Move recordings into train/, val/ or test/.")
    return paths


def _is_held_out(folder: Path, recordings: Sequence[Path]) -> bool:
    """A name as loose as train_backup or not_for_training is no ground for training on it."""
    if split_of([folder.name], loosely=True) in (None, "train") or _RESULTS.search(folder.name):
        return False
    parents = {path.parent for path in recordings}
    return all(file.verb != "segment" for parent in parents for file in read_manifest(parent))


def _grouped(paths: Sequence[Path], placed: Sequence[str | None]) -> dict[str, list[Path]]:
    pairs = list(zip(paths, placed, strict=True))
    return {split: [path for path, its in pairs if its == split] for split in SPLITS if split in placed}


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
