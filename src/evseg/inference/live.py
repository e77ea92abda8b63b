"""Chunks from a live camera, checked and cut into windows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import MemoryTable
from evseg.core.windows import Window, WindowCutter
from evseg.formats.sensors import MAX_SIDE
from evseg.formats.validation.jumps import steady_events
from evseg.models.spec import InputSettings

_FIELDS = ({"x"}, {"y"}, {"t", "timestamp"}, {"p", "polarity", "on"})
_FRAMES_KEPT = 64


class LiveFeed:
    """`recording` stands for the camera: its size, its rectify map and its latest frames."""

    def __init__(
        self, size: tuple[int, int], rectify_map: np.ndarray | None, settings: InputSettings
    ) -> None:
        width, height = size
        if not 1 <= min(size) <= max(size) <= MAX_SIDE:
            raise InputError(f"A sensor is 1 to {MAX_SIDE} pixels a side, not {width}×{height}.")
        if settings.rectify and (rectify_map is None or rectify_map.shape != (height, width, 2)):
            raise InputError(f"This model needs the camera's rectify_map, an array [{height}, {width}, 2].")
        self._settings = settings
        self.recording = Recording(
            Path("the live stream"), width, height, MemoryTable(Events.empty()), rectify_map=rectify_map
        )
        self.reset()

    def reset(self) -> None:
        self._cutter = WindowCutter(self._settings.window_us, self._settings.window_events)
        self._latest: int | None = None
        self._frames: list[tuple[int, np.ndarray]] = []
        self.recording = replace(self.recording, frames=None)

    def push(self, chunk: Events | np.ndarray) -> list[Window]:
        """A refused chunk changes nothing, so the stream can go on without it."""
        events = _own_copy(chunk)
        if not len(events):
            return []
        self._require_inside(events)
        events = replace(events, t=self._in_order(events.t))
        self._latest = int(events.t[-1])
        return list(self._cutter.push(events))

    def push_frame(self, t: int, image: np.ndarray) -> None:
        shape = (self.recording.height, self.recording.width)
        if image.dtype != np.uint8 or image.shape not in (shape, (*shape, 3)):
            raise InputError(f"A frame must be uint8, grey {shape} or RGB {(*shape, 3)}, not {image.shape}.")
        self._frames = sorted([*self._frames, (t, image.copy())], key=lambda frame: frame[0])[-_FRAMES_KEPT:]
        times, images = zip(*self._frames, strict=True)
        self.recording = replace(self.recording, frames=Timeline(np.array(times), images))

    def flush(self) -> list[Window]:
        return list(self._cutter.flush())

    def _require_inside(self, events: Events) -> None:
        width, height = self.recording.width, self.recording.height
        if events.x.max() >= width or events.y.max() >= height:
            raise InputError(
                f"Events reach x={events.x.max()}, y={events.y.max()}, outside the {width}×{height} sensor. "
                "Give the Segmenter the sensor's true size."
            )

    def _in_order(self, t: np.ndarray) -> np.ndarray:
        """Sorting would hold events back, so a slightly late one takes the time of the one before it."""
        latest = int(t[0]) if self._latest is None else self._latest
        if (jump := steady_events(t, latest)) < len(t):
            raise InputError(
                f"The live stream's clock jumps from {t[:jump].max(initial=latest)} to {t[jump]} µs. "
                "If the camera was reset, call flush() to start a new stream."
            )
        return np.maximum.accumulate(np.maximum(t, latest))


def _own_copy(chunk: Events | np.ndarray) -> Events:
    """Drivers reuse their buffers, while a window waits for later chunks."""
    if isinstance(chunk, Events):
        return Events(**{name: column.copy() for name, column in chunk.columns().items()})
    fields = np.asarray(chunk).dtype.names or ()
    names = [next((field for field in fields if field.lower() in known), None) for known in _FIELDS]
    if None in names:
        raise InputError("Push Events(x, y, t, p), or a structured array with fields of those names.")
    return Events(*(chunk[name].copy() for name in names))
