"""The image motion that the camera's own movement causes between two windows."""

import cv2
import numpy as np

_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3)


def estimate_camera_motion(before: np.ndarray, after: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The rigid motion [3, 3] from one float32 map of objects to the next, or `guess` if that fails.

    Aligns the two by their correlation coefficient (Evangelidis and Psarakis, 2008), coarsely first.
    """
    warp = guess[:2].astype(np.float32)
    try:
        warp[:, 2] /= 2
        warp = cv2.findTransformECC(*map(cv2.pyrDown, (before, after)), warp, cv2.MOTION_EUCLIDEAN, _STOP)[1]
        warp[:, 2] *= 2
        warp = cv2.findTransformECC(before, after, warp, cv2.MOTION_EUCLIDEAN, _STOP, None, 3)[1]
    except cv2.error:  # Nothing is in view, or the maps have nothing in common.
        return guess
    return np.vstack([warp, (0, 0, 1)])
