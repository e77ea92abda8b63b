"""A torch model as an ONNX graph, with the names that `backends.onnx.graphs` lists."""

import io
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from evseg.inference.backends.folding import folded, replace_modules
from evseg.inference.export.layers import exportable
from evseg.models.base import ClipModel, Inputs, Model
from evseg.models.onnx_file import Graph, proto

OPSET = 20


def trace(model: Model, width: int, height: int, any_size: bool) -> Graph:
    """For any size by torch's tracer, or for this one by `torch.export`, which knows more operators.

    `torch.export` can leave sizes open too, but takes thirty times as long as the tracer to do so.
    """
    network = _Network(model, width, height)
    file: Any = io.BytesIO()
    names: dict[str, Any] = {
        "input_names": network.inputs,
        "output_names": network.outputs,
        "opset_version": OPSET,
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # They are torch's notes on its own internals.
        if not any_size:
            program: Any = torch.onnx.export(network, network.example, verbose=False, **names)
            return _anonymous(proto.ModelProto.FromString(program.model_proto.SerializeToString()))
        pairs = zip(network.example, network.example_for(width + 64, height + 64), strict=True)
        axes = [[axis for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]] for a, b in pairs]
        torch.onnx.register_custom_op_symbolic("aten::_upsample_bicubic2d_aa", _antialiased_bicubic, OPSET)
        open_axes = dict(zip(network.inputs, axes, strict=True))
        torch.onnx.export(network, network.example, file, dynamo=False, dynamic_axes=open_axes, **names)
    return _anonymous(proto.ModelProto.FromString(file.getvalue()))


class _Network(nn.Module):
    """A ClipModel's two halves, left apart so that a back end can run them apart. Or else a whole step."""

    def __init__(self, model: Model, width: int, height: int) -> None:
        super().__init__()
        self.model = folded(model)
        self.example = self.example_for(width, height)
        replace_modules(self.model, exportable)
        count = len(self.example) - len(model.needs)
        if isinstance(model, ClipModel):
            self.inputs = [*model.needs, *_numbered("history", count)]
            self.outputs = ["logits", *_numbered("encoded", count // model.segments)]
        else:
            self.inputs = [*model.needs, *_numbered("previous", count)]
            self.outputs = ["logits", *_numbered("following", count), *_numbered("start", count)]
        self.eval()

    def example_for(self, width: int, height: int) -> tuple[Tensor, ...]:
        model, empty = self.model, self.model.empty_inputs(1, height, width)
        if isinstance(model, ClipModel):
            state = tuple(model.encode(empty)) * model.segments
        else:
            state = model.initial_state(1, height, width)
        tensors = (*(getattr(empty, name) for name in model.needs), *state)
        return tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        model = self.model
        inputs, state = Inputs(**dict(zip(model.needs, tensors, strict=False))), tensors[len(model.needs) :]
        with _Traceable():
            if isinstance(model, ClipModel):
                size = len(state) // model.segments
                history = [state[first : first + size] for first in range(0, len(state), size)]
                return model.decode(history), *model.encode(inputs)
            logits, following = model.step(inputs, state)
            return logits, *following, *model.initial_state(1, *tensors[0].shape[-2:])


class _Traceable(TorchFunctionMode):
    """Rewrites the calls that the tracer does not know, gets wrong, or would fix a size in."""

    def __torch_function__(self, call: Callable, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        if call == Tensor.mT.__get__:  # type: ignore[attr-defined]
            return args[0].transpose(-1, -2)
        if call in (Tensor.__floordiv__, Tensor.floor_divide, torch.floor_divide):
            return torch.div(*args, rounding_mode="floor")  # It would round negative sizes towards zero.
        if call is Tensor.unflatten and not kwargs:
            tensor, axis, sizes = args[0], args[1] % args[0].ndim, args[2]
            return tensor.reshape(*tensor.shape[:axis], *sizes, *tensor.shape[axis + 1 :])
        return call(*args, **(kwargs or {}))


def _antialiased_bicubic(graph: Any, image: Any, size: Any, *_: Any) -> Any:
    """What timm resizes a ViT's position embedding with. The tracer has no rule for it."""
    unused = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
    settings = {"mode_s": "cubic", "antialias_i": 1, "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
    return graph.op("Resize", image, unused, unused, size, axes_i=[2, 3], **settings)


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def _anonymous(model: Graph) -> Graph:
    """Without stack traces, which hold the paths of this machine."""
    for node in model.graph.node:
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    return model
