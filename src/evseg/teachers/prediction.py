"""What a teacher says about one image, and a cache of it that lets a run resume."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from evseg.core.runtime.output import replaced_file

_HIGHEST_SCORE = 0.999


@dataclass(frozen=True, eq=False)
class Prediction:
    """A `label` [H, W] for every pixel, and N objects with `masks` [N, H, W], `classes` and `scores`.

    A detector's `label` is all background. A semantic network gives no objects.
    """

    label: np.ndarray
    masks: np.ndarray
    classes: np.ndarray
    scores: np.ndarray

    @classmethod
    def without_objects(cls, label: np.ndarray) -> "Prediction":
        return cls(label, np.empty((0, *label.shape), bool), np.empty(0, np.uint8), np.empty(0, np.float32))


Predictor = Callable[[np.ndarray], Prediction]


def evidence(score: np.ndarray | float) -> np.ndarray:
    """What a score weighs in a vote. It is like the log odds for high scores, but never negative."""
    return -np.log1p(-np.minimum(score, _HIGHEST_SCORE))


def cached(predict: Predictor, folder: Path, settings: str) -> Predictor:
    """An entry is named by the image and the teacher's `settings`, so a stale one is never found."""

    def look_up(image: np.ndarray) -> Prediction:
        path = folder / f"{hashlib.sha256(settings.encode() + image.tobytes()).hexdigest()[:32]}.npz"
        with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(path) as arrays:
            return Prediction(**arrays)
        prediction = predict(image)
        with replaced_file(path) as staged:
            np.savez_compressed(staged, **vars(prediction))
        return prediction

    return look_up
