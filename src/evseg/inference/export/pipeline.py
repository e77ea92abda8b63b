"""`export`: the streaming step as one ONNX file, checked against torch and calibrated for int8."""

import json
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.core.runtime.output import new_file
from evseg.datasets.open import open_dataset
from evseg.formats.source import Hints
from evseg.inference.backends.load import file_digest
from evseg.inference.backends.onnx.backend import GraphLayout
from evseg.inference.export.calibration import Int8Agreement, calibrate, sample_clips
from evseg.inference.export.checks import TOLERANCE, backend_errors, step_errors
from evseg.inference.export.step import streaming_step
from evseg.inference.export.tracing import trace
from evseg.models.base import ClipModel, Model
from evseg.models.checkpoint import load_model
from evseg.models.onnx_file import CHECKSUM, Graph, weights_checksum
from evseg.models.spec import find_model
from evseg.simulation.motion.simulate import demo_recording

MAX_PIXELS = 2048 * 2048
_CALIBRATION_CLIPS = 6
_OTHER_SIZE = (131, 77)


@dataclass(frozen=True)
class Exported:
    path: Path
    width: int
    height: int
    checked_steps: int
    largest_error: float
    """Between ONNX Runtime's logits and torch's, as a share of the largest logit."""
    any_size: bool
    """Whether evseg runs the network whole at other sizes, and not in tiles."""
    int8: bool
    int8_agreement: Int8Agreement | None
    """None if int8 was not tried."""


def export(
    model: str | Path | Model,
    out: str | Path,
    *,
    size: tuple[int, int] | str | None = None,
    data: str | Path | Sequence[Recording] | None = None,
    arch: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """`size` is the sensor's width and height, by default those that the model was trained on.

    int8 is calibrated on `data`: a dataset or recordings, by default a simulated scene.
    """
    out = Path(out)
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out}: export writes ONNX. Name a file that ends in .onnx.")
    weights = None if isinstance(model, Model) else find_model(model)
    output = new_file(out, overwrite, verb="export", inputs=[weights, data])
    model = deepcopy(model).float().cpu().eval() if isinstance(model, Model) else load_model(model, arch=arch)
    model.spec.require_trained_head()
    if isinstance(data, str | Path):
        splits = open_dataset(data, class_count=len(model.spec.classes)).splits
        data = splits.get("train") or next(iter(splits.values()))
    with output as staged, torch.no_grad():
        network, layout = traced(model, weights, size)
        sizes = layout.width, layout.height
        errors = step_errors(step := streaming_step(network, model, *sizes), model, *sizes)
        if not all(error < TOLERANCE for error in errors):
            raise InputError(
                f"{out} was not written: its logits differ from torch's by {max(errors):.1e} of their range. "
                "Upgrade onnxruntime and onnxscript, and export again."
            )
        layout, agreement = calibrated(network, model, layout, data)
        save(step, model, layout, staged)
    return Exported(out, *sizes, len(errors), max(errors), layout.any_size, layout.int8, agreement)


def traced(
    model: Model, weights: Path | None, size: tuple[int, int] | str | None
) -> tuple[Graph, GraphLayout]:
    """A graph for any size, if one can be traced that is right at another size. Or else one for `size`."""
    width, height = _input_size(model, size)
    shared = model.stride, model.slices, model.needs, model.segments, not isinstance(model, ClipModel)
    layout = GraphLayout(width, height, *shared, weights_sha256=file_digest(weights) if weights else None)
    with suppress(Exception):  # A network's own code can fail under the tracer in any way.
        network, opened = trace(model, width, height, any_size=True), replace(layout, any_size=True)
        if all(error < TOLERANCE for error in backend_errors(network, opened, model, *_OTHER_SIZE)):
            return network, opened
    return trace(model, width, height, any_size=False), layout


def calibrated(
    network: Graph,
    model: Model,
    layout: GraphLayout,
    recordings: Sequence[Recording] | None,
    count: int = _CALIBRATION_CLIPS,
) -> tuple[GraphLayout, Int8Agreement | None]:
    """The layout, with ranges if int8 is right, and how well it agrees with float32."""
    # Rounding errors build up in a recurrent state, and the simulated scene has no frames.
    if layout.recurrent or (not recordings and "frame" in model.needs):
        return layout, None
    size = (layout.any_size and model.spec.inputs.sensor) or (layout.width, layout.height)
    clips = list(sample_clips(model, recordings or [demo_recording()], count, size))
    ranges, agreement = calibrate(streaming_step(network, model, *size), clips)
    # The simulated scene stands for a model's own data only if the model finds all its classes there.
    if agreement is None or not agreement.suffices(2 if recordings else max(len(model.spec.classes), 2)):
        return layout, agreement
    return replace(layout, int8=True, ranges=ranges), agreement


def save(graph: Graph, model: Model, layout: GraphLayout, path: Path) -> None:
    stated = asdict(layout) | {CHECKSUM: weights_checksum(graph)}
    for key, text in (model.spec.to_metadata() | {key: json.dumps(stated[key]) for key in stated}).items():
        graph.metadata_props.add(key=key, value=text)
    path.write_bytes(graph.SerializeToString())


def _input_size(model: Model, size: tuple[int, int] | str | None) -> tuple[int, int]:
    width, height = Hints.parse(size).size or model.spec.inputs.sensor or (640, 480)
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise InputError(f"Cannot export for {width}×{height}. Give a size from 1x1 to 2048x2048.")
    return width, min(height, model.spec.inputs.crop_height or height)
