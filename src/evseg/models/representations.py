"""Event representations: what a window of events looks like to a network. They need no torch."""

from functools import cached_property

import numpy as np

from evseg.core.errors import InputError
from evseg.core.runtime.jit import njit
from evseg.core.voxels import voxelize
from evseg.core.windows import Window
from evseg.models.plugins import find_class

REPRESENTATIONS = {"voxels": f"{__name__}:Voxels", "statistics": f"{__name__}:Statistics"}


class Representation:
    """Subclasses define `encode`, and set `channels` unless there is one for each time bin."""

    def __init__(self, bins: int = 3) -> None:
        self.bins = bins

    @cached_property
    def channels(self) -> int:
        return self.bins

    def encode(self, window: Window, width: int, height: int) -> np.ndarray:
        """[channels, height, width], for a window that may be empty."""
        raise NotImplementedError

    def __call__(self, window: Window, width: int, height: int) -> np.ndarray:
        grid = np.ascontiguousarray(self.encode(window, width, height), np.float32)
        if grid.shape != (wanted := (self.channels, height, width)):
            raise InputError(f"{type(self).__name__}.encode gave the shape {grid.shape}. Return {wanted}.")
        return grid


class Voxels(Representation):
    """Training and GPUs use its batched twin, `packing._voxels`: change both."""

    def encode(self, window: Window, width: int, height: int) -> np.ndarray:
        return voxelize(window.events, width, height, self.bins, *bin_edges(window))


class Statistics(Representation):
    """EV-SegNet's channels: OFF and ON counts, then the mean and deviation of OFF times and of ON times.

    Training and GPUs use its batched twin, `packing._statistics`: change both.
    """

    channels = 6

    def encode(self, window: Window, width: int, height: int) -> np.ndarray:
        events, (start, end), cells = window.events, bin_edges(window), 2 * height * width
        cell = np.ravel_multi_index((events.p, events.y, events.x), (2, height, width))
        phase, count = (events.t - start) / max(end - start, 1), np.bincount(cell, minlength=cells)
        mean = np.bincount(cell, phase, cells) / count.clip(min=1)
        deviation = np.sqrt(np.bincount(cell, (phase - mean[cell]) ** 2, cells) / (count - 1).clip(min=1))
        return np.reshape([count, mean, deviation], (6, height, width))[[0, 1, 2, 4, 3, 5]]


def representation(name: str, bins: int = 3) -> Representation:
    return find_class("representation", name, REPRESENTATIONS, "evseg.representations", Representation)(bins)


def bin_edges(window: Window) -> tuple[int, int]:
    """The times of the first and the last bin: a window's edges, or a count window's outermost events."""
    return window.start, window.end - window.by_count


def event_counts(window: Window, width: int, height: int) -> np.ndarray:
    """float32 [1, height, width]: the number of events at each pixel."""
    counts = np.zeros((1, height, width), np.float32)
    _count(counts[0], window.events.x, window.events.y)
    return counts


@njit(cache=True, nogil=True)
def _count(counts: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for i in range(len(x)):
        counts[y[i], x[i]] += 1
