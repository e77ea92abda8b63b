"""Each kernel against the torch layer that it stands in for, on inputs that bfloat16 holds exactly."""

import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from evseg.inference.backends.attention_layers import faster_attention
from evseg.inference.backends.cpu.lanes import HAS_AMX, HAS_AVX2, HAS_AVX512, HAS_BFLOAT16
from evseg.inference.backends.cpu.layers import PatchLinear, faster_layer
from evseg.inference.backends.folding import replace_modules
from evseg.models.kwyaf.cfm import SOURCES, WindowAttention, WindowPooling
from evseg.models.layers.attention import LocalAttention
from evseg.models.layers.mit import GlobalAttention

needs_avx2 = pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")
needs_bfloat16 = pytest.mark.skipif(not HAS_BFLOAT16, reason="this CPU has no AVX-512 bf16")
DTYPES = [torch.float32, torch.bfloat16][: 1 + HAS_BFLOAT16]
sides, batches = st.integers(1, 18), st.integers(1, 2)


def noise(*shape, scale=1.0):
    generator = torch.Generator().manual_seed(sum(shape) + int(10 * scale))
    return (scale * torch.randn(shape, generator=generator)).bfloat16().float()


@torch.no_grad()
def check(layer, *inputs, atol=2e-3, float32_atol=5e-4, dtypes=DTYPES):
    for weight in layer.parameters():
        weight.copy_(noise(*weight.shape, scale=0.4))
    layer.requires_grad_(False)
    for dtype in dtypes:
        if (fast := faster_attention(layer, torch.device("cpu"))) is layer:
            fast = faster_layer(layer, dtype)
        assert fast is not layer
        given = [[part.to(dtype) for part in x] if isinstance(x, list) else x.to(dtype) for x in inputs]
        tolerances = (2**-7, atol) if dtype == torch.bfloat16 else (1e-4, float32_atol)
        np.testing.assert_allclose(fast(*given).float(), layer(*inputs), *tolerances)


def check_attention(layer, *inputs):
    """float32 is rounded to int16 where the CPU has AVX2. Others, such as ARM's, keep it as it is."""
    check(layer, *inputs, atol=0.01, float32_atol=0.04)
    with patch("evseg.inference.backends.attention_layers.HAS_AVX2", False):
        check(layer, *inputs, dtypes=[torch.float32])


@needs_avx2
@given(sides, st.sampled_from([32, 96]), st.sampled_from([1, 11, 32, 70]), st.booleans(), st.booleans())
def test_linear(rows, inputs, outputs, bias, gelu):
    linear = nn.Linear(inputs, outputs, bias)
    layer = nn.Sequential(linear, nn.GELU()) if gelu else linear
    check(layer, noise(2, rows, inputs), float32_atol=2e-3, dtypes=DTYPES[:1] if HAS_AMX else DTYPES)


@needs_avx2
@given(sides, st.sampled_from([128, 160]), st.sampled_from([130, 256]), st.sampled_from([0, 3]))
@torch.no_grad()
def test_linear_in_int8_rounds_each_row_on_its_own_scale(rows, inputs, outputs, mean):
    linear, scales = nn.Linear(inputs, outputs), 4.0 ** (torch.arange(rows)[:, None] - 9)
    linear.weight.copy_(noise(outputs, inputs, scale=inputs**-0.5))
    linear.bias.zero_()
    tokens = (noise(rows, inputs) + mean) * scales
    fast = faster_layer(linear.requires_grad_(False), torch.float32, int8=True)
    assert fast.blocks.dtype == np.int8
    errors = (fast(tokens) - linear(tokens)) / scales
    assert errors.square().mean(1).sqrt().max() < 0.025 * (1 + mean)


@needs_avx2
@pytest.mark.parametrize("pattern", [[1.0], [-1.0], [1, 1, 0, 0], [1, 0, 0, 0, 1, 0, 0, 0], [1, -1, -1, 1]])
@torch.no_grad()
def test_the_largest_sums_of_int8_do_not_overflow(pattern):
    linear, tokens = nn.Linear(512, 32).requires_grad_(False), torch.ones(1, 512)
    linear.weight[:], tokens[0, 0] = torch.tensor(pattern).repeat(512 // len(pattern)), 0
    fast = faster_layer(linear, torch.float32, int8=True)
    np.testing.assert_allclose(fast(tokens), linear(tokens), rtol=0.02, atol=0.02)


@pytest.mark.skipif(not HAS_AVX512, reason="this CPU runs the kernels for AVX2 anyway")
def test_the_kernels_for_avx2():
    held = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "linear or overflow or global"]
    subprocess.run(command, env=os.environ | held, check=True)


