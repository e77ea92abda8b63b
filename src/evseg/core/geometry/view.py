"""The view that a model has of a sensor. Training, evaluation and streaming all look through it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.geometry.cameras import WIDEST_RAY, Camera
from evseg.core.recording import Recording
from evseg.core.runtime.jit import njit
from evseg.core.windows import Window

OUTSIDE = 0xFFFF
"""The x and y of an event that a view does not see."""
_LARGEST_UNBINNED = 1.25  # as a multiple of the size that was learnt, which binned views never exceed
_EVENTS_PER_PIXEL = 3.0  # about what a sensor gives at each pixel that fires in a segment
_STALEST_FRAME_US = 60_000_000


class ViewSettings(Protocol):
    """The part of `models.spec.InputSettings` that says what a model learnt to see."""

    @property
    def sensor(self) -> tuple[int, int] | None: ...

    @property
    def rectify(self) -> bool: ...

    @property
    def crop_height(self) -> int | None: ...


@dataclass(frozen=True, eq=False)
class View:
    """A sensor's pixels, moved through `rectify_map`, cut to the top `rows`, and binned, in that order."""

    sensor_width: int
    sensor_height: int
    rectify_map: np.ndarray | None = None
    rows: int | None = None
    binning: int = 1

    @classmethod
    def of(cls, recording: Recording, settings: ViewSettings) -> View:
        """The whole image at about the scale that was learnt, undistorted if that was and the lens is known.

        The crop belongs to a dataset: it holds only where the recording's masks have just those rows.
        """
        width, height, masks = recording.width, recording.height, recording.masks or recording.instance_masks
        rectify_map = recording.rectify_map if settings.rectify else None
        if settings.rectify and rectify_map is None and recording.camera and any(recording.camera.distortion):
            rectify_map = _undistorting_map(recording.camera)
        cropped = settings.crop_height and masks and len(masks[0]) == settings.crop_height < height
        learnt = settings.sensor or (width, height)
        scale = max(max(width, height) / max(learnt), min(width, height) / min(learnt))
        binning = math.ceil(scale) if scale > _LARGEST_UNBINNED else 1
        return cls(width, height, rectify_map, settings.crop_height if cropped else None, binning)

    @property
    def width(self) -> int:
        return -(-self.sensor_width // self.binning)

    @property
    def height(self) -> int:
        return -(-(self.rows or self.sensor_height) // self.binning)

    @cached_property
    def lookup(self) -> np.ndarray | None:
        """[H, W, 2]: each raw pixel's x and y in this view, or OUTSIDE. None without rectification."""
        if self.rectify_map is None:
            return None
        places = self.rectify_map / np.float32(self.binning)
        inside = ((places >= 0) & (places < (self.width, self.height))).all(-1, keepdims=True)
        return np.where(inside, places, np.float32(OUTSIDE)).astype("<u2", order="C")

    def locate(self, events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each event's x and y in this view, and whether it is inside."""
        x, y = events.x, events.y
        if self.lookup is not None:
            x, y = _look_up(x, y, self.lookup.view("<u4")[..., 0])  # both coordinates in one load
        elif self.binning > 1:
            x, y = x // self.binning, y // self.binning
        return x, y, (x < self.width) & (y < self.height)

    def move(self, window: Window) -> Window:
        """The window with its events moved into this view, less those that fall outside."""
        x, y, inside = self.locate(window.events)
        return keep_events(replace(window, events=replace(window.events, x=x, y=y)), inside)

    def thin(self, *windows: Window) -> Window:
        """Consecutive moved windows as one, with as many events in each bin as a sensor's pixel gives."""
        if self.binning == 1:
            return Window.joined(windows)
        fired = np.zeros((self.height, self.width), bool)
        for window in windows:
            _mark(fired, window.events.x, window.events.y)
        count = sum(len(window.events) for window in windows)
        every = min(int(count / max(int(np.count_nonzero(fired)), 1) / _EVENTS_PER_PIXEL), self.binning**2)
        if every < 2:
            return Window.joined(windows)
        waits, thinned = np.zeros((*fired.shape, 2), np.uint16), []
        for window in windows:
            events, kept = window.events, np.empty(len(window.events), np.intp)
            kept = kept[: _keep_every(every, events.x, events.y, events.p, waits, kept)]
            thinned.append(replace(window, events=events[kept]))
        return Window.joined(thinned)

    def apply(self, window: Window) -> Window:
        return self.thin(self.move(window))

    def to_rectified(self, mask: np.ndarray, unseen: int) -> np.ndarray:
        """A mask of this view at the sensor's size, with no pixel moved back. Cropped rows get `unseen`."""
        if self.binning > 1:
            mask = mask.repeat(self.binning, 1)[:, : self.sensor_width].repeat(self.binning, 0)
        if missing := max(0, self.sensor_height - len(mask)):
            mask = np.pad(mask, ((0, missing), (0, 0)), constant_values=unseen)
        return mask[: self.sensor_height]

    def to_sensor(self, mask: np.ndarray, unseen: int) -> np.ndarray:
        """A mask of this view in the sensor's own pixels. Those that the view does not see get `unseen`."""
        if self.lookup is None:
            return self.to_rectified(mask, unseen)
        return np.append(mask, mask.dtype.type(unseen)).take(self._flat_lookup)

    def points_to_sensor(self, points: np.ndarray) -> np.ndarray:
        """Points [..., 2] of this view, as x and y, in the sensor's own pixels."""
        if self.lookup is None:
            return (points + 0.5) * self.binning - 0.5
        x, y = np.moveaxis(points.round().clip(0, (self.width - 1, self.height - 1)).astype(int), -1, 0)
        return np.stack(np.divmod(self._sources[y, x], self.sensor_width)[::-1], -1).astype(float)

    def frame(self, recording: Recording, time: int) -> np.ndarray:
        """The last frame taken by `time` (or else the first), as uint8 RGB [H, W, 3] in this view."""
        image = _frame_at(recording, time, self.rows or self.sensor_height)
        if recording.rectified and recording.rectify_map is not None and self.rectify_map is None:
            import cv2

            # This model sees raw events, so each raw pixel takes the colour of the place that it maps to.
            places = recording.rectify_map.astype(np.float32, copy=False)
            image = cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return self.image(image, recording.rectified)

    def image(self, image: np.ndarray, rectified: bool = False) -> np.ndarray:
        """A grey or RGB picture in the sensor's pixels, or one that is `rectified` already, in this view."""
        if self.lookup is not None and not rectified:
            return image.reshape(-1, *image.shape[2:]).take(self._sources, axis=0, mode="clip")
        image = image[: self.rows]
        if self.binning > 1:
            import cv2

            return cv2.resize(image, (self.width, self.height), interpolation=cv2.INTER_AREA)
        return image

    @cached_property
    def _sources(self) -> np.ndarray:
        """[h, w]: for each pixel of a rectified view, the flat index of the raw pixel that lands nearest."""
        from scipy.ndimage import distance_transform_edt

        landed = np.full(self.height * self.width + 1, -1)
        landed[self._flat_lookup.ravel()] = np.arange(self._flat_lookup.size)
        sources = landed[:-1].reshape(self.height, self.width)
        return sources[*distance_transform_edt(sources < 0, return_distances=False, return_indices=True)]

    @cached_property
    def _flat_lookup(self) -> np.ndarray:
        """[H, W]: each raw pixel's flat index in this view, or one past the last."""
        assert self.lookup is not None
        x, y = self.lookup.astype(np.intp).transpose(2, 0, 1)
        return np.minimum(y * self.width + x, self.height * self.width)


def rectify(events: Events, recording: Recording) -> Events:
    """Moves events through the rectify map, or else undistorts them. Those that leave the image are lost."""
    if (rectify_map := recording.rectify_map) is None:
        if recording.camera is None:
            raise InputError(
                f"{recording.path} has no calibration. Put the camera's rectify_map.h5 beside it."
            )
        rectify_map = _undistorting_map(recording.camera)
    return View(recording.width, recording.height, rectify_map).move(Window.around(events)).events


def keep_events(window: Window, kept: np.ndarray) -> Window:
    """The window with only the events for which `kept` is true."""
    if kept.all():
        return window
    columns = {name: _compressed(values, kept) for name, values in window.events.columns().items()}
    return replace(window, events=Events(**columns))


def _undistorting_map(camera: Camera) -> np.ndarray:
    """A rectify map that takes the lens out, and shrinks the image just enough to keep all of it."""
    places = camera.rays().clip(-WIDEST_RAY, WIDEST_RAY) * (camera.fx, camera.fy)
    low, high = np.nanmin(places, (0, 1)), np.nanmax(places, (0, 1))
    size = np.array([camera.width, camera.height])
    return ((places - (low + high) / 2) * ((size - 1) / (high - low)).min() + size / 2).astype(np.float32)


def _frame_at(recording: Recording, time: int, rows: int) -> np.ndarray:
    if recording.frames is None:
        raise InputError(
            f"{recording.path} has no frames, and this model reads them. Add pictures made from its events "
            "with `evseg reconstruct RECORDING -o OUT.h5`, train with `--set pictures=true`, or choose a "
            "model that reads events."
        )
    index = max(recording.frames.latest(time), 0)
    if abs(time - (taken := int(recording.frames.t[index]))) > _STALEST_FRAME_US:
        raise InputError(
            f"{recording.path}: the frame for the events at {time} µs was taken at {taken} µs. "
            "Put frames and events on one clock, t_offset included."
        )
    image = recording.frames[index]
    if image.shape[1] != recording.width or not rows <= len(image) <= recording.height:
        raise InputError(
            f"{recording.path}: its frames are {image.shape[1]}×{len(image)}, but the model sees "
            f"{recording.width}×{rows}. Store frames in the event camera's view."
        )
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)):
        raise InputError(
            f"{recording.path}: its frames are {image.dtype} {image.shape}. Store uint8 grey or RGB."
        )
    image = image[:rows]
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
def _mark(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for i in range(len(x)):
        image[y[i], x[i]] = True


@njit(cache=True, nogil=True)
def _keep_every(
    every: int, x: np.ndarray, y: np.ndarray, p: np.ndarray, waits: np.ndarray, kept: np.ndarray
) -> int:
    """Of each pixel and polarity, from the first. Lists their positions in `kept`, and counts them.

    `waits` [h, w, 2] counts the events until the next.
    """
    size = np.uint64(0)
    for i in range(len(x)):
        wait = waits[y[i], x[i], p[i]]
        kept[size] = i
        size += np.uint64(wait == 0)
        waits[y[i], x[i], p[i]] = wait - 1 + every * (wait == 0)
    return int(size)


def _compressed(values: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """`values[keep]`, several times faster for having no branch to mispredict."""
    kept = np.empty(
        np.count_nonzero(keep) + 1, values.dtype
    )  # Dropped values are written too, and overwritten.
    _compress(values, keep, kept)
    return kept[:-1]


@njit(cache=True, nogil=True)
def _compress(values: np.ndarray, keep: np.ndarray, kept: np.ndarray) -> None:
    size = np.uint64(0)
    for i in range(len(values)):
        kept[size] = values[i]
        size += np.uint64(keep[i])
