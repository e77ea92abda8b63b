"""From a window's logits to its result. A model's spec names the kind, as its `output`."""

from dataclasses import replace

import numpy as np

from evseg.core.geometry.view import View
from evseg.core.windows import Window
from evseg.inference.backends.base import Network
from evseg.inference.masks import best_classes
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.tracker import Tracker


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

    def __call__(
        self, window: Window, logits: np.ndarray, end: int, frame: np.ndarray | None
    ) -> Segmentation:
        ids, objects = self._tracker.update(logits, window.start, end)
        classes = super().__call__(window, logits, end, frame)
        return replace(classes, view_instance_masks=_held(ids, window, end), view_objects=tuple(objects))


POSTPROCESSING = {"classes": ClassMasks, "instances": TrackedInstances}


def _held(masks: np.ndarray, window: Window, end: int) -> np.ndarray:
    """Masks for the whole window, where the last one holds from `end` on."""
    missing = round(len(masks) * (window.end - end) / (end - window.start))
    return np.pad(masks, ((0, missing), (0, 0), (0, 0)), "edge") if missing else masks
