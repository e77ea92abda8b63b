"""HDF5 files: the stored format and DSEC's, or any other with columns of events."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from evseg.formats.hdf5.arrays import Hdf5Array, open_hdf5
from evseg.formats.sensors import size_around
from evseg.formats.source import Hints, Source, StrayRules
from evseg.formats.stored import ARRAYS, RECTIFY_MAP, is_stored, read_stored
from evseg.formats.tables.arrays import UNIT_KEYS, Array, read_arrays, unread_arrays
from evseg.formats.tables.columns import ColumnTable
from evseg.formats.tables.guessing import column_name, on_polarity

_PROPHESEE_FILTER = 0x8ECF
_DSEC_SIZE = 640, 480
_SAMPLE_EVENTS = 1 << 15
_OWN_ENTRIES = {"t_offset", "ms_to_idx", *(name.partition("/")[0] for name in ARRAYS)}
_METADATA = ("width", "height", "geometry", "sensor_resolution", "t_offset", *UNIT_KEYS)


def read(path: Path, hints: Hints) -> Source:
    with open_hdf5(path) as file:
        if is_stored(file):
            return _read_stored(path, file, hints)
        if "CD/events" in file and _PROPHESEE_FILTER in Hdf5Array.of(file["CD/events"]).filters:
            from evseg.formats.hdf5 import ecf  # It needs Numba, which is slow to import.

            return ecf.read(path, file)
        arrays, metadata = list_arrays(file)
        if _counts_microseconds(arrays) and not metadata.keys() & set(UNIT_KEYS):
            metadata["time_unit"] = np.array("us")
        return read_arrays(path, "HDF5", arrays, metadata, hints)


def _counts_microseconds(arrays: dict[str, Array]) -> bool:
    """Whether it has Prophesee's layout or v2e's. v2e's times are often whole ms, and would pass for ns."""
    events = arrays.get("events")
    return "CD/events" in arrays or bool(events and events.shape[1:] == (4,) and events.dtype == np.uint32)


def _read_stored(path: Path, file: h5py.File, hints: Hints) -> Source:
    recording = read_stored(path, file)
    table = recording.events
    assert isinstance(table, ColumnTable)
    conventions = replace(table.conventions, on=on_polarity(table.columns["p"][:_SAMPLE_EVENTS]))
    recording = replace(recording, events=replace(table, conventions=conventions))
    if "format_version" not in file.attrs or set(file) - _OWN_ENTRIES:  # People add arrays of their own.
        recording = replace(recording, unread=unread_arrays(list_arrays(file)[0], ARRAYS))
    sized = recording.width or hints.size or path.with_name(RECTIFY_MAP).exists()
    if not sized and "t_offset" in file and "ms_to_idx" in file:
        start = recording.events.table().rows(0, 1 << 18)
        reach = int(start.x.max(initial=0)) + 1, int(start.y.max(initial=0)) + 1
        size, _, fills_a_sensor = size_around(reach)
        if size == _DSEC_SIZE or (not fills_a_sensor and np.less_equal(reach, _DSEC_SIZE).all()):
            note = "The sensor size is not stated; the file has DSEC's layout, so it is taken as DSEC's."
            recording = replace(recording, width=_DSEC_SIZE[0], height=_DSEC_SIZE[1], inferred=(note,))
    return Source(recording, strays=StrayRules(keeps_ends="format_version" in file.attrs))


def list_arrays(file: h5py.File) -> tuple[dict[str, Array], dict[str, np.ndarray]]:
    """Every dataset, and the metadata stated by small datasets or by attributes around the events."""
    arrays, metadata = {}, {}

    def note(name: str, node: h5py.Dataset | h5py.Group) -> None:
        name = str(name)  # h5py gives bytes for a name that is not UTF-8.
        leaf = name.rpartition("/")[2]
        if isinstance(node, h5py.Dataset) and node.shape is not None:
            arrays[name] = Array(node.shape, node.dtype, partial(Hdf5Array.of, node))
            if leaf in _METADATA and node.size == 1:
                metadata[leaf] = np.asarray(node[()])
        if not name or "event" in leaf.lower() or column_name(leaf) == "t":
            metadata.update({key: np.asarray(node.attrs[key]) for key in _METADATA if key in node.attrs})

    note("", file)
    file.visititems(note)
    return arrays, metadata
