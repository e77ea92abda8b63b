"""What the HDF5 files of stereo rigs have in common: a group for each of the two event cameras."""

from pathlib import Path

import h5py

from evseg.formats.hdf5.arrays import open_hdf5
from evseg.formats.source import Hints


def has_array(path: Path, name: str) -> bool:
    if not (path.suffix.lower() in (".h5", ".hdf5") and path.is_file() and h5py.is_hdf5(path)):
        return False
    with open_hdf5(path) as file:
        return isinstance(file.get(name), h5py.Dataset)


def choose_side(path: Path, rig: h5py.Group, array: str, hints: Hints) -> h5py.Group:
    """The left camera, unless the topic names the other: as right, by its group, or by its `array`."""
    sides = {side: rig[side] for side in ("left", "right") if f"{side}/{array}" in rig}
    for side, group in sides.items():
        if (hints.topic or "left").strip("/") in (side, group.name[1:], f"{group.name[1:]}/{array}"):
            return group
    return sides[hints.choose(path, sides)]
