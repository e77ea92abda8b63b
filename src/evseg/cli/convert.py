"""`evseg convert`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evseg.cli.options import Overwrite
from evseg.cli.reading import Columns, Size, TimeUnit, Topic


def convert(
    source: Annotated[Path, Argument(help="A recording in any format.")],
    target: Annotated[Path, Argument(help="A .h5, .raw, .csv or .npz file.")],
    start: Annotated[float | None, Option(help="Begin this many seconds after the first event.")] = None,
    end: Annotated[float | None, Option(help="Stop this many seconds after the first event.")] = None,
    part: Annotated[int | None, Option(min=1, help="Keep this stretch between jumps of the clock.")] = None,
    size: Size = None,
    columns: Columns = None,
    time_unit: TimeUnit = None,
    topic: Topic = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording in another format."""
    from evseg.formats.convert import convert as write

    count = write(
        source,
        target,
        start=start,
        end=end,
        part=part,
        size=size,
        columns=columns,
        time_unit=time_unit,
        topic=topic,
        overwrite=overwrite,
        progress=True,
    )
    print(f"Wrote {count:,} events to {target}")
