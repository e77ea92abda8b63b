import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file
from small_models import random_clip, small_model

from evseg import InputError, load_model
from evseg.models.checkpoint import save_model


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
