"""`segment`: from a recording, or a folder of them, to files. Bad input is refused before torch loads."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evseg.core.errors import InputError
from evseg.core.output import new_folder
from evseg.core.progress import progress_bar
from evseg.core.recording import Recording
from evseg.formats.open import find_recordings, open_recording
from evseg.inference.summary import FILE, FolderSummary, Summary, finished_job
from evseg.models.spec import find_model, read_spec

if TYPE_CHECKING:
    from evseg.inference.job import Job

PRODUCTS = ("masks", "instances", "objects.csv", "timestamps.txt", "events.h5", "overlay.mp4", FILE)


def segment(
    source: Recording | str | Path,
    out: str | Path,
    *,
    model: str | Path = "motion",
    events: bool = False,
    video: bool = True,
    window_us: int | None = None,
    window_events: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **reading: Any,
) -> Summary | FolderSummary:
    """Writes masks, timestamps.txt, summary.json, overlay.mp4 if `video` and events.h5 if `events` to `out`.

    Each recording of a folder gets its own folder in `out`; finished ones are skipped and bad ones listed.
    `reading` is passed to `open_recording`.
    """
    out, paths = Path(out), [] if isinstance(source, Recording) else _recordings_in(Path(source), Path(out))
    recording = (
        source if isinstance(source, Recording) else None if paths else open_recording(source, **reading)
    )
    read_spec(model)
    with find_model(model).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    settings = {
        "model_sha256": digest,
        "window_us": window_us,
        "window_events": window_events,
        "events": events,
        "video": video,
        "reading": {name: str(value) for name, value in reading.items() if value is not None},
    }

    @cache
    def load() -> Job:
        from evseg.inference.job import Job
        from evseg.inference.segmenter import Segmenter

        segmenter = Segmenter(model, window_us=window_us, window_events=window_events, device=device)
        return Job(segmenter, events, video, progress and not paths)

    if recording is not None:
        return _segment_one(recording, out, load, settings, overwrite)
    summary = FolderSummary(out)
    with progress_bar("Segmenting", len(paths), progress) as update:
        for path, target in _targets(Path(source), paths, out).items():
            if not overwrite and finished_job(target) == _identity(path, settings):
                summary.skipped.append(path)
            else:
                load()  # a bad model or device is no one file's fault
                try:
                    opened = open_recording(path, **reading)
                    summary.done[path] = _segment_one(opened, target, load, settings, overwrite)
                except (InputError, PermissionError, FileNotFoundError) as error:
                    summary.failed[path] = str(error)
            update(advance=1)
    return summary


def _segment_one(
    recording: Recording, out: Path, load: Callable[[], Job], settings: dict[str, Any], overwrite: bool
) -> Summary:
    if any(recording.path.resolve().is_relative_to((out / product).resolve()) for product in PRODUCTS):
        raise InputError(f"Writing to {out} would replace the input {recording.path}. Choose another output.")
    with new_folder(out, PRODUCTS, overwrite) as folder:
        return load().run(recording, folder, out, _identity(recording.path, settings))


def _recordings_in(source: Path, out: Path) -> list[Path]:
    """Empty if `source` is itself one recording, as a file, a ROS 2 bag or a DSEC sequence is."""
    if not source.is_dir() or (paths := find_recordings(source)) == [source]:
        return []
    # What earlier runs wrote inside the folder is not new input.
    paths = [
        path
        for path in paths
        if not (path.resolve().is_relative_to(out.resolve()) and finished_job(path.parent))
    ]
    if not paths:
        raise InputError(f"{source} holds no recordings. Name a recording, or a folder with some in it.")
    return paths


def _targets(source: Path, paths: list[Path], out: Path) -> dict[Path, Path]:
    """A folder for each recording, named like it. Its suffix stays only where names would clash."""
    names = {path: path.relative_to(source) for path in paths}
    taken = Counter(name.with_suffix("") for name in names.values())
    taken.update({folder for name in names.values() for folder in name.parents})
    flat = {path: name.with_name(name.name.replace(".", "-")) for path, name in names.items()}
    return {
        path: out / (name.with_suffix("") if taken[name.with_suffix("")] == 1 else flat[path])
        for path, name in names.items()
    }


def _identity(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    size = path.stat().st_size if path.is_file() else None
    return {"recording": path.name, "bytes": size, **settings}
