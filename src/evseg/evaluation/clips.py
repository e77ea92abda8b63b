"""Predicting each mask from the clip that ends at its time, as the papers do. No later event is seen."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.runtime.threads import read_ahead
from evseg.core.windows import Window, clip_before
from evseg.evaluation.samples import Labels, Sample, mask_labels, mask_timeline
from evseg.inference.backends.pytorch import inference_dtype, optimised
from evseg.inference.masks import best_classes
from evseg.models.base import Inputs, Model
from evseg.models.inputs import encode

PIXELS_PER_CUDA_BATCH = 8 * 4 * 640 * 440
"""Eight of KWYAF's DSEC clips."""
LARGEST_BATCH = 32


@dataclass(frozen=True)
class _Clip:
    recording: int
    time: int
    truth: Labels
    geometry: View
    windows: list[Window]
    frames: np.ndarray | None


def predict_clips(
    model: Model, recordings: Sequence[Recording], masks: Iterable[tuple[int, int]], device: torch.device
) -> Iterator[Sample]:
    """A sample for each of `masks`, given as the positions of a recording and of a mask in it."""
    dtype = inference_dtype(model, device)
    model, like = optimised(model, device, dtype), torch.empty(0, device=device, dtype=dtype)
    for batch in read_ahead(_batches(_read_clips(model, recordings, masks), device)):
        for clip, mask in zip(batch, _predict(model, batch, like), strict=True):
            predicted = in_view_of_truth(mask, clip.geometry, recordings[clip.recording], clip.truth, UNKNOWN)
            yield Sample(clip.recording, clip.time, clip.truth, Labels(predicted), clip.windows[-1].events)


def in_view_of_truth(
    mask: np.ndarray, geometry: View, recording: Recording, truth: Labels, unseen: int
) -> np.ndarray:
    """A mask in the model's view, moved onto the true mask's pixels. Those beyond that view get `unseen`."""
    rows, columns = truth.label.shape[:2]
    if truth.label.ndim != 2 or columns != recording.width or rows > recording.height:
        raise InputError(
            f"{recording.path} has masks of the shape {truth.label.shape}. They must be one channel of ids "
            f"that covers the sensor's {recording.height, recording.width}, or its top rows."
        )
    padded = np.full((recording.height + 1, recording.width + 1), unseen, mask.dtype)
    padded[: geometry.height, : geometry.width] = mask
    if geometry.lookup is None or recording.rectified:
        return padded[:rows, :columns]
    x, y = np.minimum(geometry.lookup[:rows], (recording.width, recording.height)).transpose(2, 0, 1)
    return padded[y, x]


def _read_clips(
    model: Model, recordings: Sequence[Recording], masks: Iterable[tuple[int, int]]
) -> Iterator[_Clip]:
    settings = model.spec.inputs
    for position, chosen in groupby(masks, key=lambda mask: mask[0]):
        recording = recordings[position]
        geometry = View.of(recording, replace(settings, rectify=settings.rectify or recording.rectified))
        table = recording.events.table()
        for _, index in chosen:
            time = int(mask_timeline(recording).t[index])
            windows = clip_before(table, time, model.segments, settings.window_us, settings.window_events)
            frames = None
            if "frame" in model.needs:
                frames = np.stack([geometry.frame(recording, window.end) for window in windows])
            windows = [geometry.apply(window) for window in windows]
            yield _Clip(position, time, mask_labels(recording, index), geometry, windows, frames)


def _batches(clips: Iterable[_Clip], device: torch.device) -> Iterator[list[_Clip]]:
    """Of clips of one size. The CPU gains nothing from batches."""
    for _, alike in groupby(clips, key=lambda clip: (clip.geometry.width, clip.geometry.height)):
        for first in alike:
            pixels = first.geometry.width * first.geometry.height * len(first.windows)
            size = min(PIXELS_PER_CUDA_BATCH // pixels, LARGEST_BATCH) if device.type == "cuda" else 1
            yield [first, *islice(alike, max(size - 1, 0))]  # noqa: B031  Both loops draw on one iterator.


@torch.inference_mode()
def _predict(model: Model, clips: Sequence[_Clip], like: Tensor) -> np.ndarray:
    """Class ids [B, H, W] at the end of each clip. `like` has the model's device and type."""
    width, height = clips[0].geometry.width, clips[0].geometry.height
    windows = [window for clip in clips for window in clip.windows]
    inputs = encode(windows, model.spec.inputs, width, height, like.device)
    inputs = inputs._replace(frame=_frames(clips, like.device)).to(like)
    batch = Inputs(*(None if part is None else part.unflatten(0, (len(clips), -1)) for part in inputs))
    logits = model(batch)[:, -1, -1, : len(model.spec.classes)].float().contiguous()
    if like.device.type == "cpu":
        return best_classes(logits.numpy(), model.stride, height, width)
    return model.upsample(logits, height, width).argmax(dim=1).to(torch.uint8).cpu().numpy()


def _frames(clips: Sequence[_Clip], device: torch.device) -> Tensor | None:
    if not (frames := [clip.frames for clip in clips if clip.frames is not None]):
        return None
    return torch.from_numpy(np.concatenate(frames)).to(device).permute(0, 3, 1, 2) / 255
