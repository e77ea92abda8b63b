"""From EVIMO's masks of objects to masks of what moves, and to a label and a depth for each event."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import EventStream, EventTable, SequentialStream
from evseg.formats.images.files import LazyImages
from evseg.formats.sequences.evimo.files import GroundTruth, Stack

CLASSES = ("background", "moving")
_ID_STEP, _MOST_IDS = 1000, 67  # Masks are 16 bits deep.
_FURTHEST_MASK_US = 25_000  # Masks come at 40 Hz or more, except where motion capture lost an object.


def with_labels(recording: Recording, truth: GroundTruth) -> Recording:
    masks, instance_masks = (
        Timeline(truth.masks.t, LazyImages(range(len(truth.masks)), partial(_mask, truth, instances)))
        for instances in (False, True)
    )
    events = recording.events
    if isinstance(events, EventTable):
        events = events.mapped(partial(_labelled, truth=truth))
    else:
        events = SequentialStream(partial(_labelled_chunks, events, truth))
    note = (
        "Objects count as moving by their poses. Events take their labels and depths from the nearest mask."
    )
    return replace(
        recording,
        events=events,
        classes=CLASSES,
        masks=masks,
        instance_masks=instance_masks,
        inferred=(note,),
    )


def _mask(truth: GroundTruth, instances: bool, index: int) -> np.ndarray:
    return _labels(truth.masks[index], truth.motion[index])[instances]


def _labels(values: np.ndarray, motion: dict[int, bool]) -> tuple[np.ndarray, np.ndarray]:
    """Classes, and the ids of the objects that move. An object without a pose is of unknown class."""
    ids = np.rint(np.nan_to_num(values) / _ID_STEP).clip(0, _MOST_IDS - 1).astype(np.uint16)
    label = np.array([0, *(motion.get(number, UNKNOWN) for number in range(1, _MOST_IDS))], np.uint8)[ids]
    return label, ids * (label == 1)


def _labelled(events: Events, truth: GroundTruth) -> Events:
    t, count = truth.masks.t, len(events)
    label, instance, depth = np.full(count, UNKNOWN, np.uint8), np.zeros(count, np.uint16), np.zeros(count)
    nearest = np.searchsorted((t[1:] + t[:-1]) // 2, events.t)
    covered = np.flatnonzero(np.abs(events.t - t[nearest]) <= _FURTHEST_MASK_US)
    covered = covered[np.argsort(nearest[covered], kind="stable")]
    indices, starts = np.unique(nearest[covered], return_index=True)
    for index, rows in zip(indices.tolist(), np.split(covered, starts[1:]), strict=False):
        mask = truth.masks[index]
        # Events beyond the sensor are dealt with later, by the checks that all formats go through.
        pixels = np.ravel_multi_index((events.y[rows], events.x[rows]), mask.shape, mode="clip")
        label[rows], instance[rows] = _labels(mask.ravel()[pixels], truth.motion[index])
        if truth.depths:
            depth[rows] = np.nan_to_num(truth.depths[index].ravel()[pixels]) / 1000
    return replace(events, label=label, instance=instance, depth=depth if truth.depths else None)


def _labelled_chunks(events: EventStream, truth: GroundTruth) -> Iterator[Events]:
    if truth.depths and isinstance(stack := truth.depths.images, Stack):
        # Depth compresses poorly, so each pass gets a copy whose memory goes when the pass ends.
        truth = replace(truth, depths=Timeline(truth.depths.t, replace(stack)))
    return (_labelled(chunk, truth) for chunk in events.chunks())
