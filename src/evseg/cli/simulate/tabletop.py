from pathlib import Path
from typing import Annotated

from typer import Option

from evseg.cli.common.options import Overwrite, Seed, Workers


def tabletop(
    out: Annotated[Path, Option("--out", "-o", help="The folder to write.")] = Path("tabletop"),
    scenes: Annotated[int, Option(min=0, help="Recordings of known objects, for train, val and test.")] = 10,
    unknown: Annotated[
        int | None, Option(min=0, help="Recordings of unknown objects. By default as many as in test.")
    ] = None,
    captures: Annotated[int | None, Option(min=0, help="Captures for `evseg label`. By default one.")] = None,
    duration: Annotated[float, Option(help="Seconds of each scene.")] = 1.0,
    event_rate: Annotated[float | None, Option(help="Events a second for each camera, such as 26e3.")] = None,
    varied: Annotated[
        bool, Option("--varied", help="New objects, lenses and sensors in every scene, all of one class.")
    ] = False,
    trajectory: Annotated[str | None, Option(help="linear, rotary or general. By default each.")] = None,
    speed: Annotated[float | None, Option(help="In m/s. By default 0.15, 0.3 and 1.")] = None,
    light: Annotated[str | None, Option(help="normal or low. By default each.")] = None,
    height: Annotated[float | None, Option(help="Metres above the table. By default 0.62 and 0.82.")] = None,
    objects: Annotated[int | None, Option(help="By default 2, 4, 6, 8 and 10.")] = None,
    moving_object: Annotated[bool, Option("--moving-object", help="One object moves by itself.")] = False,
    clock_offset: Annotated[float, Option(help="Seconds that a capture's event clock is ahead.")] = 0.0,
    poses: Annotated[bool, Option(help="Give captures a poses.txt.")] = True,
    annotate_every: Annotated[int, Option(help="Give captures a mask on one frame in this many.")] = 1,
    seed: Seed = 0,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Objects on a table, seen by ESD's rig: labelled recordings, and captures with their truth."""
    options = dict(locals())
    from evseg.simulation.tabletop.simulate import simulate_tabletop

    print(f"Wrote {simulate_tabletop(**options, progress=True)}")
