"""The torch back end: any model, on a GPU or the CPU, as fast as the device allows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np
import torch
from torch import Tensor, nn

from evseg.core.errors import InputError
from evseg.core.windows import Window
from evseg.inference.backends.attention_layers import faster_attention
from evseg.inference.backends.base import Backend, Network
from evseg.inference.backends.cpu.lanes import HAS_BFLOAT16, KERNELS_WIN
from evseg.inference.backends.cpu.layers import faster_layer
from evseg.inference.backends.folding import folded, replace_modules
from evseg.inference.backends.runners import ParallelRunner, SerialRunner, parallel_windows
from evseg.models.base import ClipModel, Encoded, Inputs, Model, State, channels_last
from evseg.models.checkpoint import load_model
from evseg.models.cores import THREAD_SETTING, one_core
from evseg.models.inputs import encode, frame_input
from evseg.models.layers.gpu import triton_works

Step = Callable[[Inputs, State], tuple[Tensor, State]]


def load(model: str | Path | Model, device: str | None, arch: str | None, int8: bool) -> Network:
    chosen = pick_device(device)
    model = model if isinstance(model, Model) else load_model(model, arch=arch)
    layout = model.needs, model.stride, model.slices, model.segments
    recurrent = not isinstance(model, ClipModel)
    opener = partial(open_backend, model, chosen, int8=int8)
    return Network(model.spec, *layout, recurrent, str(chosen), opener)


def open_backend(
    model: Model,
    device: torch.device,
    width: int,
    height: int,
    live: bool = False,
    dtype: torch.dtype | None = None,
    int8: bool = False,
) -> Backend:
    """`live` changes nothing: torch rounds differently on more threads, and a file must give equal masks."""
    like = torch.empty(0, device=device, dtype=dtype or inference_dtype(model, device))
    silence = model.empty_inputs(1, height, width).to(like)
    fast = optimised(model, device, like.dtype, int8)

    def prepare(window: Window, frame: np.ndarray | None) -> Inputs:
        inputs = encode([window], fast.spec.inputs, width, height, device)
        if frame is None:
            return inputs
        return inputs._replace(frame=frame_input(torch.tensor(frame)[None], device))

    if device.type == "cpu" and isinstance(fast, ClipModel):
        workers = parallel_windows(torch.get_num_threads(), width * height)
        empty = [_encode(fast, like, silence)] * (fast.segments - 1) if fast.segments > 1 else []
        halves = partial(_encode, fast, like), partial(_decode, fast)
        return ParallelRunner(prepare, *halves, empty, _worker_pool(workers), workers)
    with torch.inference_mode():
        start = fast.initial_state(1, height, width)
        step = _graphed(fast, silence, start, device) if device.type == "cuda" else fast.step
    return SerialRunner(prepare, partial(_step, step, like), start, _worker_pool(1))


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
def optimised(model: Model, device: torch.device, dtype: torch.dtype, int8: bool = False) -> Model:
    """A copy for inference only, which takes its inputs in `dtype`. `int8` allows that on a CPU."""
    model = folded(model)
    if _has_kernels(device, dtype):
        replace_modules(model, lambda module: faster_attention(module, device))
        kernels_win = dtype == torch.bfloat16 or (isinstance(model, ClipModel) and KERNELS_WIN)
        if device.type == "cpu" and kernels_win:
            replace_modules(model, partial(faster_layer, dtype=dtype, int8=int8))
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    statistics = [norm.state_dict() for norm in norms]
    channels_last(model.to(device, dtype))
    for norm, exact in zip(norms, statistics, strict=True):  # bfloat16 would shift whole channels.
        norm.float().load_state_dict(exact)
    return model


def _has_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type == "cuda":
        return dtype == torch.bfloat16 and triton_works(device)
    return device.type == "cpu" and (dtype == torch.float32 or (dtype == torch.bfloat16 and HAS_BFLOAT16))


@torch.inference_mode()
def _encode(model: ClipModel, like: Tensor, inputs: Inputs) -> Encoded:
    return model.encode(inputs.to(like))


@torch.inference_mode()
def _decode(model: ClipModel, history: Sequence[Encoded]) -> np.ndarray:
    return _on_host(model.decode(history))


@torch.inference_mode()
def _step(step: Step, like: Tensor, inputs: Inputs, state: State) -> tuple[np.ndarray, State]:
    logits, state = step(inputs.to(like), state)
    return _on_host(logits), state


def _on_host(logits: Tensor) -> np.ndarray:
    return logits[0].contiguous().to("cpu", torch.float32).numpy()


def _graphed(model: Model, silence: Inputs, start: State, device: torch.device) -> Step:
    """The whole step as one CUDA graph, because launching its kernels takes longer than running them."""
    graph, previous = torch.cuda.CUDAGraph(), tuple(part.clone() for part in start)
    with torch.cuda.device(device):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            model.step(silence, previous)  # Libraries choose their kernels and allocate on a first call.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            logits, following = model.step(silence, previous)

    def step(inputs: Inputs, state: State) -> tuple[Tensor, State]:
        for name in model.needs:
            getattr(silence, name).copy_(getattr(inputs, name))
        for target, source in zip(previous, state, strict=True):
            target.copy_(source)
        graph.replay()
        return logits, tuple(part.clone() for part in following)

    return step


def _worker_pool(workers: int) -> ThreadPoolExecutor:
    """Threads that divide torch's cores between them. Other threads keep their setting."""

    def start(_: int) -> None:
        torch.get_num_threads()  # torch sets a thread up at its first use, which would undo the next line.
        torch.set_num_threads(max(cores // workers, 1))
        started.wait()

    with THREAD_SETTING:
        cores = torch.get_num_threads()
        pool, started = ThreadPoolExecutor(workers, "evseg-network"), Barrier(workers)
        list(pool.map(start, range(workers)))
        torch.set_num_threads(cores)
    return pool
