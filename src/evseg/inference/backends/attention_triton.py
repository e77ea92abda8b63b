# mypy: allow-untyped-defs
"""Attention by tables on a GPU: `cpu.attention`'s job, as one Triton kernel with a running softmax."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    heads: int,
    query_rows: Tensor,
    key_rows: Tensor,
    bias: Tensor,
    out: Tensor,
) -> None:
    (tiles, blocks, lanes), depth = query_rows.shape, queries.shape[-1] // heads
    tensors = (*(part.contiguous() for part in (queries, keys, values)), query_rows, key_rows, bias, out)
    widths = (queries.shape[-1], keys.shape[-1], values.shape[-1])
    sizes = (blocks, key_rows.shape[1], lanes, depth, triton.next_power_of_2(depth))
    with torch.cuda.device_of(queries):
        _attend[tiles * blocks, heads](*tensors, depth**-0.5, *widths, *sizes, num_stages=1)


@triton.jit
def _attend(
    queries, keys, values, query_rows, key_rows, bias, out, scale,
    WIDTH: tl.constexpr, KEY_WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr,
    BLOCKS: tl.constexpr, KEYS: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr, PADDED: tl.constexpr,
):  # fmt: skip
    block, head, lane = tl.program_id(0), tl.program_id(1), tl.arange(0, LANES)
    column, in_head = head * DEPTH + tl.arange(0, PADDED)[None, :], tl.arange(0, PADDED)[None, :] < DEPTH
    rows = tl.load(query_rows + block * LANES + lane)[:, None]
    query = tl.load(queries + rows * WIDTH + column, (rows >= 0) & in_head, 0.0)
    own_bias = bias + (head * BLOCKS + block % BLOCKS) * KEYS * LANES + lane[:, None]
    highest, total = tl.full([LANES], -1e30, tl.float32), tl.full([LANES], 1e-30, tl.float32)
    attended = tl.zeros([LANES, PADDED], tl.float32)
    for first in range(0, KEYS, LANES):
        slot = first + lane
        token = tl.load(key_rows + block // BLOCKS * KEYS + slot, slot < KEYS, -1)
        present = (token[:, None] >= 0) & in_head
        key = tl.load(keys + token[:, None] * KEY_WIDTH + column, present, 0.0)
        value = tl.load(values + token[:, None] * VALUE_WIDTH + (VALUE_WIDTH - WIDTH) + column, present, 0.0)
        score = tl.dot(query, tl.trans(key)) * scale
        score += tl.load(own_bias + slot[None, :] * LANES, token[None, :] >= 0, -float("inf"))
        new_highest = tl.maximum(highest, tl.max(score, 1))
        weight, rescale = tl.exp(score - new_highest[:, None]), tl.exp(highest - new_highest)
        attended = attended * rescale[:, None] + tl.dot(weight.to(value.dtype), value)
        highest, total = new_highest, total * rescale + tl.sum(weight, 1)
    tl.store(out + rows * WIDTH + column, attended / total[:, None], (rows >= 0) & in_head)
