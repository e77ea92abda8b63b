# mypy: allow-untyped-defs
"""`LocalAttention`, forward and backward, on maps [B, H, W, C] that are read where they lie.

A program owns a tile of 4×8 cells and walks its halo. Windows are symmetric, so the queries that see a key
are that key's halo too, and the backward pass needs no atomic sums. The online softmax, `logsumexp` and
`deltas` are FlashAttention's (Dao et al., 2022), and `d_x` is the gradient of x.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


class Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, usable: Tensor, window: int
    ) -> Tensor:
        out, logsumexp = torch.empty_like(values), torch.empty_like(usable, dtype=torch.float32)
        _launch(_forward, window, queries, keys, values, usable, out, logsumexp)
        ctx.window = window
        ctx.save_for_backward(queries, keys, values, usable, out, logsumexp)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, out, logsumexp = ctx.saved_tensors
        d_queries, d_keys, d_values = (torch.empty_like(out) for _ in range(3))
        known = (*inputs, logsumexp, upstream.contiguous(), torch.empty_like(logsumexp))
        _launch(_query_gradients, ctx.window, *known, out, d_queries)
        _launch(_key_gradients, ctx.window, *known, d_keys, d_values)
        return d_queries, d_keys, d_values, None, None


def _launch(kernel: Any, window: int, *tensors: Tensor) -> None:
    batch, height, width, channels = tensors[0].shape
    padded, grid = (
        max(triton.next_power_of_2(channels), 16),
        (triton.cdiv(width, 8), triton.cdiv(height, 4), batch),
    )
    with torch.cuda.device_of(tensors[0]):
        sizes = (height, width, channels**-0.5, window // 2, channels, padded)
        kernel[grid](*tensors, *sizes, num_warps=4 if padded < 256 else 8, num_stages=1)


@triton.jit
def _cells(first, height, width, REACH: tl.constexpr):
    """32 cells, from the `first` on, of this program's tile widened by REACH."""
    slot = first + tl.arange(0, 32)
    y = tl.program_id(1) * 4 - REACH + slot // (8 + 2 * REACH)
    x = tl.program_id(0) * 8 - REACH + slot % (8 + 2 * REACH)
    cell = (tl.program_id(2).to(tl.int64) * height + y) * width + x
    return y, x, cell, (y >= 0) & (y < height) & (x >= 0) & (x < width)


@triton.jit
def _near(y, x, other_y, other_x, REACH: tl.constexpr):
    """LWM."""
    return (tl.abs(y[:, None] - other_y[None, :]) <= REACH) & (tl.abs(x[:, None] - other_x[None, :]) <= REACH)


@triton.jit
def _load(features, cell, inside, C: tl.constexpr, PADDED: tl.constexpr):
    channel = tl.arange(0, PADDED)[None, :]
    return tl.load(features + cell[:, None] * C + channel, inside[:, None] & (channel < C), 0.0)


@triton.jit
def _store(features, cell, inside, values, C: tl.constexpr, PADDED: tl.constexpr):
    channel = tl.arange(0, PADDED)[None, :]
    tl.store(features + cell[:, None] * C + channel, values, inside[:, None] & (channel < C))


@triton.jit
def _forward(
    queries, keys, values, usable, out, logsumexp,
    height, width, scale, REACH: tl.constexpr, C: tl.constexpr, PADDED: tl.constexpr,
):  # fmt: skip
    y, x, cell, inside = _cells(0, height, width, 0)
    query, attended = _load(queries, cell, inside, C, PADDED), tl.zeros([32, PADDED], tl.float32)
    highest, total = tl.full([32], -1e30, tl.float32), tl.full([32], 1e-30, tl.float32)
    for first in range(0, (4 + 2 * REACH) * (8 + 2 * REACH), 32):
        key_y, key_x, key_cell, kept = _cells(first, height, width, REACH)
        kept &= tl.load(usable + key_cell, kept, 0.0) > 0
        key, value = _load(keys, key_cell, kept, C, PADDED), _load(values, key_cell, kept, C, PADDED)
        allowed = _near(y, x, key_y, key_x, REACH) & kept[None, :]
        score = tl.where(allowed, tl.dot(query, tl.trans(key)) * scale, -float("inf"))
        new_highest = tl.maximum(highest, tl.max(score, 1))
        weight, rescale = tl.exp(score - new_highest[:, None]), tl.exp(highest - new_highest)
        attended = attended * rescale[:, None] + tl.dot(weight.to(value.dtype), value)
        highest, total = new_highest, total * rescale + tl.sum(weight, 1)
    _store(out, cell, inside, attended / total[:, None], C, PADDED)
    tl.store(logsumexp + cell, highest + tl.log(total), inside)


