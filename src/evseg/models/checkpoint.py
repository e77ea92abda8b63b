"""Model files: safetensors weights, with the model's spec in the metadata. Nothing is unpickled."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from evseg.core.errors import InputError
from evseg.core.runtime.output import replaced_file
from evseg.models import checksum
from evseg.models.base import Model
from evseg.models.cores import one_core
from evseg.models.registry import build_model
from evseg.models.spec import find_model, is_onnx, read_spec


def save_model(model: Model, path: str | Path, *, half: bool = False) -> None:
    """Writes `path` whole or not at all, replacing any file there. `half` stores float16."""
    weights = {name: _stored(weight, half) for name, weight in model.state_dict().items()}
    with replaced_file(Path(path)) as staged:
        staged.write_bytes(serialised(weights, model.spec.to_metadata()))


def serialised(tensors: dict[str, Tensor], metadata: dict[str, str]) -> bytes:
    return save(tensors, metadata | {checksum.KEY: checksum.checksum(save(tensors), metadata)})


def load_model(name_or_path: str | Path, *, arch: str | type | None = None) -> Model:
    """A bundled model by name, or a model file: on the CPU, in float32 and in evaluation mode.

    `arch` names the `module:Class` of a model whose code is neither evseg's nor an installed entry point.
    """
    path = find_model(name_or_path)
    spec = read_spec(path)
    if is_onnx(path):
        raise InputError(f"{path} is an exported model, which can only be run. Name its .safetensors file.")
    checksum.verify(path)
    try:
        with one_core(), torch.random.fork_rng(devices=[]):  # building must not move the caller's seed
            model = build_model(spec.named_by_user(arch))
            load_weights(model, load_file(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return model.eval()


def load_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Strictly: every weight is there, with its shape and usable numbers, and nothing else is."""
    wanted = module.state_dict()
    for name in sorted(wanted.keys() | weights.keys()):
        if fault := _fault(name, weights.get(name), wanted.get(name)):
            raise InputError(f"The weight {name} {fault}. The file is damaged, or made for another network.")
    module.load_state_dict(weights)


def _fault(name: str, weight: Tensor | None, wanted: Tensor | None) -> str | None:
    if weight is None:
        return "is missing"
    if wanted is None:
        return "has no place in the network"
    if weight.shape != wanted.shape:
        return f"has the shape {list(weight.shape)} instead of {list(wanted.shape)}"
    if wanted.is_floating_point() and not weight.is_floating_point():
        return f"holds {weight.dtype} instead of floats"
    if name.endswith("running_var") and (weight.float() < 0).any():
        return "holds a negative variance"
    return None if weight.float().sum().isfinite() else "holds NaN or infinity"


def _stored(weight: Tensor, half: bool) -> Tensor:
    # A running variance can pass float16's range at either end, and vectors take next to no room.
    dtype = torch.float16 if half and weight.is_floating_point() and weight.ndim > 1 else weight.dtype
    return weight.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
