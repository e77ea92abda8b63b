"""Hidden folders for unfinished output, each locked by the run that writes in it.

The operating system drops a lock when its process dies, however it dies. So a scratch folder whose lock can
be taken is the leftover of a killed run.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from zlib import crc32

from filelock import FileLock, Timeout

from evseg.core.errors import InputError

_PREFIX = ".partial-evseg"


@contextmanager
def scratch_folder(folder: Path, key: str, output: Path) -> Iterator[Path]:
    """An empty folder inside `folder`. While it is held, another run with the same `key` is refused."""
    scratch = folder / f"{_PREFIX}-{crc32(key.encode(errors='replace')):08x}"
    with ExitStack() as held:
        held.enter_context(_made_if_needed(folder))
        with folder_lock(folder):
            for lock in folder.glob(f"{_PREFIX}-????????.lock"):
                with suppress(OSError), _locked(lock, wait=False):  # A live run's lock times out.
                    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
            try:
                held.enter_context(_locked(scratch.with_name(f"{scratch.name}.lock"), wait=False))
            except Timeout:
                raise InputError(
                    f"Another run is writing {output}. Wait for it to end, or choose another output."
                ) from None
        held.callback(shutil.rmtree, scratch, ignore_errors=True)
        scratch.mkdir(exist_ok=True)
        yield scratch


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """For the short steps that runs with different outputs in one folder must take in turn."""
    with ExitStack() as held:
        try:
            held.enter_context(_locked(folder / f"{_PREFIX}.lock", wait=True))
        except OSError as error:  # The user knows the folder, not the lock.
            raise OSError(error.errno, error.strerror, str(folder)) from None
        yield


@contextmanager
def _locked(path: Path, wait: bool) -> Iterator[None]:
    with FileLock(path, blocking=wait):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there the lock removes its own file.
                path.unlink()


@contextmanager
def _made_if_needed(folder: Path) -> Iterator[None]:
    """Folders that this makes are removed again if they stay empty."""
    missing = [path for path in (folder.resolve(), *folder.resolve().parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()
