"""What the segmenter says about one window."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.view import View
from evseg.core.palette import Colour
from evseg.core.runtime.jit import njit
from evseg.core.windows import Window
from evseg.inference.tracking.drawing import draw_boxes
from evseg.inference.tracking.objects import TrackedObject
from evseg.rendering import pictures


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """The masks of one window, and through them a label for each of its events.

    `view_masks` (class ids) and `view_instance_masks` (lasting object ids, 0 for none; instance models only)
    are [slices, h, w] in the model's view, one for each equal part of the window. `frame` is the camera frame
    that the model saw there, if it takes one. Everything else is in the sensor's own pixels.
    """

    window: Window
    view: View
    colours: tuple[Colour, ...]
    view_masks: np.ndarray
    view_instance_masks: np.ndarray | None = None
    frame: np.ndarray | None = None
    view_objects: tuple[TrackedObject, ...] = ()

    @property
    def start(self) -> int:
        return self.window.start

    @property
    def end(self) -> int:
        return self.window.end

    @cached_property
    def mask(self) -> np.ndarray:
        """Class ids [H, W] at the end of the window. Pixels outside the model's view are 255, unknown."""
        return self._on_sensor(self.view_masks[-1:], UNKNOWN)[0]

    @cached_property
    def masks(self) -> np.ndarray:
        return self._on_sensor(self.view_masks, UNKNOWN)

    @cached_property
    def instance_mask(self) -> np.ndarray | None:
        return None if (ids := self.view_instance_masks) is None else self._on_sensor(ids[-1:], 0)[0]

    @cached_property
    def instance_masks(self) -> np.ndarray | None:
        return None if (ids := self.view_instance_masks) is None else self._on_sensor(ids, 0)

    @cached_property
    def events(self) -> Events:
        """Every event of the window as it came, labelled by the mask of its own time slice.

        Events outside the view of a model that rectifies or crops are labelled 255, unknown.
        """
        instance = None if (ids := self.view_instance_masks) is None else self._at_events(ids, 0)
        return replace(self.window.events, label=self._at_events(self.view_masks, UNKNOWN), instance=instance)

    @cached_property
    def objects(self) -> list[TrackedObject]:
        """The instances in view at the end of the window, by id."""
        if (self.view.lookup is None and self.view.binning == 1) or (ids := self.instance_mask) is None:
            return list(self.view_objects)
        moved = (found.on_sensor(self.view, ids == found.instance) for found in self.view_objects)
        return [found for found in moved if found.area]

    def picture(self) -> np.ndarray:
        """RGB [H, W, 3]: the mask over the labelled events, or over the frame. Objects get a box and id."""
        events, mask, colours = self.events, self.mask, self.colours
        if self.instance_mask is not None and events.instance is not None:
            events = replace(events, label=pictures.instance_shades(events.instance))
            mask, colours = pictures.instance_shades(self.instance_mask), pictures.INSTANCE_COLOURS
        if self.frame is None:
            scene = pictures.draw_shaded(events, self.view.sensor_width, self.view.sensor_height, colours)
        else:
            scene = np.dstack(list(self._on_sensor(self.frame.transpose(2, 0, 1), 0)))
        picture = pictures.overlay(scene, mask, colours)
        draw_boxes(picture, self.objects)
        return picture

    def _on_sensor(self, planes: np.ndarray, unseen: int) -> np.ndarray:
        moved = np.stack([self.view.to_sensor(plane, unseen) for plane in planes])
        moved.flags.writeable = False  # Changing them would not change the events' labels.
        return moved

    def _at_events(self, masks: np.ndarray, outside: int) -> np.ndarray:
        events = self.window.events
        x, y, inside = self.view.locate(events)
        values = np.full(len(events), outside, masks.dtype)
        _look_up(masks, x, y, inside, self.window.slice_stops(len(masks)), values)
        return values

    def __repr__(self) -> str:
        height, width = self.mask.shape
        return (
            f"Segmentation({self.start} to {self.end} µs, {len(self.window.events)} events, {width}×{height})"
        )


@njit(cache=True, nogil=True)
def _look_up(
    masks: np.ndarray, x: np.ndarray, y: np.ndarray, inside: np.ndarray, stops: np.ndarray, values: np.ndarray
) -> None:
    first = 0
    for part, stop in enumerate(stops):
        for i in range(first, stop):
            if inside[i]:
                values[i] = masks[part, int(y[i]), int(x[i])]
        first = stop
