"""Objects with lasting ids, from an instance model's logits."""

import numpy as np

from evseg.core.windows import Window
from evseg.inference.clusters import draw_clusters, find_centres
from evseg.models.instances import CHANNELS


class Tracker:
    """Gives each object one id for as long as a stream lasts."""

    def __init__(self, width: int, height: int, stride: int) -> None:
        self._width, self._height, self._stride = width, height, stride
        self.reset()

    def reset(self) -> None:
        self._last = np.zeros((self._height, self._width), np.uint16)
        self._issued = 0

    def update(self, window: Window, logits: np.ndarray) -> np.ndarray:
        """uint16 ids [slices, H, W], 0 for none, from logits [slices, classes + 6, h, w]."""
        objectness, extra = logits[:, 1:-CHANNELS].max(1) - logits[:, 0], logits[:, -CHANNELS:]
        centres = find_centres(objectness, extra, self._stride)
        clusters = draw_clusters(objectness, extra, centres, self._stride, self._width, self._height)
        ids = np.zeros(len(centres) + 1, np.uint16)
        for cluster in range(1, len(ids)):
            before = np.bincount(self._last[clusters[0] == cluster], minlength=1)
            before[0] = 0
            if (best := before.argmax()) in ids:
                best = self._issued = self._issued % 65535 + 1
            ids[cluster] = best
        masks = ids[clusters]
        self._last = masks[-1]
        return masks
