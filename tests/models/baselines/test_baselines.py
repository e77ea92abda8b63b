import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cross_entropy

from evseg.core.palette import default_colours
from evseg.inference.export.pipeline import export
from evseg.models.base import Inputs
from evseg.models.baselines.cmx import Exchange, Rectification
from evseg.models.baselines.ess import standardised
from evseg.models.baselines.sagate import Gate
from evseg.models.checkpoint import load_model, save_model
from evseg.models.layers.encoders import load_pretrained
from evseg.models.registry import architecture, build_model
from evseg.models.spec import ModelSpec

SMALL = {
    "fcn": {"encoder": "resnet10t"},
    "unet": {"encoder": "resnet10t"},
    "deeplabv3plus": {"encoder": "resnet10t"},
    "evsegnet": {},
    "ess": {"segments": 2, "width": 4},
    "sagate": {"encoder": "resnet10t"},
    "cmx": {"encoder": "mit_b0", "width": 32},
}
SAGATE_AUXILIARY_HEAD = 9_458_728


def build(arch, classes=2, **options):
    names = tuple(map(str, range(classes)))
    return build_model(
        ModelSpec(arch, names, default_colours(classes), architecture(arch).default_inputs, options)
    )


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def squares(model, batch, height=32, width=32, length=None):
    """Clips that show a square among noise, and its mask."""
    mask = torch.zeros(batch, height, width, dtype=torch.long)
    for sample in mask:
        top, left = torch.randint(0, 17, (2,))
        sample[top : top + 16, left : left + 16] = 1
    clips = {}
    for name in model.needs:
        channels = 3 if name == "frame" else model.spec.inputs.channels
        signal = mask[:, None, None].expand(-1, length or model.segments, channels, -1, -1)
        clips[name] = 0.7 * signal + 0.3 * torch.rand(signal.shape)
    return Inputs(**clips), mask


def iou(logits, mask):
    found = logits.argmax(1) == 1
    return (found & (mask == 1)).sum() / (found | (mask == 1)).sum()


@pytest.fixture(scope="module", params=SMALL)
def small(request):
    torch.manual_seed(0)
    return build(request.param, **SMALL[request.param])


@pytest.mark.parametrize(
    ("arch", "classes", "options", "published"),
    [
        ("evsegnet", 6, {}, 22_863_406),
        ("ess", 11, {}, 7_275_072 + 6_694_219),
        ("ess", 6, {}, 7_275_072 + 6_694_054),
        ("sagate", 40, {}, 113_668_120 - SAGATE_AUXILIARY_HEAD),
        ("sagate", 40, {"encoder": "resnet50s"}, 75_683_864 - SAGATE_AUXILIARY_HEAD),
        # The neck has no bias before its normalisation, where one has no effect.
        ("cmx", 40, {}, 66_581_424 - 512),
        ("cmx", 40, {"encoder": "mit_b0"}, 12_130_544 - 512),
        ("cmx", 40, {"encoder": "mit_b0", "width": 256}, 11_201_008 - 256),
    ],
)
def test_parameter_counts_match_the_authors_networks(arch, classes, options, published):
    with torch.device("meta"):
        assert count(build(arch, classes, **options)) == published


def test_frame_networks_match_their_libraries():
    import segmentation_models_pytorch as smp
    from torchvision.models.segmentation import fcn_resnet50

    with torch.device("meta"):
        assert count(build("fcn", 11)) == count(fcn_resnet50(weights_backbone=None, num_classes=11))
        assert count(build("unet", 11)) == count(smp.Unet("resnet34", encoder_weights=None, classes=11))
        deeplab = smp.DeepLabV3Plus("resnet50", encoder_weights=None, classes=11)
        assert count(build("deeplabv3plus", 11)) == count(deeplab)


def test_learns_to_find_a_square(small):
    torch.manual_seed(0)
    optimiser = torch.optim.Adam(small.train().parameters(), lr=3e-3, fused=True)
    for module in small.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 0.5  # lets the statistics keep up with so short a run
    test_clip, test_mask = squares(small, 4)
    for step in range(1, 61):
        clip, mask = squares(small.train(), 4)
        optimiser.zero_grad()
        cross_entropy(small.upsample(small(clip)[:, -1, 0], 32, 32), mask).backward()
        optimiser.step()
        if step % 3 == 0:
            with torch.no_grad():
                score = iou(small.upsample(small.eval()(test_clip)[:, -1, 0], 32, 32), test_mask)
            if score > 0.7:
                break
    assert score > 0.7  # calling everything a square scores 0.25


