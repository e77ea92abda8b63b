import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evseg.cli.common.options import Device, Overwrite, Sam
from evseg.cli.common.reading import with_reading_options


@with_reading_options
def annotate(
    path: Annotated[Path, Argument(help="A capture folder, or a recording.")],
    prompts: Annotated[
        Path | None, Option(metavar="FILE", help="Boxes and points as JSON, in place of the page.")
    ] = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="Where masks/ goes. By default the capture, or else annotated/NAME."),
    ] = None,
    propagate: Annotated[bool, Option(help="In a capture, add masks for the most different views.")] = True,
    sam: Sam = None,
    browser: Annotated[bool, Option(help="Open the page, as well as printing its address.")] = True,
    port: Annotated[int, Option(min=0, max=65535, help="The page's port. By default, any free one.")] = 0,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Make masks from boxes and clicks, with SAM."""
    from evseg.labels import SAM, annotate

    result = annotate(
        path, out, prompts=prompts, propagate=propagate, sam=sam or SAM, device=device, port=port,
        browser=browser, overwrite=overwrite, progress=True, **reading,
    )  # fmt: skip
    if not result.frames:
        print("No frame has a mask yet.")
        return
    print(f"{result.masks}: {len(result.frames)} frame(s) with masks of {', '.join(result.classes[1:])}")
    if result.propagated:
        print(f"Propagated to the views of frame(s) {', '.join(map(str, result.propagated))}")
    if result.labelled:
        print(f"Wrote {result.labelled}")
    elif out is None:
        print(f"Label the events with: evseg label {shlex.quote(str(path))}")
