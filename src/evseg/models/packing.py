"""Events of many windows as three flat tensors, which any device turns into grids in a few kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evseg.core.events import Events
from evseg.core.runtime.jit import njit
from evseg.core.windows import Window
from evseg.models.base import Inputs
from evseg.models.representations import bin_edges
from evseg.models.spec import InputSettings

BATCHED = ("voxels", "statistics")
"""The representations that have a twin here. Any other is computed window by window, in NumPy."""


class PackedEvents(NamedTuple):
    """Nine bytes an event.

    `cell` (int32) indexes a flat [windows, H, W], `phase` (float32) runs from 0 to 1 between the bin
    edges of the event's window, and `on` (uint8) is the polarity.
    """

    cell: Tensor
    phase: Tensor
    on: Tensor

    @classmethod
    def of(cls, windows: Sequence[Window], width: int, height: int) -> PackedEvents:
        size, first = sum(len(window.events) for window in windows), 0
        cell, phase = np.empty(size, np.int32), np.empty(size, np.float32)
        for index, window in enumerate(windows):
            x, y, t = window.events.x, window.events.y, window.events.t
            _pack(cell[first:], phase[first:], x, y, t, index * height, width, *bin_edges(window))
            first += len(t)
        on = np.concatenate([window.events.p for window in windows])
        return cls(*map(torch.from_numpy, (cell, phase, on)))

    def added_to(self, windows: Sequence[Window], width: int, height: int) -> Iterator[Window]:
        """Each window with those of these events that fall in it, in time order."""
        owner, y, x = np.unravel_index(self.cell.numpy(), (len(windows), height, width))
        for index, window in enumerate(windows):
            own = owner == index
            t = window.start + (self.phase.numpy()[own] * (window.end - 1 - window.start)).astype(np.int64)
            events = Events.concatenate([window.events, Events(x[own], y[own], t, self.on.numpy()[own])])
            yield replace(window, events=events[np.argsort(events.t, kind="stable")])

    def to(self, device: torch.device) -> PackedEvents:
        return PackedEvents(*(column.to(device, non_blocking=device.type == "cuda") for column in self))

    def encode(self, settings: InputSettings, shape: tuple[int, ...]) -> Inputs:
        """For cells of `shape` [..., H, W], the grids and counts [..., C, H, W], channels last in memory."""
        cells, cell = int(np.prod(shape)), self.cell.long()
        grid = None
        if settings.encoding == "voxels":
            grid = _voxels(cell, self.phase, self.on, cells, settings.bins)
        elif settings.encoding == "statistics":
            grid = _statistics(cell, self.phase, self.on, cells)
        counts = _sum_by(cell, torch.ones_like(self.phase), cells)
        return Inputs(grid, counts).map(lambda flat: flat.view(*shape, -1).movedim(-1, -3))


def _voxels(cell: Tensor, phase: Tensor, on: Tensor, cells: int, bins: int) -> Tensor:
    """What `core.voxels.voxelize` computes, for a whole batch."""
    position, sign = phase * (bins - 1), 2.0 * on - 1
    lower = position.floor().clamp_(max=max(bins - 2, 0))
    upper_share = sign * (position - lower)
    index = cell * bins + lower.long()
    grid = _sum_by(index, sign - upper_share, cells * bins)
    return grid.index_add_(0, index + (bins > 1), upper_share)


def _statistics(cell: Tensor, phase: Tensor, on: Tensor, cells: int) -> Tensor:
    """What `representations.Statistics` computes, for a whole batch."""
    index = cell * 2 + on
    count = _sum_by(index, torch.ones_like(phase), cells * 2)
    mean = _sum_by(index, phase, cells * 2) / count.clamp(min=1)
    variance = _sum_by(index, (phase - mean[index]) ** 2, cells * 2) / (count - 1).clamp(min=1)
    return torch.cat([count.view(-1, 2), torch.stack([mean, variance.sqrt()], dim=1).view(-1, 4)], dim=1)


def _sum_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add_(0, index, values)


@njit(cache=True, nogil=True)
def _pack(
    cell: np.ndarray,
    phase: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    t: np.ndarray,
    top: int,
    width: int,
    start: int,
    end: int,
) -> None:
    per_us = 1 / max(end - start, 1)
    for i in range(len(t)):
        cell[i] = (top + y[i]) * width + x[i]
        phase[i] = (t[i] - start) * per_us
