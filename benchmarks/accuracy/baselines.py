"""The size and speed of each baseline at ESD's resolution. With --export, also its error in ONNX."""

import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from evseg.core.events import Events
from evseg.core.windows import Window
from evseg.formats.annotations.colours import ESD_1_COLOURS
from evseg.formats.sequences.esd import class_names
from evseg.inference.backends.load import load_network
from evseg.inference.export.pipeline import export
from evseg.inference.masks import best_classes
from evseg.models.base import Model
from evseg.models.registry import architecture, build_model
from evseg.models.spec import ModelSpec

BASELINES = ("fcn", "unet", "deeplabv3plus", "evsegnet", "ess", "sagate", "cmx")
WIDTH, HEIGHT = 346, 260


def milliseconds_per_mask(model: Model) -> float:
    backend, times = load_network(model).open(WIDTH, HEIGHT), []
    window, frame = Window(Events.empty(), 0, 50_000), np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for _ in range(7):
        start = time.perf_counter()
        best_classes(backend.submit(window, frame, backend.start)[0].result(), model.stride, HEIGHT, WIDTH)
        times.append(time.perf_counter() - start)
    return 1000 * median(times[2:])


def export_error(model: Model) -> float:
    with TemporaryDirectory() as folder:
        return export(model, Path(folder) / "model.onnx", size=(WIDTH, HEIGHT)).largest_error


def main() -> None:
    exporting = "--export" in sys.argv
    print("| arch | parameters | ms per mask |" + " ONNX error |" * exporting)
    print("|---|---|---|" + "---|" * exporting)
    for arch in BASELINES:
        model = build_model(ModelSpec(arch, class_names(), ESD_1_COLOURS, architecture(arch).default_inputs))
        millions = sum(parameter.numel() for parameter in model.parameters()) / 1e6
        row = f"| `{arch}` | {millions:.1f} M | {milliseconds_per_mask(model):.0f} |"
        print(f"{row} {export_error(model):.0e} |" if exporting else row, flush=True)


if __name__ == "__main__":
    main()
