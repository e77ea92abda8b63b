"""The `evseg` command. Each verb imports its job only when it runs, which keeps `--help` instant."""

import atexit
import gc
import signal
import sys
import warnings
from typing import Annotated

import typer

from evseg import __version__
from evseg.cli import (
    annotate,
    benchmark,
    convert,
    evaluate,
    export,
    info,
    label,
    live,
    reconstruct,
    segment,
    simulate,
    train,
    view,
)
from evseg.core.errors import InputError, InputWarning
from evseg.core.runtime.extras import naming_extra

app = typer.Typer(
    help="Segment event-camera recordings, label your own, and train models on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"evseg {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(segment.segment)
app.command()(live.live)
app.command()(reconstruct.reconstruct)
app.command()(annotate.annotate)
app.command()(label.label)
app.add_typer(simulate.app, name="simulate")
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(benchmark.benchmark)
app.command()(export.export)
app.command()(info.info)
app.command()(convert.convert)
app.command()(view.view)


def main() -> None:
    # Numba and torch import millions of lasting objects; sweeping them is a third of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # A polite kill unwinds like Ctrl-C, so partial outputs are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with naming_extra():
            app(prog_name="evseg")
    except (InputError, InputWarning, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
