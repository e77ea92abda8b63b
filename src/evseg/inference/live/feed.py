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
from evseg.formats.validation.jumps import MAX_PAUSE_US, steady_events
from evseg.models.spec import InputSettings

_FIELDS = ({"x"}, {"y"}, {"t", "timestamp"}, {"p", "polarity", "on"})
_FRAMES_KEPT = 64
_SILENT_WINDOWS = 10


def camera_recording(size: tuple[int, int], rectify_map: np.ndarray | None = None) -> Recording:
    """A recording with no events, which stands for a camera wherever only its size and lens matter."""
    width, height = size
    if not 1 <= min(size) <= max(size) <= MAX_SIDE:
        raise InputError(f"A sensor is 1 to {MAX_SIDE} pixels a side, not {width}×{height}.")
    if rectify_map is not None and rectify_map.shape != (height, width, 2):
        raise InputError(
            f"This camera's rectify_map must be [{height}, {width}, 2], not {rectify_map.shape}."
        )
    return Recording(
        Path("the live stream"), width, height, MemoryTable(Events.empty()), rectify_map=rectify_map
    )


class LiveFeed:
    """`recording` is the `camera` with its latest frames.

    A silence gives a few windows, and at least enough to fill the network's `history` of segments.
    """

    def __init__(self, camera: Recording, settings: InputSettings, history: int) -> None:
        self._cutter = WindowCutter(settings.window_us, settings.window_events, max(history, _SILENT_WINDOWS))
        self._settings = settings
        self._latest: int | None = None
        self._frames: list[tuple[int, np.ndarray]] = []
        self.camera = self.recording = camera

    @property
    def closed_until(self) -> int | None:
        """Events from before this time have missed their window."""
        return self._cutter.start

    def push(self, events: Events) -> list[Window]:
        """A refused chunk changes nothing, so the stream can go on without it."""
        if not len(events):
            return []
        self._require_inside(events)
        events = replace(events, t=self._in_order(events.t))
        self._latest = int(events.t[-1])
        return list(self._cutter.push(events))

    def advance(self, t: int) -> list[Window]:
        if self._latest is None:
            return []
        if t - self._latest > MAX_PAUSE_US:
            raise InputError(
                f"advance({t}) is hours after the stream's last time, {self._latest} µs. "
                "Give a time in µs on the events' own clock."
            )
        if self._settings.window_events:
            return self.flush() if t - self._latest >= self._settings.window_us else []
        windows = list(self._cutter.advance(t))
        self._latest = max(self._latest, self._latest if self.closed_until is None else self.closed_until)
        return windows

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
                "If the camera was reset, call flush() to start a new stream. "
                "Give advance() only times that no event can still precede."
            )
        return np.maximum.accumulate(np.maximum(t, latest))


def own_copy(chunk: Events | np.ndarray) -> Events:
    """Drivers reuse their buffers, while a window waits for later chunks."""
    if isinstance(chunk, Events):
        return Events(**{name: column.copy() for name, column in chunk.columns().items()})
    fields = np.asarray(chunk).dtype.names or ()
    names = [next((field for field in fields if field.lower() in known), None) for known in _FIELDS]
    if None in names:
        raise InputError("Push Events(x, y, t, p), or a structured array with fields of those names.")
    return Events(*(chunk[name].copy() for name in names))
