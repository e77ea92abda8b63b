"""The public datasets that open as downloaded. A new one is one file beside this, and one row here."""

import re
from pathlib import Path

from evseg.formats.sequences import ddd17, dsec, esd, evimo, m3ed, mvsec
from evseg.formats.sequences.layout import DatasetLayout
from evseg.formats.source import Hints, Source

DATASETS = (
    DatasetLayout("ESD", esd.is_sequence, esd.read, esd.find),
    DatasetLayout("DSEC-Semantic", dsec.is_sequence, dsec.read, dsec.find),
    DatasetLayout("DDD17", ddd17.is_sequence, ddd17.read, ddd17.find),
    DatasetLayout("EVIMO", evimo.is_sequence, evimo.read, evimo.find),
    DatasetLayout("M3ED", m3ed.is_sequence, m3ed.read, m3ed.find),
    DatasetLayout("MVSEC", mvsec.is_sequence, mvsec.read),
)


def layout_of(sequence: Path) -> DatasetLayout | None:
    return next((layout for layout in DATASETS if layout.is_sequence(sequence)), None)


def is_ground_truth(path: Path) -> bool:
    """M3ED and MVSEC keep theirs in files beside the one of events, NAME_data."""
    name = re.fullmatch(r"(.+?)_(semantics|(depth_|pose_)?gt\w*)", path.stem)
    return name is not None and any(
        layout_of(path.with_name(f"{name[1]}_data{suffix}")) for suffix in (".h5", ".hdf5")
    )


def read(path: Path, hints: Hints) -> Source:
    layout = layout_of(path)
    assert layout is not None
    return Source(layout.read(path, hints))