def test_one_sample_of_any_size_trains_every_parameter(small):
    clip, _ = squares(small, 1, 37, 45)
    small.zero_grad()
    logits = small.train()(clip)
    assert logits.shape == (1, 1, 1, 2, -(-37 // small.stride), -(-45 // small.stride))
    logits.square().mean().backward()
    assert [name for name, parameter in small.named_parameters() if parameter.grad is None] == []


@torch.no_grad()
def test_the_named_classifier_gives_the_logits(small):
    shapes = [rows.shape[:2] for rows in small.classifier_rows().values()]
    assert shapes == [(1, len(small.spec.classes))] * 2


@torch.no_grad()
def test_a_saved_model_streams_what_the_clip_gives(small, tmp_path):
    clip, _ = squares(small, 1, 37, 45, length=small.segments + 1)
    save_model(small, tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors").eval()
    state = loaded.initial_state(1, 37, 45)
    for index in range(small.segments + 1):
        logits, state = loaded.step(clip.segment(index), state)
    torch.testing.assert_close(logits, small.eval()(clip)[:, -1], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("arch", ["ess", "sagate"])  # the baselines benchmark exports the others
def test_recurrent_and_fused_networks_export_to_onnx(arch, tmp_path):
    assert export(build(arch, **SMALL[arch]), tmp_path / "model.onnx", size=(45, 37)).largest_error < 1e-3


@pytest.mark.parametrize("arch", ["unet", "sagate"])
def test_encoders_take_timm_weights(arch, tmp_path):
    weights = timm.create_model("resnet10t").state_dict()
    save_file(weights, tmp_path / "weights.safetensors")
    load_pretrained(model := build(arch, **SMALL[arch]), str(tmp_path / "weights.safetensors"))
    for encoder in model.encoders():
        key, weight = [item for item in encoder.named_parameters() if item[1].ndim == 4][-1]
        assert torch.equal(weight, weights[key])


@pytest.mark.parametrize("arch", ["evsegnet", "ess"])
def test_transfer_trains_the_last_four_encoder_convolutions_and_all_after(arch):
    with torch.device("meta"):
        model = build(arch, transfer=True).train()
    # The depthwise half of a separable convolution is not counted.
    convolutions = [m for m in model.encoder.modules() if isinstance(m, nn.Conv2d) and m.groups == 1]
    trained = [convolution.weight.requires_grad for convolution in convolutions]
    assert trained == [False] * (len(trained) - 4) + [True] * 4
    assert all(p.requires_grad for name, p in model.named_parameters() if not name.startswith("encoder."))
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    assert [norm.training for norm in norms] == [norm.weight.requires_grad for norm in norms]


def test_ess_standardises_each_grid_over_its_non_zero_cells():
    grids = torch.zeros(2, 1, 2, 2)
    grids[0, 0, 0] = torch.tensor([1.0, 5.0])
    assert standardised(grids).flatten().tolist() == [-1, 1, 0, 0, 0, 0, 0, 0]


@torch.no_grad()
def test_sagate_mixes_the_original_streams_pixel_by_pixel():
    gate, frame, events = Gate(16), torch.rand(1, 16, 3, 3), torch.rand(1, 16, 3, 3) + 1
    next_frame, _, merged = gate(frame, events)
    frame_share = (merged - events) / (frame - events)
    assert frame_share.min() > 0 and frame_share.max() < 1 and frame_share.std(1).max() < 1e-4
    torch.testing.assert_close(next_frame, (frame + merged) / 2)


@torch.no_grad()
def test_cmx_rectifies_each_stream_with_the_other_streams_weights():
    rectify, frame, events = Rectification(4), torch.rand(1, 3, 3, 4), torch.rand(1, 3, 3, 4)
    for gate in (rectify.by_channel[2], rectify.by_place[2]):
        gate.weight.zero_()
        gate.bias.copy_(torch.tensor([-50.0, 50.0]).repeat_interleave(len(gate.bias) // 2))
    torch.testing.assert_close(rectify(frame, events), (frame + events, events))


@torch.no_grad()
def test_cmx_context_is_a_softmax_over_key_channels():
    side, features = Exchange(8, heads=2), torch.randn(1, 3, 5, 8)
    halves, context = side.offer(features)
    keys, values = side.key_value(halves[0, ..., 8:].reshape(15, 8)).chunk(2, dim=1)
    torch.testing.assert_close(context[0, 1], (keys[:, 4:].T @ values[:, 4:] / 2).softmax(0))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("arch", SMALL)
def test_a_bfloat16_training_step_on_cuda(arch):
    model = build(arch).cuda().train()
    clip, mask = squares(model, 2, 260, 346)
    with torch.autocast("cuda", torch.bfloat16):
        logits = model(Inputs(*(None if part is None else part.cuda() for part in clip)))
        cross_entropy(model.upsample(logits[:, -1, 0], 260, 346), mask.cuda()).backward()
    before = [parameter.detach().clone() for parameter in model.parameters()]
    torch.optim.AdamW(model.parameters(), fused=True).step()
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert any((parameter != old).any() for parameter, old in zip(model.parameters(), before, strict=True))
