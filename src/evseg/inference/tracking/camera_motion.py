"""The image motion that the camera's own movement gives to everything that stands still."""

import cv2
import numpy as np

_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3)
_FEWEST_FOR_ROTATION = 3


def align(before: np.ndarray, after: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The rigid motion [2, 3] from one map of objectness to the next, or `guess` if that fails.

    Aligns the two by their correlation coefficient (Evangelidis and Psarakis, 2008), coarsely first.
    """
    before, after = (0.5 + 0.5 * np.tanh(logits / 2) for logits in (before, after))
    warp = guess.astype(np.float32)
    try:
        warp[:, 2] /= 2
        warp = cv2.findTransformECC(*map(cv2.pyrDown, (before, after)), warp, cv2.MOTION_EUCLIDEAN, _STOP)[1]
        warp[:, 2] *= 2
        return cv2.findTransformECC(before, after, warp, cv2.MOTION_EUCLIDEAN, _STOP, None, 3)[1]
    except cv2.error:  # Nothing is in view, or the maps have nothing in common.
        return guess


def rigid_part(points: np.ndarray, velocities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The least-squares fit of one translation and rotation to the `velocities` [N, 2] of `points`."""
    weights = weights / weights.sum()
    translation, tangents = weights @ velocities, (points - weights @ points)[:, ::-1] * (-1, 1)
    spin = weights @ (tangents * velocities).sum(1) / (weights @ (tangents**2).sum(1) + 1e-9)
    return translation + tangents * (spin if len(points) >= _FEWEST_FOR_ROTATION else 0)
