"""From windows of events to a model's input. Training, evaluation and streaming all come through here."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from evseg.core.streams import EventTable
from evseg.core.windows import Window, clip_before
from evseg.models.base import Inputs
from evseg.models.packing import BATCHED, PackedEvents
from evseg.models.representations import event_counts
from evseg.models.spec import InputSettings

FrameSource = Callable[[int], np.ndarray]
"""From a time to the RGB frame that a model sees then, in its view."""


class RawClip(NamedTuple):
    """Consecutive windows of raw events, oldest first, the time that each leads up to, and its frame."""

    windows: list[Window]
    ends: list[int]
    frames: list[np.ndarray]


def read_clip(
    table: EventTable, settings: InputSettings, end: int, segments: int, frame_at: FrameSource | None
) -> RawClip:
    """The clip that leads up to a label at `end`, for training and evaluation alike."""
    windows = clip_before(table, end, segments, settings.window_us, settings.window_events)
    ends = [*(window.end for window in windows[:-1]), end]  # A count window stops short of its label.
    return RawClip(windows, ends, [frame_at(time) for time in ends] if frame_at else [])


def frame_input(frames: torch.Tensor, device: torch.device) -> torch.Tensor:
    """uint8 [..., H, W, 3] as a model takes it."""
    return frames.to(device).movedim(-1, -3) / 255


def encode(
    windows: Sequence[Window], settings: InputSettings, width: int, height: int, device: torch.device
) -> Inputs:
    """Grids and counts [len(windows), C, H, W] on `device`, for windows that are in the model's view."""
    if device.type == "cuda" and settings.encoding in BATCHED:
        packed = PackedEvents.of(windows, width, height).to(device)
        return packed.encode(settings, (len(windows), height, width))
    grids = stacked([settings.representation(window, width, height) for window in windows])
    counts = stacked([event_counts(window, width, height) for window in windows])
    return Inputs(grids.to(device), counts.to(device))


def stacked(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    """A lone array, as in a stream, is not copied."""
    return torch.from_numpy(arrays[0][None] if len(arrays) == 1 else np.stack(arrays))
