"""MATLAB's MAT v5 ("MAT-File Format", MathWorks): a tree of tagged elements, some of them compressed.

SciPy is the tests' oracle. It is not used here because one damaged tag can crash the process.
"""

import struct
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal import isal_zlib

from evseg.formats.source import parsing

Value = np.ndarray | dict[str, "Value"]
"""A single struct is a dict. Objects, sparse arrays and structs in arrays or cells are left empty."""

_HEADER_BYTES, _NAME_BYTES = 128, 1024
_COMPRESSED = 15
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_TYPES = _NUMBERS | {16: "u1", 17: "u2", 18: "u4"}  # And the code units of text.
_CELL, _STRUCT, _CHAR, _NUMERIC, _OPAQUE = 1, 2, 4, range(6, 16), 17
_NOTHING = np.empty((0, 0))
_ERRORS: tuple[Any, ...] = isal_zlib.error, RecursionError, TypeError


class _Element(NamedTuple):
    kind: int
    data: memoryview
    order: str

    def numbers(self) -> np.ndarray:
        if self.kind not in _TYPES:
            raise ValueError(f"an array has the unknown type {self.kind}")
        return np.frombuffer(self.data, self.order + _TYPES[self.kind])

    def children(self) -> Iterator["_Element"]:
        position = 0
        while position < len(self.data):
            kind, size = struct.unpack_from(f"{self.order}II", self.data, position)
            if kind >> 16:  # Up to four bytes share their tag's eight.
                yield _Element(kind & 0xFFFF, self.data[position + 4 :][: min(kind >> 16, 4)], self.order)
                size = 0
            else:
                yield _Element(kind, self.data[position + 8 :][:size], self.order)
            position += 8 + size + -size % 8


def names(path: Path) -> list[str]:
    with parsing(path, *_ERRORS):
        return [name for name, _ in _variables(path)]


def load(path: Path, wanted: list[str]) -> dict[str, Value]:
    with parsing(path, *_ERRORS):
        return {name: _value(read()) for name, read in _variables(path) if name in wanted}


def _variables(path: Path) -> Iterator[tuple[str, Callable[..., _Element]]]:
    """Each name, and a function that reads the variable, since those of no use may be huge."""
    with path.open("rb") as file:
        order = ">" if file.read(_HEADER_BYTES).endswith(b"MI") else "<"
        while tag := file.read(8):
            (kind, size), start = struct.unpack(f"{order}II", tag), file.tell()
            if start + size > path.stat().st_size:
                raise ValueError(f"it ends within the variable at byte {start - 8:,}")
            read = partial(_read, file, start, size, kind, order)
            if name := _name(read(_NAME_BYTES)):
                yield name, read
            file.seek(start + size)


def _read(file: BinaryIO, start: int, size: int, kind: int, order: str, most: int = 0) -> _Element:
    """All of a variable, or what its first `most` bytes hold."""
    file.seek(start)
    data = file.read(min(size, most or size))
    if kind != _COMPRESSED:
        return _Element(kind, memoryview(data), order)
    data = isal_zlib.decompressobj().decompress(data) if most else isal_zlib.decompress(data)
    return _Element(kind, memoryview(data)[8:], order)


def _name(matrix: _Element) -> str:
    flags, second, third = islice(matrix.children(), 3)
    opaque = flags.numbers()[0] & 0xFF == _OPAQUE  # It has no shape before its name.
    return bytes((second if opaque else third).data).decode(errors="replace")


def _value(matrix: _Element) -> Value:
    if not matrix.data:
        return _NOTHING
    flags, sides, _, *content = matrix.children()
    kind = int(flags.numbers()[0]) & 0xFF
    shape = sides.numbers().tolist()
    if kind in _NUMERIC:
        return content[0].numbers().reshape(shape, order="F")
    if kind == _CHAR and content:
        return np.array(["".join(map(chr, content[0].numbers().tolist()))])
    if kind == _CELL:
        cells = (_NOTHING if isinstance(cell, dict) else cell for cell in map(_value, content))
        return np.fromiter(cells, object, len(content)).reshape(shape, order="F")
    if kind == _STRUCT and prod(shape) == 1:
        length, text, *fields = content
        keys = np.frombuffer(text.data, f"S{int(length.numbers()[0])}") if fields else ()
        return {key.decode(): _value(field) for key, field in zip(keys, fields, strict=True)}
    return _NOTHING
