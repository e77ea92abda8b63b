"""What a labelled video shows between its frames, by optical flow."""

from collections.abc import Iterator

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.simulation.sensor import Exposure

_MOST_EXPOSURES = 32  # At most this many lie between two frames.
_THUMBNAIL = (160, 120)
_FOLLOWS_ABOVE = 0.75  # Driving footage correlates by about 0.9 at 15 Hz, and by 0.5 at 1 Hz.


def exposures_between(first: Exposure, second: Exposure) -> Iterator[Exposure]:
    """Exposures about a pixel of motion apart, strictly between two frames.

    The flow from an instant to each frame is blended from both directions, as Super SloMo does it.
    """
    forward, backward = _flow(first.intensity, second.intensity), _flow(second.intensity, first.intensity)
    fastest = np.percentile(np.linalg.norm(forward[::4, ::4], axis=2), 95)
    steps = min(int(np.clip(np.ceil(fastest), 2, _MOST_EXPOSURES)), second.t - first.t)
    pixels = _pixel_grid(forward)
    for step in range(1, steps):
        s = step / steps
        in_first = pixels + cv2.addWeighted(forward, -(1 - s) * s, backward, s * s, 0)
        in_second = pixels + cv2.addWeighted(forward, (1 - s) ** 2, backward, -s * (1 - s), 0)
        intensity = (1 - s) * _sample(first.intensity, in_first) + s * _sample(second.intensity, in_second)
        labels = [_sample(first.label, in_first, cv2.INTER_NEAREST)]
        labels.append(_sample(second.label, in_second, cv2.INTER_NEAREST))
        nearer, farther = labels if s < 0.5 else labels[::-1]
        label = np.where(nearer == UNKNOWN, farther, nearer)
        yield Exposure(first.t + (second.t - first.t) * step // steps, intensity, None, label)


def follows(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether flow explains the detail of one intensity image by the other, as it does in a video."""
    first, second = (cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_AREA) for image in (first, second))
    flow = _flow(first, second)
    expected, found = _detail(first), _detail(_sample(second, _pixel_grid(flow) + flow))
    return bool(expected @ found > _FOLLOWS_ABOVE * np.linalg.norm(expected) * np.linalg.norm(found))


def _detail(intensity: np.ndarray) -> np.ndarray:
    return cv2.Laplacian(cv2.GaussianBlur(np.sqrt(intensity), (0, 0), 1), -1).ravel()


def _flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    grey = (cv2.convertScaleAbs(np.sqrt(image), alpha=255) for image in (source, target))
    return cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*grey, None)


def _pixel_grid(flow: np.ndarray) -> np.ndarray:
    return np.indices(flow.shape[:2], np.float32)[::-1].transpose(1, 2, 0).copy()


def _sample(image: np.ndarray, where: np.ndarray, method: int = cv2.INTER_LINEAR) -> np.ndarray:
    return cv2.remap(image, where, None, method, borderMode=cv2.BORDER_REPLICATE)
