"""The rules of one evaluation: what is scored, against which classes, and how."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from os.path import commonpath
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError, unknown_name, warn
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import EventTable
from evseg.evaluation.samples import Over

_FINGERPRINT_EVENTS = 1000
OBJECT_CLASSES = ("background", "object")
MATCHING = (
    "For matched IoU, predicted ids are paired one to one with true objects, once for a whole recording. "
    "It is the mean over true objects, without background; an unpaired one scores 0."
)


@dataclass(frozen=True)
class Protocol:
    """`source` says where predictions come from. With `class_agnostic`, all true objects form class 1."""

    classes: tuple[str, ...]
    over: Over
    source: str
    matched: bool = False
    class_agnostic: bool = False
    flip: bool = False
    scales: tuple[float, ...] = (1.0,)
    trained_on: int = 0
    """How many of the recordings the model has learnt from."""

    @property
    def augmented(self) -> bool:
        return self.flip or self.scales != (1,)

    def describe(self) -> list[str]:
        sample = "a mask" if self.over == "pixels" else "a window"
        rules = [
            f"Scored over {self.over}; a sample is {sample}. {self.source}",
            f"Accuracy and IoU come from one confusion matrix of all {self.over}, less those labelled 255.",
            "mIoU is the mean over classes, background included. An absent class (neither labelled nor "
            "predicted) is left out; the mIoU of all classes counts it as 0, as ESS and ESD do.",
        ]
        if self.class_agnostic:
            rules.append("This model names no objects, so all of them count as one class.")
        if self.matched:
            rules.append(MATCHING)
        if self.augmented:
            mirrored = ", each also mirrored left to right" if self.flip else ""
            scales = ", ".join(f"{scale:g}" for scale in self.scales)
            rules.append(
                f"Test-time augmentation: probabilities are averaged over scales of {scales}{mirrored}."
            )
        if self.trained_on:
            rules.append(self.training_data_note())
        return rules

    def training_data_note(self) -> str:
        return (
            f"The model's own training data includes {self.trained_on:,} of the scored recordings, so these "
            "scores say little about other data."
        )


def choose_classes(
    own: tuple[str, ...], instances: bool, recordings: Sequence[Recording], unknown: bool
) -> tuple[tuple[str, ...], bool]:
    """The classes to score predictions of their `own` classes by, and whether that is class-agnostic.

    `unknown` objects are not the predicted classes, whatever they are called: only their ids are compared.
    """
    if instances and len(own) == 2:
        return own, True
    recording = max(recordings, key=lambda one: len(one.classes))
    names = _by_id(recording.classes, own) if unknown else _common_classes(own, recording)
    return tuple(f"{name} ({i})" if name in names[:i] else name for i, name in enumerate(names)), False


def choose_over(requested: str | None, recordings: Sequence[Recording], prefer_events: bool) -> Over:
    """Pixels where there are masks, unless events are preferred and have labels."""
    if requested is not None:
        if requested.lower() not in ("pixels", "events"):
            raise unknown_name("choice for --over", requested, ("pixels", "events"))
        return "pixels" if requested.lower() == "pixels" else "events"
    bare = next((one for one in recordings if one.masks is None and one.instance_masks is None), None)
    if bare is None and not prefer_events:
        return "pixels"
    if (unlabelled := next((one for one in recordings if not has_event_labels(one)), None)) is None:
        return "events"
    if bare is not None and has_event_labels(bare) and (unlabelled.masks or unlabelled.instance_masks):
        raise InputError(
            f"{bare.path} has only labelled events and {unlabelled.path} only masks, and events and pixels "
            "make no common score. Score the two kinds from separate folders."
        )
    return "pixels" if bare is None else "events"


def first_events(recording: Recording, count: int = 0) -> Events:
    """By default none, which still shows which columns the recording has."""
    if isinstance(events := recording.events, EventTable):
        return events.rows(0, min(count, len(events)))
    first = Events.empty()
    for chunk in recording:
        if len(first := Events.concatenate([first, chunk])) >= count:
            break
    return first[:count]


def fingerprint(recording: Recording) -> str:
    """Tells a recording by its first events, under any name, in any format and on any clock."""
    events = first_events(recording, _FINGERPRINT_EVENTS)
    return sha256(
        np.stack([events.x, events.y, events.p, events.t - events.t[:1]]).astype("<i8").tobytes()
    ).hexdigest()[:12]


def has_event_labels(recording: Recording) -> bool:
    first = first_events(recording)
    return first.label is not None or first.instance is not None


def _common_classes(own: tuple[str, ...], recording: Recording) -> tuple[str, ...]:
    """Provided that an id means the same on both sides."""
    theirs = recording.classes
    if is_unnamed(own) or is_unnamed(theirs):
        return _by_id(theirs, own) if is_unnamed(own) else _by_id(own, theirs)
    ours_folded, theirs_folded = ([name.casefold() for name in names] for names in (own, theirs))
    same = [a == b for a, b in zip(ours_folded, theirs_folded, strict=False)]
    if all(same):
        return _by_id(own, theirs)
    disagreement = f"{recording.path} has the classes {_listed(theirs)}, but the model has {_listed(own)}."
    only_renamed = len(own) == len(theirs) and 0 < sum(same) == len(set(ours_folded) & set(theirs_folded))
    if not only_renamed:
        raise InputError(f"{disagreement} Choose a model for these classes, or train one with `evseg train`.")
    warn(f"{disagreement} They are compared by id.")
    return own


def _by_id(names: tuple[str, ...], further: tuple[str, ...]) -> tuple[str, ...]:
    """`names`, and then those of the `further` ids that they lack."""
    return names + further[len(names) :]


def recording_names(recordings: Sequence[Recording]) -> list[str]:
    """Each one's path from their common folder, without the suffix unless that tells them apart."""
    paths = [one.path.absolute() for one in recordings]
    root = commonpath([path.parent for path in paths])
    names = [path.relative_to(root) for path in paths]
    stems = [name if path.is_dir() else name.with_suffix("") for name, path in zip(names, paths, strict=True)]
    return list(map(Path.as_posix, stems if len(set(stems)) == len(stems) else names))


def is_unnamed(classes: Sequence[str]) -> bool:
    return all(name == str(i) for i, name in enumerate(classes))


def _listed(classes: Sequence[str]) -> str:
    return ", ".join(f"{i} {name}" for i, name in enumerate(classes))
