"""An exported file as a network for any sensor size, in int8 if it was calibrated."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.settings import from_mapping
from evseg.core.windows import Window
from evseg.inference.backends.base import Backend, Network
from evseg.inference.backends.onnx.graphs import Shapes, input_shapes, numbered, subgraph
from evseg.inference.backends.onnx.int8 import quantised
from evseg.inference.backends.onnx.session import Arrays, Session, cores
from evseg.inference.backends.onnx.tiles import TiledStep
from evseg.inference.backends.runners import ParallelRunner, SerialRunner, parallel_windows
from evseg.models.onnx_file import Graph, metadata, read_onnx
from evseg.models.representations import event_counts
from evseg.models.spec import InputSettings, ModelSpec, spec_from_metadata


@dataclass(frozen=True)
class GraphLayout:
    """What an exported file says besides its model's spec."""

    width: int
    height: int
    stride: int
    slices: int
    needs: tuple[str, ...]
    segments: int
    recurrent: bool
    any_size: bool = False
    """Whether the graph computes its shapes from its inputs, whatever size it declares."""
    int8: bool = False
    """Whether int8 was found to agree with float32."""
    ranges: dict[str, tuple[float, float]] | None = None
    """To quantise with, unless the graph is quantised already."""
    weights_sha256: str | None = None
    """Of the model file that it was exported from."""


def read(path: Path) -> tuple[Graph, GraphLayout]:
    model = read_onnx(path)
    stated, states = metadata(model), numbered(model, "state")
    try:
        # The first release's files state no more than their size, stride and slices.
        arch, options = json.loads(stated["arch"]), json.loads(stated["options"])
        implied = {
            "needs": [name for name in input_shapes(model) if name not in states],
            "segments": options.get("segments", 4 if arch == "kwyaf" else 1),
            "recurrent": bool(states) and arch not in ("kwyaf", "kwyaf-lite"),
        }
        values = {name: json.loads(stated[name]) for name in stated.keys() & GraphLayout.__dataclass_fields__}
        layout = from_mapping(GraphLayout, implied | values, "setting")
        if min(layout.stride, layout.slices, layout.segments) < 1:
            raise InputError("stride, slices and segments must be at least 1")
    except (AttributeError, KeyError, ValueError, InputError) as error:
        raise InputError(f"{path}: its settings are damaged ({error}). Export it again.") from error
    return model, layout


def load(path: Path, model: Graph, layout: GraphLayout, arch: str | None) -> Network:
    spec = spec_from_metadata(path, metadata(model))
    try:  # The graph stands for the architecture's code, but the representation's is still needed.
        spec = replace(replace(spec, arch="").named_by_user(arch), arch=spec.arch)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    shared = layout.needs, layout.stride, layout.slices, layout.segments, layout.recurrent
    return Network(spec, *shared, "cpu", partial(open_backend, model, layout, spec))


def open_backend(
    model: Graph, layout: GraphLayout, spec: ModelSpec, width: int, height: int, live: bool = False
) -> Backend:
    prepare = partial(network_inputs, spec.inputs, layout.needs, width, height)
    channels = {"grid": spec.inputs.channels, "counts": 1, "frame": 3}
    silence = {name: np.zeros((1, channels[name], height, width), np.float32) for name in layout.needs}
    clip_model = layout.any_size and not layout.recurrent
    workers = parallel_windows(cores(), width * height) if clip_model and not live else 1
    pool, threads = ThreadPoolExecutor(workers, "evseg-network"), cores() - workers + 1

    def part(inputs: Shapes, outputs: Sequence[str]) -> Graph:
        graph = subgraph(model, inputs, outputs)
        return quantised(graph, layout.ranges) if layout.ranges else graph

    if not layout.any_size:
        whole = part(input_shapes(model), ["logits", *numbered(model, "next_state")])
        tiled = TiledStep(whole, threads, layout.stride, width, height)
        return SerialRunner(prepare, tiled, tiled.start, pool)

    if clip_model:
        encode = Session(part(_shapes(silence), numbered(model, "encoded")), threads)
        empty = encode(silence)
        shapes = _shapes(_named("history", empty * layout.segments))
        half = pool.submit(
            lambda: Session(part(shapes, ["logits"]), threads)
        )  # The first windows need not wait.

        def decode(history: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
            return half.result()(_named("history", [*chain(*history)]))[0][0]

        return ParallelRunner(prepare, encode, decode, [empty] * (layout.segments - 1), pool, workers)

    starts = numbered(model, "start")
    start = Session(part(_shapes(silence), starts), 1)(silence) if starts else []
    given = _shapes(silence | _named("previous", start))
    session = Session(part(given, ["logits", *numbered(model, "following")]), threads)

    def step(inputs: Arrays, state: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        logits, *following = session({**inputs, **_named("previous", state)})
        return logits[0], following

    return SerialRunner(prepare, step, start, pool)


def network_inputs(
    settings: InputSettings,
    needs: Sequence[str],
    width: int,
    height: int,
    window: Window,
    frame: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """What `models.inputs.encode` gives torch, as arrays [1, C, H, W]."""
    makers: dict[str, Callable] = {"grid": settings.representation, "counts": event_counts}
    inputs = {name: makers[name](window, width, height)[None] for name in needs if name in makers}
    if frame is not None and "frame" in needs:
        inputs["frame"] = np.ascontiguousarray(frame.transpose(2, 0, 1)[None], np.float32) / 255
    return inputs


def _named(prefix: str, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}_{index}": array for index, array in enumerate(arrays)}


def _shapes(arrays: Arrays) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}
