import itertools
from dataclasses import replace

import pytest
import torch
from small_models import random_clip, small_model
from torch.nn.functional import conv2d, interpolate

from evseg.models.base import Inputs
from evseg.models.kwyaf.cfm import HEADS, SOURCES, WindowAttention, WindowPooling
from evseg.models.registry import build_model


def test_parameter_counts():
    model = small_model("kwyaf", classes=11)
    assert sum(weight.numel() for weight in model.encoder.parameters()) == 3_319_392
    assert 4.6e6 < sum(weight.numel() for weight in model.parameters()) < 4.9e6


@pytest.mark.parametrize(
    ("arch", "options"),
    [
        ("kwyaf", {}),
        ("kwyaf", {"motion": "none"}),
        ("kwyaf", {"motion": "previous", "window": 0, "reliable": False}),
        ("kwyaf", {"encoder": "resnet10t", "motion": "next"}),
        ("segformer", {}),
    ],
)
@torch.no_grad()
def test_a_stream_gives_what_a_clip_gives(arch, options):
    model, clip = small_model(arch, **options), random_clip(5, 27, 61, batch=2)
    state, streamed = model.initial_state(2, 27, 61), []
    shapes = [part.shape for part in state]
    for index in range(5):
        logits, state = model.step(clip.segment(index), state)
        streamed.append(logits)
        assert [part.shape for part in state] == shapes
    history = torch.zeros(2, model.segments - 1, 4, 27, 61).split([3, 1], 2)
    whole = Inputs(*(torch.cat(parts, 1) for parts in zip(history, clip[:2], strict=True)))
    torch.testing.assert_close(torch.stack(streamed, 1), model(whole), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (9, 130), (56, 57)])
@torch.no_grad()
def test_any_sensor_size(height, width):
    model = small_model("kwyaf")
    logits = model(random_clip(4, height, width))
    assert logits.shape == (1, 1, 1, 3, -(-height // 8), -(-width // 8))
    assert model.upsample(logits, height, width).shape[-2:] == (height, width)


@pytest.mark.parametrize("density", [0, 0.1])
@pytest.mark.parametrize("encoder", ["mit_b0", "pvt_v2_b0"])
def test_a_new_model_has_tame_gradients_even_without_events(density, encoder):
    torch.manual_seed(0)
    model = build_model(replace(small_model("kwyaf").spec, options={"encoder": encoder}))
    model(random_clip(4, 32, 64, batch=2, density=density)).square().mean().backward()
    assert all(weight.grad.norm() < 100 for weight in model.parameters())


@pytest.mark.parametrize("tokens", [1, 2, 3])
def test_pooling_is_a_resize_then_a_weighted_sum(tokens):
    pooling, features, side = WindowPooling(tokens), torch.randn(1, 14, 21, 4), 7 // tokens
    torch.nn.init.normal_(pooling.weight)
    resized = interpolate(
        features.permute(3, 0, 1, 2), (2 * side * tokens, 3 * side * tokens), mode="bilinear"
    )
    expected = conv2d(resized, pooling.weight.view(1, 1, side, side), stride=side).permute(1, 2, 3, 0)
    torch.testing.assert_close(pooling(features), expected)


@torch.no_grad()
def test_window_attention_equals_one_query_at_a_time():
    attention, queries = WindowAttention(), torch.randn(1, 10, 17, 16)
    attention.bias.normal_()
    sources = [torch.randn(1, 2 * n, 3 * n, 32) for n, _ in SOURCES[:-1]] + [torch.randn(1, 10, 17, 32)]
    attended = attention(queries, sources)
    for y, x in [(0, 0), (3, 8), (9, 16), (7, 6)]:
        seen = [
            source[0, row, column] if 0 <= row < source.shape[1] and 0 <= column < source.shape[2] else None
            for source, (n, span) in zip(sources, SOURCES, strict=True)
            for row, column in itertools.product(*(around(at // 7 * n + (n - 1) // 2, span) for at in (y, x)))
        ]
        inside = [index for index, token in enumerate(seen) if token is not None]
        keys, values = torch.stack([seen[index] for index in inside]).view(-1, 2, HEADS, 2).unbind(1)
        scores = torch.einsum("hc,khc->hk", queries[0, y, x].view(HEADS, 2), keys) / 2**0.5
        weights = (scores + attention.bias[:, y % 7 * 7 + x % 7, inside]).softmax(1)
        torch.testing.assert_close(attended[0, y, x], torch.einsum("hk,khc->hc", weights, values).flatten())


def around(centre, span):
    return range(centre - span // 2, centre + span // 2 + 1)
