"""Attention within neighbourhoods, with no N×N volume. Feature maps are [B, H, W, C] throughout."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from evseg.models.layers.gpu import on_triton, working_dtype

TILE = 8


def tiles(features: Tensor, size: int, span: int | None = None) -> Tensor:
    """[B, rows, columns, span², C]: the square of side `span` around each tile of side `size`.

    By default that is the tile itself. Whatever lies beyond the map is zero.
    """
    span = span or size
    _, height, width, _ = features.shape
    before, after = (span - size + 1) // 2, (span - size) // 2
    padded = pad(features, (0, 0, before, after + -width % size, before, after + -height % size))
    if span == size:
        return padded.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3).flatten(3, 4)
    return padded.unfold(1, span, size).unfold(2, span, size).permute(0, 1, 2, 4, 5, 3).flatten(3, 4)


def untile(tiled: Tensor, size: int) -> Tensor:
    """The map that `tiles(map, size)` was cut from, still padded to whole tiles."""
    return tiled.unflatten(3, (size, size)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def attend(queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Tensor:
    """Softmax attention over the `allowed` keys only. A query that has none gets zero."""
    has_keys = allowed.any(-1, keepdim=True)
    return scaled_dot_product_attention(queries, keys, values, allowed | ~has_keys) * has_keys


class LocalAttention(nn.Module):
    """Each query attends to the usable keys in the `window`×`window` square around it; with 0, to all.

    Tiles of queries meet only the keys of their halo, so time and memory grow with the map's area.
    Its fast twins are `gpu.local_attention` and, in inference, `FastLocalAttention`: change them alike.
    """

    def __init__(self, window: int) -> None:
        super().__init__()
        self.window = window

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, usable: Tensor) -> Tensor:
        """`usable` is [B, H, W, 1], positive at the keys that may take part."""
        _, height, width, channels = queries.shape
        if not self.window:
            flat = [part.flatten(1, 2)[:, None] for part in (queries, keys, values, usable)]
            return attend(flat[0], flat[1], flat[2], flat[3].mT > 0).reshape(values.shape)
        if on_triton(queries) and (dtype := working_dtype(queries)).itemsize == 2 and channels <= 256:
            from evseg.models.layers.gpu.local_attention import Attend

            maps = (part.to(dtype).contiguous() for part in (queries, keys, values, usable))
            return Attend.apply(*maps, self.window)
        span = TILE + self.window - 1
        tiled = tiles(queries, TILE)
        keys, values, usable = (tiles(part, TILE, span).flatten(1, 2) for part in (keys, values, usable))
        allowed = local_window_mask(self.window, queries.device) & (usable.mT > 0)
        attended = attend(tiled.flatten(1, 2), keys, values, allowed)
        return untile(attended.unflatten(1, tiled.shape[1:3]), TILE)[:, :height, :width]


def local_window_mask(window: int, device: torch.device, tile: int = TILE) -> Tensor:
    """LWM, as [TILE², span²]: whether a key of the halo lies in the window of a query of the tile.

    Training on a GPU has the same rule in `gpu/local_attention.py`, and never calls this: change both.
    """
    offset = torch.arange(tile + window - 1, device=device) - torch.arange(tile, device=device)[:, None]
    near = (offset >= 0) & (offset < window)
    return (near[:, None, :, None] & near[None, :, None, :]).reshape(tile * tile, -1)
