"""Cutting ONNX graphs, and adding to them.

An exported file holds a streaming step, and within it the network itself, whose values have these names:

    a ClipModel   inputs → encoded_N            history_N → logits
    any other     inputs → start_N              inputs, previous_N → logits, following_N
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from evseg.models.onnx_file import Graph, proto

Node = Any
Shapes = Mapping[str, Sequence[int]]
_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7}


def numbered(model: Graph, prefix: str) -> list[str]:
    """The values named `prefix`_0, `prefix`_1 and so on."""
    known = {name for one in model.graph.node for name in one.output}
    known |= {given.name for given in model.graph.input}
    return list(takewhile(known.__contains__, (f"{prefix}_{index}" for index in count())))


def subgraph(model: Graph, inputs: Shapes, outputs: Sequence[str]) -> Graph:
    """What computes `outputs` from `inputs`, whose shapes are then fixed."""
    part = _needed(model, inputs, outputs)
    part.graph.input.extend(declared(name, shape) for name, shape in inputs.items())
    part.graph.output.extend(proto.ValueInfoProto(name=name) for name in outputs)
    return part


def pruned(model: Graph) -> Graph:
    """Without the nodes and weights that no output depends on. ONNX Runtime would compute them."""
    part = _needed(model, (), [one.name for one in model.graph.output])
    part.graph.input.extend(model.graph.input)
    part.graph.output.extend(model.graph.output)
    return part


def _needed(model: Graph, given: Iterable[str], outputs: Iterable[str]) -> Graph:
    known, nodes = set(given), []
    wanted = set(outputs) - known
    for one in reversed(model.graph.node):
        if not wanted.isdisjoint(one.output):
            nodes.append(one)
            wanted |= set(reads(one)) - known
    part = like(model)
    part.graph.node.extend(reversed(nodes))
    part.graph.initializer.extend(one for one in model.graph.initializer if one.name in wanted)
    return part


def like(model: Graph) -> Graph:
    """An empty graph with the same operators."""
    versions = {"ir_version": model.ir_version, "opset_import": model.opset_import}
    return proto.ModelProto(**versions, functions=model.functions, graph={"name": model.graph.name})


def input_shapes(model: Graph) -> dict[str, tuple[int, ...]]:
    return {
        given.name: tuple(axis.dim_value for axis in given.type.tensor_type.shape.dim)
        for given in model.graph.input
    }


def declared(name: str, shape: Sequence[int], dtype: str = "float32") -> Any:
    axes = [{"dim_value": size} for size in shape]
    kind = {"tensor_type": {"elem_type": _TYPES[dtype], "shape": {"dim": axes}}}
    return proto.ValueInfoProto(name=name, type=kind)


def constant(name: str, values: np.ndarray | np.generic) -> Any:
    kind = _TYPES[values.dtype.name]
    return proto.TensorProto(name=name, dims=values.shape, data_type=kind, raw_data=values.tobytes())


def float_constants(model: Graph) -> dict[str, np.ndarray]:
    arrays = {
        one.name: np.frombuffer(one.raw_data, "<f4").reshape(tuple(one.dims))
        for one in model.graph.initializer
        if one.data_type == _TYPES["float32"] and one.raw_data
    }
    for one in model.graph.node:  # Equal weights are stored once, and get their other names this way.
        if one.op_type == "Identity" and one.input[0] in arrays:
            arrays[one.output[0]] = arrays[one.input[0]]
    return arrays


def node(operator: str, inputs: Iterable[str], output: str, **settings: int | str) -> Node:
    attributes = [
        {"name": name, "type": "STRING", "s": value.encode()}
        if isinstance(value, str)
        else {"name": name, "type": "INT", "i": value}
        for name, value in settings.items()
    ]
    return proto.NodeProto(op_type=operator, input=inputs, output=[output], attribute=attributes)


def reads(one: Node) -> Iterator[str]:
    """A branch or a loop also reads values from the graph around it."""
    yield from one.input
    for attribute in one.attribute:
        for inner in attribute.g.node:
            yield from reads(inner)
