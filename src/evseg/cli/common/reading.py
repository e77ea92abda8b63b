"""Options for files that do not state all that a reader needs. Each is an argument of `open_recording`."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated

from typer import Option

_OPTIONS = {
    "size": ("WxH", "The sensor's size, such as 346x260, if the file states none."),
    "columns": ("ORDER", "The order of unnamed columns, such as t,x,y,p. _ skips one."),
    "time_unit": ("UNIT", "The unit of times, if the file states none: s, ms, us or ns."),
    "topic": ("NAME", "The stream of events to read, if the file has several."),
    "raw_encoding": ("NAME", "For a Prophesee RAW file whose header is missing: evt2, evt2.1 or evt3."),
    "clock": ("NAME", "For Prophesee RAW: sensor (the default), or metavision, which starts near 0."),
}


def with_reading_options(verb: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer these options in place of the verb's `**reading`, except any that it declares itself."""
    declared = signature(verb, eval_str=True)
    parameters = {name: parameter for name, parameter in declared.parameters.items() if name != "reading"}
    for name, (metavar, text) in _OPTIONS.items():
        option = Annotated[str | None, Option(metavar=metavar, help=text)]
        parameters.setdefault(name, Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option))
    verb.__signature__ = declared.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    return verb
