"""`export`: the streaming step as one ONNX file, with its state in the open, checked against torch."""

import logging
import os
import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from evseg.core.errors import InputError
from evseg.core.runtime.output import new_file
from evseg.formats.source import Hints
from evseg.inference.backends.folding import folded
from evseg.models.base import Inputs, Model
from evseg.models.checkpoint import load_model

OPSET = 20
MAX_PIXELS = 2048 * 2048
TOLERANCE = 2e-3
"""Of a logit, as a share of the largest one."""


@dataclass(frozen=True)
class Exported:
    path: Path
    width: int
    height: int
    checked_steps: int
    largest_error: float
    """Between ONNX Runtime's logits and torch's, as a share of the largest logit."""


def export(
    model: str | Path | Model,
    out: str | Path,
    *,
    size: tuple[int, int] | str | None = None,
    arch: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """`size` is the sensor's width and height, by default those that the model was trained on."""
    out = Path(out)
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out}: export writes ONNX. Name a file that ends in .onnx.")
    output = new_file(out, overwrite, verb="export", inputs=[model])
    model = model if isinstance(model, Model) else load_model(model, arch=arch)
    width, height = _input_size(model, size)
    with output as staged, torch.no_grad():
        _write(StreamingStep(folded(model), width, height), staged)
        errors = list(_errors(staged, deepcopy(model).cpu().eval(), width, height))
        if not all(error < TOLERANCE for error in errors):
            raise InputError(
                f"{out} was not written: its logits differ from torch's by {max(errors):.1e} of their range. "
                "Upgrade onnxruntime and onnxscript, and export again."
            )
    return Exported(out, width, height, len(errors), max(errors))


class StreamingStep(nn.Module):
    """From a segment and a state to logits, masks and the next state.

    The state is kept as its difference from the first one, so that every stream starts from zeros.
    """

    def __init__(self, model: Model, width: int, height: int) -> None:
        super().__init__()
        self.model, self.width, self.height = model, width, height
        self.start = tuple(model.initial_state(1, height, width))
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = Inputs(**dict(zip(self.model.needs, tensors, strict=False)))
        state = tuple(map(torch.add, tensors[len(self.model.needs) :], self.start))
        logits, state = self.model.step(inputs, state)
        scores = self.model.upsample(logits[:, :, : len(self.model.spec.classes)], self.height, self.width)
        return logits, scores.argmax(2).to(torch.uint8), *map(torch.sub, state, self.start)


def _input_size(model: Model, size: tuple[int, int] | str | None) -> tuple[int, int]:
    width, height = Hints.parse(size).size or model.spec.inputs.sensor or (640, 480)
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise InputError(f"Cannot export for {width}×{height}. Give a size from 1x1 to 2048x2048.")
    return width, min(height, model.spec.inputs.crop_height or height)


def _write(step: StreamingStep, path: Path) -> None:
    model, states = step.model, [f"state_{index}" for index in range(len(step.start))]
    empty = model.empty_inputs(1, step.height, step.width)
    example = (*(getattr(empty, name) for name in model.needs), *map(torch.zeros_like, step.start))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # torch's notes on its own internals
        program = torch.onnx.export(
            step,
            tuple(tensor.contiguous() for tensor in example),
            input_names=[*model.needs, *states],
            output_names=["logits", "masks", *(f"next_{name}" for name in states)],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    layout = {"width": step.width, "height": step.height, "stride": model.stride, "slices": model.slices}
    program.model.metadata_props.update(
        model.spec.to_metadata() | {name: str(n) for name, n in layout.items()}
    )
    program.save(path, external_data=False)


def _errors(path: Path, model: Model, width: int, height: int) -> Iterator[float]:
    """How far the file strays from `model` at each step of a stream that outlasts the model's memory."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read as the library loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]
    state = model.initial_state(1, height, width)
    carried = [torch.zeros(part.shape).numpy() for part in state]
    for inputs in _test_stream(model, width, height):
        expected, state = model.step(inputs, state)
        given = [getattr(inputs, name).numpy() for name in model.needs]
        logits, _, *carried = session.run(None, dict(zip(names, given + carried, strict=True)))
        yield float((torch.from_numpy(logits) - expected).abs().max() / expected.abs().max().clamp(min=1))


def _test_stream(model: Model, width: int, height: int) -> Iterator[Inputs]:
    """Noise that leaves part of the image without events, as a real scene does."""
    generator = torch.Generator().manual_seed(0)
    for index in range(min(model.segments, 4) + 2):
        counts = torch.poisson(torch.full((1, 1, height, width), 0.3), generator)
        counts[..., : width // (2 + index % 2)] = 0
        grid = counts * torch.randn(1, model.spec.inputs.channels, height, width, generator=generator)
        yield Inputs(grid, counts, torch.rand(1, 3, height, width, generator=generator))
