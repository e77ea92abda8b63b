"""From a window's logits to its result. A model's spec names the kind, as its `output`."""

from dataclasses import replace

import numpy as np

from evseg.core.geometry.view import View
from evseg.core.windows import Window
from evseg.inference.backends.base import Network
from evseg.inference.masks import best_classes
from evseg.inference.rest import is_only_noise
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.tracker import Tracker


class ClassMasks:
    """The best class at each pixel. One object serves one stream."""

    def __init__(self, network: Network, view: View) -> None:
        self._spec, self._stride, self._view = network.spec, network.stride, view

    def __call__(self, window: Window, logits: np.ndarray, frame: np.ndarray | None) -> Segmentation:
        """`logits` is [slices, channels, h, w], for equal parts of the window."""
        scores = np.ascontiguousarray(logits[:, : len(self._spec.classes)])
        masks = best_classes(scores, self._stride, self._view.height, self._view.width)
        return Segmentation(window, self._view, self._spec.colours, _frozen(masks), frame=frame)


class TrackedInstances(ClassMasks):
    """Class masks, and objects with ids that last."""

    def __init__(self, network: Network, view: View) -> None:
        super().__init__(network, view)
        self._tracker = Tracker(view.width, view.height, network.stride)

    def __call__(self, window: Window, logits: np.ndarray, frame: np.ndarray | None) -> Segmentation:
        if is_only_noise(self._view.apply(window).events, self._view.width, self._view.height):
            logits = np.zeros_like(logits)  # Objects found in pure noise would be made up.
        ids = _frozen(self._tracker.update(logits))
        return replace(super().__call__(window, logits, frame), instance_masks=ids)


POSTPROCESSING = {"classes": ClassMasks, "instances": TrackedInstances}


def _frozen(masks: np.ndarray) -> np.ndarray:
    """Events read their labels from the masks later, and the windows of a silence share theirs."""
    masks.flags.writeable = False
    return masks
