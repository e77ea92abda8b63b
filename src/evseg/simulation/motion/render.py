"""Painting a scene's layers from far to near."""

from collections.abc import Iterator

import cv2
import numpy as np
from numba import njit

from evseg.simulation.motion.paths import translation
from evseg.simulation.motion.scene import Layer
from evseg.simulation.sensor import Exposure

_VISIBLE = 0.02  # this much of a moving thing in a pixel can fire an event


def render(
    layers: list[Layer], width: int, height: int, times: np.ndarray, barrel: float
) -> Iterator[Exposure]:
    """An exposure at each time, through a lens that squeezes the corners by the share `barrel`."""
    to_image = [translation(width / 2, height / 2) @ layer.to_image for layer in layers]
    to_picture = [np.linalg.inv(path).astype(np.float32) for path in to_image]
    boxes = [_boxes(layer, path, width, height) for layer, path in zip(layers, to_image, strict=True)]
    lens = _lens(width, height, barrel)
    nearest = np.ravel_multi_index(tuple(lens.round().astype(int).T[::-1]), (height, width)).T.copy()
    for step, t in enumerate(times):
        intensity, moving = np.zeros((height, width), np.float32), np.zeros((height, width), np.uint8)
        for layer, inverse, box in zip(layers, to_picture, boxes, strict=True):
            picture = layer.picture
            if layer.brightness is not None:
                picture = picture * np.array([layer.brightness[step], 1], np.float32)
            _paint(intensity, moving, layer.moving[step], picture, inverse[step], box[step], layer.endless)
        intensity, moving = cv2.remap(intensity, lens, None, cv2.INTER_LINEAR), moving.take(nearest)
        # Depth only decides whom an edge belongs to, and here that is always the moving thing.
        yield Exposure(int(t), intensity, depth=2 - moving, label=moving)


def _lens(width: int, height: int, barrel: float) -> np.ndarray:
    """[H, W, 2]: where each pixel lies in the undistorted image."""
    centre = np.array([width - 1, height - 1]) / 2
    offset = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) - centre
    radius_squared = (offset**2).sum(axis=2, keepdims=True) / (centre**2).sum()
    return (centre + offset * (1 + barrel * radius_squared) / (1 + barrel)).astype(np.float32)


def _boxes(layer: Layer, to_image: np.ndarray, width: int, height: int) -> np.ndarray:
    """[T, 4]: left, top, right and bottom of the pixels that the layer can touch."""
    rows, columns = layer.picture.shape[:2]
    corners = to_image @ np.array([[0, columns, 0, columns], [0, 0, rows, rows], [1, 1, 1, 1]])
    points = corners[:, :2] / corners[:, 2:]
    boxes = np.hstack([points.min(axis=2), points.max(axis=2) + 1]).clip(0, [width, height] * 2)
    boxes[layer.endless | (corners[:, 2] <= 0).any(axis=1)] = 0, 0, width, height
    return boxes.astype(np.int64)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _paint(
    intensity: np.ndarray,
    moving: np.ndarray,
    is_moving: bool,
    picture: np.ndarray,
    to_picture: np.ndarray,
    box: np.ndarray,
    endless: bool,
) -> None:
    one, m = np.float32(1), to_picture
    right, bottom = np.float32(picture.shape[1] - 1.01), np.float32(picture.shape[0] - 1.01)
    us, vs = np.empty(box[2] - box[0], np.float32), np.empty(box[2] - box[0], np.float32)
    for y in range(box[1], box[3]):
        for i in range(len(us)):  # a loop of its own, so that it vectorises
            px, py = np.float32(box[0] + i), np.float32(y)
            scale = one / (m[2, 0] * px + m[2, 1] * py + m[2, 2])
            us[i] = (m[0, 0] * px + m[0, 1] * py + m[0, 2]) * scale
            vs[i] = (m[1, 0] * px + m[1, 1] * py + m[1, 2]) * scale
            if endless:
                us[i], vs[i] = right - abs(right - abs(us[i])), bottom - abs(bottom - abs(vs[i]))
        for i in range(len(us)):
            if not (0 <= us[i] <= right and 0 <= vs[i] <= bottom):
                continue
            u, v, x = np.uint32(us[i]), np.uint32(vs[i]), np.uint32(box[0] + i)
            du, dv = us[i] - np.float32(u), vs[i] - np.float32(v)
            opacity = one if endless else _bilinear(picture, u, v, du, dv, 1)
            if opacity > 0:
                intensity[y, x] = intensity[y, x] * (one - opacity) + _bilinear(picture, u, v, du, dv, 0)
                if opacity > (_VISIBLE if is_moving else 1 - _VISIBLE):
                    moving[y, x] = is_moving


@njit(inline="always")
def _bilinear(picture: np.ndarray, u: int, v: int, du: float, dv: float, channel: int) -> float:
    u1, v1 = np.uint32(u + 1), np.uint32(v + 1)
    upper = picture[v, u, channel] + du * (picture[v, u1, channel] - picture[v, u, channel])
    lower = picture[v1, u, channel] + du * (picture[v1, u1, channel] - picture[v1, u, channel])
    return upper + dv * (lower - upper)
