"""What a plain install must do. `make test-plain` runs this in one; elsewhere the extras are hidden."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import blosc
import h5py
import numpy as np
import pytest

import evseg
from evseg.core.runtime.extras import EXTRAS

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
OPTIONAL = [module for modules in EXTRAS.values() for module in modules]
RECORDING = ROOT / "tests/released/recording.h5"
# None in sys.modules would hide them too, but SciPy takes what it finds there for a loaded module.
HIDDEN = """
import sys
from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in {optional} else find_spec(name, *more)
"""


def python(code, *arguments, cwd):
    hidden = HIDDEN.format(optional=OPTIONAL)
    command = [sys.executable, "-c", hidden + code, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def verb(*arguments, cwd):
    return python("from evseg.cli import main; main()", *arguments, cwd=cwd)


@pytest.mark.parametrize(
    ("arguments", "product"),
    [
        (["segment", RECORDING, "--events", "-o", "out"], "out/overlay.mp4"),
        (["segment", RECORDING, "--model", "tabletop", "-o", "out"], "out/objects.csv"),
        (["segment", RECORDING, "--model", RECORDING.with_name("semantic.onnx"), "-o", "out"], "out/masks"),
        (["live", RECORDING, "--json", "--record", "live.h5"], "live.h5"),
        (["reconstruct", RECORDING, "-o", "pictures.h5"], "pictures.h5"),
        (["view", RECORDING, "-o", "sheet.png"], "sheet.png"),
        (["convert", RECORDING, "events.csv"], "events.csv"),
        (["info", RECORDING], "."),
        (["info", "motion"], "."),
    ],
)
def test_a_verb_runs(arguments, product, tmp_path):
    done = verb(*arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / product).exists()


def test_dsecs_blosc_needs_no_plug_in(tmp_path):
    events = evseg.open_recording(RECORDING).read()[:1000]
    with h5py.File(tmp_path / "events.h5", "w") as file:
        for name in "xytp":
            values = getattr(events, name)
            filtered = {"chunks": (300,), "compression": 32001, "allow_unknown_filter": True}
            dataset = file.create_dataset(f"events/{name}", values.shape, values.dtype, **filtered)
            for first in range(0, len(values), 300):
                chunk = np.resize(values[first : first + 300], 300)
                dataset.id.write_direct_chunk(
                    (first,), blosc.compress(chunk.tobytes(), chunk.itemsize, cname="zstd")
                )
    done = verb("convert", "events.h5", "plain.h5", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found = evseg.open_recording(tmp_path / "plain.h5").read()
    assert all(np.array_equal(getattr(found, name), getattr(events, name)) for name in "xytp")


def test_a_capture_is_labelled(tmp_path):
    evseg.simulate("tabletop", tmp_path, scenes=0, unknown=0, captures=1, duration=0.2, objects=2)
    done = verb("label", "captures/000000", "-o", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert evseg.open_recording(next(tmp_path.glob("out/*.h5"))).read().label.any()


@pytest.mark.parametrize(
    "arguments",
    [["train", RECORDING, "-o", "run"], ["export", "motion"], ["segment", RECORDING, "--device", "cuda"]],
)
def test_a_verb_that_lacks_its_extra_names_the_pip_line(arguments, tmp_path):
    done = verb(*arguments, cwd=tmp_path)
    assert done.returncode == 2 and "pip install 'evseg[train]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_so_does_a_public_name(tmp_path):
    assert "evseg[train]" in python("import evseg; evseg.load_model", cwd=tmp_path).stderr.splitlines()[-1]


def normalised(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_every_import_is_declared_with_a_lower_bound():
    extras = PROJECT["optional-dependencies"]
    required = [*PROJECT["dependencies"], *(one for extra in EXTRAS for one in extras[extra])]
    assert all(">=" in one or one.startswith("evseg[") for one in required)
    imported = set()
    for file in (ROOT / "src").rglob("*.py"):
        for statement in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                names = [getattr(statement, "module", None) or alias.name for alias in statement.names]
                imported.update(name.partition(".")[0] for name in names)
    # Triton comes with torch where it works, and `compression` is Python 3.14's.
    imported -= {*sys.stdlib_module_names, "evseg", "triton", "compression"}
    # These come with ROS.
    imported -= {"rclpy", "rosidl_runtime_py", "sensor_msgs", "std_msgs", "vision_msgs"}
    plain, everything = (set(map(normalised, some)) for some in (PROJECT["dependencies"], required))
    owners = packages_distributions()
    for module in imported:
        packages = tuple(map(normalised, owners.get(module, [module])))
        assert any(one.startswith(packages) for one in (everything if module in OPTIONAL else plain)), module
