"""How far the fast path's masks and scores are from those of the plain float32 network.

    python benchmarks/accuracy/precision.py [MODEL RECORDING]

By default, the bundled `motion` model on the simulated demo scene. Scores need masks in the recording.
"""

import sys

import numpy as np
import torch

import evseg
from evseg.core.geometry.view import View
from evseg.core.metrics import Confusion
from evseg.inference.backends.pytorch import inference_dtype, pick_device
from evseg.models.inputs import encode
from evseg.simulation.motion.simulate import demo_recording


@torch.no_grad()
def main(name: str = "motion", path: str | None = None) -> None:
    model, recording = evseg.load_model(name), evseg.open_recording(path) if path else demo_recording()
    settings, view = model.spec.inputs, View.of(recording, model.spec.inputs)
    classes = len(model.spec.classes)
    state, agreement, truths, fast, exact = model.initial_state(1, view.height, view.width), [], [], [], []
    for result in evseg.Segmenter(model).run(recording):
        window, masks = result.window, result.masks
        inputs = encode([view.apply(window)], settings, view.width, view.height, torch.device("cpu"))
        logits, state = model.step(inputs, state)
        plain = model.upsample(logits[0, :, :classes], view.height, view.width).max(1).indices.byte().numpy()
        agreement.append((masks == plain).mean())
        if recording.masks and (latest := recording.masks.latest(window.end)) >= 0:
            truths.append(recording.masks[latest])
            fast.append(masks[-1])
            exact.append(plain[-1])
    print(
        "| precision | masks | pixels that agree | in the worst mask | change in mIoU |\n" + "|---" * 5 + "|"
    )
    scores = [
        Confusion.of(np.array(truths), np.array(masks), classes).miou for masks in (fast, exact) if truths
    ]
    change = f"{scores[0] - scores[1]:+.4f}" if scores else ""
    dtype = inference_dtype(model, pick_device())
    print(f"| {dtype} | {len(agreement)} | {np.mean(agreement):.2%} | {min(agreement):.2%} | {change} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
