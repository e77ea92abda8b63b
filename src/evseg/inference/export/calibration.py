"""Measuring the ranges that int8 needs, and how well its masks then agree with float32's."""

from collections.abc import Iterator, Sequence

import numpy as np

from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.inference.backends.onnx.backend import network_inputs
from evseg.inference.backends.onnx.int8 import activations, quantised
from evseg.inference.backends.onnx.session import Arrays
from evseg.inference.backends.onnx.tiles import fitted
from evseg.inference.export.step import run_stream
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


def sample_clips(
    model: Model, recordings: Sequence[Recording], count: int, size: tuple[int, int]
) -> Iterator[Clip]:
    """Up to `count` clips that fill the model's memory, spread over the recordings and over their events."""
    settings = model.spec.inputs
    for place in (np.arange(count) + 0.5) / count * len(recordings):
        recording = recordings[int(place)]
        if not len(table := recording.events.table()):
            continue
        row = int(place % 1 * len(table))
        view, end = View.of(recording, settings), int(table.rows(row, row + 1).t[0]) + 1
        clip = read_clip(recording, table, view, settings, end, model.segments, "frame" in model.needs)
        frames = clip.frames or [None] * model.segments
        segments = (
            network_inputs(settings, model.needs, view.width, view.height, view.apply(window), frame)
            for window, frame in zip(clip.windows, frames, strict=True)
        )
        yield [{name: fitted(array, *size) for name, array in inputs.items()} for inputs in segments]


def calibrate(step: Graph, clips: Sequence[Clip]) -> tuple[dict[str, tuple[float, float]], float | None]:
    """The ranges that change the logits least, and the share of pixels that then keep their class."""
    names, rng = activations(step), np.random.default_rng(0)
    if not (names and clips):
        return {}, None
    exact, samples, each = [], [], _SAMPLES // sum(map(len, clips))
    for logits, masks, *values in run_stream(step, clips, ["logits", "masks", *names]):
        exact.append((logits, masks))
        samples.append([one.take(rng.integers(one.size, size=each)) for one in values])
    shares = [(share, 1 - share) for share in _CLIPPED_SHARES]
    limits = [np.quantile(np.concatenate(parts), shares).tolist() for parts in zip(*samples, strict=True)]
    trials = []
    for index in range(len(shares)):
        ranges = {name: tuple(choices[index]) for name, choices in zip(names, limits, strict=True)}
        pairs = zip(exact, run_stream(quantised(step, ranges), clips, ["logits", "masks"]), strict=True)
        error, agreement = np.mean(
            [(np.mean((a[0] - b[0]) ** 2), np.mean(a[1] == b[1])) for a, b in pairs], 0
        )
        trials.append((error, ranges, float(agreement)))
        if not _HOPELESS < agreement < _GOOD_ENOUGH:
            break
    return min(trials, key=lambda trial: trial[0])[1:]