@pytest.mark.parametrize("keys", [280, 3600])
def test_weights_sum_to_one_beside_a_dominant_key(keys):
    queries, keys_values = torch.linspace(0, 3, 64)[None, :, None].expand(1, 64, 32), torch.zeros(1, keys, 64)
    keys_values[0, 0, :32] = keys_values[..., 32:] = 1
    attend = faster_attention(GlobalAttention(1), torch.device("cpu"))
    np.testing.assert_allclose(attend(queries, keys_values), 1, 1e-3)


@needs_avx2
@pytest.mark.parametrize("value", [0.0, -1.0, 1e4])
@torch.no_grad()
def test_the_largest_sums_of_int16_do_not_overflow(value):
    linear, tokens = nn.Linear(4096, 1).requires_grad_(False), torch.full((1, 320, 4096), value)
    linear.weight.fill_(0.5)
    np.testing.assert_allclose(faster_layer(linear, torch.float32)(tokens), linear(tokens), 3e-3)
    attend = faster_attention(GlobalAttention(1), torch.device("cpu"))
    np.testing.assert_allclose(attend(tokens[:, :3, :256], tokens[..., :512]), value, 1e-3)


@given(sides, st.sampled_from([32, 160]), st.sampled_from([0, 1e-3, 1, 300]))
def test_layer_norm(rows, width, scale):
    check(nn.LayerNorm(width), noise(rows, width, scale=scale))


@given(batches, sides, sides, st.sampled_from([32, 96]))
def test_depthwise_convolution(batch, height, width, channels):
    conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
    check(nn.Sequential(conv, nn.GELU()), noise(batch, channels, height, width))


@needs_bfloat16
@given(sides, sides, st.sampled_from([1, 2]), st.sampled_from([1, 3]), st.booleans())
def test_convolution(height, width, stride, size, relu):
    conv = nn.Conv2d(5, 12, size, stride, size // 2)
    layer = nn.Sequential(conv, nn.Identity(), nn.ReLU()) if relu else conv
    check(layer, noise(1, 5, height, width), dtypes=[torch.bfloat16])


@given(batches, st.integers(4, 18), st.integers(4, 18), st.sampled_from([(4, 4, 0), (3, 2, 1)]))
def test_strided_convolution(batch, height, width, geometry):
    conv, features = nn.Conv2d(32, 12, *geometry).requires_grad_(False), noise(batch, 32, height, width)
    torch.testing.assert_close(PatchLinear(conv)(features), conv(features))


@given(batches, sides, sides, st.integers(1, 3))
def test_window_pooling(batch, height, width, tokens):
    check(WindowPooling(tokens), noise(batch, height, width, 8), dtypes=[torch.float32])


@given(batches, st.integers(1, 70), st.integers(1, 40), st.sampled_from([(1, 32), (5, 160), (2, 128)]))
def test_global_attention(batch, queries, keys, layout):
    heads, width = layout
    check_attention(
        GlobalAttention(heads), noise(batch, queries, width, scale=9), noise(batch, keys, 2 * width)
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
    check_attention(LocalAttention(window), *noise(3, batch, height, width, channels), usable)


@given(batches, sides, sides)
def test_window_attention(batch, height, width):
    rows, columns = -(-height // 7), -(-width // 7)
    sources = [noise(batch, n * rows, n * columns, 512, scale=1 + span / 10) for n, span in SOURCES[:-1]]
    sources.append(noise(batch, height, width, 512))
    check_attention(WindowAttention(), noise(batch, height, width, 256), sources)


@torch.no_grad()
def test_a_layer_that_reads_its_childrens_weights_still_works():
    block, tokens = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval(), noise(1, 9, 32)
    expected = block(tokens)
    replace_modules(block.requires_grad_(False), lambda layer: faster_layer(layer, torch.float32))
    torch.testing.assert_close(block(tokens), expected, atol=1e-4, rtol=0)
