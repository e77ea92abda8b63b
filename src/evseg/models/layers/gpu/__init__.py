"""Triton kernels for the layers that torch is slow at on a GPU. Each is imported only where it can run."""

from functools import cache

import torch
from torch import Tensor


def on_triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and not torch.compiler.is_compiling() and triton_works(tensor.device)


def working_dtype(tensor: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled() else tensor.dtype


@cache
def triton_works(device: torch.device) -> bool:
    """Triton comes with torch on Linux only, and needs a recent GPU and a C compiler."""
    if torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        from evseg.models.layers.gpu.layer_norm import Normalise

        ones = torch.ones(32, device=device)
        Normalise.apply(ones, ones, ones, 1e-5, ones.dtype)
    except Exception:  # each missing piece fails in its own way
        return False
    return True
