"""Measuring the ranges that int8 needs, and how well its masks then agree with float32's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.streams import EventTable
from evseg.inference.backends.onnx.backend import network_inputs
from evseg.inference.backends.onnx.int8 import activations, quantised
from evseg.inference.backends.onnx.session import Arrays
from evseg.inference.backends.onnx.tiles import fitted
from evseg.inference.export.step import run_stream
from evseg.inference.pictures.reconstructor import frames_for
from evseg.models.base import Model
from evseg.models.inputs import read_clip
from evseg.models.onnx_file import Graph

Clip = list[Arrays]
_CLIPPED_SHARES = (2e-5, 5e-5, 1e-5, 3e-5, 1e-4)
"""Of an activation's values, at each end. Events are sparse, and rare peaks would leave the rest few levels.

Where no events are, each channel rounds the same way all over the image. Whether such errors add up or cancel
is chance, so several ranges are tried.
"""
_HOPELESS, _GOOD_ENOUGH = 0.9, 0.998
"""Agreements beyond which no further ranges are tried."""
_SAMPLES = 500_000
"""Of each activation."""
_LEAST_PIXELS, _LEAST_MEAN_IOU, _LEAST_IOU = 0.99, 0.95, 0.8
_RAREST_CLASS = 1e-4
"""A class with a smaller share of the pixels is a few specks, whose IoU says nothing."""


class Int8Agreement(NamedTuple):
    """Of int8's masks with float32's."""

    pixels: float
    mean_iou: float
    worst_iou: float
    """Of the classes that either shows. The share of pixels alone would miss the loss of a rare class."""
    classes_shown: int

    @classmethod
    def of(cls, exact: np.ndarray, rounded: np.ndarray) -> "Int8Agreement":
        both, first, second = (
            np.bincount(ids.ravel(), minlength=256) for ids in (exact[exact == rounded], exact, rounded)
        )
        union = first + second - both
        seen, shown = union > _RAREST_CLASS * exact.size, first > _RAREST_CLASS * exact.size
        ious = both[seen] / union[seen]
        return cls(float(both.sum() / exact.size), float(ious.mean()), float(ious.min()), int(shown.sum()))

    def suffices(self, classes: int) -> bool:
        """Clips in which fewer than `classes` classes appear prove nothing."""
        classes_agree = self.mean_iou >= _LEAST_MEAN_IOU and self.worst_iou >= _LEAST_IOU
        return self.pixels >= _LEAST_PIXELS and classes_agree and self.classes_shown >= classes


def sample_clips(
    model: Model, recordings: Sequence[Recording], count: int, size: tuple[int, int]
) -> Iterator[Clip]:
    """Up to `count` clips that fill the model's memory, spread over the recordings and over their events."""
    settings = model.spec.inputs
    for recording, table, end in _spread_times(recordings, count):
        view = View.of(recording, settings)
        frame_at = frames_for(recording, view, settings) if "frame" in model.needs else None
        clip = read_clip(table, settings, end, model.segments, frame_at)
        frames = [clip.frames[i] if clip.frames else None for i in range(model.segments)]
        segments = (
            network_inputs(settings, model.needs, view.width, view.height, view.apply(window), frame)
            for window, frame in zip(clip.windows, frames, strict=True)
        )
        yield [{name: fitted(array, *size) for name, array in inputs.items()} for inputs in segments]


def _spread_times(recordings: Sequence[Recording], count: int) -> Iterator[tuple[Recording, EventTable, int]]:
    """Each lies amid an equal share of a recording's events, since at its start there is nothing to see."""
    for number, clips in Counter(_middles(len(recordings), count)).items():
        table = (recording := recordings[number]).events.table()
        for row in _middles(len(table), clips):
            yield recording, table, int(table.rows(row, row + 1).t[0]) + 1


def _middles(length: int, parts: int) -> list[int]:
    return [length * (2 * part + 1) // (2 * parts) for part in range(parts if length else 0)]


def calibrate(
    step: Graph, clips: Sequence[Clip]
) -> tuple[dict[str, tuple[float, float]], Int8Agreement | None]:
    """The ranges that change the logits least, and how well the masks then agree."""
    names, rng = activations(step), np.random.default_rng(0)
    if not (names and clips):
        return {}, None
    exact, samples, each = [], [], _SAMPLES // sum(map(len, clips))
    for logits, masks, *values in run_stream(step, clips, ["logits", "masks", *names]):
        exact.append([logits, masks])
        samples.append([one.take(rng.integers(one.size, size=each)) for one in values])
    shares = [(share, 1 - share) for share in _CLIPPED_SHARES]
    limits = [np.quantile(np.concatenate(parts), shares).tolist() for parts in zip(*samples, strict=True)]
    trials = []
    for index in range(len(shares)):
        ranges = {name: tuple(choices[index]) for name, choices in zip(names, limits, strict=True)}
        rounded = list(run_stream(quantised(step, ranges), clips, ["logits", "masks"]))
        error = np.mean([np.mean((a - b) ** 2) for (a, _), (b, _) in zip(exact, rounded, strict=True)])
        agreement = Int8Agreement.of(
            *(np.stack([masks[0, -1] for _, masks in run]) for run in (exact, rounded))
        )
        trials.append((error, ranges, agreement))
        if agreement.pixels < _HOPELESS or (agreement.pixels >= _GOOD_ENOUGH and agreement.suffices(0)):
            break
    return min(trials, key=lambda trial: trial[0])[1:]
