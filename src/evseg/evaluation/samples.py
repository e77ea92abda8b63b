"""What is scored: the truth and a prediction for the pixels of one mask, or for the events of one window."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording, Timeline

Over = Literal["pixels", "events"]


class Labels(NamedTuple):
    """Class ids and, where objects are told apart, instance ids of the same shape."""

    label: np.ndarray
    instance: np.ndarray | None = None

    @property
    def objects(self) -> np.ndarray:
        """Without instances, each class other than 0 stands for one object, as in ESD."""
        return self.label if self.instance is None else self.instance


@dataclass(frozen=True, eq=False)
class Sample:
    """`recording` is a position among those scored. Over pixels, `events` only serve the report."""

    recording: int
    time: int
    truth: Labels
    predicted: Labels
    events: Events


def mask_timeline(recording: Recording) -> Timeline:
    masks = recording.instance_masks if recording.masks is None else recording.masks
    if masks is None:
        raise InputError(f"{recording.path} has no masks. If its events have labels, pass --over events.")
    return masks


def mask_labels(recording: Recording, index: int) -> Labels:
    instance = None if recording.instance_masks is None else recording.instance_masks[index]
    if recording.masks is None and instance is not None:
        return objects_only(instance)
    return Labels(mask_timeline(recording)[index], instance)


def event_labels(recording: Recording, events: Events) -> Labels:
    if events.label is not None:
        return Labels(events.label, events.instance)
    if events.instance is not None:
        return objects_only(events.instance)
    if recording.masks is not None:
        raise InputError(
            f"{recording.path} has no labels on its events. Pass --over pixels to use its masks."
        )
    raise InputError(f"{recording.path} has no labels. Make them with `evseg label` or `evseg simulate`.")


def objects_only(instance: np.ndarray) -> Labels:
    return Labels((instance > 0).view(np.uint8), instance)
