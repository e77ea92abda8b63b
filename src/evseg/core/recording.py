"""The one noun of evseg: events on a sensor, with whatever else is known about them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.geometry.cameras import Camera
from evseg.core.streams import EventStream
from evseg.core.windows import Window, cut_windows


class ImageSource(Protocol):
    """An array of images, or anything picklable that loads them by position."""

    def __getitem__(self, index: int, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Timeline:
    """Images at increasing times, on the events' clock."""

    t: np.ndarray
    images: ImageSource

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.images[index]

    def latest(self, time: int) -> int:
        """The position of the last image taken at or before `time`, or -1."""
        return int(np.searchsorted(self.t, time, side="right")) - 1


@dataclass(frozen=True, eq=False)
class Recording:
    """A lazily read stream of events on a sensor of known size.

    `masks` hold class ids and `instance_masks` object ids, as [H, W]; `frames` are [H, W] grey or
    [H, W, 3] RGB. They are in the sensor's view, unless `rectified` is set: then they are in the view
    that `rectify_map` ([H, W, 2]: where each raw pixel lands, as x and y) leads to. They may cover only
    the top rows of that view, as DSEC's and DDD17's do.
    """

    path: Path
    width: int
    height: int
    events: EventStream
    format: str = ""
    classes: tuple[str, ...] = ()
    masks: Timeline | None = None
    instance_masks: Timeline | None = None
    frames: Timeline | None = None
    camera: Camera | None = None
    rectify_map: np.ndarray | None = field(default=None, repr=False)
    rectified: bool = False
    conditions: dict[str, Any] = field(default_factory=dict)
    inferred: tuple[str, ...] = ()
    """What the file did not state and the reader worked out, in words."""
    unread: tuple[str, ...] = ()
    """The masks, depth and images that the file holds besides, by the file's own names for them."""

    def __iter__(self) -> Iterator[Events]:
        return self.events.chunks()

    def read(self, start: int | None = None, end: int | None = None) -> Events:
        """The events with start <= t < end, in memory. By default, all of them."""
        return self.events.between(start, end)

    def labels(self) -> Iterator[tuple[np.ndarray, str]]:
        """Every array of class ids, with what holds it in words: the masks, then the events in chunks."""
        if masks := self.masks:
            yield from ((masks[index], f"mask {index}") for index in range(len(masks)))
        for chunk in self:
            if chunk.label is None:
                return
            yield chunk.label, "an event"

    def windows(self, duration_us: int = 50_000, *, count: int | None = None) -> Iterator[Window]:
        """Consecutive windows from the first event on, by time or else by event count."""
        return cut_windows(self, duration_us, count)

    def check_mask(self, mask: np.ndarray) -> None:
        """A mask is one channel of ids that covers the sensor, or its top rows."""
        if mask.shape[1:] != (self.width,) or len(mask) > self.height:
            raise InputError(
                f"{self.path}: its masks have the shape {mask.shape}, but the sensor is "
                f"{self.width}×{self.height}. Store one id a pixel, in the event camera's view."
            )
