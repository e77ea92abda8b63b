"""Tensors as the arrays that the kernels take."""

import numpy as np
import torch
from torch import Tensor

from evseg.inference.backends.cpu import kernels


def as_rows(tensor: Tensor) -> np.ndarray:
    """[rows, last axis], with bfloat16 as its bits. A contiguous tensor is not copied."""
    bits = tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor
    return bits.contiguous().numpy().reshape(-1, tensor.shape[-1])


def to_int16(tensor: Tensor, largest: int) -> tuple[Tensor, float]:
    """Integers that reach ±`largest`, and what 1 stands for."""
    rows, rounded = as_rows(tensor), torch.empty(tensor.shape, dtype=torch.int16)
    return rounded, kernels.round_all(rows, largest, as_rows(rounded))


def floats(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
