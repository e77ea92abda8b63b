from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evseg.cli.common.options import Overwrite


def label(
    capture: Annotated[Path, Argument(help="A folder of RGB-D frames, masks, calibration and events.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="The folder to write. By default labelled/NAME.")
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help="3d, or icp for ESD's Algorithm 1.")] = "3d",
    overwrite: Overwrite = False,
) -> None:
    """Give every event a label and a depth, from masks drawn on RGB-D frames."""
    from evseg.labelling.pipeline import label

    out = out or Path("labelled", capture.resolve().name)
    summary = label(capture, out, method=method, overwrite=overwrite, progress=True)
    for camera in summary.cameras:
        calibration = "" if camera.offset_us is None else f", {camera.calibration}"
        print(f"{camera.rig.name}: {camera.events:,} events, {camera.unknown_share:.1%} unknown{calibration}")
    if any(camera.calibration.degrees for camera in summary.cameras):
        print(f"The corrected extrinsics are in {summary.out / 'camchain.yaml'}")
    print(f"Labelled {summary.recorded:.2f} s in {summary.seconds:.2f} s")
    print(f"Wrote {summary.out}. Review it in {summary.out / 'report.html'}")
