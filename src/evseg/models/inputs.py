"""From windows of events to a model's input. Training, evaluation and streaming all come through here."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numba import njit

from evseg.core.voxels import voxelize
from evseg.core.windows import Window
from evseg.models.base import Inputs
from evseg.models.packing import PackedEvents, bin_edges
from evseg.models.spec import InputSettings


def encode(
    windows: Sequence[Window], settings: InputSettings, width: int, height: int, device: torch.device
) -> Inputs:
    """Grids and counts [len(windows), C, H, W] on `device`, for windows that are in the model's view."""
    if device.type == "cuda" or settings.encoding != "voxels":
        packed = PackedEvents.of(windows, width, height).to(device)
        return packed.encode(settings, (len(windows), height, width))
    counts = np.zeros((len(windows), 1, height, width), np.float32)
    grids = []
    for window, count in zip(windows, counts, strict=True):
        grids.append(voxelize(window.events, width, height, settings.bins, *bin_edges(window)))
        _count(count[0], window.events.x, window.events.y)
    grid = grids[0][None] if len(grids) == 1 else np.stack(grids)
    return Inputs(torch.from_numpy(grid).to(device), torch.from_numpy(counts).to(device))


@njit(cache=True, nogil=True)
def _count(counts: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for i in range(len(x)):
        counts[y[i], x[i]] += 1
