"""Whether masks belong to their frames: their outlines must run along the frames' own edges."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.labelling.calibration.gradients import log_brightness, sobel
from evseg.labelling.frames import PinholeFrames

_MASKS = 5  # This many are checked, of which most must fail. One bad mask is for the report to point out.
_WIDTH = 320  # Shifts are tried on frames of about this width.
_REACH, _SLACK = 16, 1  # Outlines are tried this many pixels away, and may be loose by this many.
_MARGINS = (0, 2, -2, 4, -4)  # Masks may also be drawn this much too wide or too narrow all round.
_CLEAR_GREY, _CLEAR_DEPTH, _CLEAR_MASK = 0.03, 0.005, 0.1  # These relative changes a pixel are clear edges.
_MIN_SHARE, _MAX_LOSS = 0.75, 0.2  # Outlines keep this share of their best correlation, and lose no more.

_MAX_LAG = 8  # frames
_PROFILE = np.linspace(-1 / 64, 1 / 64, 21, dtype=np.float32)  # across an outline, in widths of the frame
_OUTLINE_POINTS, _TANGENT_POINTS = 4000, 4
_CLEAR_STEP = 0.1  # A profile whose log brightness changes by less counts for little.
_CLEAR_RATIO, _CLEAR_GAIN = 1.2, 0.02  # Another frame must fit this much better, by both measures.
_NAMING = "Check that each mask is named after the frame that it was drawn on"


def require_matching_masks(path: Path, frames: PinholeFrames, pool: Executor) -> None:
    chosen = frames.annotated[np.unique(np.linspace(0, len(frames.annotated) - 1, _MASKS).astype(int))]
    outlines = [one for one in pool.map(partial(_Outline.of, frames), chosen.tolist()) if one]
    if outlines and (lag := _lag(frames, outlines, pool)):
        raise InputError(
            f"{path}: each mask fits the frame that comes {abs(lag)} {'after' if lag > 0 else 'before'} its "
            f"own, so no labels were written. {_NAMING}."
        )
    if sum(pool.map(lambda one: _fits_better_shifted(frames, one.frame), outlines)) > len(outlines) / 2:
        raise InputError(
            f"{path}: the masks' outlines miss the edges in their frames, so no labels were written. "
            f"{_NAMING}, and that it is not several pixels wider or narrower than its objects."
        )


@dataclass(frozen=True, eq=False)
class _Outline:
    """`profiles` [N, 21, 2] are short lines of pixels that cross the outlines of one frame's mask."""

    frame: int
    profiles: np.ndarray

    @classmethod
    def of(cls, frames: PinholeFrames, frame: int) -> Self | None:
        contours = [
            contour[:, 0].astype(np.float32)
            for one in _objects(frames.mask(frame))
            for contour in cv2.findContours(one, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        ]
        if not contours:
            return None
        chords = [np.roll(one, _TANGENT_POINTS, 0) - np.roll(one, -_TANGENT_POINTS, 0) for one in contours]
        points, (du, dv) = np.concatenate(contours), np.concatenate(chords).T
        normals = np.column_stack([dv, -du]) / np.hypot(du, dv).clip(min=1)[:, None]
        profiles = points[:, None] + frames.camera.width * _PROFILE[:, None] * normals[:, None]
        return cls(frame, profiles[:: 1 + len(profiles) // _OUTLINE_POINTS].copy())

    def sharpness(self, frames: PinholeFrames, lag: int) -> float:
        """The share of a frame's nearby edges that lie at one distance from the outlines, whichever."""
        image = log_brightness(frames, np.clip(self.frame + lag, 0, len(frames.t) - 1))
        across = cv2.remap(image, self.profiles, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        steps = np.abs(np.diff(across))
        shares = (steps / (steps.sum(axis=1, keepdims=True) + _CLEAR_STEP)).mean(axis=0)
        return np.convolve(shares, [0.25, 0.5, 0.25]).max()


def _lag(frames: PinholeFrames, outlines: list[_Outline], pool: Executor) -> int:
    """How many frames later the masks clearly fit best. A slip of two pixels already spoils the labels."""

    def sharpness(lag: int) -> float:
        return float(np.mean([one.sharpness(frames, lag) for one in outlines]))

    near, far = (0, -1, 1), [lag for lag in range(-_MAX_LAG, _MAX_LAG + 1) if abs(lag) > 1]
    found = dict(zip(near, pool.map(sharpness, near), strict=True))
    if found[0] > _CLEAR_RATIO * max(found[-1], found[1]):
        return 0
    found |= zip(far, pool.map(sharpness, far), strict=True)
    best = max(found, key=found.__getitem__)
    return best if found[best] > max(_CLEAR_RATIO * found[0], found[0] + _CLEAR_GAIN) else 0


def _fits_better_shifted(frames: PinholeFrames, frame: int) -> bool:
    """Whether the outlines match the edges of brightness and depth clearly better elsewhere."""
    stride = max(1, round(frames.camera.width / _WIDTH))
    if not (objects := _objects(frames.mask(frame)[::stride, ::stride])):
        return False
    inv_depth = frames.inv_depth(frame)[::stride, ::stride]
    grey = cv2.blur(log_brightness(frames, frame), (stride, stride))[::stride, ::stride]
    has_depth = cv2.erode(inv_depth, np.ones((5, 5), np.uint8)) > 0
    depth_edges = _orientation(np.log(inv_depth + np.float32(1e-6)), _CLEAR_DEPTH) * has_depth[..., None]
    edges = np.pad(_orientation(grey, _CLEAR_GREY) + depth_edges, [(_REACH,) * 2] * 2 + [(0, 0)])
    here = best = 0.0
    for margin in _MARGINS:
        outlines = _grown_outlines(objects, margin)
        correlation = cv2.matchTemplate(edges, outlines, cv2.TM_CCORR) / (np.square(outlines).sum() + 1)
        unshifted = slice(_REACH - _SLACK, _REACH + _SLACK + 1)
        here, best = max(here, correlation[unshifted, unshifted].max()), max(best, correlation.max())
        if here >= max(_MIN_SHARE * best, best - _MAX_LOSS):
            return False
    return True


def _objects(mask: np.ndarray) -> list[np.ndarray]:
    labels = np.flatnonzero(np.bincount(mask.ravel())[1:UNKNOWN]) + 1
    return [(mask == label).view(np.uint8) for label in labels]


def _grown_outlines(objects: list[np.ndarray], margin: int) -> np.ndarray:
    """The orientation of the objects' outlines, after growing each by `margin` pixels."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(margin) + 1,) * 2)
    grown = ((cv2.dilate if margin > 0 else cv2.erode)(one, disc) for one in objects)
    return np.asarray(sum(_orientation(one.astype(np.float32), _CLEAR_MASK) for one in grown))


def _orientation(image: np.ndarray, clear: float) -> np.ndarray:
    """[H, W, 2]: the gradient's doubled angle, as a vector whose length nears 1 past a slope of `clear`."""
    du, dv = sobel(cv2.GaussianBlur(image, (3, 3), 0))
    weight = 1 / (du * du + dv * dv + np.float32(clear**2))
    return cv2.merge([(du * du - dv * dv) * weight, 2 * du * dv * weight])
