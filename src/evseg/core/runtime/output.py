"""Outputs that appear whole or not at all, and never cost the user any work.

`overwrite` replaces only what the same verb wrote earlier, if it is unchanged and is none of the run's
`inputs`. Those are the files and folders that the user named; entries that are not paths are ignored.
"""

import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from evseg.core.errors import InputError
from evseg.core.runtime import manifest
from evseg.core.runtime.scratch import folder_lock, scratch_folder

_MOST_NAMED = 8
_REMEDY = "Choose another output, or pass --overwrite to replace it."


@contextmanager
def new_file(path: Path, overwrite: bool, *, verb: str, inputs: Iterable[object]) -> Iterator[Path]:
    """A hidden path of the same name to write to, which becomes `path` on success."""
    with _file_scratch(path) as scratch:
        output = Output(path.parent, [glob.escape(path.name)], verb, tuple(inputs), scratch)
        output.check(overwrite)
        with output.update() as staged:
            yield staged / path.name


@contextmanager
def new_folder(
    path: Path, products: Sequence[str], overwrite: bool, *, verb: str, inputs: Iterable[object]
) -> Iterator[Path]:
    """A hidden folder to write to, whose contents move into `path` on success.

    `products` are globs for all that this job ever writes there, with the mark of a finished job last.
    Only they count as earlier work and only they are replaced, so other files in `path` are safe.
    """
    with claim_folder(path, products, verb=verb, inputs=inputs) as output:
        output.check(overwrite)
        with output.update(removing=products) as staged:
            yield staged


@contextmanager
def claim_folder(
    path: Path, products: Sequence[str], *, verb: str, inputs: Iterable[object]
) -> Iterator["Output"]:
    """Keeps other runs of `verb` out of `path`, for a job that saves as it goes and can resume."""
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"{path} is a file. Name a folder to write to.")
    with scratch_folder(path, f"/{verb}", path) as scratch:
        yield Output(path, products, verb, tuple(inputs), scratch)


@contextmanager
def replaced_file(path: Path) -> Iterator[Path]:
    """Like `new_file`, but it replaces whatever is there, as Python's own `save` functions do."""
    with _file_scratch(path) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


