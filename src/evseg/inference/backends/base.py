"""What a stream needs of a network and of whatever runs it. Only NumPy arrays cross this interface."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from evseg.core.windows import Window
from evseg.models.spec import ModelSpec

State = Any
"""What a network remembers of earlier segments. Only its back end looks inside, and nothing changes it."""


class Backend(Protocol):
    """Runs a network at one size. It holds no stream's state, so a stream may go on from any earlier one."""

    start: State
    """The state after a history of empty segments."""
    in_flight: int
    """How many segments to submit ahead of the awaited one, to keep every core busy."""

    def submit(
        self, window: Window, frame: np.ndarray | None, state: State
    ) -> tuple[Future[np.ndarray], State]:
        """Starts on a window and its RGB frame, both in the model's view.

        Returns float32 logits [slices, channels, h, w] to come, and the next state, which is usable at once.
        """


@dataclass(frozen=True)
class Network:
    """A loaded model. `models.base.Model` describes the fields that the two share."""

    spec: ModelSpec
    needs: tuple[str, ...]
    stride: int
    slices: int
    segments: int
    recurrent: bool
    """Whether a mask can depend on more than the last `segments` segments."""
    device: str
    open: Callable[..., Backend]
    """`open(width, height, live=False)` prepares a back end, which takes time.

    A live one gets one window at a time, so it may put every core on that window for the least delay.
    """
