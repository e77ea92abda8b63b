"""`evseg info`"""

import json
from typing import Annotated, Any

from typer import Argument

from evseg.cli.common.options import Json
from evseg.cli.common.reading import with_reading_options


@with_reading_options
def info(
    path: Annotated[str, Argument(help="A recording, a dataset, a capture, or a model's name or file.")],
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Describe a recording, a dataset, a capture or a model."""
    from evseg.cli.common.descriptions import as_text
    from evseg.facts import info as describe

    facts = describe(path, **reading)
    print(json.dumps(facts, indent=2) if as_json else as_text(facts))
