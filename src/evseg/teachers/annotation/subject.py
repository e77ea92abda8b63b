"""The frames to annotate: a capture's colour frames, or a recording's own frames or pictures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from evseg.core.errors import InputError
from evseg.core.recording import ImageSource, Recording, Timeline
from evseg.core.runtime.progress import progress_bar
from evseg.formats.capture.frames import require_size
from evseg.formats.images.files import LazyImages, read_image, write_image
from evseg.formats.images.numbered import image_files
from evseg.formats.open import open_recording
from evseg.rendering.pictures import as_rgb
from evseg.teachers.footage import PICTURE_US, Footage


@dataclass(frozen=True, eq=False)
class Subject:
    """Masks are named after `names`, and go to `out`/masks. A capture has no `footage` and no `timeline`."""

    path: Path
    out: Path
    names: Sequence[Path]
    images: ImageSource
    size: tuple[int, int]
    footage: Footage | None = None
    timeline: Timeline | None = None

    def __len__(self) -> int:
        return len(self.names)

    def rgb(self, frame: int) -> np.ndarray:
        image = as_rgb(self.images[frame])
        require_size(self.names[frame], image.shape[1::-1], self.size, "the first frame's")
        return image


@contextmanager
def open_subject(
    source: str | Path | Recording, out: str | Path | None, device: str | None, progress: bool, **reading: Any
) -> Iterator[Subject]:
    if not isinstance(source, Recording) and (Path(source) / "rgb").is_dir():
        yield _capture(Path(source), out)
        return
    recording = source if isinstance(source, Recording) else open_recording(source, **reading)
    footage = Footage.of(recording, sparse=True)
    with TemporaryDirectory(prefix="evseg-pictures-") as scratch:
        timeline = footage.frames or _pictures(footage, Path(scratch), device, progress)
        names = [Path(f"{frame:06d}.png") for frame in range(len(timeline))]
        view = footage.view()
        folder = Path(out or Path("annotated", recording.path.resolve().stem))
        yield Subject(recording.path, folder, names, timeline, (view.width, view.height), footage, timeline)


def _capture(path: Path, out: str | Path | None) -> Subject:
    if not (files := image_files((path / "rgb").iterdir())):
        raise InputError(f"{path / 'rgb'} holds no images. Put the colour frames there.")
    height, width, _ = read_image(files[0]).shape
    return Subject(path, Path(out or path), files, LazyImages(files, read_image), (width, height))


def _pictures(footage: Footage, folder: Path, device: str | None, progress: bool) -> Timeline:
    """Each picture depends on those before it, so they are made in order, when first needed, and kept."""
    times = np.arange(footage.start, footage.end + 1, PICTURE_US) + PICTURE_US
    pictures, made = footage.images(device=device), 0

    def load(frame: int) -> np.ndarray:
        nonlocal made
        with progress_bar("Making pictures", frame + 1, progress and made <= frame) as update:
            while made <= frame:
                write_image(folder / f"{made}.png", next(pictures)[1])
                update(completed=(made := made + 1))
        return read_image(folder / f"{frame}.png", "grey")

    return Timeline(times, LazyImages(range(len(times)), load))
