"""Carrying masks from frame to frame along dense optical flow (DIS: Kroeger et al., 2016)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import cv2
import numpy as np

from evseg.rendering.pictures import as_rgb

_FLOW_SIDE = 400  # Flow is estimated with this many pixels along a frame's longer side.
_FEWEST_PIXELS = 64  # along the shorter side, for DIS's pyramid


@dataclass(frozen=True, eq=False)
class Frame:
    """An image at `t` µs, and the frame before it as flow is estimated on it."""

    t: int
    image: np.ndarray
    grey: np.ndarray
    grey_before: np.ndarray

    @cached_property
    def backward(self) -> np.ndarray:
        """The flow from this frame's pixels to the previous frame's."""
        return _flow(self.grey, self.grey_before)

    @cached_property
    def forward(self) -> np.ndarray:
        """The flow from the previous frame's pixels to this frame's."""
        return _flow(self.grey_before, self.grey)


def linked(images: Iterable[tuple[int, np.ndarray]]) -> Iterator[Frame]:
    before = None
    for t, image in images:
        sides = np.array(image.shape[1::-1])
        size = np.maximum(sides * _FLOW_SIDE // sides.max(), _FEWEST_PIXELS).tolist()
        interpolation = cv2.INTER_AREA if sides.max() > _FLOW_SIDE else cv2.INTER_LINEAR
        grey = cv2.resize(cv2.cvtColor(as_rgb(image), cv2.COLOR_RGB2GRAY), size, interpolation=interpolation)
        yield Frame(int(t), image, grey, grey if before is None else before)
        before = grey


def flows_to_first(frames: Sequence[Frame]) -> list[np.ndarray]:
    """For each of consecutive `frames`, the flow from its pixels to the first one's."""
    return _chained(frames[0], [frame.backward for frame in frames[1:]])


def flows_to_last(frames: Sequence[Frame]) -> list[np.ndarray]:
    return _chained(frames[-1], [frame.forward for frame in reversed(frames[1:])])[::-1]


def warp(mask: np.ndarray, flow: np.ndarray, unseen: int) -> np.ndarray:
    """`mask` as seen from the frame whose `flow` leads to it. What it does not cover is `unseen`."""
    places = _places(in_pixels(flow, mask.shape))
    return cv2.remap(mask, places, None, cv2.INTER_NEAREST, borderValue=unseen)


def in_pixels(flow: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The flow [H, W, 2] for an image of this shape."""
    height, width = shape[:2]
    return cv2.resize(flow, (width, height)) * np.array(
        [width / flow.shape[1], height / flow.shape[0]], np.float32
    )


def _flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(source, target, None)


def _chained(origin: Frame, steps: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Flows are composed and the mask is warped once, as warping it at each step would round motion away."""

    def compose(total: np.ndarray, step: np.ndarray) -> np.ndarray:
        return step + cv2.remap(total, _places(step), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    return list(accumulate(steps, compose, initial=np.zeros((*origin.grey.shape, 2), np.float32)))


def _places(flow: np.ndarray) -> np.ndarray:
    places = flow.copy()
    places[..., 0] += np.arange(flow.shape[1], dtype=np.float32)
    places[..., 1] += np.arange(flow.shape[0], dtype=np.float32)[:, None]
    return places
