"""Tensors as the arrays that the kernels take."""

import numpy as np
import torch
from torch import Tensor


def as_rows(tensor: Tensor) -> np.ndarray:
    """[rows, last axis] of bfloat16 bits. A tensor that is already contiguous bfloat16 is not copied."""
    return tensor.bfloat16().contiguous().view(torch.uint16).numpy().reshape(-1, tensor.shape[-1])


def floats(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
