"""What a segment is trained on: labelled points, taken from its events and from a mask.

The loss reads the logits at these points only, so nothing is upsampled and every batch has one shape.
Points are rows of int16 with the columns below. Rows that are not filled have the label UNKNOWN.
"""

import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.runtime.jit import njit
from evseg.core.windows import Window
from evseg.evaluation.samples import Labels
from evseg.training.data.augmentation import Augmentation

X, Y, SLICE, LABEL, INSTANCE = range(5)


def no_points(*shape: int) -> np.ndarray:
    points = np.zeros((*shape, 5), np.int16)
    points[..., LABEL] = UNKNOWN
    return points


def fill_from_events(
    points: np.ndarray, window: Window, truth: Labels, slices: int, rng: np.random.Generator
) -> None:
    """Events of an augmented window, each in the slice of its own time."""
    events = window.events[picks := _pick(len(window.events), len(points), rng)]
    time_slice = Window(events, window.start, window.end).slice_of_events(slices)
    for column, values in enumerate(
        (events.x, events.y, time_slice, truth.label[picks], truth.objects[picks])
    ):
        points[: len(events), column] = values


def fill_from_mask(
    points: np.ndarray,
    label: np.ndarray,
    instance: np.ndarray,
    time_slice: int,
    augmentation: Augmentation,
    rng: np.random.Generator,
) -> None:
    """Pixels of the augmented view, with the ids that the masks have there."""
    rows, columns = augmentation.rows.source, augmentation.columns.source
    shown_y, shown_x = np.flatnonzero((rows >= 0) & (rows < len(label))), np.flatnonzero(columns >= 0)
    picks = _pick(len(shown_y) * len(shown_x), len(points), rng)
    _fill_pixels(points, picks, shown_x, shown_y, columns, rows, time_slice, label, instance)


def masks_within(times: np.ndarray, start: int, end: int, slices: int) -> list[tuple[int, int]]:
    """The position and the slice of each mask that was taken near the end of one of a window's slices."""
    length = max(end - start, 1) / slices
    tolerance = min(length / 2, (end - start) / 10)
    first, last = np.searchsorted(times, (start, end + int(tolerance)), side="right")
    ages = {index: (int(times[index]) - start) / length for index in range(first, last)}
    return [
        (index, round(age) - 1)
        for index, age in ages.items()
        if 1 <= round(age) <= slices and abs(age - round(age)) * length <= tolerance
    ]


def _pick(available: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """All positions if there is room, or else one from each of `wanted` equal stretches."""
    if available <= wanted:
        return np.arange(available)
    return (
        ((np.arange(wanted) + rng.random(wanted)) * (available / wanted))
        .astype(np.intp)
        .clip(max=available - 1)
    )


@njit(cache=True, nogil=True)
def _fill_pixels(
    points: np.ndarray,
    picks: np.ndarray,
    shown_x: np.ndarray,
    shown_y: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    time_slice: int,
    label: np.ndarray,
    instance: np.ndarray,
) -> None:
    """`picks` increase, and count the shown pixels row by row."""
    down = 0
    for i, pick in enumerate(picks):
        while pick >= (down + 1) * len(shown_x):
            down += 1
        x, y = shown_x[pick - down * len(shown_x)], shown_y[down]
        points[i, X], points[i, Y], points[i, SLICE] = x, y, time_slice
        points[i, LABEL], points[i, INSTANCE] = label[rows[y], columns[x]], instance[rows[y], columns[x]]
