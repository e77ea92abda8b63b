from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evseg.cli.common.options import Colours, Overwrite, parse_colours
from evseg.cli.common.reading import with_reading_options


@with_reading_options
def view(
    path: Annotated[Path, Argument(help="A recording in any format.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="An .mp4 video or a .png contact sheet. By default NAME.mp4.")
    ] = None,
    show: Annotated[
        str,
        Option(
            metavar="PANELS",
            help="Any of events,labels,instances,depth,frames,masks,pictures. By default, all it holds.",
        ),
    ] = "",
    window_ms: Annotated[float, Option(min=0.001, max=3.6e6, help="The time that each picture covers.")] = 50,
    start: Annotated[float, Option(help="Seconds from the first event.")] = 0,
    end: Annotated[float | None, Option(help="Seconds from the first event.")] = None,
    colours: Colours = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Draw a recording's events, with its labels, masks, frames and depth."""
    from evseg.viewing import view

    out = out or Path(f"{path.resolve().stem}.mp4")
    view(
        path, out, show=show, window_us=round(window_ms * 1000), start=start, end=end,
        colours=parse_colours(colours), overwrite=overwrite, progress=True, **reading,
    )  # fmt: skip
    print(f"Wrote {out}")
