from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evseg.cli.common.options import Device, Overwrite, Sam
from evseg.cli.common.reading import with_reading_options
from evseg.core.errors import InputError

if TYPE_CHECKING:
    from evseg.teachers.pipeline import TeacherSummary

_MOST_CLASSES_NAMED = 6


@with_reading_options
def label(
    capture: Annotated[
        Path,
        Argument(
            metavar="PATH", help="A capture folder or, with --teacher, a recording or a folder of them."
        ),
    ],
    out: Annotated[
        Path | None, Option("--out", "-o", help="The folder to write. By default labelled/NAME.")
    ] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="For a capture: 3d (the default), or icp for ESD's Algorithm 1."),
    ] = None,
    teacher: Annotated[
        str | None,
        Option(
            metavar="NAME|FOLDER", help="A semantic or panoptic network or a detector, from Hugging Face."
        ),
    ] = None,
    classes: Annotated[
        str | None,
        Option(metavar="LIST|FILE", help="The teacher's classes to keep, such as person,vehicle=car+bus."),
    ] = None,
    every: Annotated[
        float | None, Option(metavar="SECONDS", help="The time between key frames. By default 0.25.")
    ] = None,
    confidence: Annotated[
        float | None, Option(metavar="SCORE", help="The score that an object needs. By default 0.8.")
    ] = None,
    pictures: Annotated[
        bool,
        Option("--pictures", help="Show the teacher pictures made from events, even if there are frames."),
    ] = False,
    sam: Sam = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Give every event a label: from a capture's masks, or from an image model as a teacher."""
    from evseg.labels import label

    options = {"classes": classes, "every": every, "confidence": confidence, "pictures": pictures or None}
    summary = label(
        capture, out or Path("labelled", capture.resolve().name if capture.is_dir() else capture.stem),
        teacher=teacher, method=method, sam=sam, device=device, overwrite=overwrite, progress=True,
        **options, **reading,
    )  # fmt: skip
    if teacher is not None:
        _print_teachers(summary)
        return
    for camera in summary.cameras:
        calibration = "" if camera.offset_us is None else f", {camera.calibration}"
        print(f"{camera.rig.name}: {camera.events:,} events, {camera.unknown_share:.1%} unknown{calibration}")
    if any(camera.calibration.degrees for camera in summary.cameras):
        print(f"The corrected extrinsics are in {summary.out / 'camchain.yaml'}")
    print(f"Labelled {summary.recorded:.2f} s in {summary.seconds:.2f} s")
    print(f"Wrote {summary.out}. Review it in {summary.out / 'report.html'}")


def _print_teachers(summary: "TeacherSummary") -> None:
    for review in summary.done.values():
        named = list(review.shares.items())[:_MOST_CLASSES_NAMED]
        shares = ", ".join(
            f"{share:.1%} {name}" for name, share in [*named, ("unknown", review.unknown_share)]
        )
        print(f"{review.recording.path}: {review.events:,} events, {shares}")
    if summary.skipped:
        print(f"Skipped {len(summary.skipped)} recording(s) that an earlier run had labelled")
    if summary.done or summary.skipped:
        print(f"Wrote {summary.out}. It is model-labelled, so review it in {summary.out / 'report.html'}")
    if summary.failed:
        causes = "".join(f"\n  {cause}" for cause in summary.failed.values())
        raise InputError(f"{len(summary.failed)} recording(s) could not be labelled:{causes}")
