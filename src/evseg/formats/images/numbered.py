"""Masks kept as numbered PNG files."""

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.formats.images.files import read_ids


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


def numbered_pngs(paths: Iterable[Path]) -> tuple[Path, ...]:
    return in_number_order(path for path in paths if path.suffix.lower() == ".png")


def in_number_order(paths: Iterable[Path]) -> tuple[Path, ...]:
    """Those that are not hidden, with 9.png before 10.png and 1.25.png before 1.5.png."""

    def key(path: Path) -> tuple[list[Decimal], str]:
        return [Decimal(number) for number in re.findall(r"\d+(?:\.\d+)?", path.stem)], path.name

    return tuple(sorted((path for path in paths if not path.name.startswith(".")), key=key))
