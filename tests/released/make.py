"""How the files here were made. It ran once, with commit 53a389f's source, and must not be run again:

PYTHONPATH=CHECKOUT_OF_53a389f/src python make.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import evseg
from evseg.formats.stored import RecordingWriter
from evseg.models.base import Inputs
from evseg.models.checkpoint import save_model

HERE = Path(__file__).parent
WIDTH, HEIGHT, LEFT, TOP = 64, 48, 140, 110
WINDOW_US, WINDOWS = 50_000, 4


def crop(source, target):
    """A part of a simulated scene, with all that a recording can hold, on a clock that needs 64 bits."""
    scene, offset = evseg.open_recording(source), 1_700_000_000_000_000
    columns = scene.read().columns()
    x, y = columns["x"].astype(int) - LEFT, columns["y"].astype(int) - TOP
    inside = (x >= 0) & (x < WIDTH) & (y >= 0) & (y < HEIGHT)
    columns |= {"x": x, "y": y, "t": columns["t"] + offset}
    part = np.s_[TOP : TOP + HEIGHT, LEFT : LEFT + WIDTH]
    rectify_map = np.mgrid[:HEIGHT, :WIDTH][::-1].transpose(1, 2, 0).astype(np.float32) + 0.25
    known = scene.classes, scene.conditions, scene.camera, rectify_map
    with RecordingWriter(target, WIDTH, HEIGHT, *known) as writer:
        writer.add_events(evseg.Events(**{name: values[inside] for name, values in columns.items()}))
        for i, t in enumerate(scene.masks.t):
            writer.add_mask(t + offset, scene.masks[i][part], scene.instance_masks[i][part])
        for i, t in enumerate(scene.frames.t[:3]):
            writer.add_frame(t + offset, scene.frames[i][part])


def results(path, recording):
    """The network's input and logits for each window, and the class masks of the whole segmenter."""
    model, grids, counts, logits = evseg.load_model(path), [], [], []
    state = model.initial_state(1, HEIGHT, WIDTH)
    for window in list(recording.windows(WINDOW_US))[:WINDOWS]:
        events = window.events
        grids.append(evseg.voxelize(events, WIDTH, HEIGHT, model.spec.inputs.bins, window.start, window.end))
        counts.append(np.histogram2d(events.y, events.x, (HEIGHT, WIDTH), [(0, HEIGHT), (0, WIDTH)])[0])
        inputs = Inputs(torch.tensor(grids[-1])[None], torch.tensor(counts[-1]).float()[None, None])
        with torch.no_grad():
            latest, state = model.step(inputs, state)
        logits.append(latest.numpy())
    return {"logits": logits, "masks": [result.mask for result in evseg.Segmenter(model).run(recording)]}


def make(work):
    evseg.simulate("tabletop", work, scenes=1, captures=0, unknown=0, duration=0.2, objects=8, seed=1)
    crop(Path(work, "train", "000000.h5"), HERE / "recording.h5")
    recording = evseg.open_recording(HERE / "recording.h5")
    expected = {f"events/{name}": values for name, values in recording.read().columns().items()}
    for name, instances in {"semantic": False, "instance": True}.items():
        options = {"widths": [8, 8, 8, 8, 32], "slices": 2, "segments": 2, "instances": instances}
        keys = {"steps": 150, "batch_size": 2, "bins": 3, "window_us": WINDOW_US, "learning_rate": 0.01}
        run = evseg.train(recording.path, Path(work, name), options=options, **keys)
        save_model(evseg.load_model(run.model), HERE / f"{name}.safetensors", half=True)
        found = results(HERE / f"{name}.safetensors", recording)
        expected |= {f"{name}/{kind}": values for kind, values in found.items()}
    for name in ("masks", "instance_masks", "frames"):
        timeline = getattr(recording, name)
        expected |= {f"{name}/t": timeline.t, f"{name}/images": [timeline[i] for i in range(len(timeline))]}
    np.savez_compressed(HERE / "expected.npz", **expected)


if __name__ == "__main__":
    if (HERE / "expected.npz").exists():
        raise SystemExit("These files stand for the first release, and later code must not make them again.")
    with TemporaryDirectory() as folder:
        make(folder)
