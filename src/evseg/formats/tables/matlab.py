"""MATLAB's MAT files: v5, and v7.3, which is HDF5 with its axes reversed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from evseg.formats.hdf5.arrays import open_hdf5
from evseg.formats.hdf5.reader import list_arrays
from evseg.formats.source import Hints, Source
from evseg.formats.tables import mat5
from evseg.formats.tables.arrays import Array, read_arrays, select
from evseg.formats.tables.columns import ColumnTable

_DOMEL_FIELDS = {"X", "Y", "Time", "Polarity", "Label"}
_DOMEL_SIZE = 346, 260
_DOMEL_CLASSES = ("background", "moving")


def variable_names(path: Path) -> list[str]:
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            return [name for name in file if not name.startswith("#")]
    return mat5.names(path)


def load_variables(path: Path, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Those of the named arrays that the file has, in MATLAB's shapes. Cell arrays hold objects."""
    names = list(names)
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            return {name: _load_v73(file[name]) for name in names if isinstance(file.get(name), h5py.Dataset)}
    return {name: value for name, value in mat5.load(path, names).items() if isinstance(value, np.ndarray)}


def _load_v73(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.attrs.get("MATLAB_empty"):
        return np.empty(dataset[()])  # An empty array stores its shape.
    values = dataset[()].T
    if h5py.check_ref_dtype(dataset.dtype):
        for index, reference in np.ndenumerate(values):
            values[index] = _load_v73(dataset.file[reference])
    return values


def read(path: Path, hints: Hints) -> Source:
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            return _read_arrays(path, "MAT v7.3", *list_arrays(file), hints)
    values = dict(_flatten("", mat5.load(path, mat5.names(path))))
    metadata = {name.rpartition("/")[2]: one.reshape(()) for name, one in values.items() if one.size == 1}
    arrays = {name: Array(one.shape, one.dtype, partial(select, one)) for name, one in values.items()}
    return _read_arrays(path, "MAT v5", arrays, metadata, hints)


def _flatten(prefix: str, variables: dict[str, mat5.Value]) -> Iterator[tuple[str, np.ndarray]]:
    """The fields of structs, named like HDF5 paths."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flatten(f"{prefix}{name}/", value)
        else:
            yield prefix + name, value


def _read_arrays(
    path: Path, kind: str, arrays: dict[str, Array], metadata: dict[str, np.ndarray], hints: Hints
) -> Source:
    if not {name.rpartition("/")[2] for name in arrays} >= _DOMEL_FIELDS:
        return read_arrays(path, kind, arrays, metadata, hints)
    metadata_in_seconds = {"time_unit": np.array("s")} | metadata
    recording = read_arrays(path, f"DOMEL, {kind}", arrays, metadata_in_seconds, hints).recording
    table = recording.events
    assert isinstance(table, ColumnTable)
    x, y = (table.columns[axis][:] for axis in "xy")
    if not ((x >= 1) & (x <= _DOMEL_SIZE[0]) & (y >= 1) & (y <= _DOMEL_SIZE[1])).all():
        return read_arrays(path, kind, arrays, metadata, hints)
    return Source(
        replace(
            recording,
            width=_DOMEL_SIZE[0],
            height=_DOMEL_SIZE[1],
            events=replace(table, conventions=replace(table.conventions, origin=1)),
            classes=_DOMEL_CLASSES if table.columns["label"][:].max(initial=0) <= 1 else (),
            inferred=("It has DOMEL's layout: a DAVIS346, times in seconds, pixels counted from 1.",),
        )
    )
