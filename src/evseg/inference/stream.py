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
from evseg.inference.masks import best_classes
from evseg.inference.rest import is_only_noise
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.tracker import Tracker


class Stream:
    """All that is remembered between windows. Its size never grows."""

    _latest: Segmentation

    def __init__(self, network: Network, backend: Backend, view: View, stopwatch: Stopwatch) -> None:
        self._network, self._backend, self._view, self._stopwatch = network, backend, view, stopwatch
        self._tracker = Tracker(view.width, view.height, network.stride) if network.instances else None
        self._reads_frames = "frame" in network.needs
        self._can_settle = not (network.recurrent or self._reads_frames)
        self.reset()

    def reset(self) -> None:
        self._state, self._empty_windows = self._backend.start, 0
        if self._tracker is not None:
            self._tracker.reset()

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
        spec, view = self._network.spec, self._view
        at_rest = self._tracker is not None and self._at_rest(window)
        with self._stopwatch.stage("network"):
            # Objects found in pure noise would be made up.
            logits = np.zeros_like(future.result()) if at_rest else future.result()
            scores = np.ascontiguousarray(logits[:, : len(spec.classes)])
            masks = _frozen(best_classes(scores, self._network.stride, view.height, view.width))
        return Segmentation(window, view, spec.colours, masks, self._track(logits), frame)

    def _at_rest(self, window: Window) -> bool:
        return is_only_noise(self._view.apply(window).events, self._view.width, self._view.height)

    def _track(self, logits: np.ndarray) -> np.ndarray | None:
        if self._tracker is None:
            return None
        with self._stopwatch.stage("track"):
            return _frozen(self._tracker.update(logits))


def _frozen(masks: np.ndarray) -> np.ndarray:
    """Events read their labels from the masks later, and the windows of a silence share theirs."""
    masks.flags.writeable = False
    return masks
