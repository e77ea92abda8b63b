import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file
from small_models import random_clip, small_model

from evseg import InputError, create_model
from evseg.models.layers.encoders import load_pretrained
from evseg.models.layers.mit import size_of


@pytest.fixture(scope="module")
def mit_folder(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    reference = transformers.SegformerForImageClassification(transformers.SegformerConfig()).eval()
    for weight in reference.state_dict().values():
        weight += 0.05 * torch.randn_like(weight)
    folder = tmp_path_factory.mktemp("mit")
    reference.save_pretrained(folder)
    return folder, reference


@torch.no_grad()
def test_mit_from_a_folder_gives_the_features_that_transformers_gives(mit_folder):
    (folder, reference), model, image = mit_folder, small_model("kwyaf"), torch.randn(1, 3, 64, 96)
    load_pretrained(model, str(folder))
    expected = reference.segformer(image, output_hidden_states=True).hidden_states
    for ours, theirs in zip(model.encoder(image), expected, strict=True):
        theirs = theirs if theirs.shape == ours.shape else theirs.mT.reshape(ours.shape)
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_a_mits_weights_tell_its_size(mit_folder):
    assert create_model(pretrained=str(mit_folder[0])).options.encoder == "mit_b0"
    deeper = {
        f"encoder.block.{stage}.{block}.layer_norm_1.weight": torch.ones(1)
        for stage, depth in enumerate([3, 4, 18, 3])
        for block in range(depth)
    }
    wider = {
        f"encoder.patch_embeddings.{stage}.proj.weight": torch.ones(width)
        for stage, width in enumerate([64, 128, 320, 512])
    }
    assert (size_of(deeper | wider), size_of(deeper)) == ("mit_b3", None)


def test_the_first_layer_adapts_to_other_bins(mit_folder):
    three, five = small_model("segformer"), small_model("segformer", bins=5)
    for model in (three, five):
        load_pretrained(model, str(mit_folder[0]))
    torch.testing.assert_close(
        five.encoder.stages[0].embed.weight[:, :3], three.encoder.stages[0].embed.weight * 0.6
    )


def test_a_hub_model_without_safetensors_is_read_from_the_hubs_conversion(mit_folder, monkeypatch):
    class NotOnMain(OSError):
        pass

    def download(repository, file, revision=None):
        if (repository, revision) != ("maker/mit-b0", "refs/pr/2"):
            raise NotOnMain
        return mit_folder[0] / file

    requests = [SimpleNamespace(git_reference="refs/pr/2")]
    monkeypatch.setattr(huggingface_hub.errors, "RemoteEntryNotFoundError", NotOnMain)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "get_repo_discussions", lambda *_, **__: requests)
    load_pretrained(small_model("segformer"), "maker/mit-b0")
    with pytest.raises(InputError, match="Check the name"):
        load_pretrained(small_model("segformer"), "maker/other")


def test_cached_weights_need_no_connection(mit_folder, tmp_path, monkeypatch):
    shutil.copytree(mit_folder[0], tmp_path / "models--maker--mit-b0/snapshots/0a1b")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    cached, direct = small_model("segformer"), small_model("segformer")
    load_pretrained(cached, "maker/mit-b0")
    load_pretrained(direct, str(mit_folder[0]))
    torch.testing.assert_close(cached.state_dict(), direct.state_dict())


def test_a_timm_encoder_loads_by_name_and_from_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    reference, asked = timm.create_model("resnet10t"), []
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda name, file: asked.append(name) or tmp_path / file
    )
    for name in ("resnet10t", "resnet10t.c3_in1k", str(tmp_path)):
        model = small_model("segformer", encoder="resnet10t")
        load_pretrained(model, name)
        assert torch.equal(model.encoder.layer4[0].conv1.weight, reference.layer4[0].conv1.weight)
    assert asked == ["timm/resnet10t.c3_in1k"] * 2


def test_unusable_weights_are_refused(tmp_path, mit_folder):
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    model = small_model("segformer", encoder="mit_b1")
    for name, cause in [
        (tmp_path, "There is no"),
        (tmp_path / "pytorch_model.bin", "Only safetensors"),
        (mit_folder[0], "has the shape"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_pretrained(model, str(name))


@pytest.mark.parametrize("name", ["mit-b0", "hf-hub:timm/resnet18"])
def test_an_unknown_encoder_is_refused(name):
    with pytest.raises(InputError, match=r"Unknown encoder.*mit_b0"):
        small_model("segformer", encoder=name)


def test_weights_of_another_timm_model_are_refused(tmp_path):
    save_file(timm.create_model("resnet10t").state_dict(), tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="Missing key"):
        load_pretrained(small_model("segformer", encoder="resnet18d"), str(tmp_path))


def test_timm_encoders_of_other_kinds():
    assert small_model("segformer", encoder="test_mambaout")(random_clip(1, 20, 40)).shape[-2:] == (5, 10)
    with pytest.raises(InputError, match="one size only"):
        small_model("segformer", encoder="swin_tiny_patch4_window7_224")
