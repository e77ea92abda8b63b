import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from labelled_scenes import write_scene
from safetensors import safe_open
from safetensors.torch import save_file
from small_models import random_clip, small_model

from evseg import InputError, info, load_model
from evseg.core.errors import InputWarning
from evseg.models.checkpoint import save_model
from evseg.models.checksum import checksum
from evseg.models.spec import find_model, read_spec
from evseg.training.recipe import load_recipe


@pytest.fixture(scope="module")
def model():
    return small_model("kwyaf", window=3)


@torch.no_grad()
def test_a_saved_model_needs_no_other_file(model, tmp_path):
    save_model(model, tmp_path / "model.safetensors")
    save_model(model, tmp_path / "half.safetensors", half=True)
    seed, clip = torch.get_rng_state(), random_clip(4, 16, 16)
    loaded = load_model(tmp_path)
    assert torch.equal(torch.get_rng_state(), seed)
    assert loaded.spec == model.spec and not loaded.training
    assert torch.equal(loaded(clip), model(clip))
    torch.testing.assert_close(
        load_model(tmp_path / "half.safetensors")(clip), model(clip), atol=0.02, rtol=0
    )
    assert (tmp_path / "half.safetensors").stat().st_size < 10e6


def test_reading_a_spec_needs_no_torch(model, tmp_path):
    save_model(model, tmp_path / "model.safetensors")
    code = "import sys, evseg.models.spec as s; print(s.read_spec('.').arch, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split() == [b"kwyaf", b"False"]


def test_no_flipped_bit_changes_a_model_in_silence(tmp_path):
    save_model(tiny := small_model("kwyaf-lite", widths=[4, 4, 4, 4, 32]), file := tmp_path / "a.safetensors")
    content = file.read_bytes()
    in_settings, in_weights = content.index(b"50000") + 4, len(content) - 2000
    for position in (in_settings, in_weights, *range(5, len(content), len(content) // 20)):
        file.write_bytes(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])
        for read in (load_model, info):
            with pytest.raises(InputError, match=r"a\.safetensors"):
                read(file)
    save_file(tiny.state_dict(), file, tiny.spec.to_metadata())
    assert load_model(file).spec == tiny.spec
    assert info(file)["parameters"] == sum(weight.numel() for weight in tiny.parameters())


def test_a_path_is_the_users_folder_and_a_bare_name_the_bundled_model(model, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    save_model(model, "motion/model.safetensors")
    write_scene(tmp_path / "tabletop/a.h5")
    for mine in ("./motion", "motion/", Path("motion")):
        assert read_spec(mine).arch == read_spec(load_recipe(init=mine).init).arch == "kwyaf"
    with pytest.warns(InputWarning, match=r"write \./motion"):
        assert read_spec("motion").arch == "kwyaf-lite"
    with pytest.raises(InputError, match="no such model"):
        read_spec(Path("tabletop"))
    facts = [json.loads(cli("info", name, "--json").out) for name in ("./motion", "./tabletop")]
    assert (facts[0]["arch"], facts[1]["kind"]) == ("kwyaf", "dataset")


@pytest.mark.parametrize("name", ["motion", "tabletop"])
def test_the_bundled_models_have_checksums(name):
    with safe_open(find_model(name), "numpy") as file:
        assert file.metadata()["checksum"] == checksum(find_model(name).read_bytes(), file.metadata())


def test_files_that_are_not_models(model, tmp_path):
    save_model(model, tmp_path / "whole")
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:-9])
    (tmp_path / "empty").touch()
    torch.save({}, tmp_path / "pickle")
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    causes = {"absent": "no such model", "empty": "is empty", "cut": "not a whole", "pickle": "not a whole"}
    for name, cause in {**causes, "foreign": "not an evseg model"}.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("settings", "weights", "cause"),
    [
        ({"format_version": 2}, {}, "Upgrade evseg"),
        ({"arch": "kwyaff"}, {}, "Did you mean 'kwyaf'"),
        ({"classes": "road"}, {}, "damaged"),
        ({"colours": [[0, 0, 0]]}, {}, "one colour for each class"),
        ({"inputs": {"window_us": 0}}, {}, "at least 1"),
        ({"inputs": {"bins": 10**9}}, {}, "at most 1000"),
        ({"options": {"window": 100_001}}, {}, "up to 63"),
        ({"options": {"window": "seven"}}, {}, "takes a whole number"),
        ({"options": {"motion": "backwards"}}, {}, "takes 'chain' or"),
        ({"options": {"windw": 7}}, {}, "Did you mean 'window'"),
        ({"options": {"motion": "none"}}, {}, "has no place"),
        ({}, {"sme.value.bias": None}, "is missing"),
        ({}, {"sme.value.bias": torch.ones(3)}, "has the shape"),
        ({}, {"sme.value.bias": torch.full((256,), torch.nan)}, "NaN"),
        ({}, {"sme.value.bias": torch.ones(256, dtype=torch.int8)}, "int8 instead of floats"),
        ({}, {"neck.activate.0.running_var": -torch.ones(256)}, "negative variance"),
    ],
)
def test_damaged_models(model, tmp_path, settings, weights, cause):
    metadata = model.spec.to_metadata() | {name: json.dumps(value) for name, value in settings.items()}
    weights = {name: weight for name, weight in (model.state_dict() | weights).items() if weight is not None}
    save_file(weights, tmp_path / "bad", metadata)
    with pytest.raises(InputError, match=f"bad.*{cause}"):
        load_model(tmp_path / "bad")
