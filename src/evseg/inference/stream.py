"""One stream of windows through a model."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from itertools import groupby

import numpy as np

from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.runtime.stopwatch import Stopwatch
from evseg.core.windows import Window
from evseg.inference.backends.base import Backend, Network
from evseg.inference.postprocessing import POSTPROCESSING
from evseg.inference.segmentation import Segmentation


class Stream:
    """All that is remembered between windows. Its size never grows."""

    _latest: Segmentation

    def __init__(self, network: Network, backend: Backend, view: View, stopwatch: Stopwatch) -> None:
        self._network, self._backend, self._view, self._stopwatch = network, backend, view, stopwatch
        self._reads_frames = "frame" in network.needs
        self._can_settle = not (network.recurrent or self._reads_frames)
        self.reset()

    def reset(self) -> None:
        self._state, self._empty_windows = self._backend.start, 0
        self._postprocess = POSTPROCESSING[self._network.spec.output](self._network, self._view)

    def segment(self, windows: Iterable[Window], recording: Recording) -> Iterator[Segmentation]:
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

    def _predict(self, windows: Iterable[Window], recording: Recording) -> Iterator[Segmentation]:
        """The back end takes a few windows before it answers the first, so they wait here meanwhile."""
        waiting: deque[tuple[Window, np.ndarray | None, Future[np.ndarray]]] = deque()
        for window in windows:
            with self._stopwatch.stage("voxelise"):
                frame = self._view.frame(recording, window.end) if self._reads_frames else None
                logits, self._state = self._backend.submit(self._view.apply(window), frame, self._state)
            waiting.append((window, frame, logits))
            while len(waiting) > self._backend.in_flight or (waiting and waiting[0][-1].done()):
                yield self._result(*waiting.popleft())
        while waiting:
            yield self._result(*waiting.popleft())

    def _result(self, window: Window, frame: np.ndarray | None, future: Future[np.ndarray]) -> Segmentation:
        with self._stopwatch.stage("network"):
            logits = future.result()
        with self._stopwatch.stage("post-process"):
            return self._postprocess(window, logits, frame)
