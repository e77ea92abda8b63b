"""Sensor sizes, for files that state none."""

from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.streams import EventStream
from evseg.formats.source import no_events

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
_ENOUGH_EVENTS = 2_000_000


def infer_size(path: Path, events: EventStream) -> tuple[tuple[int, int], str, bool]:
    extent, seen = (0, 0), 0
    for chunk in filter(len, events.chunks()):
        extent = max(extent[0], int(chunk.x.max()) + 1), max(extent[1], int(chunk.y.max()) + 1)
        if (seen := seen + len(chunk)) >= _ENOUGH_EVENTS and extent in KNOWN_SIZES:
            break
        if max(extent) > MAX_SIDE:
            stray = int(np.maximum(chunk.x, chunk.y).argmax())
            raise InputError(
                f"{path}: event {seen - len(chunk) + stray + 1:,} (x={chunk.x[stray]}, y={chunk.y[stray]}) "
                f"is outside any sensor; a side has at most {MAX_SIDE} pixels. Check it, and --columns."
            )
    if not seen:
        raise no_events(path)
    return size_around(extent)


def size_around(extent: tuple[int, int]) -> tuple[tuple[int, int], str, bool]:
    """A size that holds events which reach this far, the reason in words, and whether it is certain."""
    for (width, height), sensor in KNOWN_SIZES.items():
        if 0.97 * width <= extent[0] <= width and 0.97 * height <= extent[1] <= height:
            return (width, height), f"The sensor size is not stated; the events fill a {sensor}.", True
    reason = (
        f"The sensor size is not stated, so it is taken as {extent[0]}×{extent[1]}, as far as the events "
        "reach. Give the true size with --size."
    )
    return extent, reason, False
