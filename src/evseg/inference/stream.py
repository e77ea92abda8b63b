"""One stream of windows through a model."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from evseg.core.errors import InputError
from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.runtime.stopwatch import Stopwatch
from evseg.core.windows import Window
from evseg.inference.backends.base import Backend, Network
from evseg.inference.filters import without_artefacts
from evseg.inference.pace import MOST_WINDOWS, PacedSegment
from evseg.inference.postprocessing import POSTPROCESSING, Reconstruction
from evseg.inference.segmentation import Segmentation
from evseg.models.spec import InputSettings

Result = TypeVar("Result", Segmentation, Reconstruction)
FrameSource = Callable[[Window, Recording], np.ndarray]
"""Gives each window of one stream in turn its RGB frame, in the model's view."""
_MOST_PIXELS = 2048 * 2048


def checked_view(recording: Recording, settings: InputSettings) -> View:
    view = View.of(recording, settings)
    if view.width * view.height > _MOST_PIXELS:
        raise InputError(
            f"{recording.path}: a {view.width}×{view.height} sensor has more pixels than the limit, "
            "2048×2048. If its size was inferred from a stray event, `evseg info` says so."
        )
    return view


class _Submitted(NamedTuple):
    """A window whose segments the back end is working on. The last of them `spans` windows, up to `end`."""

    window: Window
    frame: np.ndarray | None
    logits: list[Future[np.ndarray]]
    span: int
    end: int


class Stream(Generic[Result]):
    """All that is remembered between windows. Its size never grows.

    With `frames`, every result carries one. A network that reads frames needs them.
    """

    _latest: Result

    def __init__(
        self,
        network: Network,
        backend: Backend,
        settings: InputSettings,
        view: View,
        stopwatch: Stopwatch,
        frames: FrameSource | None = None,
    ) -> None:
        self._network, self._backend, self._settings = network, backend, settings
        self._view, self._stopwatch, self._frames = view, stopwatch, frames
        self._reads_frames = "frame" in network.needs
        output = POSTPROCESSING[network.spec.output]
        # The user's own window replaces the model's pace, and with it what relies on that pace.
        self._postprocess = output.start(replace(network, spec=replace(network.spec, inputs=settings)), view)
        self._pacer = output.pacer(view.width, view.height) if settings.follow_motion else None
        # The network's state at the end of each of the latest windows, where a long segment may begin.
        self._states = deque([backend.start], maxlen=MOST_WINDOWS if self._pacer else 1)
        self._can_settle = output.holds_in_silence or not (network.recurrent or self._reads_frames)
        self._empty_windows = 0

    def segment(self, windows: Iterable[Window], recording: Recording) -> Iterator[Result]:
        for settled, run in groupby(windows, self._is_settled):
            if settled:
                yield from (replace(self._latest, window=window) for window in run)
            else:
                for result in self._predict(run, recording):
                    self._latest = result
                    yield result

    def _is_settled(self, window: Window) -> bool:
        """Once the model's whole history is empty, more silence cannot change its answer."""
        self._empty_windows = 0 if len(window.events) else self._empty_windows + 1
        return self._can_settle and self._empty_windows > self._network.segments

    def _predict(self, windows: Iterable[Window], recording: Recording) -> Iterator[Result]:
        """The back end takes a few windows before it answers the first, so they wait here meanwhile."""
        waiting: deque[_Submitted] = deque()
        for window in windows:
            waiting.append(self._submit(window, recording))
            while len(waiting) > self._backend.in_flight or (waiting and waiting[0].logits[-1].done()):
                yield self._result(waiting.popleft())
        while waiting:
            yield self._result(waiting.popleft())

    def _submit(self, window: Window, recording: Recording) -> _Submitted:
        view = self._view
        with self._stopwatch.stage("prepare"):
            frame = self._frames(window, recording) if self._frames else None
            seen, read = view.move(window), frame if self._reads_frames else None
            if self._settings.denoise:
                seen = without_artefacts(seen, view.width, view.height)
            segments = self._pacer.segments(seen) if self._pacer else [PacedSegment([seen])]
        with self._stopwatch.stage("voxelise"):
            state, futures = self._states[-segments[0].span], []
            for segment in segments:
                logits, state = self._backend.submit(view.thin(*segment.windows), read, state)
                futures.append(logits)
        self._states.append(state if segment.remembered else self._states[-segment.span])
        return _Submitted(window, frame, futures, segment.span, segment.windows[-1].end)

    def _result(self, submitted: _Submitted) -> Result:
        with self._stopwatch.stage("network"):
            # Of a long segment's slices, only the last ones fall in this window.
            slices = math.ceil(self._network.slices / submitted.span)
            logits = np.concatenate([future.result()[-slices:] for future in submitted.logits])
        with self._stopwatch.stage("post-process"):
            return self._postprocess(submitted.window, logits, submitted.end, submitted.frame)
