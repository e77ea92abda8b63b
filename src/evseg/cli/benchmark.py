from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evseg.cli.common.options import Device, Overwrite


def benchmark(
    data: Annotated[Path, Argument(help="ESD, or a folder with train/, test/ and optionally unknown/.")],
    models: Annotated[
        list[str] | None,
        Argument(help="Architectures to train, and models to score. By default ESD's seven and kwyaf."),
    ] = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="One for all the models.")] = "esd1",
    steps: Annotated[int | None, Option(help="Each model's budget. By default the recipe's.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="[MODEL:]KEY=VALUE", help="A recipe key, for all or one. May be repeated."),
    ] = None,
    out: Annotated[Path, Option("--out", "-o", help="The folder for the runs and results.")] = Path(
        "benchmark"
    ),
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Train and score several models at an equal budget. Repeat an interrupted command to resume it."""
    from evseg.training.benchmark import ESD_MODELS, benchmark
    from evseg.training.recipe import parse_setting

    overrides = dict(map(parse_setting, settings or ())) | ({} if steps is None else {"steps": steps})
    comparison = benchmark(
        data,
        out,
        models or ESD_MODELS,
        recipe=recipe,
        device=device,
        overwrite=overwrite,
        progress=True,
        **overrides,
    )
    print(f"{comparison.table()}\nReport: {out / 'report.html'}")
    if comparison.failures:
        raise Exit(1)
