"""Remakes the ONNX file beside each bundled model whose weights have changed: `make bundled`.

These files hold the network alone, already in int8, which is a fifth of what `export` writes.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from evseg.datasets.open import open_dataset
from evseg.inference.backends.load import exported_from
from evseg.inference.backends.onnx.int8 import quantised
from evseg.inference.export.pipeline import calibrated, save, traced
from evseg.models.checkpoint import load_model
from evseg.models.spec import BUNDLED
from evseg.simulation.simulate import simulate

CALIBRATION_SCENES: dict[str, dict[str, Any]] = {
    "motion": {"scenes": 12, "seconds": 0.4},
    "tabletop": {"scenes": 12, "unknown": 0, "captures": 0, "duration": 0.4, "varied": True},
}


@torch.no_grad()
def remake(weights: Path, scratch: Path) -> None:
    model, agreement = load_model(weights), None
    network, layout = traced(model, weights, None)
    assert layout.any_size
    if options := CALIBRATION_SCENES.get(weights.stem):
        scenes = open_dataset(simulate(weights.stem, scratch / weights.stem, workers=1, **options)).splits[
            "train"
        ]
        layout, agreement = calibrated(network, model, layout, scenes, count=len(scenes))
    if layout.ranges:
        network, layout = quantised(network, layout.ranges), replace(layout, ranges=None)
    save(network, model, layout, weights.with_suffix(".onnx"))
    print(f"{weights.stem}: int8 {layout.int8}, agreement with float32 {agreement}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for file in sorted(BUNDLED.glob("*.safetensors")):
            if not exported_from(file):
                remake(file, Path(folder))
