"""Predicting each mask from the clip that ends at its time, as the papers do. No later event is seen."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from evseg.core.events import UNKNOWN
from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.runtime.threads import read_ahead
from evseg.core.windows import Window
from evseg.evaluation.samples import Labels, Sample, mask_labels, mask_timeline
from evseg.inference.backends.pytorch import inference_dtype, optimised
from evseg.inference.masks import best_classes
from evseg.inference.pictures.reconstructor import frames_for
from evseg.models.base import Model
from evseg.models.inputs import encode, frame_input, read_clip

PIXELS_PER_CUDA_BATCH = 8 * 4 * 640 * 440
"""Eight of KWYAF's DSEC clips."""
LARGEST_BATCH = 32


@dataclass(frozen=True)
class _Query:
    recording: int
    time: int
    truth: Labels
    view: View
    windows: list[Window]
    frames: list[np.ndarray]


def predict_clips(
    model: Model, recordings: Sequence[Recording], masks: Iterable[tuple[int, int]], device: torch.device
) -> Iterator[Sample]:
    """A sample for each of `masks`, given as the positions of a recording and of a mask in it."""
    dtype = inference_dtype(model, device)
    model, like = optimised(model, device, dtype), torch.empty(0, device=device, dtype=dtype)
    for batch in read_ahead(_batches(_read_clips(model, recordings, masks), device)):
        for clip, mask in zip(batch, _predict(model, batch, like), strict=True):
            predicted = in_view_of_truth(mask, clip.view, recordings[clip.recording], clip.truth, UNKNOWN)
            yield Sample(clip.recording, clip.time, clip.truth, Labels(predicted), clip.windows[-1].events)


def in_view_of_truth(
    mask: np.ndarray, view: View, recording: Recording, truth: Labels, unseen: int
) -> np.ndarray:
    """A mask in the model's view, moved onto the true mask's pixels. Those beyond that view get `unseen`."""
    recording.check_mask(truth.label)
    moved = view.to_rectified(mask, unseen) if recording.rectified else view.to_sensor(mask, unseen)
    return moved[: len(truth.label)]


def _read_clips(
    model: Model, recordings: Sequence[Recording], masks: Iterable[tuple[int, int]]
) -> Iterator[_Query]:
    settings = model.spec.inputs
    for position, chosen in groupby(masks, key=lambda mask: mask[0]):
        recording = recordings[position]
        view = View.of(recording, replace(settings, rectify=settings.rectify or recording.rectified))
        table = recording.events.table()
        indexed = replace(recording, events=table)
        frame_at = frames_for(indexed, view, settings) if "frame" in model.needs else None
        for _, index in chosen:
            time = int(mask_timeline(recording).t[index])
            raw = read_clip(table, settings, time, model.segments, frame_at)
            windows = [view.apply(window) for window in raw.windows]
            yield _Query(position, time, mask_labels(recording, index), view, windows, raw.frames)


def _batches(clips: Iterable[_Query], device: torch.device) -> Iterator[list[_Query]]:
    """Of clips of one size. The CPU gains nothing from batches."""
    for _, alike in groupby(clips, key=lambda clip: (clip.view.width, clip.view.height)):
        for first in alike:
            pixels = first.view.width * first.view.height * len(first.windows)
            size = min(PIXELS_PER_CUDA_BATCH // pixels, LARGEST_BATCH) if device.type == "cuda" else 1
            yield [first, *islice(alike, max(size - 1, 0))]  # noqa: B031  Both loops draw on one iterator.


@torch.inference_mode()
def _predict(model: Model, clips: Sequence[_Query], like: Tensor) -> np.ndarray:
    """Class ids [B, H, W] at the end of each clip. `like` has the model's device and type."""
    width, height = clips[0].view.width, clips[0].view.height
    windows = [window for clip in clips for window in clip.windows]
    inputs = encode(windows, model.spec.inputs, width, height, like.device)
    if frames := [frame for clip in clips for frame in clip.frames]:
        inputs = inputs._replace(frame=frame_input(torch.from_numpy(np.stack(frames)), like.device))
    batch = inputs.to(like).map(lambda part: part.unflatten(0, (len(clips), -1)))
    logits = model(batch)[:, -1, -1, : len(model.spec.classes)].float().contiguous()
    if like.device.type == "cpu":
        return best_classes(logits.numpy(), model.stride, height, width)
    return model.upsample(logits, height, width).argmax(dim=1).to(torch.uint8).cpu().numpy()
