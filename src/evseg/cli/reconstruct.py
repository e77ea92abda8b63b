from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evseg.cli.common.options import Arch, Device, Overwrite
from evseg.cli.common.reading import with_reading_options


@with_reading_options
def reconstruct(
    recording: Annotated[Path, Argument(help="A recording in any format.")],
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="An .mp4, an .h5 or a folder for PNGs. By default NAME-pictures.mp4."),
    ] = None,
    model: Annotated[str, Option(metavar="NAME|FILE", help="picture, or a model file.")] = "picture",
    window_ms: Annotated[
        float | None, Option(min=0.001, max=3.6e6, help="The time between pictures. By default 50.")
    ] = None,
    device: Device = None,
    arch: Arch = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Turn a recording's events into grey pictures."""
    from evseg.inference.pictures.reconstruct import reconstruct

    out = out or Path(f"{recording.resolve().stem}-pictures.mp4")
    count = reconstruct(
        recording, out, model=model, window_us=None if window_ms is None else round(window_ms * 1000),
        device=device, arch=arch, overwrite=overwrite, progress=True, **reading,
    )  # fmt: skip
    print(f"Wrote {count:,} picture{'s' * (count != 1)} to {out}")
