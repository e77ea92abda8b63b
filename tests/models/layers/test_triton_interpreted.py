"""The training kernels' arithmetic, checked without a GPU in Triton's interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

# The interpreter is chosen as Triton loads, so it needs a process of its own.
CHECK = """
import torch
from dense_sme import DenseAttention
from evseg.models.layers.gpu.layer_norm import Normalise
from evseg.models.layers.gpu.local_attention import Attend

def same(ours, theirs, leaves):
    direction = torch.randn_like(ours)
    results = ([out, *torch.autograd.grad(out, leaves, direction)] for out in (ours, theirs))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)

torch.manual_seed(0)
x, *affine = (torch.randn(shape, requires_grad=True) for shape in [(37, 160), 160, 160])
same(Normalise.apply(x, *affine, 1e-5, x.dtype), torch.layer_norm(x, [160], *affine), [x, *affine])
for window, density in [(7, 0.03), (3, 1)]:
    maps = [torch.randn(1, 6, 11, 20, requires_grad=True) for _ in range(3)]
    usable = (torch.rand(1, 6, 11, 1) < density).float()
    same(Attend.apply(*maps, usable, window), DenseAttention(window)(*maps, usable), maps)
"""


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_triton_kernels_equal_torch_in_outputs_and_gradients():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run(
        [sys.executable, "-c", CHECK], cwd=Path(__file__).parents[2] / "support", env=environment, check=True
    )
