"""Event representations: what a window of events looks like to a network. They need no torch."""

from functools import cached_property

import numpy as np

from evseg.core.errors import InputError
from evseg.core.runtime.jit import njit
from evseg.core.voxels import voxelize
from evseg.core.windows import Window
from evseg.models.plugins import find_class

REPRESENTATIONS = {
    "voxels": f"{__name__}:Voxels",
    "statistics": f"{__name__}:Statistics",
    "histogram": f"{__name__}:Histogram",
    "time-surface": f"{__name__}:TimeSurface",
}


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
        cell = _cells(window, width, height)
        phase, count = (events.t - start) / max(end - start, 1), np.bincount(cell, minlength=cells)
        mean = np.bincount(cell, phase, cells) / count.clip(min=1)
        deviation = np.sqrt(np.bincount(cell, (phase - mean[cell]) ** 2, cells) / (count - 1).clip(min=1))
        return np.reshape([count, mean, deviation], (6, height, width))[[0, 1, 2, 4, 3, 5]]


class Histogram(Representation):
    """The numbers of OFF and of ON events."""

    channels = 2

    def encode(self, window: Window, width: int, height: int) -> np.ndarray:
        return np.bincount(_cells(window, width, height), minlength=2 * height * width).reshape(
            2, height, width
        )


class TimeSurface(Representation):
    """exp(−age / τ) of the last OFF and ON event (Lagorce et al., 2017). τ is a third of the window."""

    channels = 2

    def encode(self, window: Window, width: int, height: int) -> np.ndarray:
        (start, end), surface = bin_edges(window), np.zeros(2 * height * width)
        decayed = np.exp(-3 * (end - window.events.t) / max(end - start, 1))
        np.maximum.at(surface, _cells(window, width, height), decayed)
        return surface.reshape(2, height, width)


def representation(name: str, bins: int = 3) -> Representation:
    """By name, entry point or `module:Class`. Call the result with a window, a width and a height."""
    return find_class("representation", name, REPRESENTATIONS, "evseg.representations", Representation)(bins)


def bin_edges(window: Window) -> tuple[int, int]:
    """The times of the first and the last bin: a window's edges, or a count window's outermost events."""
    return window.start, window.end - window.by_count


def event_counts(window: Window, width: int, height: int) -> np.ndarray:
    """float32 [1, height, width]: the number of events at each pixel."""
    counts = np.zeros((1, height, width), np.float32)
    _count(counts[0], window.events.x, window.events.y)
    return counts


def _cells(window: Window, width: int, height: int) -> np.ndarray:
    """Each event's flat index in [polarity, height, width]."""
    return np.ravel_multi_index((window.events.p, window.events.y, window.events.x), (2, height, width))


@njit(cache=True, nogil=True)
def _count(counts: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for i in range(len(x)):
        counts[y[i], x[i]] += 1
