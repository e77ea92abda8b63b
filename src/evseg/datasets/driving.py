"""DSEC-Semantic and DDD17, with the splits and label sampling that ESS set and KWYAF follows."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from evseg.core.errors import InputError, InputWarning
from evseg.core.recording import Recording
from evseg.datasets.dataset import Dataset, LazyRecordings
from evseg.formats.open import open_recording
from evseg.formats.sequences import ddd17, dsec

DSEC_LABELS = slice(6, None, 2)
"""The first six labels of a sequence are dropped, and every second one after that."""

DDD17_SPLITS = {"train": ("dir0", "dir3", "dir4", "dir6", "dir7"), "test": ("dir1",)}
"""By name. ESS's code picks by position, which shifts when a folder is missing. dir5 has a single mask."""


def open_dsec(path: Path, class_count: int | None) -> Dataset | None:
    """The dataset at `path`, if it is DSEC or one of its sequences."""
    single = dsec.sequence_at(path)
    if not (found := [single] if single else dsec.sequences_under(path)):
        return None
    # The event archives hold many more sequences than were labelled.
    sequences = {s.folders[0]: s for s in found if s.class_counts or s.name in dsec.TRAIN + dsec.TEST}
    if not sequences:
        raise InputError(
            f"{path} has DSEC's events but none of its labels. Unpack train_semantic_segmentation.zip "
            "and test_semantic_segmentation.zip into the dataset's folder."
        )
    count = class_count or min((n for s in sequences.values() for n in s.class_counts), default=11)
    if count not in dsec.CLASSES:
        raise InputError(
            f"{path} is DSEC-Semantic, which has 11 or 19 classes, not {count}. Use a model with either."
        )

    folders: dict[str, list[Path]] = {}
    for folder, sequence in sequences.items():
        folders.setdefault("train" if single else sequence.split or "train", []).append(folder)
    if not single:
        names = [sequence.name for sequence in sequences.values()]
        _warn_if_incomplete(path, names, dsec.TRAIN, "train_events.zip and train_semantic_segmentation.zip")
        _warn_if_incomplete(path, names, dsec.TEST, "test_events.zip and test_semantic_segmentation.zip")
    opener = partial(_open_dsec_sequence, sequences, count)
    splits = {split: LazyRecordings(paths, opener) for split, paths in folders.items()}
    classes = dsec.CLASSES[count]
    return Dataset(path, "DSEC-Semantic", tuple(classes), tuple(classes.values()), splits, not single)


def _open_dsec_sequence(sequences: dict[Path, dsec.DsecSequence], count: int, folder: Path) -> Recording:
    sequence = sequences[folder]
    return sequence.labelled(open_recording(sequence.events_file), count, DSEC_LABELS)


def open_ddd17(path: Path) -> Dataset | None:
    """The dataset at `path`, if it is DDD17 or one of its sequences."""
    if ddd17.is_evsegnet_release(path):
        raise InputError(
            f"{path} is Ev-SegNet's release of DDD17, which has pictures of events but not the events. "
            f"Download ESS's {ddd17.ARCHIVE} instead."
        )
    if single := ddd17.is_ddd17_sequence(path):
        folders = {"train": [path]}
    else:
        candidates = (folder for above in ("", "*/", "*/*/") for folder in path.glob(f"{above}dir[0-9]/"))
        if not (found := {folder.name: folder for folder in candidates if ddd17.is_ddd17_sequence(folder)}):
            return None
        folders = {split: [found[n] for n in names if n in found] for split, names in DDD17_SPLITS.items()}
        for names in DDD17_SPLITS.values():
            _warn_if_incomplete(path, found, names, ddd17.ARCHIVE)
    splits = {
        name: LazyRecordings(paths, ddd17.open_ddd17_sequence) for name, paths in folders.items() if paths
    }
    return Dataset(path, "DDD17", tuple(ddd17.CLASSES), tuple(ddd17.CLASSES.values()), splits, not single)


def _warn_if_incomplete(path: Path, found: Iterable[str], standard: Sequence[str], archives: str) -> None:
    if missing := sorted(set(standard) - set(found)):
        message = f"{path} lacks {', '.join(missing)} of the standard split, from {archives}."
        warnings.warn(message, InputWarning, stacklevel=2)
