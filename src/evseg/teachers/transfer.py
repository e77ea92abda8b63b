"""From masks on frames to a labelled recording: each event reads the nearer mask, moved to its own time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.view import View
from evseg.formats.stored import RecordingWriter
from evseg.teachers.flow import Frame, in_pixels
from evseg.teachers.footage import REACH_US, EventCursor, Footage

_EDGE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
_MOST_EXTRAPOLATION = 1.5  # in frame intervals


@dataclass(frozen=True, eq=False)
class Masks:
    """Class ids (uint8) and object ids (uint16), as [H, W]."""

    label: np.ndarray
    instance: np.ndarray


Labelled = tuple[Frame, Masks]


def stack_masks(masks: Sequence[np.ndarray], ids: Sequence[int], canvas: np.ndarray) -> np.ndarray:
    """Paints small masks over large ones, since SAM's mask of a book takes in the cup that stands on it."""
    for index in np.argsort([-np.count_nonzero(mask) for mask in masks], kind="stable"):
        canvas[masks[index]] = ids[index]
    return canvas


def write_labelled(
    path: Path,
    footage: Footage,
    frames: Iterable[Labelled],
    classes: Sequence[str],
    conditions: Mapping[str, Any],
    instances: bool,
) -> None:
    """Every event with a label, and each of `frames` with its masks. There must be at least one."""
    recording, view, cursor = footage.recording, footage.view(), EventCursor(footage.recording)
    with RecordingWriter(
        path, recording.width, recording.height, classes, {**recording.conditions, **conditions},
        recording.camera, recording.rectify_map, footage.rectified,
    ) as writer:  # fmt: skip

        def stored() -> Iterator[Labelled]:
            for frame, masks in frames:
                writer.add_frame(frame.t, frame.image)
                writer.add_mask(frame.t, masks.label, masks.instance if instances else None)
                yield frame, _with_edges(masks)

        for end, (frame, masks), velocity, reach in _stretches(stored()):
            for events in cursor.until(end):
                label, instance = _look_up(events, view, frame.t, masks, velocity, reach)
                writer.add_events(replace(events, label=label, instance=instance if instances else None))


def _stretches(frames: Iterator[Labelled]) -> Iterator[tuple[int | None, Labelled, np.ndarray, float]]:
    """Halves of frame intervals: when each ends, its frame, its velocity in pixels a µs, and its reach."""
    last, reach = next(frames), float(REACH_US)
    velocity = np.zeros((*last[1].label.shape, 2), np.float32)
    for earlier, last in pairwise(chain([last], frames)):  # noqa: B020
        frame, interval = last[0], max(last[0].t - earlier[0].t, 1)
        # Over a gap, flow means nothing, and the frames on either side speak for their own moment only.
        rate = 1 / interval if interval <= 2 * REACH_US else 0
        reach = min(REACH_US, max(_MOST_EXTRAPOLATION * interval, REACH_US / 3)) if rate else REACH_US / 6
        velocity = -rate * in_pixels(frame.backward, frame.image.shape)
        yield frame.t - interval // 2, earlier, velocity, reach
        velocity = rate * in_pixels(frame.forward, frame.image.shape)
        yield frame.t, last, velocity, reach
    yield None, last, velocity, reach


def _look_up(
    events: Events, view: View, t: int, masks: Masks, velocity: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    x, y, known = view.locate(events)
    x, y = np.minimum(x, view.width - 1), np.minimum(y, view.height - 1)
    wait = (t - events.t).astype(np.float32)
    known &= np.abs(wait) <= reach
    shift = velocity[y, x] * wait[:, None]
    x = np.rint(x + shift[:, 0]).clip(0, view.width - 1).astype(np.intp)
    y = np.rint(y + shift[:, 1]).clip(0, view.height - 1).astype(np.intp)
    return np.where(known, masks.label[y, x], UNKNOWN), np.where(known, masks.instance[y, x], 0)


def _with_edges(masks: Masks) -> Masks:
    """An outline's events belong to the object in front, and fall on both sides of its mask's edge."""
    # With the class in the low byte, one dilation moves an object's id and class together.
    packed = np.where(masks.instance > 0, masks.instance * np.float32(256) + masks.label, np.float32(0))
    grown = cv2.dilate(packed, _EDGE).astype(np.int32)
    edge = (grown > 0) & (masks.instance == 0)
    label, instance = np.where(edge, grown & 255, masks.label), np.where(edge, grown >> 8, masks.instance)
    return Masks(label.astype(np.uint8), instance.astype(np.uint16))
