"""`evseg label --teacher`: from a recording, or a folder of them, to model-labelled ones and a report."""

from __future__ import annotations

import errno
import json
import shutil
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.core.runtime import manifest
from evseg.core.runtime.extras import naming_extra
from evseg.core.runtime.output import claim_folder, new_file
from evseg.core.runtime.progress import progress_bar
from evseg.formats.annotations.class_names import Classes
from evseg.formats.capture.folder import is_capture
from evseg.formats.open import find_recordings, is_recording_folder, open_recording
from evseg.inference.job.summary import fingerprint
from evseg.teachers.classes import read_choice
from evseg.teachers.consistency import settled
from evseg.teachers.footage import Footage
from evseg.teachers.keyframes import KeyFrame, key_frames, with_frames_between
from evseg.teachers.prediction import cached
from evseg.teachers.prompts import SAM
from evseg.teachers.review import Review, render_report
from evseg.teachers.transfer import write_labelled

if TYPE_CHECKING:
    from evseg.teachers.networks import Teacher

_VERB, _REPORT = "label --teacher", "report.html"
_LONGEST_INTERVAL_S = 2  # Flow drifts, and the frames of a few intervals are held in memory.
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


@dataclass(frozen=True)
class TeacherSummary:
    """By input: `done` has this run's recordings, `skipped` an earlier run's, and `failed` the causes."""

    out: Path
    done: dict[Path, Review] = field(default_factory=dict)
    skipped: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)


def label_with_teacher(
    source: str | Path | Recording,
    out: str | Path,
    teacher: str | Path,
    *,
    classes: Classes | Mapping[str, Sequence[str]] | None = None,
    every: float = 0.25,
    confidence: float = 0.8,
    pictures: bool = False,
    sam: str | Path = SAM,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **reading: Any,
) -> TeacherSummary:
    """Writes `out`/STEM.h5 for each recording. The teacher runs `every` so many seconds."""
    if not 0.001 <= every <= _LONGEST_INTERVAL_S:
        raise InputError(f"--every is the seconds between key frames, from 0.001 to {_LONGEST_INTERVAL_S}.")
    if not 0 < confidence <= 1:
        raise InputError("--confidence is a score above 0 and up to 1.")
    reading = {name: value for name, value in reading.items() if value is not None}
    job = _Job(str(teacher), read_choice(classes), every, confidence, pictures, str(sam), device, reading)
    summary = TeacherSummary(out := Path(out))
    with claim_folder(out, [_REPORT], verb=_VERB, inputs=()) as output:
        output.check(overwrite=True)  # The report describes the whole folder, so each run replaces it.
        if isinstance(source, Recording) or not Path(source).is_dir() or is_recording_folder(Path(source)):
            recording = source if isinstance(source, Recording) else open_recording(source, **reading)
            target = out / f"{_without_suffix(recording.path.absolute()).name}.h5"
            summary.done[recording.path] = job.label(recording, target, overwrite, progress)
        else:
            _label_folder(job, Path(source), summary, overwrite, progress)
        if reviews := _reviews(out, list(summary.done.values())):
            with output.update() as staged:
                (staged / _REPORT).write_text(render_report(out, reviews), "utf-8")
    return summary


