"""Each Triton kernel against the torch layer that it stands in for."""

import pytest
import torch
from dense_sme import DenseAttention
from torch.nn.functional import layer_norm

from evseg.inference.backends.attention_layers import faster_attention
from evseg.models.kwyaf.cfm import SOURCES, WindowAttention
from evseg.models.layers.attention import LocalAttention
from evseg.models.layers.gpu import triton_works
from evseg.models.layers.layer_norm import LayerNorm

GPU = torch.device("cuda")
pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and triton_works(GPU)), reason="no GPU with Triton"
)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).bfloat16().float()


@pytest.mark.parametrize(("rows", "width"), [(1, 32), (301, 32), (77, 160)])
@pytest.mark.parametrize("mixed", [False, True])
def test_cuda_layer_norm_in_outputs_and_gradients(rows, width, mixed):
    norm, (features, direction) = LayerNorm(width).to(GPU), noise(2, 3, rows, width).to(GPU).unbind()
    norm.load_state_dict(dict(zip(("weight", "bias"), noise(2, width), strict=True)))
    leaves = [features.requires_grad_(), norm.weight, norm.bias]
    with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
        ours = norm(features.bfloat16() if mixed else features).float()
    both = (ours, layer_norm(features, (width,), norm.weight, norm.bias))
    results = ([out, *torch.autograd.grad(out, leaves, direction)] for out in both)
    torch.testing.assert_close(*results, atol=1e-3, rtol=2**-7 if mixed else 1e-4)


@pytest.mark.parametrize(
    ("window", "channels", "threshold"), [(7, 256, 0), (7, 96, 2), (7, 96, 9), (7, 96, -9), (3, 20, 0)]
)
def test_cuda_local_attention_equals_the_dense_equations(window, channels, threshold):
    *maps, direction = noise(4, 2, 13, 18, channels).unbind()
    maps, usable = [part.requires_grad_() for part in maps], (noise(2, 13, 18, 1) > threshold).float()
    ours = LocalAttention(window)(*(part.to(GPU, torch.bfloat16) for part in (*maps, usable))).float().cpu()
    both = (ours, DenseAttention(window)(*maps, usable))
    results = ([out, *torch.autograd.grad(out, maps, direction)] for out in both)
    torch.testing.assert_close(*results, atol=0.03, rtol=2**-6)


@torch.no_grad()
def test_cuda_window_attention():
    layer, queries = WindowAttention(), noise(2, 10, 17, 256)
    layer.bias.copy_(noise(*layer.bias.shape))
    sources = [*(noise(2, 2 * n, 3 * n, 512) * span / 4 for n, span in SOURCES[:-1]), noise(2, 10, 17, 512)]
    halved = [source.to(GPU, torch.bfloat16) for source in sources]
    fast = faster_attention(layer, GPU)(queries.to(GPU, torch.bfloat16), halved)
    expected = layer(queries, [source.cpu().float() for source in halved])
    torch.testing.assert_close(fast.cpu().float(), expected, atol=0.01, rtol=2**-7)
