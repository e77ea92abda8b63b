"""How far a graph's logits are from torch's, over a stream that outlasts the model's memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from evseg.core.events import Events
from evseg.core.windows import Window
from evseg.inference.backends.onnx.backend import GraphLayout, network_inputs, open_backend
from evseg.inference.backends.onnx.session import Arrays
from evseg.inference.export.step import run_stream
from evseg.models.base import Inputs, Model
from evseg.models.onnx_file import Graph

TOLERANCE = 2e-3
"""Of a logit, as a share of the largest one."""
_WINDOW_US = 50_000


def step_errors(step: Graph, model: Model, width: int, height: int) -> list[float]:
    """Of the streaming step, run as its documentation says."""
    stream = _inputs(model, width, height)
    return _errors((logits[0] for [logits] in run_stream(step, [stream], ["logits"])), model, stream)


def backend_errors(step: Graph, layout: GraphLayout, model: Model, width: int, height: int) -> list[float]:
    """Of the back end, at a size that need not be the file's."""
    backend, logits = open_backend(step, layout, model.spec, width, height), []
    state = backend.start
    for window, frame in _test_stream(model, width, height):
        latest, state = backend.submit(window, frame, state)
        logits.append(latest.result())
    return _errors(logits, model, _inputs(model, width, height))


def _errors(logits: Iterable[np.ndarray], model: Model, stream: list[Arrays]) -> list[float]:
    state, errors = model.initial_state(1, *stream[0][model.needs[0]].shape[-2:]), []
    for found, inputs in zip(logits, stream, strict=True):
        expected, state = model.step(
            Inputs(**{name: torch.tensor(inputs[name]) for name in model.needs}), state
        )
        error = (
            (torch.tensor(found) - expected[0]).abs().max()
            if found.shape == expected.shape[1:]
            else torch.inf
        )
        errors.append(float(error / expected.abs().max().clamp(min=1)))
    return errors


def _inputs(model: Model, width: int, height: int) -> list[Arrays]:
    stream = _test_stream(model, width, height)
    return [network_inputs(model.spec.inputs, model.needs, width, height, *segment) for segment in stream]


def _test_stream(model: Model, width: int, height: int) -> Iterator[tuple[Window, np.ndarray]]:
    """Stripes of one polarity, as edges give, with a part of the image left without events."""
    rng, count = np.random.default_rng(0), width * height // 4 + 1
    for index in range(min(model.segments, 4) + 2):
        x = rng.integers(width // (2 + index % 2), width, count)
        y, t = rng.integers(height, size=count), np.sort(rng.integers(_WINDOW_US, size=count))
        frame = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
        yield Window(Events(x, y, t, (x + index) // 4 % 2), 0, _WINDOW_US), frame
