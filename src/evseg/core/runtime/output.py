"""Outputs that appear whole or not at all, and never replace earlier work unasked."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from evseg.core.errors import InputError

PARTIAL = ".partial-"


@contextmanager
def new_file(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """A hidden path to write to, with the same suffix, which becomes `path` on success."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise _exists(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield staged
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, products: Sequence[str], overwrite: bool = False) -> Iterator[Path]:
    """A hidden folder to write to, whose contents move into `path` on success.

    `products` are globs for all that this job ever writes there, with the mark of a finished job last.
    Only they count as earlier work and only they are replaced, so other files in `path` are safe.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a folder to write to.")
    if (earlier := _matching(path, products)) and not overwrite:
        raise _exists(earlier[0])
    created = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    staged = Path(mkdtemp(prefix=PARTIAL, dir=path))
    (staged / "new").mkdir()
    try:
        yield staged / "new"
        for old in reversed(_matching(path, products)):
            old.rename(staged / f"old-{old.name}")
        for product in _matching(staged / "new", products):
            product.rename(path / product.name)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        if created and not any(path.iterdir()):
            path.rmdir()


def _matching(folder: Path, globs: Sequence[str]) -> list[Path]:
    found = (entry for glob in globs for entry in sorted(folder.glob(glob)))
    return [entry for entry in dict.fromkeys(found) if not entry.name.startswith(PARTIAL)]


def _exists(path: Path) -> InputError:
    return InputError(f"{path} already exists. Choose another output, or pass --overwrite to replace it.")
