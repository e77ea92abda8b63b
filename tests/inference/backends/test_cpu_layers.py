"""Each kernel against the torch layer that it stands in for, on inputs that bfloat16 holds exactly."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from evseg.inference.backends.attention_layers import faster_attention
from evseg.inference.backends.cpu.lanes import HAS_AMX, HAS_BFLOAT16
from evseg.inference.backends.cpu.layers import faster_in_bfloat16
from evseg.models.kwyaf.cfm import SOURCES, WindowAttention
from evseg.models.layers.attention import LocalAttention
from evseg.models.layers.mit import GlobalAttention

needs_bfloat16 = pytest.mark.skipif(not HAS_BFLOAT16, reason="this CPU has no AVX-512 bf16")
sides, batches = st.integers(1, 18), st.integers(1, 2)


def noise(*shape, scale=1.0):
    generator = torch.Generator().manual_seed(sum(shape) + int(10 * scale))
    return (scale * torch.randn(shape, generator=generator)).bfloat16().float()


@torch.no_grad()
def check(layer, *inputs, atol=2e-3):
    for weight in layer.parameters():
        weight.copy_(noise(*weight.shape, scale=0.4))
    layer.requires_grad_(False)
    if (fast := faster_attention(layer, torch.device("cpu"))) is not layer:
        torch.testing.assert_close(fast(*inputs), layer(*inputs), atol=5e-4, rtol=0)
    else:
        fast = faster_in_bfloat16(layer)
    assert fast is not layer
    if HAS_BFLOAT16:
        halved = [[part.bfloat16() for part in x] if isinstance(x, list) else x.bfloat16() for x in inputs]
        torch.testing.assert_close(fast(*halved).float(), layer(*inputs), atol=atol, rtol=2**-7)


@needs_bfloat16
@pytest.mark.skipif(HAS_AMX, reason="torch's layer runs here")
@given(sides, st.sampled_from([2, 30, 96]), st.sampled_from([1, 11, 32, 70]), st.booleans(), st.booleans())
def test_linear(rows, inputs, outputs, bias, gelu):
    linear = nn.Linear(inputs, outputs, bias)
    check(nn.Sequential(linear, nn.GELU()) if gelu else linear, noise(2, rows, inputs))


@needs_bfloat16
@given(sides, st.sampled_from([32, 160]), st.sampled_from([0, 1e-3, 1, 300]))
def test_layer_norm(rows, width, scale):
    check(nn.LayerNorm(width), noise(rows, width, scale=scale))


@needs_bfloat16
@given(batches, sides, sides, st.sampled_from([32, 96]))
def test_depthwise_convolution(batch, height, width, channels):
    conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
    check(nn.Sequential(conv, nn.GELU()), noise(batch, channels, height, width))


@needs_bfloat16
@given(sides, sides, st.sampled_from([1, 2]), st.sampled_from([1, 3]), st.booleans())
def test_convolution(height, width, stride, size, relu):
    conv = nn.Conv2d(5, 12, size, stride, size // 2)
    check(nn.Sequential(conv, nn.Identity(), nn.ReLU()) if relu else conv, noise(1, 5, height, width))


@given(batches, st.integers(1, 70), st.integers(1, 40), st.sampled_from([(1, 32), (5, 160), (2, 128)]))
def test_global_attention(batch, queries, keys, layout):
    heads, width = layout
    check(
        GlobalAttention(heads),
        noise(batch, queries, width, scale=9),
        noise(batch, keys, 2 * width),
        atol=0.01,
    )


@given(
    batches,
    sides,
    sides,
    st.sampled_from([1, 3, 7, 11]),
    st.sampled_from([9, 2, 0, -9]),
    st.sampled_from([20, 96]),
)
def test_local_attention(batch, height, width, window, threshold, channels):
    usable = (noise(batch, height, width, 1) > threshold).float()
    check(LocalAttention(window), *noise(3, batch, height, width, channels), usable, atol=0.01)


@given(batches, sides, sides)
def test_window_attention(batch, height, width):
    rows, columns = -(-height // 7), -(-width // 7)
    sources = [noise(batch, n * rows, n * columns, 512, scale=1 + span / 10) for n, span in SOURCES[:-1]]
    sources.append(noise(batch, height, width, 512))
    check(WindowAttention(), noise(batch, height, width, 256), sources, atol=0.01)