@triton.jit
def _query_gradients(
    queries, keys, values, usable, logsumexp, upstream, deltas, out, d_queries,
    height, width, scale, REACH: tl.constexpr, C: tl.constexpr, PADDED: tl.constexpr,
):  # fmt: skip
    """Also leaves `deltas`, each output's product with its gradient, for `_key_gradients`."""
    y, x, cell, inside = _cells(0, height, width, 0)
    query, d_out = _load(queries, cell, inside, C, PADDED), _load(upstream, cell, inside, C, PADDED)
    delta = tl.sum(d_out.to(tl.float32) * _load(out, cell, inside, C, PADDED), 1)
    tl.store(deltas + cell, delta, inside)
    offset, d_query = tl.load(logsumexp + cell, inside, 0.0)[:, None], tl.zeros([32, PADDED], tl.float32)
    for first in range(0, (4 + 2 * REACH) * (8 + 2 * REACH), 32):
        key_y, key_x, key_cell, kept = _cells(first, height, width, REACH)
        kept &= tl.load(usable + key_cell, kept, 0.0) > 0
        key, value = _load(keys, key_cell, kept, C, PADDED), _load(values, key_cell, kept, C, PADDED)
        allowed = _near(y, x, key_y, key_x, REACH) & kept[None, :]
        weight = tl.exp(tl.where(allowed, tl.dot(query, tl.trans(key)) * scale - offset, -float("inf")))
        d_score = weight * (tl.dot(d_out, tl.trans(value)) - delta[:, None])
        d_query += tl.dot(d_score.to(key.dtype), key)
    _store(d_queries, cell, inside, d_query * scale, C, PADDED)


@triton.jit
def _key_gradients(
    queries, keys, values, usable, logsumexp, upstream, deltas, d_keys, d_values,
    height, width, scale, REACH: tl.constexpr, C: tl.constexpr, PADDED: tl.constexpr,
):  # fmt: skip
    y, x, cell, inside = _cells(0, height, width, 0)
    kept = tl.load(usable + cell, inside, 0.0) > 0
    key, value = _load(keys, cell, kept, C, PADDED), _load(values, cell, kept, C, PADDED)
    d_key, d_value = tl.zeros([32, PADDED], tl.float32), tl.zeros([32, PADDED], tl.float32)
    for first in range(0, (4 + 2 * REACH) * (8 + 2 * REACH), 32):
        query_y, query_x, others, present = _cells(first, height, width, REACH)
        query, d_out = (
            _load(queries, others, present, C, PADDED),
            _load(upstream, others, present, C, PADDED),
        )
        allowed = _near(y, x, query_y, query_x, REACH) & kept[:, None] & present[None, :]
        offset, delta = tl.load(logsumexp + others, present, 0.0), tl.load(deltas + others, present, 0.0)
        weight = tl.exp(
            tl.where(allowed, tl.dot(key, tl.trans(query)) * scale - offset[None, :], -float("inf"))
        )
        d_score = weight * (tl.dot(value, tl.trans(d_out)) - delta[None, :])
        d_value += tl.dot(weight.to(d_out.dtype), d_out)
        d_key += tl.dot(d_score.to(query.dtype), query)
    _store(d_keys, cell, inside, d_key * scale, C, PADDED)
    _store(d_values, cell, inside, d_value, C, PADDED)
