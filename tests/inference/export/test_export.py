import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from labelled_scenes import write_scene
from random_events import SIZE, in_memory, random_events
from small_models import small_model

import evseg
from evseg.inference.backends.onnx.backend import read
from evseg.inference.export import pipeline, tracing
from evseg.models.checkpoint import save_model

GUIDE = Path(__file__).parents[3] / "docs/robots/export.md"
DRIVER = """
import sys
np.save("masks.npy", list(masks("model.onnx", **np.load("events.npz"))))
assert "torch" not in sys.modules
"""


def documented_masks(events):
    np.savez("events.npz", **{name: getattr(events, name) for name in "xytp"})
    [example] = re.findall(r"```py\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-c", example + DRIVER], check=True)
    return np.load("masks.npy")


def test_the_documented_example_gives_the_segmenters_masks(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("evseg.inference.backends.pytorch.pick_dtype", lambda _: torch.float32)
    monkeypatch.setattr("evseg.inference.backends.pytorch._has_kernels", lambda *_: False)
    write_scene(tmp_path / "scene.h5")
    recording, model = evseg.open_recording("scene.h5"), small_model("kwyaf")
    model.decoder.head.classify.bias.data.zero_()
    model.spec = replace(
        model.spec, inputs=replace(model.spec.inputs, sensor=(recording.width, recording.height))
    )
    save_model(model, "model.safetensors")
    assert cli("export", "model.safetensors", "--data", "scene.h5").status == 0
    assert "already exists" in cli("export", "model.safetensors").err
    onnx.checker.check_model("model.onnx")
    assert b".py" not in b"".join(node.SerializeToString() for node in onnx.load("model.onnx").graph.node)
    assert read(Path("model.onnx"))[1].any_size

    expected = np.stack([result.mask for result in evseg.Segmenter(model, device="cpu").run(recording)])
    assert len(expected) > 4 and len(np.unique(expected)) > 1
    assert (documented_masks(recording.read()) == expected).mean() > 0.9995


def test_an_exported_instance_model_makes_no_objects_of_noise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = small_model("kwyaf-lite", 2, widths=(8, 8, 8, 8, 32), instances=True, noise_gate=True)
    noise = random_events()
    model.head.bias.data.view(model.slices, -1)[:, 1] = 50  # It sees an object everywhere.
    evseg.export(model, "model.onnx", size=SIZE, data=[in_memory(noise)])
    assert not documented_masks(noise).any()
    assert documented_masks(replace(noise, p=noise.x // 5 % 2)).any()


def test_a_file_that_differs_from_torch_is_not_kept(tmp_path, monkeypatch):
    model, other = (small_model("kwyaf-lite", widths=(8, 8, 8, 8, 32)) for _ in range(2))
    other.head.bias.data += 1
    monkeypatch.setattr(tracing, "folded", lambda _: other)
    monkeypatch.setattr(pipeline, "backend_errors", lambda *_: [])
    with pytest.raises(evseg.InputError, match="differ from torch"):
        evseg.export(model, tmp_path / "model.onnx", size=(32, 32))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "no such model"),
        (["m", "-o", "m.txt"], "ends in .onnx"),
        (["m", "--size", "346"], "not a sensor size"),
        (["m", "--size", "0x260"], "Cannot export"),
        (["m", "--size", "9000x9000"], "Cannot export"),
    ],
)
def test_bad_arguments(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    save_model(small_model("kwyaf-lite"), "m")
    result = cli("export", *arguments)
    assert result.status == 2 and cause in result.err
