"""Tracked objects drawn on RGB pictures, in place."""

from collections import deque

import cv2
import numpy as np

from evseg.core.palette import Colour
from evseg.inference.tracking.objects import TrackedObject
from evseg.rendering.captions import write_on
from evseg.rendering.pictures import INSTANCE_COLOURS, instance_shades

_TRAIL_WINDOWS = 12
_LABEL_LIFT_PX = 8


def draw_boxes(picture: np.ndarray, objects: list[TrackedObject]) -> None:
    for found in objects:
        cv2.rectangle(picture, (found.left, found.top, found.width, found.height), _colour(found))
    for found in objects:
        write_on(picture, str(found.instance), found.left, found.top - _LABEL_LIFT_PX)


class Trails:
    """Where each object's centroid was in the latest windows of one stream."""

    def __init__(self) -> None:
        self._windows: deque[dict[int, tuple[int, int]]] = deque(maxlen=_TRAIL_WINDOWS)

    def draw(self, picture: np.ndarray, objects: list[TrackedObject]) -> np.ndarray:
        """Adds the next window's objects, and draws the trails that lead to them."""
        self._windows.append({found.instance: (round(found.x), round(found.y)) for found in objects})
        for found in objects:
            trail = [window[found.instance] for window in self._windows if found.instance in window]
            cv2.polylines(picture, [np.array(trail, np.int32)], False, _colour(found), 2, cv2.LINE_AA)
        return picture


def _colour(found: TrackedObject) -> Colour:
    return INSTANCE_COLOURS[instance_shades(np.array(found.instance))]
