from pathlib import Path
from typing import Annotated

from typer import Option

from evseg.cli.common.options import Overwrite, Seed, Workers


def motion(
    out: Annotated[Path, Option("--out", "-o", help="The dataset folder to write.")] = Path("motion-scenes"),
    scenes: Annotated[int, Option(min=1, help="How many in all. A tenth each go to val and test.")] = 40,
    seconds: Annotated[float, Option(help="The length of each scene.")] = 1.0,
    width: int = 346,
    height: int = 260,
    flow: Annotated[bool, Option("--flow", help="Also store the exact optical flow.")] = False,
    seed: Seed = 0,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Things that move on their own through 3D rooms and streets, before a resting or moving camera."""
    options = dict(locals())
    from evseg.simulation.motion.simulate import simulate_motion

    simulate_motion(**options, progress=True)
    print(f"Wrote {scenes} scenes to {out}")
