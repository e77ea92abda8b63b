"""The frames that go with a stream's windows: the recording's own, or pictures made from its events."""

from collections.abc import Callable

import numpy as np

from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.windows import Window
from evseg.inference.pictures.reconstructor import Reconstructor
from evseg.rendering.pictures import as_rgb


class Frames:
    """One stream's frame source. With `recorded`, pictures only stand in for frames that are missing."""

    def __init__(self, view: View, reconstructor: Callable[[], Reconstructor], recorded: bool) -> None:
        self._view, self._reconstructor, self._recorded = view, reconstructor, recorded
        self._pictures: Callable[[Window], np.ndarray] | None = None

    def __call__(self, window: Window, recording: Recording) -> np.ndarray:
        """RGB in the model's view, at the end of the stream's next window."""
        if self._recorded and recording.frames:
            return self._view.frame(recording, window.end)
        self._pictures = self._pictures or self._reconstructor().follow(recording)
        return as_rgb(self._view.image(self._pictures(window)))
