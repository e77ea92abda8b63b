"""The progress bar of every long job."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(description: str, total: float | None, show: bool) -> Iterator[Callable[..., None]]:
    """Yields `update(advance=…, completed=…, description=…)`. Draws on standard error, if a terminal."""
    if not (show and sys.stderr.isatty()):
        yield lambda **_: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda **changes: bar.update(task, **changes)
