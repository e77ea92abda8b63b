"""Sharing work between the processes that torchrun starts. A lone process is rank 0 of 1."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed

Item = TypeVar("Item")


@contextmanager
def torchrun_group(device: str | None) -> Iterator[str | None]:
    """Joins the other processes, if torchrun started this one. Yields this process's device."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield device
        return
    if device in (None, "cuda") and torch.cuda.is_available():
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    if distributed.is_initialized():
        yield device
        return
    distributed.init_process_group("gloo")  # Only counts travel.
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0" or "TORCHELASTIC_RUN_ID" not in os.environ


def share_of(items: Sequence[Item]) -> Sequence[Item]:
    """This rank's items. Unlike DistributedSampler, it never repeats one to even out the shares."""
    if not distributed.is_initialized():
        return items
    return items[distributed.get_rank() :: distributed.get_world_size()]


def gather(own: Item) -> list[Item]:
    if not distributed.is_initialized():
        return [own]
    everyone: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(everyone, own)
    return everyone
