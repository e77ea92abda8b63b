"""Better pictures at several times the cost, for a recording that is all there, such as a teacher's."""

from concurrent.futures import Future
from dataclasses import replace
from itertools import islice

import numpy as np

from evseg.core.events import Events
from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.runtime.stopwatch import Stopwatch
from evseg.core.windows import Window, cut_windows
from evseg.inference.backends.base import Backend, State
from evseg.inference.pictures.reconstructor import Reconstructor
from evseg.inference.postprocessing import Reconstruction
from evseg.inference.stream import Stream, checked_view

_WARM_UP_WINDOWS = 8
_SYMMETRIES = ((False, False, False), (True, False, True), (False, True, True), (True, True, False))
"""Whether x, y and polarity are flipped. Each is flipped in half of them."""


class OfflineReconstructor(Reconstructor):
    """Starts with a picture, where a live stream starts blank. With `ensemble`, it runs four streams.

    The network warms up on the first windows, played backwards, or to and fro if there are too few.
    """

    def __init__(self, window_us: int, device: str | None, ensemble: bool) -> None:
        super().__init__(window_us=window_us, device=device)
        self._symmetries = _SYMMETRIES if ensemble else _SYMMETRIES[:1]

    def _open(self, recording: Recording) -> Stream[Reconstruction]:
        settings = replace(self._network.spec.inputs, window_us=self.window_us)
        view = checked_view(recording, settings)
        backend = _SelfEnsemble(self._backend(view.width, view.height), view, self._symmetries)
        first = list(islice(cut_windows(recording, self.window_us), _WARM_UP_WINDOWS))
        to_and_fro = [*first, *map(_backwards, reversed(first))] * _WARM_UP_WINDOWS
        # A pacer would join windows across a turn, where their events cancel.
        unpaced = replace(settings, follow_motion=False)
        warm_up: Stream[Reconstruction] = Stream(self._network, backend, unpaced, view, Stopwatch())
        list(warm_up.segment(to_and_fro[-_WARM_UP_WINDOWS:], recording))
        backend.start = backend.latest
        return Stream(self._network, backend, settings, view, Stopwatch())


class _SelfEnsemble:
    """A back end that averages log intensity over mirrored streams, whose false shading differs."""

    in_flight = 0

    def __init__(self, backend: Backend, view: View, symmetries: tuple[tuple[bool, bool, bool], ...]) -> None:
        self._backend, self._view, self._symmetries = backend, view, symmetries
        self.start: State = (backend.start,) * len(symmetries)
        self.latest = self.start

    def submit(
        self, window: Window, frame: np.ndarray | None, state: State
    ) -> tuple[Future[np.ndarray], State]:
        events, width, height = window.events, self._view.width, self._view.height
        submitted = []
        for (flip_x, flip_y, invert), own in zip(self._symmetries, state, strict=True):
            x, y = width - 1 - events.x if flip_x else events.x, height - 1 - events.y if flip_y else events.y
            mirrored = replace(window, events=Events(x, y, events.t, events.p ^ invert))
            submitted.append(self._backend.submit(mirrored, frame, own))
        restored = [
            logits.result()[..., :: -1 if flip_y else 1, :: -1 if flip_x else 1] * (-1 if invert else 1)
            for (flip_x, flip_y, invert), (logits, _) in zip(self._symmetries, submitted, strict=True)
        ]
        mean, self.latest = Future[np.ndarray](), tuple(own for _, own in submitted)
        mean.set_result(np.mean(restored, axis=0))
        return mean, self.latest


def _backwards(window: Window) -> Window:
    events = window.events[::-1]
    return replace(
        window, events=Events(events.x, events.y, window.start + window.end - 1 - events.t, events.p ^ 1)
    )
