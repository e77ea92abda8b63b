"""Static int8 quantisation of a graph, from the range of each activation.

It inserts QuantizeLinear and DequantizeLinear pairs, which ONNX Runtime fuses into integer kernels. This
happens as a model loads, so that an exported file stays float32 for every other runtime. ONNX Runtime's own
quantiser takes seconds, which is too long for that.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evseg.inference.backends.onnx.graphs import Node, constant, float_constants, like, node, pruned
from evseg.models.onnx_file import Graph

Ranges = Mapping[str, Sequence[float]]
"""The lowest and the highest value of each activation, by name."""
LARGEST_WEIGHT = 63
"""Without VNNI, x86 adds two products of uint8 and int8 in 16 bits, which 8-bit weights would overflow."""
_EXTENSIONS = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""


class _Layer(NamedTuple):
    """A node that runs in int8, with the activations that it reads and writes as uint8."""

    node: Node
    inputs: list[str]
    output: str | None
    """After the ReLU that follows, if there is one. A matrix product writes float32, and has none."""
    bias: Node | None = None
    """The sum that gives a matrix product its bias."""


def activations(model: Graph) -> list[str]:
    """The values whose ranges `quantised` needs.

    The last convolutions stay float32, and so do the layers on both sides of the first feature map. Its peaks
    are so far above its values without events that rounding it would be most of the error.
    """
    feeding_logits = {"logits"}
    for one in reversed(model.graph.node):
        if one.op_type not in ("Conv", "MatMul", "Shape") and feeding_logits.intersection(one.output):
            feeding_logits.update(one.input)
    raw = {"grid", "counts", "frame"}
    for one in model.graph.node:
        if one.op_type not in ("Conv", "MatMul", "Shape") and raw.intersection(one.input):
            raw.update(one.output)
    stems = {one.output for one in _layers(model, lambda _: True) if one.output and one.inputs[0] in raw}
    exact = feeding_logits | stems
    layers = _layers(model, lambda layer: layer.output not in exact and stems.isdisjoint(layer.inputs))
    return sorted({name for layer in layers for name in (*layer.inputs, layer.output) if name})


def quantised(model: Graph, ranges: Ranges) -> Graph:
    """A copy in which every layer whose activations have ranges runs in int8."""
    layers = _layers(
        model, lambda layer: all(name in ranges for name in (*layer.inputs, layer.output) if name)
    )
    by_output = {layer.node.output[0]: layer for layer in layers}
    absorbed = {layer.bias.output[0] if layer.bias else layer.output for layer in by_output.values()}
    writer = _Writer(model, ranges)
    for one in model.graph.node:
        if layer := by_output.get(one.output[0]):
            writer.add(layer)
        elif one.op_type == "Gelu":  # The approximation's error is far below one step of uint8.
            writer.graph.node.add(op_type="FastGelu", domain=_EXTENSIONS, input=one.input, output=one.output)
        elif one.output[0] not in absorbed:
            writer.graph.node.append(one)
    writer.graph.initializer.extend(model.graph.initializer)
    return pruned(writer.model)


def _layers(model: Graph, accept: Callable[[_Layer], bool]) -> Iterator[_Layer]:
    """Convolutions and linear layers, and the sums and copies between them that then need no conversion."""
    weights, graph = float_constants(model), model.graph
    uses = Counter([*(name for one in graph.node for name in one.input), *(one.name for one in graph.output)])
    relus = {one.input[0]: one.output[0] for one in graph.node if one.op_type == "Relu"}
    sums = {one.input[1]: one for one in graph.node if one.op_type == "Add" and one.input[0] in weights}
    in_uint8: set[str | None] = set()
    for one in graph.node:
        output = one.output[0]
        activated = relus.get(output, output) if uses[output] == 1 else output
        match one.op_type, list(one.input):
            case "Conv", [features, *parameters] if weights.keys() >= set(parameters):
                layer = _Layer(one, [features], activated)
            case "MatMul", [features, weight] if weight in weights and weights[weight].ndim == 2:
                bias = sums.get(output) if uses[output] == 1 else None
                fits = bias is not None and weights[bias.input[0]].shape == weights[weight].shape[1:]
                layer = _Layer(one, [features], None, bias if fits else None)
            case "Add", terms if in_uint8.intersection(terms) and weights.keys().isdisjoint(terms):
                layer = _Layer(one, terms, activated)
            case _, [features, *_] if features in in_uint8 and _only_copies(one):
                layer = _Layer(one, [features], output)
            case _:
                continue
        if accept(layer):
            in_uint8.add(layer.output)
            yield layer


def _only_copies(one: Node) -> bool:
    nearest = any(setting.name == "mode" and setting.s == b"nearest" for setting in one.attribute)
    return one.op_type in ("Slice", "MaxPool") or (one.op_type == "Resize" and nearest)


def _rounded_rows(weight: np.ndarray, least_scale: np.ndarray | float = 0) -> tuple[np.ndarray, np.ndarray]:
    """The int8 values, and a scale for each output channel."""
    rows = weight.reshape(len(weight), -1)
    scales = np.maximum(np.abs(rows).max(1) / np.float32(LARGEST_WEIGHT), least_scale).clip(min=1e-12)
    return np.rint(rows / scales[:, None]).astype(np.int8).reshape(weight.shape), scales


class _Writer:
    """Builds the quantised graph, a layer at a time."""

    def __init__(self, source: Graph, ranges: Ranges) -> None:
        self.model = like(source)
        if all(known.domain != _EXTENSIONS for known in source.opset_import):
            self.model.opset_import.add(domain=_EXTENSIONS, version=1)
        self.graph = self.model.graph
        self.graph.input.extend(source.graph.input)
        self.graph.output.extend(source.graph.output)
        self._weights, self._ranges = float_constants(source), dict(ranges)
        self._rounded: dict[str, str] = {}

    def add(self, layer: _Layer) -> None:
        original, features = layer.node, layer.inputs[0]
        inputs = [self._rounded.get(name) or self._round(name, name, f"{name}/int8") for name in layer.inputs]
        if layer.output is None:
            self._add_linear(layer)
            return
        if original.op_type == "Conv":
            inputs += self._convolution_parameters(original, self._scale_and_zero(features)[0])
        else:
            inputs += original.input[len(inputs) :]
        output = f"{layer.output}/float32"
        self.graph.node.add(
            op_type=original.op_type, input=inputs, output=[output], attribute=original.attribute
        )
        if _only_copies(original):
            self._ranges[layer.output] = self._ranges[features]
        self._round(layer.output, output, layer.output)  # A range that starts at 0 does a ReLU's work.

    def _add_linear(self, layer: _Layer) -> None:
        """Left to fuse it, ONNX Runtime would add the bias in a second pass."""
        features, weight = layer.node.input
        values, scales = _rounded_rows(self._weights[weight].T)
        stored = self._constants(f"{layer.node.output[0]}/weight", values.T, scales)
        scale, zero = self._constants(f"{layer.node.output[0]}/input", *self._scale_and_zero(features))
        inputs = [f"{features}/uint8", stored[0], scale, stored[1], zero]
        if layer.bias:
            inputs += ["", layer.bias.input[0]]
        output = (layer.bias or layer.node).output
        self.graph.node.add(op_type="MatMulIntegerToFloat", domain=_EXTENSIONS, input=inputs, output=output)

    def _scale_and_zero(self, name: str) -> tuple[np.float32, np.uint8]:
        low, high = min(self._ranges[name][0], 0), max(self._ranges[name][1], 1e-6)
        scale = (high - low) / 255
        return np.float32(scale), np.uint8(round(-low / scale))

    def _round(self, name: str, source: str, target: str) -> str:
        """Takes the activation `name` from `source` to `target` by way of uint8."""
        settings = self._constants(name, *self._scale_and_zero(name))
        self.graph.node.append(node("QuantizeLinear", [source, *settings], f"{name}/uint8"))
        self.graph.node.append(node("DequantizeLinear", [f"{name}/uint8", *settings], target))
        self._rounded[name] = target
        return target

    def _convolution_parameters(self, layer: Node, input_scale: np.float32) -> list[str]:
        weight, *bias = (self._weights[name] for name in layer.input[1:])
        # A channel whose weights have died away must still be able to hold its bias in 32 bits.
        values, scales = _rounded_rows(weight, np.abs(bias[0]) / input_scale / 2**30 if bias else 0)
        parts = [(values, scales)]
        parts += [(np.rint(one / (step := scales * input_scale)).astype(np.int32), step) for one in bias]
        names = [f"{layer.output[0]}/{part}" for part in ("weight", "bias")[: len(parts)]]
        for name, (values, step) in zip(names, parts, strict=True):
            stored = self._constants(name, values, step, np.zeros(step.shape, values.dtype))
            self.graph.node.append(node("DequantizeLinear", stored, name, axis=0))
        return names

    def _constants(self, owner: str, *arrays: np.ndarray | np.generic) -> list[str]:
        names = [f"{owner}/{index}" for index in range(len(arrays))]
        self.graph.initializer.extend(map(constant, names, arrays))
        return names
