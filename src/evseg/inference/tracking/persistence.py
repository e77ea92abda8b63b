"""Carrying each pass's belief in the background over to the next, so that still clutter does not flash."""

import cv2
import numpy as np

_WEIGHT = 0.5  # of the last pass's logit, in this one's
_MOST_CARRIED = 2.0  # A larger logit would delay things that appear.
_REACH_PX = 8  # A thing may have moved this far since the last pass.


class Persistence:
    """A recursive filter on the background's logit, for segments in which edges move only a few pixels.

    A place that was far from any foreground needs more evidence to become it. The foreground itself is not
    carried over, since it would leave trails. A pass of the network gives `slices` slices.
    """

    def __init__(self, classes: int, stride: int, slices: int) -> None:
        self._classes, self._slices = classes, slices
        self._reach = np.ones((2 * (_REACH_PX // stride) + 1,) * 2, np.uint8)
        self._end: int | None = None
        self._prior: np.ndarray | float = 0.0

    def __call__(self, logits: np.ndarray, start: int, end: int) -> None:
        """Changes the `logits` [slices, channels, h, w] of the window from `start` to `end` in place."""
        if start != self._end:
            self._prior = 0.0
        self._end = end
        for first in range(0, len(logits), self._slices):
            scores = logits[first : first + self._slices, : self._classes]
            scores[:, 0] += self._prior
            objectness = scores[-1, 1:].max(0) - scores[-1, 0]
            self._prior = _WEIGHT * np.clip(-cv2.dilate(objectness, self._reach), 0, _MOST_CARRIED)
