from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from evseg.cli.common.options import Arch, Device, Overwrite
from evseg.cli.common.reading import with_reading_options


@with_reading_options
def benchmark(
    data: Annotated[Path, Argument(help="A dataset with a training split and a held-out one.")],
    models: Annotated[
        list[str] | None,
        Argument(help="Architectures or recipes to train, and models to score. By default ESD's and kwyaf."),
    ] = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="For the architectures.")] = "esd1",
    steps: Annotated[int | None, Option(help="Each model's budget. By default the recipe's.")] = None,
    seeds: Annotated[int, Option(min=1, help="Train each this often, for a mean and a deviation.")] = 1,
    splits: Annotated[
        list[str] | None, Option("--split", help="To score. By default test and unknown, else val.")
    ] = None,
    arch: Arch = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="[MODEL:]KEY=VALUE", help="A recipe key, for all or one. May be repeated."),
    ] = None,
    out: Annotated[Path, Option("--out", "-o", help="The folder for the runs and results.")] = Path(
        "benchmark"
    ),
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Train and score several models at an equal budget. Repeat an interrupted command to resume it."""
    from evseg.training.benchmark import ESD_MODELS, benchmark
    from evseg.training.recipe import parse_setting

    overrides: dict[str, Any] = {"arch": arch}
    overrides |= dict(map(parse_setting, settings or ())) | ({} if steps is None else {"steps": steps})
    comparison = benchmark(
        data,
        out,
        models or ESD_MODELS,
        recipe=recipe,
        seeds=seeds,
        splits=splits or (),
        device=device,
        overwrite=overwrite,
        progress=True,
        **overrides,
        **reading,
    )
    print(f"{comparison.table()}\nReport: {out / 'report.html'}")
    if comparison.failures:
        raise Exit(1)
