"""The files that `segment` writes, one small writer for each."""

import csv
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, fields
from itertools import count
from pathlib import Path

import numpy as np

from evseg.core.palette import Colour
from evseg.core.recording import Recording
from evseg.formats.images.files import write_ids, write_mask
from evseg.formats.stored import RecordingWriter
from evseg.inference.backends.base import Network
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.drawing import Trails
from evseg.inference.tracking.objects import TrackedObject
from evseg.rendering.captions import Legend, captioned, time_caption, with_legend
from evseg.rendering.pictures import INSTANCE_COLOURS
from evseg.rendering.video import video_writer

Write = Callable[[Segmentation], None]


@contextmanager
def mask_files(folder: Path, colours: tuple[Colour, ...]) -> Iterator[Write]:
    (folder / "masks").mkdir()
    numbers = count()

    def write(result: Segmentation) -> None:
        write_mask(folder / "masks" / f"{next(numbers):06d}.png", result.mask, colours)
        print(result.end, file=timestamps)

    with (folder / "timestamps.txt").open("w") as timestamps:
        yield write


@contextmanager
def instance_files(folder: Path) -> Iterator[Write]:
    """The masks have 16 bits, because ids run up to 65,535 before any is reused."""
    (folder / "instances").mkdir()
    numbers = count()

    def write(result: Segmentation) -> None:
        number = next(numbers)
        assert result.instance_mask is not None
        write_ids(folder / "instances" / f"{number:06d}.png", result.instance_mask)
        table.writerows((number, result.end, *astuple(found)) for found in result.objects)

    with (folder / "objects.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["window", "t", *(column.name for column in fields(TrackedObject))])
        yield write


@contextmanager
def events_file(folder: Path, recording: Recording, classes: tuple[str, ...]) -> Iterator[Write]:
    sensor = recording.width, recording.height
    with RecordingWriter(
        folder / "events.h5", *sensor, classes, recording.conditions, recording.camera, recording.rectify_map
    ) as writer:
        yield lambda result: writer.add_events(result.events)


@contextmanager
def overlay_file(folder: Path, network: Network, window_us: int) -> Iterator[Write]:
    legend: Legend = tuple(zip(network.spec.classes, network.spec.colours, strict=True))
    if network.spec.output == "instances":
        legend = (legend[0], ("objects, by id", INSTANCE_COLOURS[1]))
    origin, trails = 0, Trails()
    append: Callable[[np.ndarray], None] | None = None

    def write(result: Segmentation) -> None:
        nonlocal origin, append
        if append is None:  # FFmpeg takes a while to load, which the first mask need not wait for.
            origin, append = (
                result.start,
                stack.enter_context(video_writer(folder / "overlay.mp4", window_us)),
            )
        picture = trails.draw(result.picture(), result.objects)
        append(with_legend(captioned(picture, time_caption(result.window, origin)), legend))

    with ExitStack() as stack:
        yield write
