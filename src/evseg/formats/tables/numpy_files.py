"""NumPy's .npy and .npz files, read and written a piece at a time. Nothing is unpickled."""

import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from evseg.core.errors import InputError
from evseg.core.events import COLUMN_TYPES, Events
from evseg.core.streams import CHUNK_EVENTS, SequentialStream
from evseg.formats.source import Hints, Source, parsing, warn_cut_short
from evseg.formats.tables import text
from evseg.formats.tables.arrays import Array, Part, read_arrays, select
from evseg.formats.tables.columns import ColumnTable

_MAX_METADATA_BYTES = 1 << 16
_ERRORS = BadZipFile, RuntimeError, TokenError, zlib.error


@dataclass(frozen=True)
class StoredColumn:
    """One column of an array in a file, or in a `member` of an archive. `shape` is in C order."""

    path: Path
    member: str | None
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    part: Part = None

    @property
    def _is_one_row(self) -> bool:
        return isinstance(self.part, tuple) and self.part[0] == 0

    def __len__(self) -> int:
        return self.shape[1 if self._is_one_row else 0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        with _open(self.path, self.member) as file:
            return self.read(file, *rows.indices(len(self))[:2])

    def read(self, file: IO[bytes], first: int, last: int) -> np.ndarray:
        count = max(0, min(last, len(self)) - first)
        if isinstance(self.part, tuple) and self._is_one_row:
            return self._values(file, self.part[1] * len(self) + first, count)
        width = prod(self.shape[1:])
        rows = self._values(file, first * width, count * width).reshape(-1, *self.shape[1:])
        return select(rows, self.part)

    def _values(self, file: IO[bytes], first: int, count: int) -> np.ndarray:
        file.seek(self.offset + first * self.dtype.itemsize)
        return np.frombuffer(file.read(count * self.dtype.itemsize), self.dtype, count)


@contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with parsing(path, *_ERRORS), ExitStack() as stack:
        source = path.open("rb") if member is None else stack.enter_context(ZipFile(path)).open(member)
        yield stack.enter_context(source)


def describe_array(path: Path, member: str | None) -> Array:
    with _open(path, member) as file:
        oldest = npy.read_magic(file) == (1, 0)
        shape, transposed, dtype = (npy.read_array_header_1_0 if oldest else npy.read_array_header_2_0)(file)
        stored = StoredColumn(path, member, file.tell(), shape[::-1] if transposed else shape, dtype)
    available = path.stat().st_size - stored.offset
    if member is None and not transposed and prod(shape) * dtype.itemsize > available:
        rows = available // (prod(shape[1:]) * dtype.itemsize)
        warn_cut_short(path, f"after {rows:,} of its {shape[0]:,} rows")
        stored = replace(stored, shape=(shape := (rows, *shape[1:])))

    def column(part: Part) -> StoredColumn:
        part = (1 - part[0], part[1]) if transposed and isinstance(part, tuple) else part
        return replace(stored, part=part)

    return Array(shape, dtype, column)


def read_npy(path: Path, hints: Hints) -> Source:
    with _open(path, None) as file:
        if b"'|O'" in file.readline(1 << 12):
            raise InputError(f"{path} holds pickled objects, which evseg never loads. Save plain arrays.")
    return read_arrays(path, "NumPy", {"events": describe_array(path, None)}, {}, hints)


def read_npz(path: Path, hints: Hints) -> Source:
    with parsing(path, *_ERRORS), ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            return text.read(path, hints)
        arrays, metadata = {}, {}
        for member in members:
            name = member.filename.removesuffix(".npy")
            array = arrays[name] = describe_array(path, member.filename)
            if prod(array.shape) * array.dtype.itemsize < _MAX_METADATA_BYTES and not array.dtype.hasobject:
                metadata[name] = npy.read_array(archive.open(member), allow_pickle=False)
    source = read_arrays(path, "NumPy", arrays, metadata, hints)
    assert isinstance(source.recording.events, ColumnTable)
    # An archive's members can only be read from their start.
    events = SequentialStream(partial(_decode, source.recording.events))
    return replace(source, recording=replace(source.recording, events=events))


def _decode(table: ColumnTable) -> Iterator[Events]:
    columns = {name: column for name, column in table.columns.items() if isinstance(column, StoredColumn)}
    with ExitStack() as stack:
        opened = [(name, c, stack.enter_context(_open(c.path, c.member))) for name, c in columns.items()]
        for first in range(0, len(table), CHUNK_EVENTS):
            rows = {name: column.read(file, first, first + CHUNK_EVENTS) for name, column, file in opened}
            yield table.conventions.events(table.path, rows, first)


def write_npz(path: Path, chunks: Iterable[Events], metadata: Mapping[str, object]) -> None:
    """An array's header comes first and holds its length, so each column waits in a file of its own."""
    with ExitStack() as stack, ZipFile(path, "w") as archive:
        spools: dict[str, IO[bytes]] = {}
        for chunk in chunks:
            for name, values in chunk.columns().items():
                if name not in spools:
                    spools[name] = stack.enter_context(TemporaryFile(dir=path.parent))
                spools[name].write(values.data)
        for name, spool in spools.items():
            dtype = np.dtype(COLUMN_TYPES[name])
            header = {"descr": dtype.str, "fortran_order": False, "shape": (spool.tell() // dtype.itemsize,)}
            with spool, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                spool.seek(0)
                shutil.copyfileobj(spool, member, 1 << 20)
        for name, value in metadata.items():
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, np.asarray(value))
