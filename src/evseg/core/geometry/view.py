"""The view that a model has of a sensor. Training, evaluation and streaming all look through it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numba import njit

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.windows import Window

OUTSIDE = 0xFFFF
"""The x and y of an event that a view does not see."""
_STALEST_FRAME_US = 60_000_000


class ViewSettings(Protocol):
    """The part of a model's input settings that says what it sees."""

    @property
    def rectify(self) -> bool: ...

    @property
    def crop_height(self) -> int | None: ...


@dataclass(frozen=True, eq=False)
class View:
    """The view that a model sees of a sensor: rectified and cropped if it was trained so."""

    width: int
    height: int
    rectify_map: np.ndarray | None = None

    @classmethod
    def of(cls, recording: Recording, settings: ViewSettings) -> View:
        if settings.rectify and recording.rectify_map is None:
            raise InputError(
                f"{recording.path}: this model was trained on rectified events. "
                "Put the camera's rectify_map.h5 beside the recording."
            )
        height = min(recording.height, settings.crop_height or recording.height)
        return cls(recording.width, height, recording.rectify_map if settings.rectify else None)

    @cached_property
    def lookup(self) -> np.ndarray | None:
        """[H, W, 2]: each raw pixel's x and y in this view, or OUTSIDE. None if no pixel moves."""
        if self.rectify_map is None:
            return None
        inside = ((self.rectify_map >= 0) & (self.rectify_map < (self.width, self.height))).all(
            -1, keepdims=True
        )
        return np.where(inside, self.rectify_map, np.float32(OUTSIDE)).astype("<u2", order="C")

    def locate(self, events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each event's x and y in this view, and whether it is inside."""
        x, y = events.x, events.y
        if self.lookup is not None:
            x, y = _look_up(x, y, self.lookup.view("<u4")[..., 0])  # both coordinates in one load
        return x, y, (x < self.width) & (y < self.height)

    def apply(self, window: Window) -> Window:
        """The window with its events moved into this view, less those that fall outside."""
        x, y, inside = self.locate(window.events)
        columns = {**window.events.columns(), "x": x, "y": y}
        if not inside.all():
            columns = {name: _compress(values, inside) for name, values in columns.items()}
        return replace(window, events=Events(**columns))

    def frame(self, recording: Recording, time: int) -> np.ndarray:
        """The last frame taken by `time` (or else the first), as uint8 RGB [H, W, 3] in this view."""
        if recording.frames is None:
            raise InputError(
                f"{recording.path} has no frames, and this model reads them. Choose one that reads events."
            )
        index = max(recording.frames.latest(time), 0)
        if abs(time - (taken := int(recording.frames.t[index]))) > _STALEST_FRAME_US:
            raise InputError(
                f"{recording.path}: the frame for the events at {time} µs was taken at {taken} µs. "
                "Put frames and events on one clock, t_offset included."
            )
        image = recording.frames[index]
        if image.shape[1] != self.width or not self.height <= len(image) <= recording.height:
            raise InputError(
                f"{recording.path}: its frames are {image.shape[1]}×{len(image)}, but the model sees "
                f"{self.width}×{self.height}. Store frames in the event camera's view."
            )
        if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)):
            raise InputError(
                f"{recording.path}: its frames are {image.dtype} {image.shape}. Store uint8 grey or RGB."
            )
        image = image[: self.height]
        return image if image.ndim == 3 else np.repeat(image[..., None], 3, axis=2)


@njit(cache=True, nogil=True)
def _look_up(x: np.ndarray, y: np.ndarray, lookup: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    new_x, new_y = np.empty(len(x), np.uint16), np.empty(len(x), np.uint16)
    height, width = lookup.shape
    for i in range(len(x)):
        place = lookup[y[i], x[i]] if y[i] < height and x[i] < width else OUTSIDE
        new_x[i], new_y[i] = place & 0xFFFF, place >> 16
    return new_x, new_y


@njit(cache=True, nogil=True)
def _compress(values: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """`values[keep]`, several times faster for having no branch to mispredict."""
    kept, size = np.empty_like(values), np.uint64(0)
    for i in range(len(values)):
        kept[size] = values[i]
        size += np.uint64(keep[i])
    return kept[:size]
