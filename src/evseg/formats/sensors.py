"""Sensor sizes, for files that state none."""

import numpy as np

from evseg.core.errors import InputError
from evseg.formats.source import Source, no_events
from evseg.formats.tables.columns import NO_POLARITY
from evseg.formats.validation.outliers import most_outliers, most_outside

MAX_SIDE = 8192
KNOWN_SIZES = {
    (128, 128): "DVS128",
    (240, 180): "DAVIS240",
    (304, 240): "ATIS",
    (320, 240): "DVXplorer Lite",
    (320, 320): "GenX320",
    (346, 260): "DAVIS346",
    (640, 480): "Gen3 or DVXplorer",
    (1280, 720): "Gen4 or IMX636",
    (1280, 800): "CeleX-V",
}
_FILLED = 0.97  # Events fill a sensor if they reach this share of each side.
_ENOUGH_EVENTS = 2_000_000
_EVENTS_PER_OUTLIER = 400  # Where more lie beyond a known sensor, they may belong to a slightly larger one.


def infer_size(source: Source) -> tuple[tuple[int, int], str, bool]:
    """As `size_around`. Events that fill a known sensor get its size, even with a few outliers beyond it."""
    path, events = source.recording.path, source.recording.events
    columns, rows = counts = np.zeros((2, MAX_SIDE + 1), np.int64)  # The last bins take what no sensor has.
    for chunk in events.chunks():
        columns += np.bincount(
            np.minimum(np.where(chunk.x == NO_POLARITY, 0, chunk.x), MAX_SIDE), minlength=MAX_SIDE + 1
        )
        rows += np.bincount(np.minimum(chunk.y, MAX_SIDE), minlength=MAX_SIDE + 1)
        if columns.sum() >= _ENOUGH_EVENTS and _extent(counts, (MAX_SIDE, MAX_SIDE)) in KNOWN_SIZES:
            break
    if not (seen := int(columns.sum())):
        raise no_events(path)
    if max(columns[-1], rows[-1]) > most_outside(seen, source.strays):
        raise InputError(
            f"{path}: {max(columns[-1], rows[-1]):,} events are outside any sensor; pixels count from 0 "
            f"to at most {MAX_SIDE - 1}. Remove them, or check the order of its --columns."
        )
    few = min(most_outliers(seen), seen // _EVENTS_PER_OUTLIER)
    nearly = [(w, h) for w, h in KNOWN_SIZES if columns[w:].sum() + rows[h:].sum() <= few]
    guesses = [size_around(_extent(counts, limit)) for limit in [(MAX_SIDE, MAX_SIDE), *nearly]]
    return next((guess for guess in guesses if guess[2]), guesses[0])


def _extent(counts: np.ndarray, limit: tuple[int, int]) -> tuple[int, int]:
    width, height = (int(np.flatnonzero(counts[i, : limit[i]]).max(initial=0)) + 1 for i in range(2))
    return width, height


def size_around(extent: tuple[int, int]) -> tuple[tuple[int, int], str, bool]:
    """A size that holds events which reach this far, the reason in words, and whether it is certain."""
    for (width, height), sensor in KNOWN_SIZES.items():
        if _FILLED * width <= extent[0] <= width and _FILLED * height <= extent[1] <= height:
            return (width, height), f"The sensor size is not stated; the events fill a {sensor}.", True
    reason = (
        f"The sensor size is not stated, so it is taken as {extent[0]}×{extent[1]}, as far as the events "
        "reach. Give the true size with --size."
    )
    return extent, reason, False
