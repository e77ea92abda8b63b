"""A labelled still as a poster before the camera of the motion scenes."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from evseg.simulation.motion.cameras import camera_path
from evseg.simulation.motion.film import exposure_times, shot_edges
from evseg.simulation.motion.world import Lens
from evseg.simulation.sensor import Exposure, log_uniform

_REACH = 0.35  # The camera travels up to this share of its distance from the poster.


def film_still(
    intensity: np.ndarray, label: np.ndarray, duration_us: int, rng: np.random.Generator
) -> Iterator[tuple[Exposure, Callable[[np.ndarray], np.ndarray]]]:
    """Exposures about a pixel of motion apart, including one at every multiple of `MASK_EVERY_US`.

    The camera sees the still itself halfway through. Past its borders, the still and its labels continue as
    their mirror images. Each exposure comes with the warp that gives the same view of another image.
    """
    height, width = label.shape
    lens, seconds = Lens(width, height, focal=max(width, height)).matrix[:3, :3], duration_us / 1e6
    style, rate = rng.choice(["driving", "driving", "hand-held"]), log_uniform(rng, 0.07, 0.35)
    camera = camera_path(rng, style, np.eye(4), rate, 1.0, _REACH, seconds)
    # The poster's points have plane · p = 1.
    plane = np.array([*rng.normal(0, (0.3, 0.5)).clip(-0.7, 0.7), 1])

    def homography(t: int) -> np.ndarray:
        """From the still's pixels to the sensor's."""
        view = np.linalg.inv(camera(np.array([t / 1e6]))[0])
        return lens @ (view[:3, :3] + np.outer(view[:3, 3], plane)) @ np.linalg.inv(lens)

    edges = shot_edges(seconds)
    probes = np.array([[[x * width, y * height] for x in (0.1, 0.9) for y in (0.1, 0.9)]])
    tracks = np.concatenate([cv2.perspectiveTransform(probes, homography(t)) for t in edges])
    pixels = np.linalg.norm(np.diff(tracks, axis=0), axis=2).mean(axis=1)
    for t in np.concatenate([[0], *exposure_times(edges, pixels)]).tolist():
        warp = partial(
            cv2.warpPerspective, M=homography(t), dsize=(width, height), borderMode=cv2.BORDER_REFLECT
        )
        yield Exposure(t, warp(intensity), None, warp(label, flags=cv2.INTER_NEAREST)), warp
