"""HDF5 arrays that are read and written a piece at a time.

They use the standard shuffle and gzip filters, but run them through ISA-L, which is several times
faster than HDF5's own zlib and lets other threads work meanwhile.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np
from isal import isal_zlib

from evseg.core.errors import InputError
from evseg.core.runtime.extras import naming_extra
from evseg.formats.hdf5.probe import survives
from evseg.formats.source import damaged

# Damage can make any object pass for one of another kind or size.
_MISTAKEN = AttributeError, KeyError, MemoryError, TypeError, ValueError
_LIBRARY_ERRORS: Any = OSError, RuntimeError, isal_zlib.error, *_MISTAKEN
_FILTERS = {"shuffle": True, "compression": "gzip"}
_SHUFFLE_GZIP = (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE)
_CHUNKS_AT_ONCE = 16
_BLOSC = (32001,)
"""DSEC's filter. It is decoded here, since the package of HDF5's plug-ins takes 190 MB."""


def open_hdf5(path: Path) -> AbstractContextManager[h5py.File]:
    status = path.stat()
    if not _is_safe(path.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns)):
        raise damaged(path, "its metadata makes the HDF5 library hang or crash")
    return reopen_hdf5(path)


@lru_cache(maxsize=64)
def _is_safe(path: Path, version: tuple[int, ...]) -> bool:
    return survives(path)


@contextmanager
def reopen_hdf5(path: Path) -> Iterator[h5py.File]:
    """For a file that `open_hdf5` has accepted, perhaps in another process."""
    with _naming_damage(path), h5py.File(path) as file:
        yield file


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _LIBRARY_ERRORS as error:
        raise InputError(
            f"{path} cannot be read as HDF5: {error}. Copy it again, or finish writing it first."
        ) from error


@dataclass(frozen=True)
class Hdf5Array:
    """A dataset, or one `part` of it (a field's name, or an axis and a position), indexed along its rows.

    The file is open only during a read, so any number of these can be pickled or forked.
    """

    path: Path
    name: str
    length: int
    dtype: np.dtype
    chunks: tuple[int, ...]
    filters: tuple[int, ...]
    part: str | tuple[int, int] | None = None

    @classmethod
    def of(cls, dataset: h5py.Dataset, part: str | tuple[int, int] | None = None) -> Hdf5Array:
        pipeline, path = dataset.id.get_create_plist(), Path(dataset.file.filename).absolute()
        filters = tuple(pipeline.get_filter(i)[0] for i in range(pipeline.get_nfilters()))
        length = dataset.shape[1 - part[0] if isinstance(part, tuple) else 0]
        return cls(path, dataset.name, length, dataset.dtype, dataset.chunks or (), filters, part)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: int | slice) -> np.ndarray:
        if self.filters in (_SHUFFLE_GZIP, _BLOSC) and self.part is None and len(self.chunks) == 1:
            if not isinstance(rows, slice):
                return self[(row := range(self.length)[rows]) : row + 1][0]
            with _naming_damage(self.path):
                if (values := self._inflated(*rows.indices(self.length)[:2])) is not None:
                    return values
        with reopen_hdf5(self.path) as file:
            dataset = h5py.Dataset(h5py.h5d.open(file.id, self.name.encode()), readonly=True)
            if not all(map(h5py.h5z.filter_avail, self.filters)):
                with naming_extra():
                    import hdf5plugin  # noqa: F401  It registers the filters that HDF5 lacks.
            if isinstance(self.part, str):
                return dataset.fields(self.part)[rows]
            if self.part is not None:
                axis, position = self.part
                return dataset[rows, position] if axis else dataset[position, rows]
            return dataset[rows]

    def _inflated(self, first: int, last: int) -> np.ndarray | None:
        """None if a chunk was never written, or not filtered as usual. HDF5 itself reads those."""
        (chunk_rows,), skipped = self.chunks, first % self.chunks[0]
        starts = range(first - skipped, last, chunk_rows)
        values = np.empty((len(starts), chunk_rows, self.dtype.itemsize), np.uint8)
        # h5py's File and Dataset take longer to make than a few chunks take to read.
        file = h5py.h5f.open(os.fsencode(self.path), h5py.h5f.ACC_RDONLY)
        with closing(file), closing(h5py.h5d.open(file, self.name.encode())) as dataset:
            for at in range(0, len(starts), _CHUNKS_AT_ONCE):
                batch = slice(at, at + _CHUNKS_AT_ONCE)
                if not _inflate(dataset, starts[batch], self.filters, values[batch]):
                    return None
        return values.ravel().view(self.dtype)[skipped:][: max(0, last - first)]


def _inflate(dataset: Any, starts: range, filters: tuple[int, ...], out: np.ndarray) -> bool:
    """Fills `out` [chunks, rows, bytes], and says whether it could."""
    try:
        skipped_filters, packed = zip(*(dataset.read_direct_chunk((at,)) for at in starts), strict=True)
    except (RuntimeError, MemoryError):  # h5py raises the second if no chunk at all was written.
        return False
    unpack = _unblosc if filters == _BLOSC else isal_zlib.decompress
    content = np.frombuffer(b"" if any(skipped_filters) else b"".join(map(unpack, packed)), np.uint8)
    if len(content) != out.size:
        return False
    if filters == _BLOSC:  # It undoes its own shuffle.
        out[:] = content.reshape(out.shape)
    else:  # NumPy takes five times as long to interleave bytes.
        cv2.merge(list(content.reshape(len(out), -1, out.shape[1]).swapaxes(0, 1)), out)
    return True


def _unblosc(packed: bytes) -> bytes:
    import blosc

    blosc.set_releasegil(True)
    blosc.set_nthreads(1)  # Or else it starts threads for every chunk.
    try:
        return blosc.decompress(packed)
    except blosc.blosc_extension.error as error:
        raise ValueError(error) from error


class Sink(io.FileIO):
    """A new file that hides a failed write until `check`, because HDF5 crashes after seeing one."""

    _error: BaseException | None = None

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")

    def write(self, data: Any) -> int:
        try:
            rest = memoryview(data).cast("B")
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        except (OSError, KeyboardInterrupt) as error:
            self._error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return 0

    def check(self) -> None:
        if isinstance(self._error, OSError):
            raise OSError(self._error.errno, self._error.strerror, str(self.name))
        if self._error:
            raise self._error


class Appender:
    """A compressed dataset that grows along its rows."""

    def __init__(
        self, file: h5py.File, name: str, dtype: type, chunk_rows: int, row_shape: tuple[int, ...] = ()
    ) -> None:
        self._chunk: np.ndarray = np.zeros((chunk_rows, *row_shape), dtype)
        self._rows = 0
        layout = {"maxshape": (None, *row_shape), "chunks": self._chunk.shape}
        self.dataset = file.create_dataset(name, (0, *row_shape), dtype, **layout, **_FILTERS)

    def __len__(self) -> int:
        return self._rows

    def extend(self, rows: np.ndarray) -> None:
        while len(rows):
            filled = self._rows % len(self._chunk)
            taken, rows = rows[: len(self._chunk) - filled], rows[len(self._chunk) - filled :]
            self._chunk[filled : filled + len(taken)] = taken
            self._rows += len(taken)
            if self._rows % len(self._chunk) == 0:
                self._write_chunk()

    def finish(self) -> None:
        if filled := self._rows % len(self._chunk):
            self._chunk[filled:] = 0
            self._write_chunk()

    def _write_chunk(self) -> None:
        planes = self._chunk.view(np.uint8).reshape(-1, self._chunk.itemsize).T
        start = (self._rows - 1) // len(self._chunk) * len(self._chunk)
        self.dataset.id.set_extent((self._rows, *self._chunk.shape[1:]))
        corner = (start,) + (0,) * (self._chunk.ndim - 1)
        self.dataset.id.write_direct_chunk(corner, isal_zlib.compress(np.ascontiguousarray(planes), 1))
