"""The two verbs that make labels: `annotate` makes masks, and `label` gives every event a label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evseg.core.capture import Capture
from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.core.runtime.extras import naming_extra
from evseg.core.runtime.progress import progress_bar
from evseg.teachers.prompts import SAM, read_prompts


def label(
    capture: str | Path | Capture | Recording,
    out: str | Path,
    *,
    teacher: str | Path | None = None,
    method: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> Any:
    """Labels a capture's events from its masks, or with a `teacher` those of a recording or a folder of them.

    `method` is for captures. A teacher takes the `options` classes, every, confidence, pictures, sam and
    device, and those of `open_recording`. The result is a `Summary`, or a `TeacherSummary`.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if teacher is not None:
        from evseg.teachers.pipeline import label_with_teacher

        if method is not None or isinstance(capture, Capture):
            raise InputError(
                "A teacher labels recordings. Leave it out to label a capture, or with --method."
            )
        return label_with_teacher(capture, out, teacher, overwrite=overwrite, progress=progress, **options)
    if options:
        raise InputError(f"--{next(iter(options)).replace('_', '-')} is for a teacher. Add --teacher NAME.")
    if isinstance(capture, Recording) or (not isinstance(capture, Capture) and Path(capture).is_file()):
        raise InputError(
            f"{getattr(capture, 'path', capture)} is not a folder. To label a recording, add --teacher NAME. "
            "Otherwise give a capture folder; `evseg convert` makes one from a bag."
        )
    from evseg.labelling import pipeline

    return pipeline.label(capture, out, method=method or "3d", overwrite=overwrite, progress=progress)


@dataclass(frozen=True)
class Annotation:
    """The folder of `masks`, the annotated `frames`, each id's name, and a `labelled` recording.

    In a capture, the `propagated` frames have masks too, which follow from the annotated ones.
    """

    masks: Path
    frames: tuple[int, ...]
    classes: tuple[str, ...]
    labelled: Path | None
    propagated: tuple[int, ...]


def annotate(
    source: str | Path | Recording,
    out: str | Path | None = None,
    *,
    prompts: str | Path | Sequence[dict[str, Any]] | None = None,
    propagate: bool = True,
    sam: str | Path = SAM,
    device: str | None = None,
    port: int = 0,
    browser: bool = True,
    overwrite: bool = False,
    progress: bool = False,
    **reading: Any,
) -> Annotation:
    """Makes masks for a capture or a recording with SAM, from `prompts` or else in a page.

    The page's address is printed, and the call returns when Finish is clicked there, or on Ctrl-C.
    """
    from evseg.formats.annotations.editable import edit_masks
    from evseg.teachers.annotation import job
    from evseg.teachers.annotation.subject import open_subject

    given = None if prompts is None else read_prompts(prompts)
    with (
        open_subject(source, out, device, progress, **reading) as subject,
        edit_masks(subject.out, subject.names, subject.size) as masks,
    ):
        job.check_labelled_recording(subject)
        job.claim_masks(subject, masks)
        job.check_prompts(given or (), subject, masks, overwrite)
        with naming_extra("teachers"):
            from evseg.teachers.sam import QUICK_SIDE, Sam

        if given:
            with progress_bar("Annotating", len({prompt.frame for prompt in given}), progress) as update:
                for _ in job.follow_prompts(given, subject, masks, Sam(sam, device)):
                    update(advance=1)
        else:
            from evseg.teachers.annotation.editor import Editor
            from evseg.web.annotate import run_page

            run_page(Editor(subject, masks, Sam(sam, device)), port, browser)
        if propagate:
            job.propagate_masks(subject, masks, lambda: Sam(sam, device, QUICK_SIDE), progress)
        labelled = job.write_labelled_recording(subject, masks)
        frames, propagated = tuple(sorted(masks.annotated)), tuple(sorted(masks.propagated))
        return Annotation(masks.folder, frames, tuple(masks.names), labelled, propagated)
