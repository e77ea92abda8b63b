"""From a window's logits to its result. A model's spec names the kind, as its `output`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from evseg.core.geometry.view import View
from evseg.core.windows import Window
from evseg.inference.backends.base import Network
from evseg.inference.masks import best_classes
from evseg.inference.pace import Pacer, PicturePacer
from evseg.inference.pictures.tones import ToneMapper
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.persistence import Persistence
from evseg.inference.tracking.tracker import Tracker
from evseg.models.spec import Output


class ClassMasks:
    """The best class at each pixel. One object serves one stream."""

    def __init__(self, network: Network, view: View) -> None:
        self._spec, self._stride, self._view = network.spec, network.stride, view

    def __call__(
        self, window: Window, logits: np.ndarray, end: int, frame: np.ndarray | None
    ) -> Segmentation:
        """`logits` is [slices, channels, h, w], for equal parts of the window up to the time `end`."""
        scores = np.ascontiguousarray(logits[:, : len(self._spec.classes)])
        masks = best_classes(scores, self._stride, self._view.height, self._view.width)
        return Segmentation(window, self._view, self._spec.colours, _held(masks, window, end), frame=frame)


class TrackedInstances(ClassMasks):
    """Class masks, and objects with ids that last."""

    def __init__(self, network: Network, view: View) -> None:
        super().__init__(network, view)
        self._tracker = Tracker(view.width, view.height, network.stride, network.slices)
        self._persistence = Persistence(len(self._spec.classes), network.stride, network.slices)

    def __call__(
        self, window: Window, logits: np.ndarray, end: int, frame: np.ndarray | None
    ) -> Segmentation:
        if self._spec.inputs.follow_motion:
            self._persistence(logits, window.start, window.end)
        ids, objects = self._tracker.update(logits, window.start, end)
        classes = super().__call__(window, logits, end, frame)
        return replace(classes, view_instance_masks=_held(ids, window, end), view_objects=tuple(objects))


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A window, and the grey picture at its end: uint8 [H, W], in the sensor's own pixels."""

    window: Window
    image: np.ndarray


class GreyPictures:
    """The picture for a network's log intensity."""

    def __init__(self, network: Network, view: View) -> None:
        self._scale, self._view, self._tones = network.stride * view.binning, view, ToneMapper()

    def __call__(
        self, window: Window, logits: np.ndarray, end: int, frame: np.ndarray | None
    ) -> Reconstruction:
        image = self._tones(logits[-1, 0])
        if self._scale > 1:
            image = cv2.resize(image, None, fx=self._scale, fy=self._scale, interpolation=cv2.INTER_CUBIC)
        return Reconstruction(window, image[: self._view.sensor_height, : self._view.sensor_width].copy())


class Postprocessing(NamedTuple):
    """How a stream treats one kind of output."""

    start: Callable[[Network, View], Any]
    """Gives what turns each window's logits into its result."""
    pacer: type[Pacer] = Pacer
    holds_in_silence: bool = False
    """Whether a result stays true while no events come, even if the network's state would drift."""


POSTPROCESSING: dict[Output, Postprocessing] = {
    "classes": Postprocessing(ClassMasks),
    "instances": Postprocessing(TrackedInstances),
    "picture": Postprocessing(GreyPictures, PicturePacer, holds_in_silence=True),
}


def _held(masks: np.ndarray, window: Window, end: int) -> np.ndarray:
    """Masks for the whole window, where the last one holds from `end` on."""
    missing = round(len(masks) * (window.end - end) / (end - window.start))
    return np.pad(masks, ((0, missing), (0, 0), (0, 0)), "edge") if missing else masks
