from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from evseg.cli.common.options import Colours, Device, Overwrite, parse_colours
from evseg.cli.common.reading import with_reading_options


@with_reading_options
def train(
    context: Context,
    data: Annotated[
        Path, Argument(help="A dataset, labelled recordings, one recording, or simulated:motion.")
    ],
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Such as dsec, ddd17 or a TOML file.")
    ] = None,
    arch: Annotated[str | None, Option(help="Such as kwyaf, or module:Class. By default kwyaf-lite.")] = None,
    steps: Annotated[int | None, Option(help="Train for this many steps. By default 500.")] = None,
    epochs: Annotated[float | None, Option(help="Or for this many passes over the data.")] = None,
    minutes: Annotated[float | None, Option(help="Or for this long.")] = None,
    batch_size: Annotated[int | None, Option(help="Clips for each step, over all processes.")] = None,
    learning_rate: Annotated[float | None, Option("--learning-rate", "--lr", help="At its peak.")] = None,
    init: Annotated[str | None, Option(metavar="NAME|FILE", help="Fine-tune this evseg model.")] = None,
    pretrained: Annotated[str | None, Option(help="Encoder weights: a timm or Hugging Face name.")] = None,
    encoder_learning_rate: Annotated[
        float | None,
        Option("--encoder-learning-rate", "--encoder-lr", help="The encoder's own. 0 freezes it."),
    ] = None,
    teacher: Annotated[str | None, Option(help="Distil this image encoder, with no labels.")] = None,
    freeze: Annotated[list[str] | None, Option(help="A part to leave as it is, such as encoder.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same result.")] = None,
    colours: Colours = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any recipe key. May be repeated.")
    ] = None,
    out: Annotated[Path, Option("--out", "-o", help="The run's folder.")] = Path("run"),
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Train a model. Repeat an interrupted command to resume it."""
    from evseg.datasets.open import open_dataset
    from evseg.evaluation.ranks import is_first_rank
    from evseg.training.recipe import Recipe, load_recipe, parse_setting

    flags = {key: value for key, value in context.params.items() if key in Recipe.__dataclass_fields__}
    flags |= {"freeze": freeze or None, "colours": parse_colours(colours) or None}
    overrides = dict(map(parse_setting, settings or ())) | {k: v for k, v in flags.items() if v is not None}
    # A typo in either is refused before torch loads.
    class_count = load_recipe(recipe, **overrides).class_count
    simulated = str(data).startswith("simulated:")
    dataset = data if simulated else open_dataset(data, class_count=class_count, **reading)

    from evseg.training.train import train

    result = train(
        dataset, out, recipe=recipe, device=device, overwrite=overwrite, progress=True, **overrides
    )
    if not is_first_rank():
        return
    print(
        f"Trained to step {result.steps:,} in {result.seconds:.1f} s, with a last loss of {result.loss:.3f} "
        f"({result.segments_per_second:,.0f} segments/s, {result.seconds_waiting:.1f} s waiting for data)."
    )
    if result.validation_miou is not None:
        print(f"Kept step {result.best_step:,}, with a validation mIoU of {result.validation_miou:.3f}.")
    print(f"Model: {result.model}")
