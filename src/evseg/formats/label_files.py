"""Masks kept as numbered PNG files, with their times in a text file."""

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.formats.images import read_ids


@dataclass(frozen=True)
class LabelFiles:
    """Class ids [H, W] by position. If `archive` is set, the paths lead into that zip file."""

    paths: Sequence[Path]
    archive: Path | None = None

    def __getitem__(self, index: int) -> np.ndarray:
        ids = read_ids(self.paths[index]) if self.archive is None else self._unzip(self.archive, index)
        if ids.dtype != np.uint8 and ids.max() > UNKNOWN:
            raise InputError(f"{self.paths[index]} holds the id {ids.max()}. Class ids run from 0 to 255.")
        return ids.astype(np.uint8, copy=False)

    def _unzip(self, archive: Path, index: int) -> np.ndarray:
        try:
            content = _in_memory(archive).read(self.paths[index].relative_to(archive).as_posix())
        except (BadZipFile, zlib.error) as error:
            raise InputError(f"{archive} is damaged: {error}. Download it again.") from error
        return read_ids(self.paths[index], content)


@lru_cache(maxsize=8)
def _in_memory(archive: Path) -> ZipFile:
    """Masks are a few kB each. An open file would share its position with every forked worker."""
    return ZipFile(BytesIO(archive.read_bytes()))


def numbered_pngs(paths: Iterable[Path]) -> list[Path]:
    """The visible PNG files among `paths`, with 9.png before 10.png."""
    pngs = (path for path in paths if path.suffix.lower() == ".png" and not path.name.startswith("."))
    return sorted(pngs, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.stem))


def read_times(path: Path, expected: int) -> np.ndarray:
    """One time in µs on each line, for `expected` images."""
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    entries = [
        (number, entry) for number, line in enumerate(lines, 1) if (entry := line.split("#")[0].strip())
    ]
    for number, entry in entries:
        if not re.fullmatch(r"-?[0-9]{1,18}", entry):
            raise InputError(f"{path}: line {number} is {entry[:40]!r}. Give one whole number of µs a line.")
    t = np.array([int(entry) for _, entry in entries], np.int64)
    if len(t) != expected:
        raise InputError(f"{path} has {len(t)} times for {expected} images. Give one time for each image.")
    if len(back := np.flatnonzero(np.diff(t) < 0)):
        raise InputError(
            f"{path}: time goes back on line {entries[back[0] + 1][0]}. List the times in order."
        )
    return t
