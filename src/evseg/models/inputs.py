"""From a recording to a model's input. Training, evaluation and streaming all come through here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.voxels import voxelize
from evseg.core.windows import Window
from evseg.models.base import Inputs
from evseg.models.spec import InputSettings


@dataclass(frozen=True, eq=False)
class Geometry:
    """The view that a model sees of a sensor: rectified and cropped if it was trained so."""

    width: int
    height: int
    rectify_map: np.ndarray | None = None

    @classmethod
    def of(cls, recording: Recording, settings: InputSettings) -> "Geometry":
        if settings.rectify and recording.rectify_map is None:
            raise InputError(
                f"{recording.path}: this model was trained on rectified events. "
                "Put the camera's rectify_map.h5 beside the recording."
            )
        height = min(recording.height, settings.crop_height or recording.height)
        return cls(recording.width, height, recording.rectify_map if settings.rectify else None)

    def locate(self, events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each event's x and y in this view, and whether it is inside."""
        x, y = events.x, events.y
        if self.rectify_map is not None:
            x, y = np.floor(self.rectify_map[y, x]).T
        return x, y, (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)

    def apply(self, window: Window) -> Window:
        """The window with its events moved into this view, less those that fall outside."""
        x, y, inside = self.locate(window.events)
        return replace(window, events=replace(window.events[inside], x=x[inside], y=y[inside]))


def encode(
    windows: Sequence[Window], settings: InputSettings, width: int, height: int, device: torch.device
) -> Inputs:
    """Grids and counts [len(windows), C, H, W] on `device`, for windows that are in the model's view."""
    grids, counts = [], []
    for window in windows:
        events = window.events
        edges = (None, None) if window.by_count else (window.start, window.end)
        grids.append(voxelize(events, width, height, settings.bins, *edges))
        pixels = events.y.astype(np.intp) * width + events.x
        counts.append(np.bincount(pixels, minlength=width * height).reshape(1, height, width))
    return Inputs(*(torch.from_numpy(np.stack(part)).to(device, torch.float32) for part in (grids, counts)))