@dataclass(frozen=True)
class _Job:
    name: str
    classes: tuple[str, ...] | None
    every: float
    confidence: float
    pictures: bool
    sam: str
    device: str | None
    reading: dict[str, Any]

    @cached_property
    def teacher(self) -> Teacher:
        with naming_extra("teachers"):
            from evseg.teachers.networks import Teacher

        return Teacher(self.name, self.classes, self.confidence, self.sam, self.device)

    def identity(self, path: Path) -> dict[str, Any]:
        """All that a result depends on. A model's folder counts by its weights, and not by its path."""
        return {
            "recording": fingerprint(path),
            "reading": {name: str(value) for name, value in self.reading.items()},
            "models": [fingerprint(Path(name)) or name for name in (self.name, self.sam)],
            "classes": list(self.classes or ()),
            **{name: getattr(self, name) for name in ("every", "confidence", "pictures")},
        }

    def label(self, recording: Recording, target: Path, overwrite: bool, progress: bool) -> Review:
        cache, identity = target.with_name(f".{target.name}.teacher"), self.identity(recording.path)
        with new_file(target, overwrite, verb=_VERB, inputs=[recording.path]) as staged:
            footage, teacher = Footage.of(recording, self.pictures), self.teacher
            conditions = {
                "labels": "model-labelled",
                "teacher": Path(self.name).resolve().name if Path(self.name).is_dir() else self.name,
                "teacher_input": "frames" if footage.frames else "pictures",
                "teacher_job": identity,
            }
            predict = cached(partial(teacher, is_picture=not footage.frames), cache, json.dumps(identity))
            keys = key_frames(footage, predict, round(self.every * 1e6), self.device)
            with closing(_reported(keys, footage, progress)) as keys:
                frames = with_frames_between(settled(keys, self.confidence, teacher.kind == "detector"))
                names, instances = teacher.classes.names, teacher.kind != "semantic"
                write_labelled(staged, footage, frames, names, conditions, instances)
        shutil.rmtree(cache, ignore_errors=True)
        return Review.of(open_recording(target))


def _reported(keys: Iterator[KeyFrame], footage: Footage, show: bool) -> Generator[KeyFrame, None, None]:
    with progress_bar("Labelling", footage.end - footage.start, show) as update:
        for key in keys:
            update(completed=key.frames[-1].t - footage.start)
            yield key


def _label_folder(job: _Job, folder: Path, summary: TeacherSummary, overwrite: bool, progress: bool) -> None:
    """A bad file is noted and passed. A fault that every file would meet, like a full disk, stops all."""
    if is_capture(folder):
        raise InputError(
            f"{folder} is a capture, whose labels come from masks. Make those with `evseg annotate` and "
            f"leave out --teacher, or give the teacher {folder / 'events'}."
        )
    earlier = {path.resolve() for path in _outputs(summary.out)}
    if not (paths := [path for path in find_recordings(folder) if path.resolve() not in earlier]):
        raise InputError(f"{folder} holds no recordings. Name a recording, or a folder with some in it.")
    stems = {path: _without_suffix(path).relative_to(folder) for path in paths}
    uses = Counter(stems.values())
    for path, stem in stems.items():
        target = summary.out / f"{stem if uses[stem] == 1 else path.relative_to(folder)}.h5"
        if not overwrite and target.resolve() in earlier and _job_of(target) == job.identity(path):
            summary.skipped.append(path)
            continue
        _ = job.teacher
        try:
            summary.done[path] = job.label(open_recording(path, **job.reading), target, overwrite, progress)
        except (InputError, OSError) as error:
            if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
                raise
            summary.failed[path] = str(error) if str(path) in str(error) else f"{path}: {error}"


def _without_suffix(path: Path) -> Path:
    return path if path.is_dir() else path.with_suffix("")


def _outputs(out: Path) -> list[Path]:
    """The recordings that teachers have labelled in and below `out`."""
    listed = (
        listing.parent / entry.name
        for listing in out.rglob(manifest.MANIFEST)
        for entry in manifest.read_manifest(listing.parent)
        if entry.verb == _VERB
    )
    return sorted({path for path in listed if path.suffix == ".h5" and path.is_file()})


def _job_of(path: Path) -> dict[str, Any] | None:
    try:
        return open_recording(path).conditions.get("teacher_job")
    except InputError:
        return None


def _reviews(out: Path, fresh: list[Review]) -> list[Review]:
    """This run's come first."""
    known = {review.recording.path for review in fresh}
    older = (path for path in _outputs(out) if path not in known and _job_of(path))
    return [*fresh, *(Review.of(open_recording(path)) for path in older)]
