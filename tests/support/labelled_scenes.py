"""Tiny labelled recordings whose answers are known: a box that slides right, in a field of events."""

import numpy as np

from evseg.core.events import Events
from evseg.formats.stored import RecordingWriter

WIDTH, HEIGHT, DURATION = 48, 32, 400_000
TINY = {"options": {"widths": [8, 8, 16, 16, 32], "segments": 2, "slices": 2}, "precision": "float32"}


def in_box(x, y, t, top=4):
    left = 4 + t // 25_000
    return (x >= left) & (x < left + 14) & (y >= top) & (y < top + 12)


def write_scene(path, seed=0, masks=True, labels=True, classes=("field", "box"), box_id=1, top=4):
    """The box's events are ON and the field's OFF. Masks and frames come every 25 ms."""
    rng = np.random.default_rng(seed)
    x, y, t = (rng.integers(0, limit, 6000) for limit in (WIDTH, HEIGHT, DURATION))
    inside = in_box(x, y, t := np.sort(t), top)
    path.parent.mkdir(parents=True, exist_ok=True)
    with RecordingWriter(path, WIDTH, HEIGHT, classes) as writer:
        writer.add_events(Events(x, y, t, inside, inside * box_id if labels else None))
        for time in range(25_000, DURATION + 1, 25_000) if masks else ():
            mask = in_box(*np.indices((HEIGHT, WIDTH))[::-1], time - 1, top).astype(np.uint8)
            writer.add_mask(time, mask * box_id)
            writer.add_frame(time, mask * 255)
    return path
