"""A place for Numba's compiled kernels where neither the install nor the user's home can be written."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def ensure_kernel_cache() -> None:
    """Without one, Numba refuses to define a cached kernel. Call this before Numba is imported."""
    home_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    if "NUMBA_CACHE_DIR" in os.environ or _can_create(Path(__file__).parent) or _can_create(home_cache):
        return
    # Numba unpickles its cache, so the folder must be one that no other user could have prepared.
    folder = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="evseg-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _can_create(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return os.access(nearest, os.W_OK)
