"""Pictures of events, masks and depth, as uint8 RGB [H, W, 3]."""

from collections.abc import Sequence

import cv2
import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.palette import Colour, default_colours

BACKDROP: Colour = (22, 24, 29)
POLARITY: tuple[Colour, Colour] = ((64, 126, 201), (240, 240, 240))
"""OFF, then ON."""
PLAIN: Colour = (125, 130, 140)
"""Events of a class whose own colour is black, and so would not show."""
UNLABELLED: Colour = (70, 62, 84)
INSTANCE_COLOURS = default_colours(UNKNOWN)
_TINT = 0.4


def draw_events(
    events: Events, width: int, height: int, colours: Sequence[Colour] | None = None
) -> np.ndarray:
    """The latest event at each pixel: in its label's colour if `colours` are given, else by polarity."""
    if colours is None or events.label is None:
        shades, ids = np.array(POLARITY), events.p > 0
    else:
        shades, ids = _table(colours, missing=UNLABELLED), events.label
        shades[~shades.any(axis=1)] = PLAIN
    # Scattering one number an event and colouring afterwards is several times faster than scattering RGB.
    latest = np.full(height * width, len(shades), np.uint16)
    latest[events.y.astype(np.intp) * width + events.x] = ids
    return np.vstack([shades, BACKDROP]).astype(np.uint8).take(latest.reshape(height, width), axis=0)


def overlay(image: np.ndarray, mask: np.ndarray, colours: Sequence[Colour]) -> np.ndarray:
    """`image` with each region of `mask` tinted and outlined. Black and unknown ids are left clear.

    The image may be grey, and the mask may cover only its top rows.
    """
    result = as_rgb(image).copy()
    covered = result[: len(mask)]
    table = _table(colours, missing=(0, 0, 0))
    ids = np.minimum(mask, UNKNOWN).astype(np.uint8)
    paint, coloured = table.take(ids, axis=0), cv2.LUT(ids, table.max(axis=1))
    edges = cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    cv2.copyTo(cv2.addWeighted(covered, 1 - _TINT, paint, _TINT, 0), coloured, covered)
    cv2.copyTo(paint, cv2.min(edges, coloured), covered)
    return result


def instance_shades(instances: np.ndarray) -> np.ndarray:
    """Instance ids of any size as positions in `INSTANCE_COLOURS`, with 0 kept for none."""
    return np.where(instances > 0, (instances - 1) % (UNKNOWN - 1) + 1, 0).astype(np.uint8)


def draw_depth(events: Events, width: int, height: int, near: float, far: float) -> np.ndarray:
    """Events from red at `near` to blue at `far`, in metres."""
    assert events.depth is not None
    nearness = np.clip((far - events.depth) / max(far - near, 1e-6), 0, 1)
    shades = np.where(events.depth > 0, 16 + nearness * 224, UNKNOWN).astype(np.uint8)
    turbo = cv2.applyColorMap(np.arange(UNKNOWN, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(-1, 3)[:, ::-1]
    return draw_events(Events(events.x, events.y, events.t, events.p, shades), width, height, turbo.tolist())


def as_rgb(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def _table(colours: Sequence[Colour], missing: Colour) -> np.ndarray:
    """A colour for every possible id."""
    table = np.full((UNKNOWN + 1, 3), missing, np.uint8)
    known = np.reshape(colours[:UNKNOWN], (-1, 3))
    table[: len(known)] = known
    return table
