import errno
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evseg

FILES = {
    "limits": "import numpy as np\nGAIN = 2\nBIAS = 10\nTABLE = np.array([100])\nUNUSED = 0\n",
    "inner": """
from evseg.core.runtime.jit import njit
from toy.limits import GAIN

@njit(inline="always")
def scale(x):
    return GAIN * x
""",
    "outer": """
from evseg.core.runtime.jit import njit
from toy import limits
from toy.inner import scale
from toy.limits import TABLE

@njit(cache=True)
def kernel(x):
    return scale(x) + limits.BIAS + TABLE[0]
""",
    "tuples": """
from collections import namedtuple
from evseg.core.runtime.jit import njit

Pair = namedtuple("Pair", "a b")
ARGUMENT = Pair(1, 2)

@njit(cache=True)
def kernel(pair):
    return pair.a + pair.b
""",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "toy").mkdir()
    for name, source in FILES.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)
    return tmp_path / "toy"


def import_and_run(module="outer"):
    """The kernel's result, and whether it had to be compiled."""
    module = importlib.import_module(f"toy.{module}")
    answer = module.kernel(getattr(module, "ARGUMENT", 1)), not module.kernel.stats.cache_hits
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    return answer


@pytest.mark.parametrize(
    ("file", "old", "new", "result", "compiled"),
    [
        ("limits", "GAIN = 2", "GAIN = 3", 113, True),
        ("limits", "BIAS = 10", "BIAS = 20", 122, True),
        ("limits", "[100]", "[200]", 212, True),
        ("inner", "GAIN * x", "GAIN + x", 113, True),
        ("limits", "UNUSED = 0", "UNUSED = 1", 112, False),
    ],
)
def test_a_kernel_is_compiled_again_only_if_something_that_it_uses_has_changed(
    toy, file, old, new, result, compiled
):
    assert import_and_run() == (112, True)
    (toy / f"{file}.py").write_text(FILES[file].replace(old, new))
    assert import_and_run() == (result, compiled)


def test_a_cache_that_names_a_renamed_class_is_dropped(toy):
    assert import_and_run("tuples") == (3, True)
    (toy / "tuples.py").write_text(FILES["tuples"].replace("Pair", "Couple"))
    assert import_and_run("tuples") == (3, True)


def test_kernels_run_where_no_cache_can_be_written(toy, monkeypatch):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", read_only)
    assert import_and_run() == import_and_run() == (112, True)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_cache_that_a_power_cut_left_short_is_made_again(toy, monkeypatch, suffix, kept):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(toy.parent / "kernels"))
    import_and_run()
    (file,) = toy.parent.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    assert [import_and_run(), import_and_run()] == [(112, True), (112, False)]


def test_a_full_disk_neither_stops_a_kernel_nor_revives_its_old_code(toy, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    import_and_run()
    (toy / "outer.py").write_text(FILES["outer"].replace("TABLE[0]", "2 * TABLE[0]"))
    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._save_data", full)
    assert import_and_run() == import_and_run() == (212, True)


def test_every_kernel_of_the_package_uses_this_cache():
    plain = re.compile(r"^from numba import .*\bn?jit\b|numba\.n?jit\(", re.MULTILINE)
    files = Path(evseg.__file__).parent.rglob("*.py")
    assert [file.name for file in files if plain.search(file.read_text("utf-8"))] == ["jit.py"]


def test_a_cached_kernel_runs_without_numbas_compiler(toy):
    import_and_run()
    script = "import sys, toy.outer; print(toy.outer.kernel(1), 'numba.np.linalg' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=toy.parent).split() == [
        b"112",
        b"False",
    ]
