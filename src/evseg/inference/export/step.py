"""The streaming step of an exported file: a segment and a state in, masks and the next state out."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter

import numpy as np
import torch

from evseg.inference.backends.onnx.graphs import (
    constant,
    declared,
    input_shapes,
    like,
    node,
    numbered,
    reads,
    subgraph,
)
from evseg.inference.backends.onnx.session import Arrays, Session, cores
from evseg.models.base import ClipModel, Model
from evseg.models.onnx_file import Graph

_UINT8 = 2


@torch.no_grad()
def streaming_step(network: Graph, model: Model, width: int, height: int) -> Graph:
    """`network`, as traced from `model`, with its state wired up.

    The state is kept as its difference from the first one, so that every stream starts from zeros.
    """
    step, empty = like(network), model.empty_inputs(1, height, width)
    graph, start = step.graph, model.initial_state(1, height, width)
    graph.initializer.extend(network.graph.initializer)
    graph.input.extend(declared(name, getattr(empty, name).shape) for name in model.needs)
    graph.input.extend(declared(f"state_{index}", part.shape) for index, part in enumerate(start))

    encoded, is_clip = numbered(network, "encoded"), isinstance(model, ClipModel)
    period = len(encoded) if is_clip else len(start)
    graph.initializer.extend(
        constant(f"offset_{i}", part.float().numpy()) for i, part in enumerate(start[:period])
    )
    nodes = [*network.graph.node, *_mask_nodes(step, model, width, height)]
    nodes += [node("Identity", [name], f"history_{index}") for index, name in enumerate(encoded, len(start))]
    for index in range(len(start)):
        offset = f"offset_{index % period}"
        before = f"history_{index}" if is_clip else f"previous_{index}"
        after = f"history_{index + period}" if is_clip else f"following_{index}"
        nodes += [
            node("Add", [f"state_{index}", offset], before),
            node("Sub", [after, offset], f"next_state_{index}"),
        ]
    graph.node.extend(_in_order(nodes))

    graph.output.append(declared("logits", model.step(empty, start)[0].shape))
    graph.output.append(declared("masks", (1, model.slices, height, width), "uint8"))
    graph.output.extend(declared(f"next_state_{index}", part.shape) for index, part in enumerate(start))
    return step


def _mask_nodes(step: Graph, model: Model, width: int, height: int) -> list:
    """`Model.upsample`, then the best class."""
    settings: dict[str, np.ndarray] = {
        "first": np.array([0, 0, 0], np.int64),
        "axes": np.array([1, 2, 3], np.int64),
        "batch": np.array([0], np.int64),
        "classes": np.array([len(model.spec.classes), height, width], np.int64),
        "scales": np.array([1, 1, model.stride, model.stride], np.float32),
    }
    step.graph.initializer.extend(constant(f"masks/{name}", values) for name, values in settings.items())
    crop = ["masks/first", "masks/classes", "masks/axes"]
    return [
        node("Squeeze", ["logits", "masks/batch"], "masks/logits"),
        node("Slice", ["masks/logits", *crop], "masks/coarse"),
        node("Resize", ["masks/coarse", "", "masks/scales"], "masks/fine", mode="linear"),
        node("Slice", ["masks/fine", *crop], "masks/scores"),
        node("ArgMax", ["masks/scores"], "masks/best", axis=1, keepdims=0),
        node("Unsqueeze", ["masks/best", "masks/batch"], "masks/ids"),
        node("Cast", ["masks/ids"], "masks", to=_UINT8),
    ]


def _in_order(nodes: list) -> list:
    """Each node after those whose outputs it reads, as ONNX requires."""
    makers = {name: index for index, one in enumerate(nodes) for name in one.output if name}
    sources = {
        index: [makers[name] for name in reads(one) if name in makers] for index, one in enumerate(nodes)
    }
    return [nodes[index] for index in TopologicalSorter(sources).static_order()]


def run_stream(
    step: Graph, streams: Iterable[Iterable[Arrays]], outputs: Sequence[str]
) -> Iterator[list[np.ndarray]]:
    """The named values at each segment of each stream."""
    shapes, states = input_shapes(step), numbered(step, "state")
    session = Session(subgraph(step, shapes, [*outputs, *numbered(step, "next_state")]), cores())
    for stream in streams:
        state = [np.zeros(shapes[name], np.float32) for name in states]
        for inputs in stream:
            values = session({**inputs, **dict(zip(states, state, strict=True))})
            state = values[len(outputs) :]
            yield values[: len(outputs)]
