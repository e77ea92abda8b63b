"""One track: an object's soft mask, which is warped along with the camera, and a confidence."""

from dataclasses import dataclass, field

import cv2
import numpy as np

MARGIN = 16
"""Cells that are remembered beyond each side of the view."""
VIEW = (..., slice(MARGIN, -MARGIN), slice(MARGIN, -MARGIN))

_INITIAL_CONFIDENCE, _CONFIRMED_ABOVE, _LOST_BELOW = 0.3, 0.5, 0.05
_CONFIDENCE_RATE = 0.25  # A hit moves the confidence this share of the way to 1, and a miss to 0.
_UNSEEN_RATE = 0.025  # A mature track that merely fires no events loses confidence this slowly.
_MATURE_HITS = 4
_MASK_RATE = 0.4  # The mask is a running mean, in which the newest detection has this weight.


@dataclass(eq=False)
class Track:
    """`mask` is soft, and stays as it was last seen. `warp` [3, 3] leads from there to the present."""

    mask: np.ndarray
    confidence: float = _INITIAL_CONFIDENCE
    hits: int = 0
    warp: np.ndarray = field(default_factory=lambda: np.eye(3))
    id: int = 0
    """0 until the track first wins pixels."""

    @property
    def confirmed(self) -> bool:
        return self.confidence >= _CONFIRMED_ABOVE

    @property
    def lost(self) -> bool:
        return self.confidence < _LOST_BELOW

    def predict(self, motion: np.ndarray) -> np.ndarray:
        """The mask after the view has moved by `motion` [3, 3]."""
        shift = np.array([[1, 0, MARGIN], [0, 1, MARGIN], [0, 0, 1]])
        self.warp = shift @ motion @ np.linalg.inv(shift) @ self.warp
        return cv2.warpAffine(self.mask, self.warp[:2], self.mask.shape[::-1])

    def hit(self, predicted: np.ndarray, seen: np.ndarray) -> None:
        if self.hits:
            self.confidence += _CONFIDENCE_RATE * (1 - self.confidence)
        self.hits += 1
        self.mask, self.warp = predicted.copy(), np.eye(3)
        self.mask[VIEW] += max(_MASK_RATE, 1 / self.hits) * (seen - predicted[VIEW])

    def miss(self, predicted: np.ndarray, foreground: np.ndarray) -> None:
        """A known object that is out of view is not missed, and one that fires no events hardly."""
        if self.hits < _MATURE_HITS:
            self.confidence *= 1 - _CONFIDENCE_RATE
        elif (visible := predicted[VIEW].sum()) > 0.5 * self.mask.sum():
            taken_by_others = predicted[VIEW][foreground].sum() > 0.5 * visible
            self.confidence *= 1 - (_CONFIDENCE_RATE if taken_by_others else _UNSEEN_RATE)
