"""Watching a run: its progress on standard error, and pictures for TensorBoard."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from evseg.core.events import UNKNOWN
from evseg.core.runtime.progress import progress_bar
from evseg.inference.pictures.tones import ToneMapper
from evseg.models.base import Inputs, Model
from evseg.rendering.pictures import BACKDROP, PLAIN, POLARITY, as_rgb, overlay
from evseg.training.data.picture_streams import BRIGHTNESS
from evseg.training.data.targets import LABEL, X, Y
from evseg.training.run_folder import Progress

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def training_progress(start: Progress, show: bool) -> Iterator[Callable[[float, Progress], None]]:
    """Yields `report(share_done, progress)`, which draws a bar, or writes lines to a log file."""
    last_line, to_log_file = start.seconds, show and not sys.stderr.isatty()

    def report(done: float, progress: Progress) -> None:
        nonlocal last_line
        status = f"Step {progress.step:,}, loss {progress.loss:.3f}"
        if progress.best_score is not None:
            status += f", best validation mIoU {progress.best_score:.3f}"
        update(completed=done, description=status)
        if to_log_file and done and progress.seconds - last_line >= _SECONDS_BETWEEN_LINES:
            last_line, left = progress.seconds, timedelta(seconds=round(progress.seconds * (1 / done - 1)))
            print(f"{status}; {left} left.", file=sys.stderr)

    if show and start.step:
        print(f"Resuming from step {start.step:,}.", file=sys.stderr)
    with progress_bar("Training", 1, show) as update:
        yield report


@torch.no_grad()
def sample_picture(model: Model, clip: Inputs, points: Tensor) -> np.ndarray:
    """The last segment of the first clip: its input, its labelled points and the prediction."""
    clip = clip.map(lambda part: part[:1])
    scene = _input_picture(clip.segment(-1))
    logits = model(clip)[0, -1, -1:, : len(model.spec.classes)].float()
    logits = model.upsample(logits, *scene.shape[:2])[0]
    if model.output == "picture":
        pair = points[0, -1, ..., BRIGHTNESS], logits[0]
        return np.hstack([scene, *(as_rgb(ToneMapper()(part.cpu().numpy())) for part in pair)])
    if model.spec.output == "features":  # Its first three components serve as red, green and blue.
        shades = 255 * (logits[:3] / logits[:3].std().clamp(min=1e-6)).sigmoid()
        return np.hstack([scene, shades.movedim(0, -1).byte().cpu().numpy()])
    predicted = logits.argmax(dim=0).byte().cpu().numpy()

    known = points[0, -1][points[0, -1, :, LABEL] != UNKNOWN].cpu().numpy()
    colours = np.array([colour if any(colour) else PLAIN for colour in model.spec.colours], np.uint8)
    truth = np.full_like(scene, BACKDROP)
    truth[known[:, Y], known[:, X]] = colours[known[:, LABEL]]
    return np.hstack([scene, truth, overlay(scene, predicted, model.spec.colours)])


def _input_picture(segment: Inputs) -> np.ndarray:
    if segment.frame is not None:
        return (255 * segment.frame[0].movedim(0, -1)).byte().contiguous().cpu().numpy()
    events = segment.counts if segment.grid is None else segment.grid
    assert events is not None
    sign = events[0].sum(dim=0).sign().long().cpu().numpy()
    return np.array([BACKDROP, POLARITY[1], POLARITY[0]], np.uint8)[sign]
