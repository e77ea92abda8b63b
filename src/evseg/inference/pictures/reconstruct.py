"""`reconstruct`: from a recording to a video, a folder of PNGs, or a recording with frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evseg.core.errors import InputError
from evseg.core.geometry.view import View
from evseg.core.recording import Recording
from evseg.core.runtime.output import new_file, new_folder
from evseg.core.runtime.progress import progress_bar
from evseg.core.runtime.threads import write_behind
from evseg.core.streams import EventTable
from evseg.formats.images.files import write_image
from evseg.formats.open import open_recording
from evseg.formats.stored import RecordingWriter
from evseg.inference.pictures.reconstructor import Reconstructor
from evseg.inference.postprocessing import Reconstruction
from evseg.rendering.pictures import as_rgb
from evseg.rendering.video import video_writer

if TYPE_CHECKING:
    from evseg.inference.backends.load import ModelSource

Write = Callable[[Reconstruction], None]
_TIMES = "timestamps.txt"
_PRODUCTS = ("[0-9]" * 6 + "*.png", _TIMES)


def reconstruct(
    source: Recording | str | Path,
    out: str | Path,
    *,
    model: ModelSource = "picture",
    window_us: int | None = None,
    device: str | None = None,
    arch: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **reading: Any,
) -> int:
    """Writes a grey picture for the end of each window, and returns how many there are.

    `out` is an .mp4 video, an .h5 copy of the recording with the pictures as its frames, or else a folder
    for PNGs and timestamps.txt. `reading` is passed to `open_recording`.
    """
    out = Path(out)
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix not in ("", ".h5", ".hdf5", ".mp4"):
        raise InputError(f"{out}: name an .mp4 file, an .h5 file, or a folder for PNGs, with no suffix.")
    recording = source if isinstance(source, Recording) else open_recording(source, **reading)
    # A file inside a sequence's folder may be the sequence's own events.
    inputs = [
        recording.path,
        out if suffix and out.resolve().is_relative_to(recording.path.resolve()) else None,
    ]
    total = len(recording.events) if isinstance(recording.events, EventTable) else None
    with ExitStack() as stack:
        if suffix:
            staged = stack.enter_context(new_file(out, overwrite, verb="reconstruct", inputs=inputs))
        else:
            staged = stack.enter_context(
                new_folder(out, _PRODUCTS, overwrite, verb="reconstruct", inputs=inputs)
            )
        reconstructor = Reconstructor(model, window_us=window_us, device=device, arch=arch)
        if suffix == ".mp4":
            writer = _video(staged, reconstructor.window_us)
        else:
            writer = _stored(staged, recording) if suffix else _pngs(staged)
        write = stack.enter_context(write_behind(stack.enter_context(writer)))
        update, pictures = stack.enter_context(progress_bar("Reconstructing", total, progress)), 0
        for pictures, result in enumerate(reconstructor.run(recording), 1):
            write(result)
            update(advance=len(result.window.events), description=f"Reconstructing picture {pictures:,}")
        if not pictures:
            raise InputError(f"{recording.path} holds no events, so there is nothing to reconstruct.")
    return pictures


@contextmanager
def _video(path: Path, window_us: int) -> Iterator[Write]:
    with video_writer(path, window_us) as append:
        yield lambda result: append(as_rgb(result.image))


@contextmanager
def _pngs(folder: Path) -> Iterator[Write]:
    numbers = count()

    def write(result: Reconstruction) -> None:
        write_image(folder / f"{next(numbers):06d}.png", result.image)
        print(result.window.end, file=timestamps)

    with (folder / _TIMES).open("w") as timestamps:
        yield write


@contextmanager
def _stored(path: Path, recording: Recording) -> Iterator[Write]:
    """All of the recording but its own frames. Frames share the view of masks, which may be rectified."""
    view = View(recording.width, recording.height, recording.rectify_map if recording.rectified else None)

    def write(result: Reconstruction) -> None:
        writer.add_events(result.window.events)
        writer.add_frame(result.window.end, view.image(result.image))

    with RecordingWriter.like(recording, path) as writer:
        yield write
        writer.add_masks_of(recording)
