"""Tensors as the arrays that the kernels take."""

import numpy as np
import torch
from torch import Tensor


def as_rows(tensor: Tensor) -> np.ndarray:
    """[rows, last axis], with bfloat16 as its bits. A contiguous tensor is not copied."""
    bits = tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor
    return bits.contiguous().numpy().reshape(-1, tensor.shape[-1])


def floats(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
