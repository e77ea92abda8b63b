"""Grey pictures from a recording's events: one for each window, or at times of the caller's choosing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.runtime.stopwatch import Stopwatch
from evseg.core.runtime.threads import read_ahead
from evseg.core.windows import Window, cut_windows
from evseg.formats.validation.jumps import without_endless_gaps
from evseg.inference.backends.load import ModelSource, load_network
from evseg.inference.postprocessing import Reconstruction
from evseg.inference.stream import Stream, checked_view
from evseg.models.spec import InputSettings
from evseg.rendering.pictures import as_rgb

_HISTORY_US = 2_000_000  # A picture far from the one before is made from this much of its past.


def reconstructed_frames(
    recording: Recording, *, window_us: int | None = None, device: str | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """The end of each window in µs, and the bundled model's picture then: uint8 [H, W], like the sensor."""
    for result in Reconstructor(window_us=window_us, device=device).run(recording):
        yield result.window.end, result.image


def frames_for(recording: Recording, view: View, settings: InputSettings) -> Callable[[int], np.ndarray]:
    """From a time to the RGB frame that a model sees: the recording's, or a picture from its events."""
    if recording.frames and not settings.pictures:
        return partial(view.frame, recording)
    seeker = PictureSeeker(recording, Reconstructor(window_us=settings.window_us))  # as a stream makes them
    return lambda time: as_rgb(view.image(seeker(time)))


class Reconstructor:
    """`window_us` is the time between pictures. The network reads events at the scene's pace regardless."""

    def __init__(
        self,
        model: ModelSource = "picture",
        *,
        window_us: int | None = None,
        device: str | None = None,
        arch: str | None = None,
    ) -> None:
        self._network = load_network(model, device, arch)
        self._network.spec.require_pictures()
        self._backend = lru_cache(1)(self._network.open)
        self.window_us = self._network.spec.inputs.window_us if window_us is None else round(window_us)
        if self.window_us < 1:
            raise InputError("A window must be at least 1 µs long.")

    def run(self, recording: Recording) -> Iterator[Reconstruction]:
        """One picture for each window, from the first event to the last. Another thread reads ahead."""
        chunks = without_endless_gaps(recording.path, recording, self.window_us)
        yield from self._open(recording).segment(read_ahead(cut_windows(chunks, self.window_us)), recording)

    def follow(self, recording: Recording) -> Callable[[Window], np.ndarray]:
        """A new stream, as a function that takes its next window and gives the picture at that one's end."""
        stream = self._open(recording)
        return lambda window: next(stream.segment([window], recording)).image

    def _open(self, recording: Recording) -> Stream[Reconstruction]:
        settings = replace(self._network.spec.inputs, window_us=self.window_us)
        view = checked_view(recording, settings)
        return Stream(self._network, self._backend(view.width, view.height), settings, view, Stopwatch())


class PictureSeeker:
    """A recording's picture at any time, from the events before it. Times that increase cost the least."""

    def __init__(self, recording: Recording, reconstructor: Reconstructor | None = None) -> None:
        self._recording, self._reconstructor = recording, reconstructor or Reconstructor()
        self._time: int | None = None

    def __call__(self, time: int) -> np.ndarray:
        if self._time is None or time < self._time:
            self._chunks, self._unread = self._recording.events.chunks(time - _HISTORY_US), Events.empty()
        if self._time is None or not 0 <= time - self._time <= _HISTORY_US:
            self._read(time - _HISTORY_US, keep=False)
            self._step = self._reconstructor.follow(self._recording)
            self._time = min([time - 1, *self._unread.t[:1].tolist()])
        steps = -((self._time - time) // self._reconstructor.window_us)
        edges = [self._time + (time - self._time) * step // max(steps, 1) for step in range(steps + 1)]
        for start, end in pairwise(edges):
            self._image = self._step(Window(self._read(end), start, end))
        self._time = time
        return self._image

    def _read(self, end: int, keep: bool = True) -> Events:
        """The unread events before `end`."""
        parts = []
        while True:
            cut = int(np.searchsorted(self._unread.t, end))
            parts += [self._unread[:cut]] * (keep and cut > 0)
            self._unread = self._unread[cut:]
            if len(self._unread) or (following := next(self._chunks, None)) is None:
                return Events.concatenate(parts)
            self._unread = following
