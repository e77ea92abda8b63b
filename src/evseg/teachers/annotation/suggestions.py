"""Help with the next frame: which one to annotate, and what the other frames' masks say about it."""

from collections.abc import Collection

import cv2
import numpy as np

from evseg.formats.annotations.editable import EditableMasks
from evseg.teachers.annotation.subject import Subject
from evseg.teachers.flow import flows_to_first, linked, warp

_CANDIDATES = 33
_THUMBNAIL = (32, 24)
_MOST_HOPS = 12


class FrameRanking:
    """A frame is worth annotating if it is sharp, and like many frames that no annotated one is like."""

    def __init__(self, subject: Subject) -> None:
        self._frames = np.unique(np.linspace(0, len(subject) - 1, _CANDIDATES).round().astype(int))
        thumbnails, sharpness = [], []
        for frame in self._frames:
            grey = cv2.cvtColor(subject.rgb(frame), cv2.COLOR_RGB2GRAY).astype(np.float32)
            thumbnails.append(cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA))
            # Without the blur, the noise of a dark frame would pass for detail.
            sharpness.append(cv2.Laplacian(cv2.GaussianBlur(grey, (5, 5), 0), -1).var())
        changes = np.abs(np.diff(thumbnails, axis=0)).mean(axis=(1, 2))
        self._travel = np.concatenate([[0], np.cumsum(changes + 1e-3)])
        self._sharpness = np.array(sharpness) + 1e-6

    def best(self, annotated: Collection[int]) -> int:
        """One greedy step of k-medians along the camera's path, weighted by sharpness."""
        places = np.interp(sorted(annotated), self._frames, self._travel)
        now = np.abs(self._travel[:, None] - places).min(axis=1, initial=self._travel[-1])
        gains = (now - np.abs(self._travel[:, None] - self._travel)).clip(0).sum(axis=1)
        return int(self._frames[np.argmax(gains * self._sharpness)])


def carried_mask(subject: Subject, masks: EditableMasks, frame: int) -> tuple[int, np.ndarray]:
    """The nearest annotated frame, and its mask moved into `frame`. What it did not see is background."""
    source = min(masks.annotated, key=lambda other: (abs(other - frame), other))
    hops = np.linspace(source, frame, min(abs(frame - source), _MOST_HOPS) + 1).round().astype(int)
    frames = list(linked((hop, subject.rgb(hop)) for hop in hops))
    return source, warp(masks.read(source), flows_to_first(frames)[-1], 0)
