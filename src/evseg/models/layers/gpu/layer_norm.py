# mypy: allow-untyped-defs
"""LayerNorm's forward and backward pass in Triton, with many rows to a program. `d_x` is x's gradient."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_NUMBERS_A_PROGRAM = 4096


class Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float, dtype: torch.dtype
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.epsilon, out = epsilon, torch.empty_like(x, dtype=dtype)
        programs, sizes = _layout(x)
        with torch.cuda.device_of(x):
            _forward[(programs,)](x, weight, bias, out, epsilon, *sizes)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        programs, sizes = _layout(x)
        d_x, partial = torch.empty_like(x), x.new_empty(programs, 2, len(weight), dtype=torch.float32)
        _backward[(programs,)](x, weight, upstream.contiguous(), d_x, partial, ctx.epsilon, *sizes)
        return d_x, *partial.sum(0), None, None


def _layout(x: Tensor) -> tuple[int, tuple[int, ...]]:
    width = x.shape[-1]
    count, padded = x.numel() // width, triton.next_power_of_2(width)
    rows = max(_NUMBERS_A_PROGRAM // padded, 1)
    return triton.cdiv(count, rows), (count, width, padded, rows)


@triton.jit
def _normalised(x, epsilon, count, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr):
    """This program's rows with zero mean and unit variance, their scale, and where they lie."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, PADDED)[None, :]
    places, inside = row * WIDTH + column, (row < count) & (column < WIDTH)
    values = tl.load(x + places, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values, 1)[:, None] / WIDTH, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / WIDTH + epsilon)
    return centred * scale, scale, places, inside


@triton.jit
def _forward(
    x, weight, bias, out, epsilon, count, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr
):
    normed, _, places, inside = _normalised(x, epsilon, count, WIDTH, PADDED, ROWS)
    column = tl.arange(0, PADDED)[None, :]
    scaled = normed * tl.load(weight + column, column < WIDTH) + tl.load(bias + column, column < WIDTH)
    tl.store(out + places, scaled, inside)


@triton.jit
def _backward(
    x,
    weight,
    upstream,
    d_x,
    partial,
    epsilon,
    count,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
):
    normed, scale, places, inside = _normalised(x, epsilon, count, WIDTH, PADDED, ROWS)
    column = tl.arange(0, PADDED)
    d_out = tl.load(upstream + places, inside, 0.0).to(tl.float32)
    d_normed = d_out * tl.load(weight + column, column < WIDTH, 0.0)[None, :]
    shared = tl.sum(d_normed, 1)[:, None] + normed * tl.sum(d_normed * normed, 1)[:, None]
    tl.store(d_x + places, (d_normed - shared / WIDTH) * scale, inside)
    sums = partial + tl.program_id(0) * 2 * WIDTH + column
    tl.store(sums, tl.sum(d_out * normed, 0), column < WIDTH)
    tl.store(sums + WIDTH, tl.sum(d_out, 0), column < WIDTH)
