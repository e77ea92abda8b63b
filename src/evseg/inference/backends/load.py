"""From a model's name, file or object to a network on the fastest back end that is installed and right."""

import ctypes
import hashlib
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Union

from evseg.core.errors import InputError
from evseg.core.runtime.extras import install_line, naming_extra
from evseg.core.runtime.memory import keep_freed_memory
from evseg.inference.backends.base import Network
from evseg.inference.backends.onnx import backend as onnx
from evseg.models.onnx_file import Graph
from evseg.models.spec import ModelSpec, find_model, is_onnx, read_spec

if TYPE_CHECKING:
    from evseg.models.base import Model

ModelSource = Union[str, Path, "Model"]
"""A bundled model's name, a model file, an exported file, a training run's folder or a torch model."""
_Export = tuple[Graph, onnx.GraphLayout]
_TRANSFORMERS = ("kwyaf", "segformer", "cmx")
_ATTENDING_ENCODERS = ("vit", "deit", "eva", "mit")


@naming_extra()
def load_network(model: ModelSource, device: str | None = None, arch: str | None = None) -> Network:
    """`arch` names the model's architecture again, if it comes from outside evseg."""
    keep_freed_memory()
    exported = None
    if isinstance(model, str | Path):
        exported = None if is_onnx(path := find_model(model)) else exported_from(path)
        if network := _without_torch(path, exported, device, arch):
            return network
    from evseg.inference.backends import pytorch

    # The export's int8 is coarser than that of torch's kernels, so its check holds for both.
    return pytorch.load(model, device, arch, int8=exported is not None and exported[1].int8)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _without_torch(
    path: Path, exported: _Export | None, device: str | None, arch: str | None
) -> Network | None:
    """An exported file. Or the one beside a model file, if that is faster than torch or torch is absent."""
    on_cpu = device is None or str(device).lower() == "cpu"
    if is_onnx(path):
        if not on_cpu:
            raise InputError(
                f"{path} runs on the CPU. For the device {device!r}, name its .safetensors file."
            )
        return onnx.load(path, *onnx.read(path), arch)
    spec = read_spec(path)
    has_torch, beside = find_spec("torch") is not None, path.with_suffix(".onnx")
    if not on_cpu or (device is None and has_torch and _has_cuda()):
        return None
    if exported:
        graph, layout = exported
        if not has_torch or _beats_torch(spec, layout):
            return onnx.load(beside, graph, layout, arch)
    if not has_torch:
        raise InputError(
            f"{path} needs torch, since {beside.name} is not beside it or was made from other weights. "
            f"Copy that file too, which `train` and `export` write, or run: {install_line('train')}"
        )
    return None


def exported_from(weights: Path) -> _Export | None:
    """The ONNX file of the same name, if it was made from these very weights."""
    with suppress(InputError, OSError):  # Another file of that name, or none, is no fault of the model.
        graph, layout = onnx.read(weights.with_suffix(".onnx"))
        if layout.weights_sha256 == file_digest(weights):
            return graph, layout
    return None


def _beats_torch(spec: ModelSpec, layout: onnx.GraphLayout) -> bool:
    """Attention stays float32 in ONNX Runtime, so where it is much of the work, our kernels win."""
    is_pyramid = spec.arch == "fpn"  # ONNX Runtime fuses its many small layers, even in float32.
    if spec.arch in _TRANSFORMERS or (
        is_pyramid and str(spec.options.get("encoder")).startswith(_ATTENDING_ENCODERS)
    ):
        from evseg.inference.backends.cpu.lanes import KERNELS_WIN

        if KERNELS_WIN:
            return False
    # torch keeps recurrent networks in float32.
    return layout.any_size and (layout.int8 or layout.recurrent or is_pyramid)


def _has_cuda() -> bool:
    """Importing torch takes longer than a short job, so it is asked only if NVIDIA's driver is there."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    from evseg.inference.backends import pytorch

    return pytorch.pick_device().type == "cuda"
