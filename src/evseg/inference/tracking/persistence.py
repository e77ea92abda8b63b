"""Carrying each pass's belief in the foreground over to the next, which steadies a network's masks."""

import cv2
import numpy as np

_WEIGHT = 0.5  # of the last pass's logit, in this one's
_MOST_FOR, _MOST_AGAINST = 4.0, 2.0  # Larger logits would leave trails, and delay things that appear.
_REACH_PX = 8  # A thing may have moved this far since the last pass.


class Persistence:
    """A recursive filter on the background's logit, for segments in which edges move only a few pixels.

    Foreground tends to stay foreground, and what is far from any tends to stay background. So one doubtful
    pass neither loses a thing nor makes clutter flash. A pass of the network gives `slices` slices.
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
            scores[:, 0] -= self._prior
            objectness = scores[-1, 1:].max(0) - scores[-1, 0]
            nearby = cv2.dilate(objectness, self._reach)
            self._prior = _WEIGHT * (objectness.clip(0, _MOST_FOR) + nearby.clip(-_MOST_AGAINST, 0))
