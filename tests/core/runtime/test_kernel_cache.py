import os
from pathlib import Path

from evseg.core.runtime.kernel_cache import ensure_kernel_cache


def test_a_private_folder_is_made_only_if_nothing_else_is_writable(monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": "/"})
    ensure_kernel_cache()
    assert "NUMBA_CACHE_DIR" not in os.environ
    monkeypatch.setattr(os, "access", lambda _, mode: mode == os.F_OK)
    ensure_kernel_cache()
    assert Path(os.environ["NUMBA_CACHE_DIR"]).stat().st_mode & 0o777 == 0o700
