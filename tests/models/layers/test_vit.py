import pytest
import timm
import torch
from safetensors.torch import save_file
from small_models import random_clip, small_model

import evseg
from evseg.models.layers.encoders import encoder_for, pretrained_encoder


def perturbed(network):
    for weight in network.state_dict().values():
        weight += 0.02 * torch.randn_like(weight)
    return network.eval()


@pytest.mark.parametrize(
    ("family", "settings", "expected"),
    [
        ("Dinov2", {"patch_size": 14, "image_size": 518}, "vit_small_patch14_dinov2"),
        ("Dinov2WithRegisters", {"patch_size": 14, "image_size": 518}, "vit_small_patch14_reg4_dinov2"),
        ("ViT", {"intermediate_size": 1536, "layer_norm_eps": 1e-6}, "vit_small_patch16_224"),
    ],
)
@torch.no_grad()
def test_weights_of_transformers_give_the_features_that_it_gives(
    family, settings, expected, tmp_path, shallow
):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{family}Config")(
        hidden_size=384, num_attention_heads=6, num_hidden_layers=1, **settings
    )
    reference = perturbed(getattr(transformers, f"{family}Model")(config))
    reference.save_pretrained(tmp_path)
    assert encoder_for(str(tmp_path)) == expected

    encoder, scales = pretrained_encoder(str(tmp_path))
    encoder.stride = config.patch_size
    image = torch.randn(1, 3, config.image_size, config.image_size)
    ours = scales[-1].of(encoder.eval()(image)).flatten(2).mT
    theirs = reference(image).last_hidden_state[:, -ours.shape[1] :]
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@pytest.fixture
def shallow(monkeypatch):
    """One block tests as much as twelve."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *names, **settings: create(*names, depth=1, **settings))


@pytest.mark.parametrize("naming", ["pretrained", "encoder"])
def test_the_weights_tell_the_encoder_and_the_saved_model_needs_them_no_more(naming, tmp_path, shallow):
    reference, weights = perturbed(timm.create_model("vit_tiny_patch16_224")), tmp_path / "vit.safetensors"
    save_file(reference.state_dict(), weights)
    model = evseg.create_model("segformer", 3, bins=5, **{naming: str(weights)}).eval()
    assert torch.equal(model.encoder.vit.blocks[0].attn.qkv.weight, reference.blocks[0].attn.qkv.weight)
    evseg.save_model(model, tmp_path / "model.safetensors")
    weights.unlink()
    torch.testing.assert_close(evseg.load_model(tmp_path).state_dict(), model.state_dict())


@pytest.mark.parametrize("arch", ["fpn", "segformer", "kwyaf"])
@pytest.mark.parametrize("encoder", ["vit_small_patch14_dinov2", "vit_small_patch16_dinov3"])
@torch.no_grad()
def test_any_size(arch, encoder, shallow):
    model = small_model(arch, encoder=encoder)
    for height, width in ((1, 1), (37, 70)):
        logits = model(random_clip(model.segments, height, width))
        assert logits.shape[-2:] == (-(-height // model.stride), -(-width // model.stride))


def test_an_export_is_right_at_any_size(tmp_path):
    model = small_model("fpn", encoder="test_vit", token_stride=12, frames=True)
    assert evseg.export(model, tmp_path / "vit.onnx", size=(64, 48)).any_size
