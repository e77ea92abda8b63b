"""Frames and masks kept as numbered image files."""

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.formats.images.files import read_ids

_IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


@dataclass(frozen=True)
class LabelFiles:
    """Class ids [H, W] by position. If `archive` is set, the paths lead into that zip file."""

    paths: Sequence[Path]
    archive: Path | None = None

    def __getitem__(self, index: int) -> np.ndarray:
        path, content = self.paths[index], None
        if self.archive:
            try:
                content = open_archive(self.archive).read(path.relative_to(self.archive).as_posix())
            except (BadZipFile, zlib.error) as error:
                raise InputError(f"{self.archive} is damaged: {error}. Download it again.") from error
        ids = read_ids(path, content)
        if ids.dtype != np.uint8 and ids.max() > UNKNOWN:
            raise InputError(f"{path} holds the id {ids.max()}. Class ids run from 0 to 255.")
        return ids.astype(np.uint8, copy=False)


def open_archive(path: Path) -> ZipFile:
    """A zip file that stays open, since its table of contents takes longer to read than an image."""
    return _open_archive(path.absolute(), path.stat().st_mtime_ns, os.getpid())


@lru_cache(maxsize=64)
def _open_archive(path: Path, version: int, process: int) -> ZipFile:
    """One for each process: a forked worker would share the file's position with its parent."""
    return ZipFile(path)


def image_files(paths: Iterable[Path]) -> tuple[Path, ...]:
    """The images that are not hidden, in natural order: 9.png before 10.png, and 1.25.png before 1.5.png."""

    def natural(path: Path) -> tuple[list[str | Decimal], str]:
        parts = re.split(r"(\d+(?:\.\d+)?)", path.stem.lower())
        return [Decimal(part) if position % 2 else part for position, part in enumerate(parts)], path.name

    images = (path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES and path.name[0] != ".")
    return tuple(sorted(images, key=natural))


def numbered_pngs(paths: Iterable[Path]) -> tuple[Path, ...]:
    return image_files(path for path in paths if path.suffix.lower() == ".png")


def last_number(name: str) -> int | None:
    """12 for cam0_frame_000012."""
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None
