"""The example package of docs/extend.md, through every verb."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from labelled_scenes import write_scene

import evseg
from evseg.models.spec import InputSettings, ModelSpec
from evseg.training.trainer import Trainer

PAGE = (Path(__file__).parents[2] / "docs/extend.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def run_commands(cli, block):
    for line in block.replace("\\\n", " ").splitlines():
        assert (result := cli(*shlex.split(line)[1:])).status == 0, result.err


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "my_nets.py").write_text(blocks("python")[0])
    write_scene(tmp_path / "recording.h5")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("my_nets", None)


def test_a_class_is_imported_only_when_the_user_names_it(package, cli):
    run_commands(cli, blocks("sh")[0])
    del sys.modules["my_nets"]
    refused = cli("evaluate", "recording.h5", "--model", "run")
    assert refused.status == 2 and "--arch my_nets:TwoSegments,my_nets:Occupancy" in refused.err
    assert cli("train", "recording.h5", "--init", "run", "-o", "tuned").status == 2
    assert evseg.info("run")["arch"] == "my_nets:TwoSegments"
    assert "my_nets" not in sys.modules
    assert evseg.load_model("run", arch="my_nets:TwoSegments").encoder[0].weight.shape == (8, 2, 3, 3)


def test_entry_points_need_no_naming(package, cli, monkeypatch):
    (info := package / "my_nets-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-nets\nVersion: 1.0\n")
    groups = tomllib.loads(blocks("toml")[0])["project"]["entry-points"]
    lines = [
        f"[{group}]\n{name} = {target}\n" for group, own in groups.items() for name, target in own.items()
    ]
    (info / "entry_points.txt").write_text("".join(lines))
    monkeypatch.syspath_prepend(package)
    run_commands(cli, blocks("sh")[1])
    assert (package / "two-segments.onnx").exists() and list(package.glob("masks/**/*.png"))


def test_classes_from_python_learn_across_a_resume(package, monkeypatch):
    monkeypatch.syspath_prepend(package)
    import my_nets

    keys = {"arch": my_nets.TwoSegments, "encoding": my_nets.Occupancy, "loss": my_nets.FocalLoss}
    keys |= {"steps": 30, "learning_rate": 0.02, "noise_hz": 1, "checkpoint_seconds": 0, "device": "cpu"}
    losses, forward, step = [], my_nets.FocalLoss.forward, Trainer._step
    monkeypatch.setattr(my_nets.FocalLoss, "forward", lambda *a: losses.append(forward(*a)) or losses[-1])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "_step", lambda self, *a: 1 / (self._progress.step - 3) and step(self, *a))
        evseg.train("recording.h5", "run", **keys)
    result = evseg.train("recording.h5", "run", **keys)
    assert result.loss == pytest.approx(losses[-1].item())
    assert evseg.evaluate("recording.h5", result.model, arch=my_nets.TwoSegments).miou > 0.7


@pytest.mark.parametrize(
    ("network", "encoding", "named", "expected"),
    [
        ("a:Net", "voxels", None, None),
        ("a:Net", "voxels", "a:Other", None),
        ("kwyaf", "b:Grid", None, None),
        ("a:Net", "b:Grid", "a:Net", None),
        ("a:Net", "a:os.Grid", "a:Net", None),
        ("a:Net", "a:Grid", "a:Net", ("a:Net", "a:Grid")),
        ("a:Net", "b:Grid", "a:Net, b:Grid", ("a:Net", "b:Grid")),
        ("__main__:Net", "voxels", "a:Net", ("a:Net", "voxels")),
    ],
)
def test_what_a_spec_may_import(network, encoding, named, expected):
    spec = ModelSpec(network, ("a",), ((0, 0, 0),), InputSettings(encoding=encoding))
    if expected is None:
        with pytest.raises(evseg.InputError, match="never causes an import"):
            spec.named_by_user(named)
    else:
        assert (spec.named_by_user(named).arch, spec.named_by_user(named).inputs.encoding) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arch": "my_nets:Absent"}, "Cannot import the architecture"),
        ({"arch": "my_nets:FocalLoss"}, "must be a subclass"),
        ({"encoding": "voxel"}, "Did you mean 'voxels'"),
        ({"loss": "my_nets:FocalLoss", "loss_options.gama": 1}, "gama"),
        ({"loss": "my_nets:FocalLoss", "class_weights": (1, 2)}, "takes no class_weights"),
    ],
)
def test_faults_are_named(keys, message, package):
    with pytest.raises(evseg.InputError, match=message):
        evseg.train("recording.h5", "run", **{"arch": "my_nets:TwoSegments"} | keys)
