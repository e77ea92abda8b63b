"""`segment`: from a recording, or a folder of them, to files. Bad input is refused before torch loads."""

from __future__ import annotations

import errno
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from evseg.core.errors import InputError, InputWarning
from evseg.core.palette import Colour
from evseg.core.recording import Recording
from evseg.core.runtime.memory import keep_freed_memory
from evseg.core.runtime.output import claim_folder, new_folder
from evseg.core.runtime.progress import progress_bar
from evseg.core.settings import plain
from evseg.formats.open import find_recordings, is_recording_folder, open_recording
from evseg.inference.job.summary import FILE, FolderSummary, RecordingSummary, fingerprint, finished_job
from evseg.models.spec import find_model, read_spec

if TYPE_CHECKING:
    from evseg.inference.job.run import Job
    from evseg.models.base import Model

PRODUCTS = ("masks", "instances", "objects.csv", "timestamps.txt", "events.h5", "overlay.mp4", FILE)
_IMPORT_AFTER_S, _LOAD_AFTER_S = 0.02, 0.3
"""While a recording opens. A refusal waits for whichever has begun, and a model may take seconds to load."""
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def segment(
    source: Recording | str | Path | None,
    out: str | Path,
    *,
    model: str | Path | Model = "motion",
    events: bool = False,
    video: bool = True,
    pictures: bool = False,
    window_us: int | None = None,
    window_events: int | None = None,
    device: str | None = None,
    arch: str | None = None,
    colours: Mapping[str, str | Colour] | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **reading: Any,
) -> RecordingSummary | FolderSummary:
    """Writes masks, timestamps.txt, summary.json, overlay.mp4 if `video` and events.h5 if `events` to `out`.

    Each recording of a folder gets its own folder in `out`; finished ones are skipped and bad ones listed.
    With no `source`, a scene is simulated. With `pictures`, the video shows reconstructed pictures in place
    of events. `reading` is passed to `open_recording`.
    """
    keep_freed_memory()  # Before any thread starts, and takes a heap of its own.
    if isinstance(model, str | Path):
        read_spec(model).require_masks()
    given = {name: value for name, value in reading.items() if value is not None}
    request = _Request(
        model,
        events,
        video,
        window_us,
        window_events,
        device,
        arch,
        dict(colours or {}),
        overwrite,
        given,
        pictures and video,
    )
    if isinstance(source, str | Path) and (path := Path(source)).is_dir() and not is_recording_folder(path):
        with claim_folder(Path(out), (), verb="segment", inputs=()):
            return request.segment_folder(path, Path(out), progress)
    with request.loading_if_slow():
        recording = _open(source, given)
    return request.segment_one(recording, Path(out), progress)


