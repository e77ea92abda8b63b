"""Three ways to step a model through a stream: plainly, as a CUDA graph, and on several cores at once."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Barrier

import torch
from torch import Tensor

from evseg.core.runtime.threads import ordered_map
from evseg.models.base import ClipModel, Encoded, Inputs, Model
from evseg.models.cores import THREAD_SETTING

SMALL_CHANNEL_BYTES = 640 * 480 * 2
"""Each worker holds a window's activations, so inputs with larger channels get two workers, not four."""


class Runner:
    """`empty` is a segment without events. It sets the size, the device and the precision."""

    @torch.inference_mode()
    def __init__(self, model: Model, empty: Inputs) -> None:
        self._model, self._like = model, getattr(empty, model.needs[0])
        self._state = self._start = model.initial_state(1, *self._like.shape[-2:])

    def reset(self) -> None:
        self._state = self._start

    @torch.inference_mode()
    def step(self, inputs: Inputs) -> Tensor:
        logits, self._state = self._model.step(inputs.to(self._like), self._state)
        return logits.float()

    def stream(self, segments: Iterable[Inputs]) -> Iterator[Tensor]:
        return map(self.step, segments)


class GraphRunner(Runner):
    """Replays the whole step as one CUDA graph: launching its kernels takes longer than running them."""

    @torch.inference_mode()
    def __init__(self, model: Model, empty: Inputs) -> None:
        super().__init__(model, empty)
        self._inputs, self._state = empty, tuple(part.clone() for part in self._start)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._like.device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                model.step(empty, self._state)  # libraries choose their kernels and allocate on a first call
            with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                self._logits, state = model.step(self._inputs, self._state)
                _copy(state, self._state)  # oldest first, so a state that shifts is read before it is written

    @torch.inference_mode()
    def reset(self) -> None:
        _copy(self._start, self._state)

    @torch.inference_mode()
    def step(self, inputs: Inputs) -> Tensor:
        for name in self._model.needs:
            getattr(self._inputs, name).copy_(getattr(inputs, name))
        self._graph.replay()
        return self._logits.to(torch.float32, copy=True)


class ParallelRunner(Runner):
    """Gives each core a whole window, which beats sharing every layer out: no core waits at a barrier.

    A window needs only the encodings of those before it, and they were begun earlier.
    """

    _model: ClipModel

    def __init__(self, model: Model, empty: Inputs) -> None:
        assert isinstance(model, ClipModel)
        self._model, self._like = model, getattr(empty, model.needs[0])
        small = self._like[0, 0].nbytes <= SMALL_CHANNEL_BYTES
        with THREAD_SETTING:
            self._workers = min(torch.get_num_threads(), 4 if small else 2)
            self._pool = _worker_pool(self._workers)
        self._silence = self._pool.submit(self._encode, empty)
        self.reset()

    def reset(self) -> None:
        self._history = [self._silence] * self._model.segments

    def step(self, inputs: Inputs) -> Tensor:
        return self._pool.submit(self._segment, self._with_history(inputs)).result()

    def stream(self, segments: Iterable[Inputs]) -> Iterator[Tensor]:
        clips = map(self._with_history, segments)
        return ordered_map(self._pool, self._segment, clips, self._workers + 1, eager=True)

    def _with_history(self, inputs: Inputs) -> tuple[Inputs, list[Future[Encoded]]]:
        self._history = [*self._history[1:], Future()]
        return inputs, self._history

    @torch.inference_mode()
    def _encode(self, inputs: Inputs) -> Encoded:
        return self._model.encode(inputs.to(self._like))

    @torch.inference_mode()
    def _segment(self, clip: tuple[Inputs, list[Future[Encoded]]]) -> Tensor:
        inputs, history = clip
        try:
            history[-1].set_result(self._encode(inputs))
        except Exception as error:  # the windows that wait for this one must fail too
            history[-1].set_exception(error)
        logits = self._model.decode([encoded.result() for encoded in history])
        return logits.to(torch.float32, memory_format=torch.contiguous_format)


def _worker_pool(workers: int) -> ThreadPoolExecutor:
    """Threads that divide torch's cores between them, and leave every other thread's setting as it was."""
    cores, started = torch.get_num_threads(), Barrier(workers)

    def start(_: int) -> None:
        torch.get_num_threads()  # torch sets a thread up at its first use, which would undo the next line
        torch.set_num_threads(cores // workers)
        started.wait()

    pool = ThreadPoolExecutor(workers, "evseg-network")
    list(pool.map(start, range(workers)))
    torch.set_num_threads(cores)
    return pool


def _copy(sources: Iterable[Tensor], targets: Iterable[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
