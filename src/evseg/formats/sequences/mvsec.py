"""MVSEC's HDF5 files: two DAVIS346 cameras with their grey frames. It has no labels to segment by."""

from pathlib import Path

from evseg.core.recording import Recording, Timeline
from evseg.formats.hdf5.arrays import Hdf5Array, open_hdf5
from evseg.formats.sequences.stereo import choose_side, has_array
from evseg.formats.source import Hints, damaged
from evseg.formats.tables.columns import ColumnTable, Conventions

WIDTH, HEIGHT = 346, 260
_SECONDS = Conventions("s")


def is_sequence(path: Path) -> bool:
    return has_array(path, "davis/left/events")


def read(path: Path, hints: Hints) -> Recording:
    with open_hdf5(path) as file:
        side = choose_side(path, file["davis"], "events", hints)
        if side["events"].shape[1:] != (4,):
            raise damaged(path, f"{side.name}/events does not have the columns x, y, t and p")
        columns = {name: Hdf5Array.of(side["events"], (1, at)) for at, name in enumerate("xytp")}
        frames = None
        if "image_raw" in side:  # The outdoor_day sequences have none on the right.
            frames = Timeline(
                _SECONDS.microseconds(path, side["image_raw_ts"][()]), Hdf5Array.of(side["image_raw"])
            )
        name, unread = f"MVSEC, {side.name}", ("visensor",) if "visensor" in file else ()
    return Recording(
        path, WIDTH, HEIGHT, ColumnTable(path, columns, _SECONDS), name, frames=frames, unread=unread
    )
