"""A folder's hidden list of the files that evseg wrote there, by which it tells them from the user's.

It holds relative names and checksums, and no dates, so it stays true when the folder is moved or copied.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from isal.isal_zlib import crc32

MANIFEST = ".evseg-outputs"
GROWING = "*"
"""In place of the checksum of a log, which is written in place."""
_LITTER = (MANIFEST, ".DS_Store", "Thumbs.db", "desktop.ini")
_UNLISTED = "evseg has no record of writing it"
_BLOCK_BYTES = 1 << 20


class ListedFile(NamedTuple):
    name: str
    verb: str
    checksum: str

    @property
    def product(self) -> str:
        """The file or folder beside the manifest that holds this file."""
        return self.name.partition("/")[0]


def describe(folder: Path, products: Iterable[Path], verb: str) -> Iterator[ListedFile]:
    """An entry for each file in `products`, which lie in `folder`."""
    for file in files_in(products):
        yield ListedFile(file.relative_to(folder).as_posix(), verb, _checksum(file))


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """All that would be lost with `paths`. Links are not followed, and file managers' notes do not count."""
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            inside = (entry for entry in sorted(path.iterdir()) if entry.name not in _LITTER)
            yield from files_in(entry for entry in inside if not entry.name.startswith("._"))
        else:
            yield path


def foreign(folder: Path, products: Iterable[Path], verb: str) -> Iterator[tuple[Path, str]]:
    """All in `products` that is not just as `verb` left it, each with the reason in words."""
    entries = read_manifest(folder)
    verbs, listed = {entry.name: entry.verb for entry in entries}, {entry.product for entry in entries}
    for product in products:
        for file in files_in([product]):
            if product.name not in listed:
                yield product, _UNLISTED
                break
            if (name := file.relative_to(folder).as_posix()) not in verbs:
                yield file, _UNLISTED
            elif (name, verb, GROWING) not in entries and (name, verb, _checksum(file)) not in entries:
                other = f"is the output of `evseg {verbs[name]}`"
                yield file, "has changed since evseg wrote it" if verbs[name] == verb else other


def read_manifest(folder: Path) -> set[ListedFile]:
    """A manifest that is missing or damaged vouches for nothing."""
    try:
        return {
            ListedFile(*map(str, json.loads(line))) for line in (folder / MANIFEST).read_bytes().splitlines()
        }
    except (OSError, ValueError, TypeError):
        return set()


def write_manifest(folder: Path, entries: Iterable[ListedFile], scratch: Path) -> None:
    (scratch / MANIFEST).write_text("".join(json.dumps(entry) + "\n" for entry in sorted(entries)))
    # In a shared folder such as /tmp it may be another user's. The output then merely goes unrecorded.
    with suppress(PermissionError):
        (scratch / MANIFEST).replace(folder / MANIFEST)


def _checksum(path: Path) -> str:
    if path.is_symlink() or not path.is_file():
        return "not a plain file"
    with path.open("rb") as file:
        crc = 0
        while block := file.read(_BLOCK_BYTES):
            crc = crc32(block, crc)
        return f"{os.fstat(file.fileno()).st_size}-{crc:08x}"
