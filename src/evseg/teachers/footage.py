"""What an image model gets to see of a recording: its own frames, or else pictures made from its events."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.events import Events
from evseg.core.geometry.view import View
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import EventTable

REACH_US = 150_000
"""A frame says nothing about events that are further from it."""
PICTURE_US = 50_000


@dataclass(frozen=True, eq=False)
class Footage:
    """`frames` are the recording's own, or None for pictures. Its events run from `start` to `end`."""

    recording: Recording
    frames: Timeline | None
    start: int
    end: int

    @classmethod
    def of(cls, recording: Recording, pictures: bool = False, sparse: bool = False) -> "Footage":
        """With `sparse`, frames serve even if they leave most of the time uncovered."""
        start, end = _span(recording)
        frames = None if pictures else recording.frames
        if frames and (fault := _fault(recording, frames, start, end, sparse)):
            warn(f"{recording.path}: {fault}, so pictures take their place.")
            frames = None
        return cls(recording, frames or None, start, end)

    @property
    def rectified(self) -> bool:
        return self.frames is not None and self.recording.rectified

    def view(self) -> View:
        """Where the events lie in the images."""
        recording, rows = self.recording, len(self.frames[0]) if self.frames else None
        return View(
            recording.width, recording.height, recording.rectify_map if self.rectified else None, rows
        )

    def images(
        self, picture_us: int = PICTURE_US, device: str | None = None, ensemble: bool = False
    ) -> Iterator[tuple[int, np.ndarray]]:
        """An `ensemble` gives cleaner pictures, in four times as long."""
        if (frames := self.frames) is not None:
            return ((int(t), frames[index]) for index, t in enumerate(frames.t))
        from evseg.inference.pictures.offline import OfflineReconstructor

        pictures = OfflineReconstructor(picture_us, device, ensemble).run(self.recording)
        return ((picture.window.end, picture.image) for picture in pictures)


class EventCursor:
    """Reads a recording once, piece by piece, in step with its frames."""

    def __init__(self, recording: Recording) -> None:
        self._chunks = iter(recording)
        self._rest = next(self._chunks, None)

    def until(self, end: int | None) -> Iterator[Events]:
        """The unread events before `end`, or all of them."""
        while (chunk := self._rest) is not None:
            taken = chunk.between(None, end)
            self._rest = chunk[len(taken) :] if len(taken) < len(chunk) else next(self._chunks, None)
            if len(taken):
                yield taken
            if len(taken) < len(chunk):
                return


def _span(recording: Recording) -> tuple[int, int]:
    if isinstance(events := recording.events, EventTable) and len(events):
        return events.span()
    if not (spans := [chunk.t[[0, -1]].tolist() for chunk in recording]):
        raise InputError(f"{recording.path} holds no events. Record it again.")
    return spans[0][0], spans[-1][1]


def _fault(recording: Recording, frames: Timeline, start: int, end: int, sparse: bool) -> str | None:
    height, width = frames[0].shape[:2]
    if width != recording.width or height > recording.height:
        return f"its frames are {width}×{height}, which is not the event sensor's view"
    moments = np.linspace(start, end, 1000)
    after = np.searchsorted(frames.t, moments).clip(0, len(frames) - 1)
    distances = np.abs(frames.t[[(after - 1).clip(0), after]] - moments).min(axis=0)
    if (distances.min() if sparse else np.median(distances)) > REACH_US:
        return "too few of its frames are near its events in time"
    return None
