"""Work spread over loader processes, in order."""

import gc
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from evseg.core.errors import InputError
from evseg.core.runtime.memory import keep_freed_memory
from evseg.core.runtime.processes import end_with

Result = TypeVar("Result")
_AHEAD = 2  # results that each worker prepares before they are asked for


def in_workers(
    function: Callable[[Any], Result], arguments: Iterable[Any], workers: int, pin: bool = False
) -> Iterator[Result]:
    """`map`, computed ahead by `workers` processes, or by this one if 0. `pin` readies tensors for a GPU.

    The tensors in a result, which may be nested in named tuples, are valid until the next is asked for.
    """
    loader = DataLoader(
        _Calls(function),
        batch_size=None,
        sampler=arguments,
        num_workers=workers,
        prefetch_factor=_AHEAD if workers else None,
        collate_fn=_SharedBuffers() if workers else lambda result: result,
        pin_memory=pin,
        worker_init_fn=partial(_start_worker, os.getpid()),
        generator=torch.Generator(),
    )
    for result in loader:
        if isinstance(result, InputError):
            raise result
        yield result


def _start_worker(owner: int, _worker: int) -> None:
    gc.freeze()  # A forked worker would crash on collecting its parent's garbage, which may hold CUDA memory.
    end_with(owner)
    keep_freed_memory()


class _Calls(Dataset):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, argument: Any) -> Any:
        try:
            return self._function(argument)
        except InputError as error:
            return error  # If raised, it would arrive with a traceback in its message.


class _SharedBuffers:
    """Hands tensors over in shared memory that is used again, as fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._ring: deque[dict[str, Tensor]] = deque({} for _ in range(_AHEAD + 1))

    def __call__(self, result: Any) -> Any:
        self._ring.rotate()
        try:
            return self._share(result, "")
        except RuntimeError as error:
            return InputError(f"{error}. Enlarge /dev/shm (in Docker, with --shm-size), or set workers = 0.")

    def _share(self, value: Any, name: str) -> Any:
        if isinstance(value, tuple):
            return type(value)(*(self._share(part, f"{name}.{i}") for i, part in enumerate(value)))
        if not isinstance(value, Tensor):
            return value
        buffers, size = self._ring[0], value.numel()
        if name not in buffers or len(buffers[name]) < size:
            buffers[name] = value.new_empty(size + size // 4).share_memory_()
        return buffers[name][:size].view_as(value).copy_(value)
