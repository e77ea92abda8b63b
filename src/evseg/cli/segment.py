from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evseg.cli.common.options import Arch, Colours, Device, Overwrite, parse_colours
from evseg.cli.common.reading import with_reading_options
from evseg.core.errors import InputError, printable

if TYPE_CHECKING:
    from evseg.inference.job.summary import FolderSummary, RecordingSummary

_LONGEST_LIST = 20


@with_reading_options
def segment(
    recording: Annotated[
        Path | None,
        Argument(help="A recording in any format, or a folder of them. By default, a simulated scene."),
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="The folder to write. By default segmented/NAME.")
    ] = None,
    model: Annotated[str, Option(metavar="NAME|FILE", help="motion, tabletop or a model file.")] = "motion",
    events: Annotated[
        bool, Option("--events", help="Also write events.h5, with a label on every event.")
    ] = False,
    video: Annotated[bool, Option(help="Write overlay.mp4.")] = True,
    pictures: Annotated[
        bool, Option("--pictures", help="Draw the overlay on grey pictures, reconstructed from the events.")
    ] = False,
    window_ms: Annotated[
        float | None, Option(min=0.001, max=3.6e6, help="Instead of the model's own window.")
    ] = None,
    window_events: Annotated[int | None, Option(min=1, help="Cut windows by this count instead.")] = None,
    device: Device = None,
    arch: Arch = None,
    colours: Colours = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Turn a recording into masks, an overlay video and labelled events."""
    from evseg.inference.job.pipeline import segment
    from evseg.inference.job.summary import RecordingSummary

    summary = segment(
        recording,
        out or Path("segmented", recording.resolve().stem if recording else "demo"),
        model=model, events=events, video=video, window_events=window_events, device=device, arch=arch,
        window_us=None if window_ms is None else round(window_ms * 1000), overwrite=overwrite, progress=True,
        colours=parse_colours(colours), pictures=pictures, **reading,
    )  # fmt: skip
    if isinstance(summary, RecordingSummary):
        _print_one(summary)
    else:
        _print_folder(summary)


def _masks(summary: RecordingSummary) -> str:
    return "1 mask" if summary.windows == 1 else f"{summary.windows:,} masks"


def _print_one(summary: RecordingSummary) -> None:
    from evseg.inference.job.summary import COMPILING

    recorded = (summary.end_us - summary.start_us) / 1e6
    print(
        f"{_masks(summary)} of {summary.width}×{summary.height}, "
        f"from {summary.events:,} events over {recorded:.2f} s"
    )
    for stage, seconds in summary.stage_seconds.items():
        if stage == COMPILING:
            print(f"  {stage:<16}{seconds:8.1f} s, this once, and not counted below")
        else:
            print(f"  {stage:<16}{1000 * seconds / summary.windows:8.1f} ms a mask")
    print(f"{summary.seconds:.2f} s on {summary.device}, {summary.real_time_factor:.2f}× real time")
    print(f"Wrote {summary.out}")


def _grouped(files: list[Path]) -> Iterator[str]:
    """Each file's name, but one line for a long series such as a folder of frames."""
    series: dict[Path, list[Path]] = {}
    for file in files:
        series.setdefault(file.with_name(f"*{file.suffix}"), []).append(file)
    for pattern, alike in series.items():
        yield from map(str, alike) if len(alike) <= _LONGEST_LIST else [f"{pattern} ({len(alike):,} files)"]


def _print_folder(summary: FolderSummary) -> None:
    for name in _grouped(summary.passed_over):
        print(printable(f"{name}: passed over, as not a recording"))
    for path, done in summary.done.items():
        print(f"{path}: {_masks(done)}, {done.real_time_factor:.2f}× real time")
    print(
        f"{len(summary.done)} segmented, {len(summary.skipped)} skipped as already done, "
        f"{len(summary.failed)} failed. The results are in {summary.out}"
    )
    if summary.failed:
        causes = "".join(f"\n  {cause}" for cause in summary.failed.values())
        raise InputError(f"Not every recording could be segmented.{causes}")
