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
from evseg.inference.pace import MOST_WINDOWS, Pacer, PicturePacer, Segment
from evseg.inference.postprocessing import POSTPROCESSING, Reconstruction
from evseg.inference.segmentation import Segmentation
from evseg.models.spec import InputSettings
from evseg.rendering.pictures import as_rgb

Result = TypeVar("Result", Segmentation, Reconstruction)
OpenPictures = Callable[[Recording], Callable[[Window], np.ndarray]]
"""Starts a second stream, which turns each window into a grey picture."""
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

    `pictures` stand in for the frames that a recording lacks. With `on_pictures`, every result carries one.
    """

    _latest: Result

    def __init__(
        self,
        network: Network,
        backend: Backend,
        settings: InputSettings,
        view: View,
        stopwatch: Stopwatch,
        pictures: OpenPictures | None = None,
        on_pictures: bool = False,
    ) -> None:
        self._network, self._backend, self._settings = network, backend, settings
        self._view, self._stopwatch = view, stopwatch
        self._reads_frames = "frame" in network.needs
        self._open_pictures, self._on_pictures = pictures, on_pictures
        self._makes_pictures = network.spec.output == "picture"
        # A picture holds through silence, since nothing that it shows has changed.
        self._can_settle = self._makes_pictures or not (network.recurrent or self._reads_frames)
        self.reset()

    def reset(self) -> None:
        paced = self._settings.follow_motion
        pacer = PicturePacer if self._makes_pictures else Pacer
        self._pacer = pacer(self._view.width, self._view.height) if paced else None
        # The network's state at the end of each of the latest windows, where a long segment may begin.
        self._states = deque([self._backend.start], maxlen=MOST_WINDOWS if paced else 1)
        self._postprocess = POSTPROCESSING[self._network.spec.output](self._network, self._view)
        self._empty_windows = 0
        self._pictures: Callable[[Window], np.ndarray] | None = None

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
            frame = self._frame(window, recording)
            seen, read = view.move(window), frame if self._reads_frames else None
            if self._settings.denoise:
                seen = without_artefacts(seen, view.width, view.height)
            segments = self._pacer.segments(seen) if self._pacer else [Segment(seen)]
        with self._stopwatch.stage("voxelise"):
            state, futures = self._states[-segments[0].span], []
            for segment in segments:
                logits, state = self._backend.submit(view.thin(segment.window), read, state)
                futures.append(logits)
        self._states.append(state if segment.remembered else self._states[-segment.span])
        return _Submitted(window, frame, futures, segment.span, segment.window.end)

    def _frame(self, window: Window, recording: Recording) -> np.ndarray | None:
        if not (self._reads_frames or self._on_pictures):
            return None
        if not self._open_pictures or (
            self._reads_frames and recording.frames and not self._settings.pictures
        ):
            return self._view.frame(recording, window.end)
        self._pictures = self._pictures or self._open_pictures(recording)
        return as_rgb(self._view.image(self._pictures(window)))

    def _result(self, submitted: _Submitted) -> Result:
        with self._stopwatch.stage("network"):
            # Of a long segment's slices, only the last ones fall in this window.
            slices = math.ceil(self._network.slices / submitted.span)
            logits = np.concatenate([future.result()[-slices:] for future in submitted.logits])
        with self._stopwatch.stage("post-process"):
            return self._postprocess(submitted.window, logits, submitted.end, submitted.frame)
