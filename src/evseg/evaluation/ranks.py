"""Sharing work between the processes that torchrun starts. A lone process is rank 0 of 1."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

from evseg.core.runtime.progress import progress_bar

Item = TypeVar("Item")


@contextmanager
def torchrun_group(device: str | None) -> Iterator[str | None]:
    """Joins the other processes, if torchrun started this one. Yields this process's device."""
    if not _under_torchrun() or _group():
        yield device
        return
    import torch

    if device in (None, "cuda") and torch.cuda.is_available():
        local = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
        torch.cuda.set_device(local)
        device = f"cuda:{local}"
    torch.distributed.init_process_group("gloo")  # Only counts travel.
    try:
        yield device
    finally:
        torch.distributed.destroy_process_group()


def process_counts() -> tuple[int, int]:
    """The processes of this job: in all, and on this machine."""
    job = os.environ if _under_torchrun() else {}
    return int(job.get("WORLD_SIZE", 1)), int(job.get("LOCAL_WORLD_SIZE", 1))


def is_first_rank() -> bool:
    return not _under_torchrun() or os.environ["RANK"] == "0"


def share_of(items: Sequence[Item]) -> Sequence[Item]:
    """This rank's items. Unlike DistributedSampler, it never repeats one to even out the shares."""
    return items[group.get_rank() :: group.get_world_size()] if (group := _group()) else items


def gather(own: Item) -> list[Item]:
    if not (group := _group()):
        return [own]
    everyone: list[Any] = [None] * group.get_world_size()
    group.all_gather_object(everyone, own)
    return everyone


def counted(items: Iterable[Item], total: int, show: bool) -> Iterator[Item]:
    """`items`, with a progress bar on the first rank."""
    with progress_bar("Scoring", total, show and is_first_rank()) as update:
        for item in items:
            yield item
            update(advance=1)


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _group() -> ModuleType | None:
    """torch.distributed, if it is in use. Scoring files needs no torch, so this does not import it."""
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )
