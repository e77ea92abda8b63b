from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evseg.cli.common.options import Overwrite, Seed, Workers


def frames(
    source: Annotated[Path, Argument(help="A folder with images/ and masks/, or a video file.")],
    out: Annotated[Path, Option("--out", "-o", help="The folder to write.")] = Path("frames-events"),
    masks: Annotated[Path | None, Option(help="The masks' folder, if it is not inside SOURCE.")] = None,
    classes: Annotated[
        str | None,
        Option(metavar="NAMES", help="Class names in id order, with commas; or a text file of them."),
    ] = None,
    void: Annotated[
        int | None, Option(min=0, max=255, help="The id that means unlabelled, besides 255.")
    ] = None,
    kind: Annotated[str, Option(help="video, stills, or auto to tell each folder by its images.")] = "auto",
    fps: Annotated[float | None, Option(help="A video's frame rate. By default its file's, or 30.")] = None,
    duration: Annotated[float, Option(help="Seconds for which each still is filmed.")] = 0.4,
    takes: Annotated[int, Option(min=1, help="Recordings of each training still or video.")] = 1,
    size: Annotated[
        str | None,
        Option(metavar="WxH", help="The sensor's size. By default the images', at most 640 a side."),
    ] = None,
    threshold: Annotated[
        float | None, Option(help="One contrast threshold, instead of random sensors for training.")
    ] = None,
    seed: Seed = 0,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn labelled video or labelled stills into labelled recordings."""
    options = dict(locals())
    from evseg.simulation.frames import simulate_frames

    print(f"Wrote {simulate_frames(**options, progress=True)}")
