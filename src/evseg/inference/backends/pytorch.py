"""Runs a model over a stream, as fast as the device allows."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from evseg.core.errors import InputError
from evseg.inference.backends.attention_layers import faster_attention
from evseg.inference.backends.cpu.lanes import HAS_BFLOAT16
from evseg.inference.backends.cpu.layers import faster_in_bfloat16
from evseg.inference.backends.folding import folded, replace_modules
from evseg.inference.backends.runners import GraphRunner, ParallelRunner, Runner
from evseg.inference.masks import best_classes
from evseg.models.base import ClipModel, Inputs, Model
from evseg.models.cores import one_core
from evseg.models.layers.gpu import triton_works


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
        native = device.type == "cpu" and HAS_BFLOAT16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def inference_dtype(model: Model, device: torch.device) -> torch.dtype:
    """The device's precision, but float32 for a truly recurrent state, where rounding errors build up."""
    return pick_dtype(device) if isinstance(model, ClipModel) else torch.float32


@one_core()
def optimised(model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    """A copy for inference only, which takes its inputs in `dtype`."""
    model = folded(model)
    if _has_kernels(device, dtype):
        replace_modules(model, lambda module: faster_attention(module, device))
        if (device.type, dtype) == ("cpu", torch.bfloat16):
            replace_modules(model, faster_in_bfloat16)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    statistics = [norm.state_dict() for norm in norms]
    model.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for norm, exact in zip(norms, statistics, strict=True):  # bfloat16 would shift whole channels
        norm.float().load_state_dict(exact)
    return model


def _has_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type == "cuda":
        return dtype == torch.bfloat16 and triton_works(device)
    return device.type == "cpu" and (dtype == torch.float32 or (dtype == torch.bfloat16 and HAS_BFLOAT16))


class Backend:
    """One stream's model and state. By default it picks the device and the precision."""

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
        self.dtype = dtype or inference_dtype(model, self.device)
        self._model = optimised(model, self.device, self.dtype)
        runner = Runner
        if self.device.type == "cuda":
            runner = GraphRunner
        elif self.device.type == "cpu" and isinstance(model, ClipModel):
            runner = ParallelRunner
        like = torch.empty(0, device=self.device, dtype=self.dtype)
        self._runner = runner(self._model, model.empty_inputs(1, height, width).to(like))

    def reset(self) -> None:
        """Forgets the past, for a new stream."""
        self._runner.reset()

    def step(self, inputs: Inputs) -> Tensor:
        """float32 logits [1, slices, channels, h, w] of the next segment, given as [1, C, H, W]."""
        return self._runner.step(inputs)

    def stream(self, segments: Iterable[Inputs]) -> Iterator[Tensor]:
        """Exactly what `step` gives for each segment, but faster: it may read a few segments ahead."""
        return self._runner.stream(segments)

    def class_masks(self, logits: Tensor) -> np.ndarray:
        """uint8 [slices, H, W]: the best class at each pixel. Any thread may call it."""
        scores = logits[0, :, : len(self._model.spec.classes)]
        if self.device.type == "cpu":
            return best_classes(np.ascontiguousarray(scores), self._model.stride, self.height, self.width)
        scores = self._model.upsample(scores.contiguous(), self.height, self.width)
        return scores.argmax(1).to(torch.uint8).cpu().numpy()
