"""Whether masks belong to their frames: their outlines must run along the frames' own edges."""

from concurrent.futures import Executor
from functools import partial

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.labelling.calibration.gradients import log_brightness, sobel
from evseg.labelling.frames import PinholeFrames

_MASKS = 5  # This many are checked, of which most must fail. One bad mask is for the report to point out.
_WIDTH = 320  # Frames are compared at about this width.
_REACH, _SLACK = 16, 1  # Outlines are tried this many pixels away, and may be loose by this many.
_MARGINS = (0, 2, -2, 4, -4)  # Masks may also be drawn this much too wide or too narrow all round.
_CLEAR_GREY, _CLEAR_DEPTH, _CLEAR_MASK = 0.03, 0.005, 0.1  # These relative changes a pixel are clear edges.
_MIN_SHARE, _MAX_LOSS = 0.75, 0.2  # Outlines keep this share of their best correlation, and lose no more.


def masks_miss_frames(frames: PinholeFrames, pool: Executor) -> bool:
    chosen = frames.annotated[np.unique(np.linspace(0, len(frames.annotated) - 1, _MASKS).astype(int))]
    misses = [miss for miss in pool.map(partial(_misses, frames), chosen.tolist()) if miss is not None]
    return sum(misses) > len(misses) / 2


def _misses(frames: PinholeFrames, frame: int) -> bool | None:
    """Whether the outlines match the edges of brightness and depth clearly better elsewhere, if any."""
    stride = max(1, round(frames.camera.width / _WIDTH))
    mask, inv_depth = frames.mask(frame)[::stride, ::stride], frames.inv_depth(frame)[::stride, ::stride]
    objects = [(mask == label).astype(np.float32) for label in set(np.unique(mask).tolist()) - {0, UNKNOWN}]
    if not np.any(_outlines(objects, 0)):
        return None
    grey = cv2.blur(log_brightness(frames, frame), (stride, stride))[::stride, ::stride]
    has_depth = cv2.erode(inv_depth, np.ones((5, 5), np.uint8)) > 0
    depth_edges = _orientation(np.log(inv_depth + np.float32(1e-6)), _CLEAR_DEPTH) * has_depth[..., None]
    edges = np.pad(_orientation(grey, _CLEAR_GREY) + depth_edges, [(_REACH,) * 2] * 2 + [(0, 0)])
    here = best = 0.0
    for margin in _MARGINS:
        outlines = _outlines(objects, margin)
        correlation = cv2.matchTemplate(edges, outlines, cv2.TM_CCORR) / (np.square(outlines).sum() + 1)
        unshifted = slice(_REACH - _SLACK, _REACH + _SLACK + 1)
        here, best = max(here, correlation[unshifted, unshifted].max()), max(best, correlation.max())
        if here >= max(_MIN_SHARE * best, best - _MAX_LOSS):
            return False
    return True


def _outlines(objects: list[np.ndarray], margin: int) -> np.ndarray:
    """The orientation of the objects' outlines, after growing each by `margin` pixels."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(margin) + 1,) * 2)
    grown = ((cv2.dilate if margin > 0 else cv2.erode)(one, disc) for one in objects)
    return np.asarray(sum(_orientation(one, _CLEAR_MASK) for one in grown))


def _orientation(image: np.ndarray, clear: float) -> np.ndarray:
    """[H, W, 2]: the gradient's doubled angle, as a vector whose length nears 1 past a slope of `clear`."""
    du, dv = sobel(cv2.GaussianBlur(image, (3, 3), 0))
    weight = 1 / (du * du + dv * dv + np.float32(clear**2))
    return cv2.merge([(du * du - dv * dv) * weight, 2 * du * dv * weight])
