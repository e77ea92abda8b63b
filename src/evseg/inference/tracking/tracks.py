"""The memory of a scene: each object's outline, carried along with the view, and how sure we are of it."""

from dataclasses import dataclass, field

import cv2
import numpy as np

MARGIN = 16
"""Cells that are remembered beyond each side of the view."""
VIEW = (..., slice(MARGIN, -MARGIN), slice(MARGIN, -MARGIN))

_SURE, _NEW, _FORGOTTEN = 0.5, 0.3, 0.05
_TRUST, _DISTRUST = 0.25, 0.25  # how fast confidence follows hits and misses
_LEARNING = 0.4  # and an outline what is seen


@dataclass(eq=False)
class Track:
    """`outline` is soft, and stays as it was last seen. `moved` [3, 3] leads from there to the present."""

    outline: np.ndarray
    confidence: float = _NEW
    sightings: int = 0
    moved: np.ndarray = field(default_factory=lambda: np.eye(3))
    id: int = 0
    """0 until the track first wins pixels."""

    @property
    def sure(self) -> bool:
        return self.confidence >= _SURE

    @property
    def forgotten(self) -> bool:
        return self.confidence < _FORGOTTEN

    def follow(self, drift: np.ndarray) -> np.ndarray:
        """The outline after the view has moved by `drift` [3, 3]."""
        shift = np.array([[1, 0, MARGIN], [0, 1, MARGIN], [0, 0, 1]])
        self.moved = shift @ drift @ np.linalg.inv(shift) @ self.moved
        return cv2.warpAffine(self.outline, self.moved[:2], self.outline.shape[::-1])

    def hit(self, expected: np.ndarray, seen: np.ndarray) -> None:
        if self.sightings:
            self.confidence += _TRUST * (1 - self.confidence)
        self.sightings += 1
        self.outline, self.moved = expected.copy(), np.eye(3)
        self.outline[VIEW] += max(_LEARNING, 1 / self.sightings) * (seen - expected[VIEW])

    def miss(self, expected: np.ndarray, foreground: np.ndarray) -> None:
        """A known object that is out of view is not missed, and one that fires no events hardly."""
        if self.sightings < 4:
            self.confidence *= 1 - _DISTRUST
        elif (visible := expected[VIEW].sum()) > 0.5 * self.outline.sum():
            taken_by_others = expected[VIEW][foreground].sum() > 0.5 * visible
            self.confidence *= 1 - _DISTRUST * (1 if taken_by_others else 0.1)
