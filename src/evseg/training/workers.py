"""Work spread over loader processes, in order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from evseg.core.errors import InputError

Result = TypeVar("Result")


def in_workers(
    function: Callable[[Any], Result], arguments: Iterable[Any], workers: int, pin: bool = False
) -> Iterator[Result]:
    """`map`, computed ahead by `workers` processes, or by this one if 0. `pin` readies tensors for a GPU."""
    loader = DataLoader(
        _Calls(function),
        batch_size=None,
        sampler=arguments,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=pin,
        generator=torch.Generator(),
    )
    for result in loader:
        if isinstance(result, InputError):
            raise result
        yield result


class _Calls(Dataset):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, argument: Any) -> Any:
        try:
            return self._function(argument)
        except InputError as error:
            return error  # If raised, it would arrive with a traceback in its message.


def _unchanged(result: Result) -> Result:
    return result