@dataclass(frozen=True)
class _Request:
    model: str | Path | Model
    events: bool
    video: bool
    window_us: int | None
    window_events: int | None
    device: str | None
    arch: str | None
    colours: dict[str, str | Colour]
    overwrite: bool
    reading: dict[str, Any]
    pictures: bool

    def segment_one(
        self, recording: Recording, out: Path, progress: bool, others: Sequence[Path] = ()
    ) -> RecordingSummary:
        with new_folder(
            out, PRODUCTS, self.overwrite, verb="segment", inputs=[recording.path, *others]
        ) as folder:
            summary = self.job.run(recording, folder, out, self._identity(recording.path), progress)
            summary.save(folder)
        return summary

    def segment_folder(self, source: Path, out: Path, progress: bool) -> FolderSummary:
        """A bad file is noted and passed. A fault that every file would meet, like a full disk, stops all."""
        summary = FolderSummary(out)
        targets = _targets(source, out, summary.passed_over)
        unfinished = {path: target for path, target in targets.items() if not self._is_done(path, target)}
        summary.skipped.extend(path for path in targets if path not in unfinished)
        # A link among the recordings may lead to what an earlier run wrote for another of them.
        linked = [
            path
            for path in targets
            if _real(path).name in PRODUCTS and _real(path).is_relative_to(_real(out))
        ]
        if unfinished:
            _ = self.job
        with progress_bar("Segmenting", len(unfinished), progress) as update:
            for path, target in unfinished.items():
                try:
                    summary.done[path] = self.segment_one(_open(path, self.reading), target, False, linked)
                except Exception as error:  # Damage can make a library raise anything.
                    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
                        raise
                    cause = (
                        str(error) if isinstance(error, InputError | InputWarning | OSError) else repr(error)
                    )
                    summary.failed[path] = cause if str(path) in cause else f"{path}: {cause}"
                update(advance=1)
        return summary

    @cached_property
    def job(self) -> Job:
        from evseg.inference.job.run import Job
        from evseg.inference.segmenter import Segmenter

        window: dict[str, Any] = {"window_us": self.window_us, "window_events": self.window_events}
        segmenter = Segmenter(
            self.model,
            device=self.device,
            arch=self.arch,
            colours=self.colours,
            pictures=self.pictures,
            **window,
        )
        return Job(segmenter, self.events, self.video)

    @contextmanager
    def loading_if_slow(self) -> Iterator[None]:
        """Loads the model beside a step that drags on. The step keeps this thread, which Ctrl-C reaches."""
        finished = Event()

        def load() -> None:
            if not finished.wait(_IMPORT_AFTER_S):
                # A reader may be importing Numba too. Asking for the package waits for that, while
                # asking for one of its modules would enter its circular imports from a second thread.
                import_module("numba")
                import_module("evseg.inference.job.run")
                if not finished.wait(_LOAD_AFTER_S):
                    _ = self.job

        with ThreadPoolExecutor(1) as background:
            background.submit(load)
            try:
                yield
            finally:
                finished.set()

    def _identity(self, path: Path) -> dict[str, Any]:
        """All that a result depends on."""
        return {
            "recording": path.name,
            "recording_fingerprint": fingerprint(path),
            "reading": {name: str(value) for name, value in self.reading.items()},
            **({"colours": plain(self.colours)} if self.colours else {}),
            **({"pictures": True} if self.pictures else {}),
            "model_sha256": self._model_digest,
            **{name: getattr(self, name) for name in ("window_us", "window_events", "events", "video")},
        }

    def _is_done(self, path: Path, out: Path) -> bool:
        earlier = None if self.overwrite else finished_job(out)
        return earlier is not None and earlier == self._identity(path)

    @cached_property
    def _model_digest(self) -> str:
        if isinstance(self.model, str | Path):
            with find_model(self.model).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256(repr(self.model.spec).encode())
        for weight in self.model.state_dict().values():
            digest.update(weight.cpu().float().numpy().tobytes())
        return digest.hexdigest()


def _open(source: Recording | str | Path | None, reading: dict[str, Any]) -> Recording:
    if source is None:
        from evseg.simulation.motion.simulate import demo_recording

        return demo_recording()
    return source if isinstance(source, Recording) else open_recording(source, **reading)


def _targets(source: Path, out: Path, passed_over: list[Path]) -> dict[Path, Path]:
    """A folder for each recording, named like it. Its suffix stays only where names would clash."""

    @cache
    def is_result(product: Path) -> bool:
        inside = product.name in PRODUCTS and _real(product).is_relative_to(_real(out))
        return inside and finished_job(product.parent) is not None

    # What an earlier run wrote inside the folder is neither new input nor worth a mention.
    others: list[Path] = []
    found = [path for path in find_recordings(source, others) if not is_result(path)]
    passed_over += (path for path in others if not is_result(path) and not is_result(path.parent))
    if not (names := {path: path.relative_to(source) for path in found}):
        seen = (
            f" Its other files, such as {passed_over[0].name}, are not named like any." if passed_over else ""
        )
        raise InputError(
            f"{source} holds no recordings.{seen} Name a recording, or a folder with some in it."
        )
    stems = {path: name if path.is_dir() else name.with_suffix("") for path, name in names.items()}
    uses = Counter([*stems.values(), *{folder for name in names.values() for folder in name.parents}])
    return {path: out / (stem if uses[stem] == 1 else names[path]) for path, stem in stems.items()}


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise for a link that leads to itself."""
    return Path(os.path.realpath(path))
