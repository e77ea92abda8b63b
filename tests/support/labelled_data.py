"""Small datasets with known answers, and a model whose output is known too."""

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from evseg.core.events import Events
from evseg.core.palette import default_colours
from evseg.formats.stored import RecordingWriter
from evseg.models.base import Model
from evseg.models.spec import InputSettings, ModelSpec

WIDTH, HEIGHT = 48, 32
CLASSES = ("background", "moving", "other")
DSEC_OFFSET = 58_000_000_000
DSEC_LAYOUTS = {
    # events, labels, timestamps
    "official": ("{seq}", "{split}/{seq}/{n}classes", "{split}/{seq}/{seq}_semantic_timestamps.txt"),
    "a folder for each archive": (
        "{split}_events/{seq}",
        "{split}_semantic_segmentation/{split}/{seq}/{n}classes",
        "{split}_semantic_segmentation/{split}/{seq}/{seq}_semantic_timestamps.txt",
    ),
    "BRENet": ("{split}/{seq}", "{split}/{seq}/{n}classes", "{split}/{seq}/{seq}_semantic_timestamps.txt"),
    "ESS's README": (
        "{split}/{seq}",
        "{split}/{seq}/semantic/left/{n}classes/data",
        "{split}/{seq}/semantic/timestamps.txt",
    ),
    "ESS's code": (
        "{split}/{seq}",
        "{split}/{seq}/semantic/{n}classes/data",
        "{split}/{seq}/semantic/timestamps.txt",
    ),
    "KWYAF": (
        "{split}/{seq}",
        "{split}/{seq}/semantic/left/{n}classes",
        "{split}/{seq}/semantic/left/timestamps.txt",
    ),
}


class EventDetector(Model):
    """Says class 1 at the pixels with an event in the latest window, and class 0 elsewhere."""

    def __init__(self, classes=CLASSES, **settings):
        super().__init__(
            ModelSpec("detector", classes, default_colours(len(classes)), InputSettings(**settings)), None
        )
        self.threshold = torch.nn.Parameter(torch.tensor(0.5))

    def step(self, inputs, state):
        logits = inputs.counts.repeat(1, len(self.spec.classes), 1, 1)
        logits[:, 0], logits[:, 2:] = self.threshold, -1
        return logits[:, None], state


def write_recording(path, seed=0, classes=CLASSES, masks=3, labels=(0, 1, 2, 255), conditions=None):
    """Random events over 150 ms with random labels, and a random mask every 50 ms."""
    rng = np.random.default_rng(seed)
    x, y, p = (rng.integers(0, stop, 1500) for stop in (WIDTH, HEIGHT, 2))
    t = np.sort(rng.integers(0, 150_000, 1500))
    path.parent.mkdir(parents=True, exist_ok=True)
    with RecordingWriter(path, WIDTH, HEIGHT, classes, conditions) as writer:
        writer.add_events(Events(x, y, t, p, rng.choice(labels, 1500) if labels else None))
        for index in range(masks):
            writer.add_mask(50_000 * (index + 1), rng.choice(labels, (HEIGHT, WIDTH)))
    return path


def write_png(path, ids):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(ids, np.uint8)).save(path)


def write_dsec(root, split, sequence, layout="official", labels=11, class_counts=(11,)):
    """Label k is at 50 (k + 1) ms, and has class 1 at x = 10 k + 3, y = 22 alone.

    The rectify map shifts by (3, 2). It takes an event of 1 µs before each label to that pixel, and one at
    the label's very time to x = 603.
    """
    blosc = pytest.importorskip("hdf5plugin").Blosc(cname="zstd")
    places = [
        pattern.replace("{seq}", sequence).replace("{split}", split) for pattern in DSEC_LAYOUTS[layout]
    ]
    times = 50_000 * np.arange(1, labels + 1)
    t = np.stack([times - 1, times], axis=1).ravel()
    x = np.stack([10 * np.arange(labels), np.full(labels, 600)], axis=1).ravel()
    y = np.tile([20, 460], labels)
    left = root / places[0] / "events/left"
    left.mkdir(parents=True)
    with h5py.File(left / "events.h5", "w") as file:
        for name, values, dtype in zip("xytp", (x, y, t, t % 2), ("u2", "u2", "u4", "u1"), strict=True):
            file.create_dataset(f"events/{name}", data=values.astype(dtype), **blosc)
        file["t_offset"] = DSEC_OFFSET
        file["ms_to_idx"] = np.searchsorted(t, np.arange(0, t[-1] + 1, 1000)).astype("u8")
    with h5py.File(left / "rectify_map.h5", "w") as file:
        file["rectify_map"] = (np.indices((480, 640))[::-1].transpose(1, 2, 0) + np.array([3.4, 2.4])).astype(
            "f4"
        )
    for count in class_counts:
        for k in range(labels):
            mask = np.zeros((440, 640))
            mask[22, 10 * k + 3], mask[-1, -1] = 1, 255
            write_png(root / places[1].replace("{n}", str(count)) / f"{k:06d}.png", mask)
    (root / places[2]).write_text("".join(f"{time + DSEC_OFFSET}\n" for time in times))


def write_ddd17(folder, numbers=(2, 3, 10)):
    """Frame k is at 50 k ms, 1 ms after an event at x = k, y = 5. Its mask has class 1 there alone."""
    frames = np.arange(1, 12)
    frame_ns = 1_487_000_000_000_000_000 + 50_000_000 * frames
    (folder / "index").mkdir(parents=True)
    (frame_ns - 1_000_000).astype("i8").tofile(folder / "events.dat.t")
    np.stack([frames, np.full(11, 5), frames % 2], axis=1).astype("i2").tofile(folder / "events.dat.xyp")
    np.save(folder / "index/index_50ms.npy", np.stack([frame_ns, frames, frames - 2], axis=1))
    for k in numbers:
        mask = np.zeros((200, 346))
        mask[5, k] = 1
        write_png(folder / f"segmentation_masks/segmentation_{k:08d}.png", mask)
