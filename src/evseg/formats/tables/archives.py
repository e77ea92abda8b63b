"""Opening text that may be compressed, or zipped beside other files."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, TextIO
from zipfile import BadZipFile, ZipFile

from evseg.core.errors import InputError
from evseg.formats.source import parsing

TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_NO_TABLE = re.compile(r"\.|readme|licen[cs]e", re.IGNORECASE)
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as stored, ExitStack() as stack:
        stack.enter_context(parsing(path, BadZipFile, RuntimeError, lzma.LZMAError, zlib.error))
        file: Any = stored
        start = stored.peek(8)
        if start.startswith(b"PK\x03\x04"):
            archive = stack.enter_context(ZipFile(stored))
            file = archive.open(_table_in(path, archive))
        elif opener := next((opener for mark, opener in _OPENERS.items() if start.startswith(mark)), None):
            file = opener(stored)
        utf16 = file.peek(8).startswith(_UTF16_MARKS)
        if file is not stored and not utf16 and b"\0" in file.peek(8):
            raise InputError(f"{path} is an archive of something other than text. Unpack it first.")
        yield stack.enter_context(io.TextIOWrapper(file, "utf-16" if utf16 else "utf-8-sig", "replace"))


def _table_in(path: Path, archive: ZipFile) -> str:
    members = map(PurePosixPath, archive.namelist())
    tables = [
        name for name in members if name.suffix.lower() in TEXT_SUFFIXES and not _NO_TABLE.match(name.name)
    ]
    if len(tables := [name for name in tables if "event" in name.name.lower()] or tables) != 1:
        raise InputError(f"{path} is a ZIP archive with {len(tables)} text tables, not one. Unpack it.")
    return str(tables[0])
