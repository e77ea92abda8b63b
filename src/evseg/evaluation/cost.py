"""What a model costs: its parameters, and the work and the time of one window in a stream."""

from dataclasses import dataclass
from statistics import median
from time import perf_counter

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from evseg.inference.backends.pytorch import inference_dtype, optimised
from evseg.models.base import Model

_WARM_UP_STEPS = 2
_FEWEST_STEPS, _MOST_STEPS, _TIMING_SECONDS = 3, 30, 1.0


@dataclass(frozen=True)
class Cost:
    flops: int
    latency_ms: float
    measured_on: str


def measure_cost(model: Model, width: int, height: int, device: torch.device) -> Cost:
    dtype = inference_dtype(model, device)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    threads = f", threads: {torch.get_num_threads()}" if device.type == "cpu" else ""
    setting = f"{width}×{height}, {str(dtype).removeprefix('torch.')} on {hardware}{threads}"
    latency = _latency_ms(
        optimised(model, device, dtype), width, height, torch.empty(0, device=device, dtype=dtype)
    )
    return Cost(count_flops(model, width, height), latency, setting)


@torch.no_grad()
def count_flops(model: Model, width: int, height: int) -> int:
    """Of convolutions and matrix products, at two for each multiply-add."""
    inputs, state = model.empty_inputs(1, height, width), model.initial_state(1, height, width)
    # The counter does not see into the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model.step(inputs, state)
    return counter.get_total_flops()


@torch.inference_mode()
def _latency_ms(model: Model, width: int, height: int, like: torch.Tensor) -> float:
    """With events at every pixel, as some kernels skip what is empty."""
    inputs = model.empty_inputs(1, height, width).to(like).map(torch.ones_like)
    state, times = model.initial_state(1, height, width), []
    for _ in range(_WARM_UP_STEPS + _MOST_STEPS):
        began = perf_counter()
        logits, state = model.step(inputs, state)
        logits.cpu()  # This waits for a GPU.
        times.append(perf_counter() - began)
        if len(timed := times[_WARM_UP_STEPS:]) >= _FEWEST_STEPS and sum(timed) > _TIMING_SECONDS:
            break
    return 1000 * median(timed)
