"""Options that several verbs share."""

from typing import Annotated

from typer import Option

Overwrite = Annotated[bool, Option("--overwrite", help="Replace this command's own earlier output.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. By default CUDA, if present.")]
Workers = Annotated[int | None, Option(min=1, help="Processes. By default, one for each core.")]
Arch = Annotated[
    str | None, Option(metavar="MODULE:CLASS", help="The code of a model that was trained with your own.")
]
Sam = Annotated[
    str | None, Option(metavar="NAME|FOLDER", help="A SAM 2 model. By default facebook/sam2.1-hiera-tiny.")
]
Colours = Annotated[
    list[str] | None,
    Option("--colour", metavar="CLASS=COLOUR", help="Such as road=purple or car=#00008e. May be repeated."),
]


def parse_colours(settings: list[str] | None) -> dict[str, str]:
    return {name: colour for name, _, colour in (setting.rpartition("=") for setting in settings or ())}
