"""The public datasets that open as downloaded. A new one is one file beside this, and one row here."""

from pathlib import Path

from evseg.formats.sequences import ddd17, dsec, esd
from evseg.formats.sequences.layout import Layout
from evseg.formats.source import Hints, Source

DATASETS = (
    Layout("ESD", esd.is_sequence, esd.open_sequence, esd.find),
    Layout("DSEC-Semantic", dsec.is_sequence, dsec.open_sequence, dsec.find),
    Layout("DDD17", ddd17.is_sequence, ddd17.open_sequence, ddd17.find),
)


def layout_of(sequence: Path) -> Layout | None:
    return next((layout for layout in DATASETS if layout.is_sequence(sequence)), None)


def read(path: Path, hints: Hints) -> Source:
    layout = layout_of(path)
    assert layout is not None
    return Source(layout.open_sequence(path))
