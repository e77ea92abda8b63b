"""Reading a dataset's labels, and refusing those that cannot be learnt."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.recording import Recording
from evseg.evaluation.protocol import first_events
from evseg.evaluation.samples import mask_labels

_CHECKED_AT_START = 20_000_000
_LEAST_READ = 50_000  # Reading fewer labels takes no less time.


def read_masks(recording: Recording, index: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Class ids and instance ids. Where there are no instance ids, each class is one object."""
    truth = mask_labels(recording, index)
    label, instance = truth.label, truth.objects
    recording.check_mask(label)
    check_labels(label, classes, recording.path, f"mask {index}")
    if instance.shape != label.shape:
        raise InputError(f"{recording.path}: its class and instance masks differ in size. Write them alike.")
    return label.astype(np.uint8, copy=False), instance.astype(np.uint16, copy=False)


def has_only_instances(recording: Recording) -> bool:
    first = first_events(recording)
    has_instances = bool(recording.instance_masks) or first.instance is not None
    return has_instances and not recording.masks and first.label is None


def check_labels(labels: np.ndarray, classes: int, path: Path, holder: str) -> None:
    invalid = ((labels < 0) | (labels >= classes)) & (labels != UNKNOWN)
    if labels.dtype.kind == "f":
        invalid |= labels != labels.round()
    if invalid.any():
        raise InputError(
            f"{path}: {holder} has the label {labels[invalid][0]}, but there are {classes} classes, with ids "
            f"from 0 to {classes - 1}. Name more classes, or label what is unknown as {UNKNOWN}."
        )


def check_first_labels(recordings: Iterable[Recording], classes: int) -> None:
    """All of a small dataset, and a moment's worth of a large one, whose clips check the rest."""
    checked = 0
    for recording in recordings:
        for labels, holder in recording.labels():
            if checked >= _CHECKED_AT_START:
                return
            check_labels(labels, classes, recording.path, holder)
            checked += max(labels.size, _LEAST_READ)


def unused_ids(recordings: Iterable[Recording], classes: int) -> list[int]:
    unused = set(range(classes))
    for labels, _ in (held for one in recordings for held in one.labels()):
        if not (unused := unused - set(np.unique(labels).tolist())):
            break
    return sorted(unused)
