"""The teacher sees key frames only. The frames between get their masks from the key frames on both sides."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.rendering.pictures import as_rgb
from evseg.teachers.flow import Frame, flows_to_first, flows_to_last, linked, warp
from evseg.teachers.footage import PICTURE_US, REACH_US, EventCursor, Footage
from evseg.teachers.prediction import Prediction, Predictor
from evseg.teachers.transfer import Labelled, Masks

# Even a short recording is looked at this often, so that something can be seen to last.
_FEWEST_KEYS, _USUAL_KEYS = 2, 4
_SHORTEST_STEP_US = 20_000  # Faster frames are skipped.
_NEIGHBOURHOOD, _FEWEST_FIRING = (3, 3), 3
_PICTURE_BLUR = 1.0  # σ in pixels. A teacher takes the grain of a sharp picture for fur and feathers.
_TOLERANCE = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class KeyFrame:
    """The last of `frames`, which start at the previous key frame.

    `active` marks the pixels that fired together with their neighbours since then, as noise seldom does.
    """

    frames: list[Frame]
    active: np.ndarray
    prediction: Prediction

    @cached_property
    def to_previous(self) -> list[np.ndarray]:
        """The flow from each of `frames` to the previous key frame."""
        return flows_to_first(self.frames)

    @cached_property
    def to_this(self) -> list[np.ndarray]:
        return flows_to_last(self.frames)


def key_frames(footage: Footage, predict: Predictor, every_us: int, device: str | None) -> Iterator[KeyFrame]:
    """The first frame, one about `every_us` from there on, and the last."""
    span = footage.end + 1 - footage.start
    every_us = min(every_us, ceil(span / np.clip(span // PICTURE_US, _FEWEST_KEYS, _USUAL_KEYS)))
    images = footage.images(min(every_us, PICTURE_US), device, ensemble=True)
    images = _thinned(images, footage, min(every_us, _SHORTEST_STEP_US))
    view, cursor = footage.view(), EventCursor(footage.recording)
    frames: list[Frame] = []
    active = np.zeros((view.height, view.width), bool)

    def key_frame() -> KeyFrame:
        if not active.any():  # Whatever the teacher saw here would be dropped, so it is not asked.
            return KeyFrame(
                frames, active, Prediction.without_objects(np.full(active.shape, UNKNOWN, np.uint8))
            )
        image = (
            frames[-1].image if footage.frames else cv2.GaussianBlur(frames[-1].image, None, _PICTURE_BLUR)
        )
        return KeyFrame(frames, active, predict(as_rgb(image)))

    for frame in linked(images):
        fired = np.zeros(active.shape, np.uint8)
        for events in cursor.until(frame.t + (PICTURE_US // 2 if footage.frames else 0)):
            x, y, inside = view.locate(events.between(frame.t - 2 * PICTURE_US, None))
            fired[y[inside], x[inside]] = 1
        active |= (fired > 0) & (cv2.boxFilter(fired, -1, _NEIGHBOURHOOD, normalize=False) >= _FEWEST_FIRING)
        frames.append(frame)
        if len(frames) == 1 or frame.t - frames[0].t >= every_us:
            yield key_frame()
            frames, active = [frame], np.zeros_like(active)
    if len(frames) > 1:
        yield key_frame()


def with_frames_between(keys: Iterable[tuple[KeyFrame, Masks]]) -> Iterator[Labelled]:
    """A frame takes the nearer key frame's masks. Where the other clearly disagrees, it is unknown."""
    earlier = None
    for key, masks in keys:
        start, end = key.frames[0].t, key.frames[-1].t
        for index, frame in enumerate(key.frames[1:-1], 1):
            assert earlier is not None
            sides = _carried(earlier, key.to_previous[index]), _carried(masks, key.to_this[index])
            near, far = sides if 2 * frame.t < start + end else sides[::-1]
            unknown = disagree(near.label, far.label) & (far.label != UNKNOWN)
            # What has just come into view is known to the other key frame alone.
            unseen = ~_is_seen(key.to_previous[index] if near is sides[0] else key.to_this[index], masks)
            label = np.where(unseen, far.label, np.where(unknown, UNKNOWN, near.label))
            yield frame, Masks(label, np.where(unseen, far.instance, np.where(unknown, 0, near.instance)))
        yield key.frames[-1], masks
        earlier = masks


def disagree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where two masks differ by more than a slight shift of their outlines."""
    return cv2.morphologyEx((first != second).view(np.uint8), cv2.MORPH_OPEN, _TOLERANCE).view(bool)


def _carried(masks: Masks, flow: np.ndarray) -> Masks:
    return Masks(warp(masks.label, flow, UNKNOWN), warp(masks.instance, flow, 0))


def _is_seen(flow: np.ndarray, masks: Masks) -> np.ndarray:
    return warp(np.ones_like(masks.label), flow, 0).view(bool)


def _thinned(
    images: Iterable[tuple[int, np.ndarray]], footage: Footage, step_us: int
) -> Iterator[tuple[int, np.ndarray]]:
    due = footage.start - REACH_US
    for t, image in images:
        if due <= t <= footage.end + REACH_US:
            due = t + step_us
            yield t, image
