"""From log intensity, whose offset and scale events leave open, to grey levels."""

import cv2
import numpy as np

_LEAST_CONTRAST = 0.12  # A picture of nothing but noise stays flat, instead of being stretched.
_ADAPTATION = 0.3  # The share by which the exposure moves to each new picture's, so that video does not pump.
# Before a resting camera, most of the picture is flat, and its deviation alone would burn the subject out.
_HIGHLIGHTS, _MOST_HIGHLIGHT_DEVIATIONS = 0.997, 3.5
_LEVELS = 4096
_DEVIATIONS = 8  # on each side of the mean, beyond which all is black or white
_SLOPE, _MID_GREY = 0.8, 0.75  # Mid grey lies above the mean, since frames give their range to bright parts.
_STANDARDISED = np.linspace(-_DEVIATIONS, _DEVIATIONS, _LEVELS)
_CURVE = (255 / (1 + np.exp(_SLOPE * (_MID_GREY - _STANDARDISED)))).round().astype(np.uint8)


class ToneMapper:
    """The sigmoid of standardised log intensity. One object serves one stream."""

    def __init__(self) -> None:
        self._exposure: np.ndarray | None = None

    def __call__(self, brightness: np.ndarray) -> np.ndarray:
        measured = np.ravel(cv2.meanStdDev(brightness))
        distances = np.abs(brightness[::3, ::3] - float(measured[0])).ravel()
        rank = int(_HIGHLIGHTS * distances.size)
        measured[1] = max(measured[1], np.partition(distances, rank)[rank] / _MOST_HIGHLIGHT_DEVIATIONS)
        earlier = measured if self._exposure is None else self._exposure
        self._exposure = earlier + _ADAPTATION * (measured - earlier)
        mean, deviation = self._exposure.tolist()
        scale = _LEVELS / (2 * _DEVIATIONS * max(deviation, _LEAST_CONTRAST))
        return _CURVE.take(((brightness - mean) * scale + _LEVELS / 2).astype(np.int32), mode="clip")
