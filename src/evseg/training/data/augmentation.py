"""One random change of view for a clip, applied alike to its events, masks and frames.

Scaling copies each event to the pixels that show its own. That equals resizing the grids and counts
to the nearest pixel, but happens before any grid exists.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evseg.core.events import Events
from evseg.core.geometry.view import View
from evseg.core.runtime.jit import njit
from evseg.core.windows import Window
from evseg.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Axis:
    """Output position i shows `source[i]`, or nothing if that is -1.

    Source position j is shown `count[j]` times, from `first[j]` on.
    """

    source: np.ndarray
    first: np.ndarray
    count: np.ndarray

    @classmethod
    def draw(cls, length: int, size: int, scale: float, flip: bool, rng: np.random.Generator) -> Axis:
        """A random stretch of `size` out of `length` scaled. If that is too short, it is placed at random."""
        spare = round(length * scale) - size
        offset = rng.integers(min(spare, 0), max(spare, 0) + 1)
        source = np.floor((np.arange(size) + offset + 0.5) / scale).astype(np.int64)
        edges = np.searchsorted(source, np.arange(length + 1)).astype(np.int32)
        source[(source < 0) | (source >= length)] = -1
        if flip:
            return cls(source[::-1], size - edges[1:], np.diff(edges))
        return cls(source, edges[:-1], np.diff(edges))


@dataclass(frozen=True, eq=False)
class Augmentation:
    columns: Axis
    rows: Axis
    swap_polarity: bool
    stretch: float
    """The factor on the length of a window."""
    dropped: float
    """The share of events that are left out."""
    noise_hz: float
    """Added events for each pixel and second."""

    @classmethod
    def draw(cls, recipe: Recipe, view: View, rng: np.random.Generator) -> Augmentation:
        scale = rng.uniform(min(recipe.scale), max(recipe.scale))
        flips = (rng.random(3) < 0.5) & (recipe.horizontal_flip, recipe.vertical_flip, recipe.polarity_flip)
        return cls(
            columns=Axis.draw(view.width, recipe.crop[0], scale, flips[0], rng),
            rows=Axis.draw(view.height, recipe.crop[1], scale, flips[1], rng),
            swap_polarity=bool(flips[2]),
            stretch=np.exp(rng.uniform(*np.log(sorted(recipe.time_stretch)))),
            dropped=recipe.drop_events * rng.random(),
            noise_hz=recipe.noise_hz * rng.random() ** 2,  # mostly quiet, now and then loud
        )

    def window(self, window: Window, view: View, rng: np.random.Generator) -> Window:
        events, columns, rows = window.events, self.columns, self.rows
        x, y, kept = view.locate(events)
        if self.dropped:
            kept &= rng.random(len(events), np.float32) >= self.dropped
        repeats = tuple(range(max(columns.count.max(), rows.count.max(), 1)))
        copies = _copy_events(x, y, kept, columns.first, columns.count, rows.first, rows.count, repeats)
        others = {
            name: _take(values, copies) for name, values in events.columns().items() if name not in "xy"
        }
        others["p"] ^= self.swap_polarity
        return replace(window, events=Events(*_places(copies), **others))

    def image(self, image: np.ndarray) -> np.ndarray:
        """Black where the view shows nothing."""
        shown = image.take(self.rows.source, axis=0).take(self.columns.source, axis=1)
        shown[self.rows.source < 0] = 0
        shown[:, self.columns.source < 0] = 0
        return shown


@njit(cache=True, nogil=True)
def _copy_events(
    x: np.ndarray,
    y: np.ndarray,
    kept: np.ndarray,
    first_x: np.ndarray,
    count_x: np.ndarray,
    first_y: np.ndarray,
    count_y: np.ndarray,
    repeats: tuple[int, ...],
) -> np.ndarray:
    """A word for each copy: the position of its original, then 16 bits of y and 16 of x.

    Every possible copy is written, and overwritten unless it is real. So no branch is mispredicted, and
    the loops over `repeats`, whose length is part of its type, unroll.
    """
    copies, size = np.empty(len(x) * len(repeats) ** 2, np.int64), 0
    for i in range(len(x)):
        column, row = np.uint16(x[i] * kept[i]), np.uint16(y[i] * kept[i])
        word = (i << 32) + (first_y[row] << 16) + first_x[column]
        across, down = count_x[column] * kept[i], count_y[row]
        for dy in range(len(repeats)):
            for dx in range(len(repeats)):
                copies[np.uint64(size + dx)] = word + (dy << 16) + dx
            size += across * (dy < down)
    return copies[:size]


@njit(cache=True, nogil=True)
def _places(copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.empty(len(copies), np.uint16), np.empty(len(copies), np.uint16)
    for i in range(len(copies)):
        x[i], y[i] = copies[i] & 0xFFFF, copies[i] >> 16 & 0xFFFF
    return x, y


@njit(cache=True, nogil=True)
def _take(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    taken = np.empty(len(copies), values.dtype)
    for i in range(len(copies)):
        taken[i] = values[np.uint64(copies[i] >> 32)]
    return taken
