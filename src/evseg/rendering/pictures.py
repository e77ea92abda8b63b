"""Pictures of events, masks and depth, as uint8 RGB [H, W, 3]."""

from collections.abc import Sequence

import cv2
import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.palette import Colour, default_colours

BACKDROP: Colour = (22, 24, 29)
POLARITY: tuple[Colour, Colour] = ((64, 126, 201), (240, 240, 240))
"""OFF, then ON."""
PLAIN: Colour = (135, 140, 150)
"""Events of a class whose own colour is black, and so would not show."""
UNLABELLED: Colour = (70, 62, 84)
INSTANCE_COLOURS = default_colours(UNKNOWN)
"""Also for classes that have no colours of their own."""
_TURBO_BGR = cv2.applyColorMap(np.arange(16, 240, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(-1, 3)
DEPTH_COLOURS: tuple[Colour, ...] = tuple((red, green, blue) for blue, green, red in _TURBO_BGR.tolist())
"""From far to near."""
_OVERLAY_ALPHA, _OFF_BRIGHTNESS = 0.35, 0.55
_NO_EVENT = 254  # the last id that a class could have
_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def draw_events(
    events: Events, width: int, height: int, colours: Sequence[Colour] | None = None
) -> np.ndarray:
    """The latest event at each pixel: in its label's colour if `colours` are given, else by polarity."""
    if colours is None or events.label is None:
        return _scatter(events, events.p > 0, POLARITY, width, height)
    return _scatter(events, events.label, colours, width, height)


def draw_shaded(events: Events, width: int, height: int, colours: Sequence[Colour]) -> np.ndarray:
    """Labelled events with the OFF ones darker, which keeps the texture of a dense scene."""
    picture = draw_events(events, width, height, colours)
    off = _latest(events, events.p == 0, 0, width, height)
    return cv2.copyTo(cv2.convertScaleAbs(picture, alpha=_OFF_BRIGHTNESS), off, picture)


def draw_plain(events: Events, width: int, height: int) -> np.ndarray:
    """Events in greys, to lie under an overlay."""
    return _scatter(events, events.p > 0, (PLAIN, POLARITY[1]), width, height)


def draw_instances(events: Events, width: int, height: int) -> np.ndarray:
    ids = np.zeros_like(events.x) if events.instance is None else events.instance
    return _scatter(events, instance_shades(ids), INSTANCE_COLOURS, width, height)


def draw_depth(events: Events, width: int, height: int, near: float, far: float) -> np.ndarray:
    """Events from red at `near` to blue at `far`, in metres."""
    depth = np.zeros(len(events)) if events.depth is None else np.nan_to_num(events.depth)
    fraction = np.clip((far - depth) / max(far - near, 1e-6), 0, 1)
    shades = np.where(depth > 0, fraction * (len(DEPTH_COLOURS) - 1), UNKNOWN).astype(np.uint8)
    return _scatter(events, shades, DEPTH_COLOURS, width, height)


def overlay(image: np.ndarray, mask: np.ndarray, colours: Sequence[Colour]) -> np.ndarray:
    """`image` with each region of `mask` tinted and outlined. Black and unknown ids are left clear.

    The image may be grey, and the mask may cover only its top rows.
    """
    result = as_rgb(image).copy()
    covered = result[: len(mask)]
    table = _table(colours, missing=(0, 0, 0))
    ids = mask if mask.dtype == np.uint8 else np.minimum(mask, UNKNOWN).astype(np.uint8)
    paint, coloured = _coloured(ids, table), cv2.LUT(ids, table.max(axis=1))
    edges = cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, _NEIGHBOURS)
    cv2.copyTo(cv2.addWeighted(covered, 1 - _OVERLAY_ALPHA, paint, _OVERLAY_ALPHA, 0), coloured, covered)
    cv2.copyTo(paint, cv2.min(edges, coloured), covered)
    return result


def instance_shades(instances: np.ndarray) -> np.ndarray:
    """Instance ids of any size as positions in `INSTANCE_COLOURS`, with 0 kept for none."""
    if instances.max(initial=0) < _NO_EVENT:
        return instances.astype(np.uint8)
    return np.where(instances > 0, (instances - 1) % (_NO_EVENT - 1) + 1, 0).astype(np.uint8)


def as_rgb(image: np.ndarray) -> np.ndarray:
    """From grey, RGB or RGBA. Values of other types than uint8 are stretched to fill its range."""
    if image.dtype != np.uint8:
        image = cv2.normalize(image.astype(np.float32), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    if image.ndim == 3 and image.shape[2] >= 3:
        return image[..., :3]
    return cv2.cvtColor(np.atleast_3d(image)[..., 0], cv2.COLOR_GRAY2RGB)


def _scatter(
    events: Events, ids: np.ndarray, colours: Sequence[Colour], width: int, height: int
) -> np.ndarray:
    """Scattering one byte an event and colouring afterwards is several times faster than scattering RGB."""
    table = _table(colours, missing=UNLABELLED)
    table[~table.any(axis=1)] = PLAIN
    table[_NO_EVENT] = BACKDROP
    return _coloured(_latest(events, ids, _NO_EVENT, width, height), table)


def _latest(events: Events, values: np.ndarray, elsewhere: int, width: int, height: int) -> np.ndarray:
    latest = np.full(height * width, elsewhere, np.uint8)
    latest[events.y.astype(np.intp) * width + events.x] = values
    return latest.reshape(height, width)


def _coloured(ids: np.ndarray, table: np.ndarray) -> np.ndarray:
    return cv2.applyColorMap(ids, table[:, None])


def _table(colours: Sequence[Colour], missing: Colour) -> np.ndarray:
    """A colour for every possible id."""
    table = np.full((UNKNOWN + 1, 3), missing, np.uint8)
    known = np.reshape(colours[:UNKNOWN], (-1, 3))
    table[: len(known)] = known
    return table