@dataclass(frozen=True)
class Output:
    """One verb's products in a folder, which this run alone may change."""

    folder: Path
    products: Sequence[str]
    verb: str
    inputs: tuple[object, ...]
    scratch: Path

    def check(self, overwrite: bool) -> None:
        """Refuses unless there are no earlier products, or `overwrite` is set and may replace them all."""
        if earlier := _matching(self.folder, self.products):
            self._require_unread(earlier)
            self._require_own(earlier)
            if not overwrite:
                raise InputError(f"{earlier[-1]} already exists. {_REMEDY}")

    def refusal(self, cause: str) -> InputError:
        """An error for a job that cannot resume. It suggests --overwrite only if that would work."""
        try:
            self.check(overwrite=True)
        except InputError as obstacle:
            return InputError(f"{cause} {obstacle}")
        return InputError(f"{cause} {_REMEDY}")

    def resume(self, state: Path, *others: Path) -> None:
        """Takes over the files that a resumed job rewrites. The caller has found `state` to be that job's.

        If the manifest does not list `state`, as when the first release wrote it, they are taken as they are.
        """
        present = [path for path in (state, *others) if os.path.lexists(path)]
        if all(entry.name != state.name for entry in manifest.read_manifest(self.folder)):
            self.adopt(present)
        self._require_own(present)

    def adopt(self, paths: Iterable[Path], growing: bool = False) -> None:
        """Records files that the verb wrote in place. A `growing` one stays the verb's whatever it holds."""
        entries = set(manifest.describe(self.folder, paths, self.verb))
        entries = {entry._replace(checksum=manifest.GROWING) for entry in entries} if growing else entries
        with folder_lock(self.folder):
            manifest.write_manifest(self.folder, manifest.read_manifest(self.folder) | entries, self.scratch)

    @contextmanager
    def update(self, removing: Sequence[str] = ()) -> Iterator[Path]:
        """A hidden folder whose products, on success, replace their namesakes and the globs `removing`."""
        with TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as work:
            staged, trash = Path(work, "new"), Path(work, "old")
            staged.mkdir()
            trash.mkdir()
            yield staged
            new = _matching(staged, self.products)
            added = set(manifest.describe(staged, new, self.verb))
            with folder_lock(self.folder):
                old = _matching(self.folder, [*removing, *(glob.escape(path.name) for path in new)])
                self._require_own(old)  # The user may have been at work during the run.
                before = manifest.read_manifest(self.folder)
                # Old and new are both on record while they move, so a kill leaves nothing unaccounted for.
                manifest.write_manifest(self.folder, before | added, self.scratch)
                _swap(old, trash, new, self.folder)
                untouched = {path.name for path in self.folder.iterdir()} - {path.name for path in new}
                kept = {entry for entry in before if entry.product in untouched}
                manifest.write_manifest(self.folder, kept | added, self.scratch)

    def write(self, name: str, content: bytes) -> None:
        with self.update() as staged:
            (staged / name).write_bytes(content)

    def _require_own(self, products: list[Path]) -> None:
        if foreign := list(manifest.foreign(self.folder, products, self.verb)):
            (first, reason), more = foreign[0], len(foreign) - _MOST_NAMED
            names = ", ".join(str(path.relative_to(self.folder)) for path, _ in foreign[:_MOST_NAMED])
            raise InputError(
                f"{first} already exists, and {reason}. Choose another output, or move away {names}"
                + (f" and {more:,} more." if more > 0 else ".")
            )

    def _require_unread(self, products: list[Path]) -> None:
        """An input is recognised by its device and inode, which no link or other spelling changes."""
        doomed = {_identity(path) for path in (*products, *manifest.files_in(products)) if path.exists()}
        for root in (Path(given) for given in self.inputs if isinstance(given, str | Path)):
            # Earlier output that merely lies in an input folder, as with `-o DATA/out`, is not input.
            places = {self.folder.resolve()}
            if self.folder.absolute().is_relative_to(root.absolute()):
                places.add(root.resolve() / self.folder.absolute().relative_to(root.absolute()))
            skipped = {place / product.name for place in places for product in products} - {root.resolve()}
            for path in _reachable(root.resolve(), skipped, set()):
                if _identity(path) in doomed:
                    raise InputError(
                        f"The output would replace {root / path.relative_to(root.resolve())}, which is an "
                        "input of this run. Choose another output."
                    )


@contextmanager
def _file_scratch(path: Path) -> Iterator[Path]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    with scratch_folder(path.parent, path.name, path) as scratch:
        yield scratch


def _swap(old: list[Path], trash: Path, new: list[Path], folder: Path) -> None:
    """The mark of a finished job leaves first and arrives last. If a move fails, all are undone."""
    if len(new) == 1 and old == [folder / new[0].name] and new[0].is_file() and old[0].is_file():
        old = []  # One file replaces another in a single step.
    moves = [(path, trash / path.name) for path in reversed(old)] + [
        (path, folder / path.name) for path in new
    ]
    with ExitStack() as undo:
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()


def _matching(folder: Path, globs: Sequence[str]) -> list[Path]:
    """In the order of `globs`. Broken links count, as does another letter case if the disk ignores it."""
    names = sorted(entry.name for entry in folder.iterdir())
    found = (name for pattern in globs for name in fnmatch.filter(names, pattern) or [pattern])
    return [folder / name for name in dict.fromkeys(found) if os.path.lexists(folder / name)]


def _reachable(path: Path, skipped: set[Path], entered: set[tuple[int, int]]) -> Iterator[Path]:
    """`path` and all that can be read below it, through links too."""
    if path in skipped or not os.access(path, os.R_OK):
        return
    yield path
    if path.is_dir() and _identity(path) not in entered:
        entered.add(_identity(path))
        for entry in path.iterdir():
            yield from _reachable(entry, skipped, entered)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
