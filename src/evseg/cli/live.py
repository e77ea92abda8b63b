from __future__ import annotations

import json
import os
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evseg.cli.common.options import Arch, Device, Overwrite
from evseg.cli.common.reading import with_reading_options


@with_reading_options
def live(
    source: Annotated[
        str | None,
        Argument(
            help="inivation or prophesee, with :SERIAL to choose among several, or a recording to replay at "
            "its own pace. By default, the first camera that is plugged in."
        ),
    ] = None,
    model: Annotated[str, Option(metavar="NAME|FILE", help="motion, tabletop or a model file.")] = "motion",
    json_lines: Annotated[
        bool, Option("--json", help="Print each window's objects as one line of JSON.")
    ] = False,
    record: Annotated[Path | None, Option(metavar="FILE.h5", help="Also save every event.")] = None,
    repeat: Annotated[bool, Option("--repeat", help="Start a recording again when it ends.")] = False,
    page: Annotated[bool, Option(help="Show masks and tracks in a page on 127.0.0.1.")] = True,
    port: Annotated[int, Option(min=0, max=65535, help="The page's port. By default, any free one.")] = 0,
    arch: Arch = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Segment a camera as it runs. Ctrl-C stops it."""
    from evseg.inference.live import loop
    from evseg.web.live import live_page, summary

    results = loop.live(
        source, model, record=record, repeat=repeat, device=device, arch=arch, overwrite=overwrite, **reading
    )
    count = skipped = late_events = 0
    latencies = 0.0
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if page:
            address, show = stack.enter_context(live_page(source or "Camera", port))
            _say(f"Watch at {address}")
        for result in stack.enter_context(closing(results)):
            if page:
                show(result)
            if json_lines and not _print_line(summary(result)):
                break
            if result.skipped and not skipped:
                _say("warning: windows come faster than they are handled, so some are skipped.")
            count, latencies = count + 1, latencies + result.latency
            skipped, late_events = result.skipped, result.late_events
    mean_ms = 1000 * latencies / max(count, 1)
    _say(f"{count:,} results, {mean_ms:.0f} ms mean latency, {skipped:,} windows skipped")
    if late_events:
        _say(f"warning: {late_events:,} events came only after their window had been closed.")
    if record is not None and count:
        _say(f"Wrote {record}")


def _print_line(value: dict[str, Any]) -> bool:
    """Whether anyone is still reading."""
    try:
        print(json.dumps(value), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        return False
    return True


def _say(message: str) -> None:
    """Standard output is kept for the JSON lines."""
    print(message, file=sys.stderr, flush=True)
