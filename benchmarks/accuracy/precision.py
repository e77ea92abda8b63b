"""How far the default back end's masks and scores are from those of the same model in float32.

    python benchmarks/accuracy/precision.py [MODEL [RECORDING...]]

By default, the bundled `motion` model on the simulated demo scene. A score needs labels on the events.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import evseg
from evseg.core.metrics import Confusion
from evseg.inference.backends import pytorch
from evseg.simulation.motion.simulate import demo_recording


def miou(results, classes):
    truth = np.concatenate([result.window.events.label for result in results])
    return Confusion.of(truth, np.concatenate([result.events.label for result in results]), classes).miou


def main(name="motion", *paths):
    fast, exact = evseg.Segmenter(name), evseg.Segmenter(evseg.load_model(name), device="cpu")
    print(
        "| recording | masks | pixels that agree | in the worst mask | change in mIoU |\n" + "|---" * 5 + "|"
    )
    for recording in map(evseg.open_recording, paths) if paths else [demo_recording()]:
        found = list(fast.run(recording))
        with patch.multiple(pytorch, pick_dtype=lambda _: torch.float32, _has_kernels=lambda *_: False):
            plain = list(exact.run(recording))
        agreement = [np.mean(a.masks == b.masks) for a, b in zip(found, plain, strict=True)]
        change = ""
        if found[0].window.events.label is not None:
            change = f"{miou(found, len(fast.classes)) - miou(plain, len(fast.classes)):+.4f}"
        figures = f"{len(found)} | {np.mean(agreement):.2%} | {min(agreement):.2%} | {change}"
        print(f"| {Path(recording.path).stem} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
