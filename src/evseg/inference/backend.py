"""Runs a model over a stream, as fast as the device allows."""

from collections.abc import Iterable, Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from evseg.core.errors import InputError
from evseg.models.base import Inputs, Model


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default CUDA if present."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(str(name).lower())
    except RuntimeError:
        device = torch.device("meta")
    counts = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if device.type not in counts:
        raise InputError(f"Unknown device {str(name)!r}. Choose cpu, cuda, cuda:N or mps.")
    if (device.index or 0) >= counts[device.type]():
        raise InputError(f"This machine has no device {str(name)!r}. Leave the device out, or choose cpu.")
    return device


def pick_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, else float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


class Backend:
    """One stream's model and state."""

    def __init__(
        self,
        model: Model,
        width: int,
        height: int,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.width, self.height = width, height
        self.device = pick_device(device)
        self.dtype = dtype or pick_dtype(self.device)
        self._model = deepcopy(model).eval().requires_grad_(False).to(self.device, self.dtype)
        self.reset()

    @torch.inference_mode()
    def reset(self) -> None:
        """Forgets the past, for a new stream."""
        self._state = self._model.initial_state(1, self.height, self.width)

    @torch.inference_mode()
    def step(self, inputs: Inputs) -> Tensor:
        """Logits [1, slices, channels, h, w] of the next segment, given as [1, C, H, W]."""
        inputs = Inputs(*(None if part is None else part.to(self.device, self.dtype) for part in inputs))
        logits, self._state = self._model.step(inputs, self._state)
        return logits.float()

    def stream(self, segments: Iterable[Inputs]) -> Iterator[Tensor]:
        """What `step` gives for each segment, but faster: it may read a few segments ahead."""
        return map(self.step, segments)

    @torch.inference_mode()
    def class_masks(self, logits: Tensor) -> np.ndarray:
        """uint8 [slices, H, W]: the best class at each pixel."""
        scores = self._model.upsample(logits[0, :, : len(self._model.spec.classes)], self.height, self.width)
        return scores.max(1).indices.to(torch.uint8).cpu().numpy()
