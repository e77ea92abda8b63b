"""Two ways to take a network through a stream, whichever library computes it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from evseg.core.windows import Window

Prepare = Callable[[Window, np.ndarray | None], Any]
"""From a window and its frame to the network's inputs."""
_SMALL_PIXELS = 640 * 480


def parallel_windows(cores: int, pixels: int) -> int:
    """Each window in hand holds its activations, so large ones are fewer."""
    return min(cores, 4 if pixels <= _SMALL_PIXELS else 2)


class SerialRunner:
    """One step after another, as a recurrent network needs. The state is the last step's result."""

    in_flight = 1

    def __init__(
        self, prepare: Prepare, step: Callable[[Any, Any], tuple[np.ndarray, Any]], start: Any, pool: Executor
    ) -> None:
        self._prepare, self._step, self._pool = prepare, step, pool
        self.start = pool.submit(lambda: (None, start))

    def submit(self, window: Window, frame: np.ndarray | None, state: Future) -> tuple[Future, Future]:
        inputs = self._prepare(window, frame)
        stepped = self._pool.submit(lambda: self._step(inputs, state.result()[1]))
        return self._pool.submit(lambda: stepped.result()[0]), stepped


class ParallelRunner:
    """Gives each core a whole window, which beats sharing every layer out: no core waits at a barrier.

    A window needs only the encodings of those before it, which were begun earlier. They are the state.
    `start` holds those of the empty segments before the first.
    """

    def __init__(
        self,
        prepare: Prepare,
        encode: Callable[[Any], Any],
        decode: Callable[[Sequence[Any]], np.ndarray],
        start: Sequence[Any],
        pool: Executor,
        workers: int,
    ) -> None:
        self._prepare, self._encode, self._decode, self._pool = prepare, encode, decode, pool
        self.start = tuple(pool.submit(lambda known: known, encoded) for encoded in start)
        self.in_flight = workers + 1

    def submit(self, window: Window, frame: np.ndarray | None, state: tuple) -> tuple[Future, tuple]:
        history: tuple[Future, ...] = (*state, Future())
        return self._pool.submit(self._segment, self._prepare(window, frame), history), history[1:]

    def _segment(self, inputs: Any, history: Sequence[Future]) -> np.ndarray:
        try:
            history[-1].set_result(self._encode(inputs))
        except Exception as error:  # The windows that wait for this one must fail too.
            history[-1].set_exception(error)
        return self._decode([encoded.result() for encoded in history])
