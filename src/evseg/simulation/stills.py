"""A labelled still, seen by a moving camera."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from evseg.simulation.sensor import Exposure, log_uniform

MASK_EVERY_US = 50_000
_MOST_EXPOSURES = 16  # between two masks

# How much each entry of a homography varies, in a view two units wide: the last column pans, the last
# row tilts a plane in depth, and the rest shears.
_WARPS = np.array([[0.15, 0.15, 0.6], [0.15, 0.15, 0.4], [0.3, 0.5, 0.0]])
_ZOOM = np.diag([1.0, 1.0, 0.0])
_ROLL = np.array([[0.0, -1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]])


@dataclass(frozen=True, eq=False)
class CameraPath:
    """A steady drift plus a sway, as homographies around the still itself at time 0."""

    drift: np.ndarray
    sway: np.ndarray
    sway_hz: np.ndarray
    sway_phase: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator) -> "CameraPath":
        """From a slow pan to a fast approach. Cameras move forwards more often than backwards."""
        drift = _WARPS * rng.standard_normal((3, 3)) * rng.random() + _ROLL * rng.normal(0, 0.1)
        drift += _ZOOM * rng.normal(0.7, 0.7)
        sway_hz = rng.uniform(1, 4, (3, 3))
        sway = _WARPS * rng.standard_normal((3, 3)) * 0.5 * rng.random() / (2 * np.pi * sway_hz)
        speed = log_uniform(rng, 0.08, 0.6)
        return cls(speed * drift, speed * sway, sway_hz, rng.uniform(0, 2 * np.pi, (3, 3)))

    def homography(self, seconds: float, width: int, height: int) -> np.ndarray:
        """From the still's pixels to the sensor's."""
        to_pixels = np.array([[width / 2, 0, width / 2], [0, width / 2, height / 2], [0, 0, 1]])
        drifted = self.drift * 0.5 * np.sin(2 * seconds)  # turns back, so a long take keeps the still in view
        swayed = self.sway * np.sin(2 * np.pi * self.sway_hz * seconds + self.sway_phase)
        return to_pixels @ (np.eye(3) + drifted + swayed) @ np.linalg.inv(to_pixels)


def film_still(
    intensity: np.ndarray, label: np.ndarray, path: CameraPath, duration_us: int
) -> Iterator[Exposure]:
    """Exposures about a pixel of motion apart, including one at every multiple of `MASK_EVERY_US`.

    Past its borders, the still and its labels continue as their mirror images.
    """
    height, width = label.shape
    probes = np.array([[[x * width, y * height] for x in (0.1, 0.9) for y in (0.1, 0.9)]])

    def view_at(t: int) -> np.ndarray:
        return path.homography((t - duration_us / 2) / 1e6, width, height)

    def expose(t: int) -> Exposure:
        warp = (view_at(t), (width, height))
        image = cv2.warpPerspective(intensity, *warp, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        ids = cv2.warpPerspective(label, *warp, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
        return Exposure(t, image, None, ids)

    yield expose(0)
    for start in range(0, duration_us, MASK_EVERY_US):
        before, after = (cv2.perspectiveTransform(probes, view_at(t)) for t in (start, start + MASK_EVERY_US))
        steps = int(np.clip(np.ceil(np.linalg.norm(after - before, axis=2).mean()), 2, _MOST_EXPOSURES))
        for step in range(1, steps + 1):
            yield expose(start + MASK_EVERY_US * step // steps)
