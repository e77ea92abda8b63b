"""Making the most of the machine: processes, precision, the size of a pass, and CUDA graphs."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor

from evseg.core.errors import InputError
from evseg.evaluation.ranks import process_counts
from evseg.inference.backends.pytorch import pick_device, pick_dtype
from evseg.models.base import Inputs
from evseg.training.losses.objective import Objective
from evseg.training.recipe import Recipe

_CPU_PASS_BYTES = 4 << 30  # Larger passes are no faster on a CPU.
_MOST_WORKERS = 12
_EAGER_PASSES = 2

Pass = Callable[[Inputs, Tensor], Tensor]


def precision(device: torch.device, recipe: Recipe) -> torch.dtype:
    return getattr(torch, recipe.precision) if recipe.precision else pick_dtype(device)


def start_fabric(device_name: str | None, recipe: Recipe) -> Fabric:
    """One process on one device, or this process's part in a job that torchrun started."""
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    device = pick_device(device_name)
    bfloat16 = precision(device, recipe) == torch.bfloat16
    placement: dict[str, Any] = {"devices": [device.index] if device.type == "cuda" and device.index else 1}
    world, local = process_counts()
    if world > 1:
        if recipe.batch_size % world:
            raise InputError(
                f"batch_size is {recipe.batch_size}. Make it a multiple of the {world} processes."
            )
        strategy = DDPStrategy(find_unused_parameters=True)
        placement = {"devices": local, "num_nodes": world // local, "strategy": strategy}
    else:  # Fabric would look for SLURM or MPI, and take their tasks for processes of this job.
        placement["plugins"] = LightningEnvironment()
    fabric = Fabric(accelerator=device.type, precision="bf16-mixed" if bfloat16 else "32-true", **placement)
    fabric.launch()
    return fabric


def loader_cores(recipe: Recipe) -> int:
    """The recipe's workers, or else the cores that this process can spare."""
    if recipe.workers is not None:
        return recipe.workers
    cores = len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1
    return max(0, min(cores // process_counts()[1] - 1, _MOST_WORKERS))


def largest_pass(fabric: Fabric, objective: Objective, clip: Inputs, points: Tensor, batch: int) -> int:
    """The largest divisor of `batch` that fits in memory, judged by what one clip keeps for backward."""
    weights = {parameter.untyped_storage().data_ptr() for parameter in objective.parameters()}
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        if (address := tensor.untyped_storage().data_ptr()) not in weights:
            kept[address] = tensor.detach()

    objective.eval()  # One clip is too few for batch statistics.
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: points), fabric.autocast():
        objective(clip, points)
    clip_bytes = sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
    if fabric.device.type == "cuda":
        torch.cuda.empty_cache()
        room = torch.cuda.mem_get_info(fabric.device)[0] // 2
    else:
        room = min(psutil.virtual_memory().available // (2 * fabric.world_size), _CPU_PASS_BYTES)
    return max(
        size for size in range(1, batch + 1) if batch % size == 0 and size <= max(room // clip_bytes, 2)
    )


@contextmanager
def naming_size_faults(micro_batch: int) -> Iterator[None]:
    """Turns torch's complaints about a pass of too many or too few clips into their remedies."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            f"The GPU's memory is too small for {micro_batch} clips at once. Set a lower micro_batch, "
            "which leaves the batch size as it is."
        ) from None
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise InputError(
            "One clip at a time is too little for batch statistics. Set an even batch_size, and a "
            "micro_batch of 2 or more."
        ) from None


class GraphedPass:
    """Replays a forward and backward pass as one CUDA graph, which spares the launch of each small kernel.

    The gradients must stay allocated between calls. A model that waits for the GPU is left to run eagerly.
    """

    def __init__(self, eager: Pass, device: torch.device) -> None:
        self._eager, self._stream = eager, torch.cuda.Stream(device)
        self._passes, self._waits = 0, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, clip: Inputs, points: Tensor) -> Tensor:
        self._passes += 1
        if self._passes <= _EAGER_PASSES:
            return self._warm_up(clip, points)
        if self._passes == _EAGER_PASSES + 1:
            self._capture(clip, points)
        if self._graph is None:
            return self._eager(clip, points)
        for fixed, fresh in zip((*self._clip, self._points), (*clip, points), strict=True):
            if fixed is not None and fresh is not None:
                fixed.copy_(fresh)
        self._graph.replay()
        return self._loss

    def _capture(self, clip: Inputs, points: Tensor) -> None:
        torch.cuda.empty_cache()
        try:
            if self._waits:
                raise RuntimeError("it waits for the GPU in its forward or backward pass")
            graph = torch.cuda.CUDAGraph()
            # The loader pins memory from another thread meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._loss = self._eager(clip, points)
            self._graph, self._clip, self._points = graph, clip, points
        except RuntimeError as error:
            warnings.warn(f"This model trains without CUDA graphs: {error}", stacklevel=1)

    def _warm_up(self, clip: Inputs, points: Tensor) -> Tensor:
        """A real pass on the capturing stream, watched for anything that a graph cannot hold."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = self._eager(clip, points)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self._waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        torch.cuda.synchronize()
        return loss
