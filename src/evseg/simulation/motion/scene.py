"""A random scene as flat layers: a wall, a floor, and things at their own depths, so parallax is exact.

A plane (a, b, c) has inverse depth a·x + b·y + c at the pixel (x, y), counted from the image centre.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from evseg.simulation.motion import textures
from evseg.simulation.motion.paths import camera_path, flicker, limb_path, own_time, thing_path, translation
from evseg.simulation.sensor import log_uniform

_MARGIN = 1.7  # backdrops are this much larger than the view
_RESTING = 0.1  # a thing counts as still below this share of its pace


@dataclass(frozen=True, eq=False)
class Layer:
    """`picture` [h, w, 2] is intensity × opacity, and opacity; it repeats beyond its edges if `endless`."""

    picture: np.ndarray
    to_image: np.ndarray
    """[T, 3, 3]: from the picture's pixels to the image's, counted from the image centre."""
    nearness: float
    moving: np.ndarray
    endless: bool = False
    brightness: np.ndarray | None = None
    """[T]: how a lamp or a screen flickers."""


class Scene:
    def __init__(self, rng: Generator, width: int, height: int, t: np.ndarray, movers: int) -> None:
        self._rng, self._size, self._t = rng, np.array([width, height]), t
        self._turn, self._shift = camera_path(rng, t, width * rng.uniform(0.6, 1.4))
        self._blur, self._light = rng.uniform(0.35, 0.9), rng.normal(-1.4, 0.4)
        self._lamp_share = 0.2 * (rng.random() < 0.2)
        self._wall = np.array([*rng.normal(0, (0.3 / width, 0.1 / height)), 1])
        backdrops = [self._backdrop(self._wall_picture(), self._wall, endless=True)]
        self._floor: np.ndarray | None = None
        if rng.random() < 0.7:
            # Positive below the foot of the wall. The floor meets the wall there and comes nearer.
            self._floor = np.array([rng.normal(0, 0.12), 1, -rng.uniform(-0.4, 0.25) * height]) / height
            self._slope = rng.uniform(1, 6)
            backdrops.append(self._backdrop(self._floor_picture(), self._wall + self._slope * self._floor))
        things = [self._thing(moves=False) for _ in range(int(log_uniform(rng, 4, 40)))]
        things += [self._thing(moves=True) for _ in range(movers)]
        self.layers = backdrops + sorted(
            (part for thing in things for part in thing), key=lambda x: x.nearness
        )

    def _wall_picture(self) -> np.ndarray:
        width, height = (self._size * _MARGIN).astype(int)
        tilt = cv2.getRotationMatrix2D((width / 2, height / 2), self._rng.normal(0, 7), 1)
        tilt = np.vstack([tilt, [*self._rng.normal(0, 0.15 / width, 2), 1]])
        wall = textures.surface(self._rng, width, height)
        return self._picture(
            cv2.warpPerspective(wall, tilt, (width, height), borderMode=cv2.BORDER_REFLECT), 1
        )

    def _floor_picture(self) -> np.ndarray:
        assert self._floor is not None
        rng, size = self._rng, (self._size * _MARGIN).astype(int)
        centred = translation(*-size / 2) @ np.diag([0.5, 0.5, 1])  # drawn at twice the size
        heading = np.vstack([cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1.5), [0, 0, 1]])
        to_floor = np.array([[1, 0, 0], [0, 0, self._size[0]], self._wall + self._slope * self._floor])
        floor = cv2.warpPerspective(
            textures.surface(rng, *size) * rng.uniform(0.3, 1),
            translation(*size / 2) @ heading @ to_floor @ centred,
            tuple(2 * size),
            flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REFLECT,
        )
        x, y = (np.arange(n, dtype=np.float32) - n / 2 for n in size)
        below = (self._floor[0] * x + self._floor[1] * y[:, None] + self._floor[2]) * self._size[1]
        return self._picture(textures.halve(floor), np.clip(below, 0, 1))

    def _backdrop(self, picture: np.ndarray, plane: np.ndarray, endless: bool = False) -> Layer:
        placed = translation(-picture.shape[1] / 2, -picture.shape[0] / 2)
        return Layer(picture, self._seen(plane) @ placed, 0.1, np.zeros(len(self._t), bool), endless)

    def _thing(self, moves: bool) -> list[Layer]:
        rng, t = self._rng, self._t
        extent = log_uniform(rng, *((0.035, 0.2) if rng.random() < 0.8 else (0.15, 0.6))) * self._size[0]
        aspect = np.exp(rng.normal(0.1, 0.45))
        size = np.maximum([extent * aspect**0.5, extent / aspect**0.5], 5).astype(int)
        centre = rng.uniform(-1, 1, 2) * self._size * (0.45 if moves else 0.6)
        foot = np.array([centre[0], centre[1] + size[1] / 2, 1])
        past_wall = 0.0 if self._floor is None else max(0.0, self._floor @ foot)
        nearness = max(self._wall @ foot, 0.3)
        nearness += self._slope * past_wall if past_wall else rng.exponential(0.35)
        path, moving = self._seen(np.array([0, 0, nearness])) @ translation(*centre), np.zeros(len(t), bool)
        if moves:
            t = own_time(rng, t)
            own_path, moving = thing_path(rng, t, past_wall > 0), np.gradient(t, self._t) > _RESTING
            if moving.all() and rng.random() < 0.35:
                # The camera follows this one, so on the sensor it is slower than the room.
                drift = path[:, :2, 2] / path[:, 2:, 2] - centre
                own_path[:, :2, 2] = 0.3 * own_path[:, :2, 2] - rng.uniform(0.6, 1.5) * drift
            path = path @ own_path
        parts = [(size, path @ translation(*-size / 2))]
        for _ in range(rng.integers(1, 4) * (rng.random() < 0.2)):
            limb = np.maximum(extent * rng.uniform((0.4, 0.1), (0.9, 0.3)), 3).astype(int)
            joint = translation(*rng.uniform(-0.3, 0.3, 2) * size) @ limb_path(rng, t * moves)
            parts.append((limb, path @ joint @ translation(0, -limb[1] / 2)))
        brightness = flicker(rng, t) if not moves and rng.random() < self._lamp_share else None
        return [
            Layer(self._thing_picture(size), path, nearness, moving, False, brightness)
            for size, path in parts
        ]

    def _thing_picture(self, size: np.ndarray) -> np.ndarray:
        image, opacity = textures.thing(self._rng, *size)
        return self._picture(np.pad(image + self._rng.normal(0, 0.5), 3), np.pad(opacity, 3))

    def _picture(self, log_intensity: np.ndarray, opacity: np.ndarray | float) -> np.ndarray:
        intensity = np.exp(np.minimum(log_intensity + self._light + self._rng.normal(0, 0.3), 1.5))
        planes = np.broadcast_arrays(intensity * opacity, opacity)
        return cv2.GaussianBlur(np.stack(planes, axis=2, dtype=np.float32), (5, 5), self._blur)

    def _seen(self, plane: np.ndarray) -> np.ndarray:
        """The homographies [T, 3, 3] that the camera's motion gives a still plane."""
        return self._turn + self._shift[:, :, None] * plane
