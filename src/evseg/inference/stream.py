"""One stream of windows through a model."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.runtime.stopwatch import Stopwatch
from evseg.core.windows import Window
from evseg.inference.backends.pytorch import Backend
from evseg.inference.rest import is_only_noise
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.tracker import Tracker
from evseg.models.base import ClipModel, Inputs, Model
from evseg.models.inputs import encode
from evseg.models.spec import InputSettings


class Stream:
    """All that is remembered between windows. Its size never grows."""

    _latest: Segmentation

    def __init__(
        self, model: Model, settings: InputSettings, view: View, backend: Backend, stopwatch: Stopwatch
    ) -> None:
        self.backend = backend
        self._model, self._settings, self._view, self._stopwatch = model, settings, view, stopwatch
        self._tracker = Tracker(view.width, view.height, model.stride) if model.instances else None
        self._reads_frames = "frame" in model.needs
        self._can_settle = isinstance(model, ClipModel) and not self._reads_frames
        self.reset()

    def reset(self) -> None:
        self.backend.reset()
        if self._tracker is not None:
            self._tracker.reset()
        self._empty_windows = 0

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
        return self._can_settle and self._empty_windows > self._model.segments

    def _predict(self, windows: Iterable[Window], recording: Recording) -> Iterator[Segmentation]:
        """The back end takes a few windows before it answers the first, so they wait here meanwhile."""
        waiting: deque[tuple[Window, np.ndarray | None]] = deque()

        def feed(window: Window) -> Inputs:
            with self._stopwatch.stage("voxelise"):
                frame = self._view.frame(recording, window.end) if self._reads_frames else None
                waiting.append((window, frame))
                return self._encode(self._view.apply(window), frame)

        for logits in self._stopwatch.timed("network", self.backend.stream(map(feed, windows))):
            window, frame = waiting.popleft()
            if self._tracker is not None and self._at_rest(window):
                logits = torch.zeros_like(logits)  # Objects found in pure noise would be made up.
            with self._stopwatch.stage("network"):
                masks = _frozen(self.backend.class_masks(logits))
            yield Segmentation(
                window, self._view, self._model.spec.colours, masks, self._track(logits), frame
            )

    def _encode(self, window: Window, frame: np.ndarray | None) -> Inputs:
        device = self.backend.device
        inputs = encode([window], self._settings, self._view.width, self._view.height, device)
        if frame is None:
            return inputs
        return inputs._replace(frame=torch.tensor(frame, device=device).permute(2, 0, 1)[None] / 255)

    def _at_rest(self, window: Window) -> bool:
        return is_only_noise(self._view.apply(window).events, self._view.width, self._view.height)

    def _track(self, logits: Tensor) -> np.ndarray | None:
        if self._tracker is None:
            return None
        with self._stopwatch.stage("track"):
            return _frozen(self._tracker.update(logits[0].cpu().numpy()))


def _frozen(masks: np.ndarray) -> np.ndarray:
    """Events read their labels from the masks later, and the windows of a silence share theirs."""
    masks.flags.writeable = False
    return masks
