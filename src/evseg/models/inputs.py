"""From a recording to a model's input. Training, evaluation and streaming all come through here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numba import njit

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.voxels import voxelize
from evseg.core.windows import Window
from evseg.models.base import Inputs
from evseg.models.packing import PackedEvents, bin_edges
from evseg.models.spec import InputSettings

OUTSIDE = 0xFFFF
"""The x and y of an event that a view does not see."""
_STALEST_FRAME_US = 60_000_000


@dataclass(frozen=True, eq=False)
class Geometry:
    """The view that a model sees of a sensor: rectified and cropped if it was trained so."""

    width: int
    height: int
    rectify_map: np.ndarray | None = None

    @classmethod
    def of(cls, recording: Recording, settings: InputSettings) -> Geometry:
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


def encode(
    windows: Sequence[Window], settings: InputSettings, width: int, height: int, device: torch.device
) -> Inputs:
    """Grids and counts [len(windows), C, H, W] on `device`, for windows that are in the model's view."""
    if device.type == "cuda" or settings.encoding != "voxels":
        packed = PackedEvents.of(windows, width, height).to(device)
        return packed.encode(settings, (len(windows), height, width))
    counts = np.zeros((len(windows), 1, height, width), np.float32)
    grids = []
    for window, count in zip(windows, counts, strict=True):
        grids.append(voxelize(window.events, width, height, settings.bins, *bin_edges(window)))
        _count(count[0], window.events.x, window.events.y)
    grid = grids[0][None] if len(grids) == 1 else np.stack(grids)
    return Inputs(torch.from_numpy(grid).to(device), torch.from_numpy(counts).to(device))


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


@njit(cache=True, nogil=True)
def _count(counts: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for i in range(len(x)):
        counts[y[i], x[i]] += 1
