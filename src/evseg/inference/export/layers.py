"""Replacements for the attention layers, in a few operators that ONNX runtimes are quick at.

Tokens are gathered by tables of row numbers, which depend on the size alone and so are computed only once.
The work is cut into parts, each of whose copies and scores stay in the CPU's cache.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, max_pool2d

from evseg.models.kwyaf.cfm import HEADS, SOURCES, WINDOW, WindowAttention
from evseg.models.layers.attention import LocalAttention, local_window_mask
from evseg.models.layers.mit import GlobalAttention

_MASKED = -1e9
_TILE = 4
"""Smaller than in torch: fewer masked pairs are computed, which here outweighs copying more of the halo."""
_PARTS = 8


def exportable(module: nn.Module) -> nn.Module:
    match module:
        case LocalAttention() if module.window:
            return GatheredLocalAttention(module.window)
        case WindowAttention():
            return GatheredWindowAttention(module.bias)
        case GlobalAttention():
            return PartedGlobalAttention(module.heads)
    return module


class PartedGlobalAttention(GlobalAttention):
    def forward(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        keys, values = keys_values[0].unflatten(-1, (2, self.heads, -1)).permute(1, 2, 0, 3).unbind()
        keys = keys.transpose(1, 2) * (int(queries.shape[-1]) // self.heads) ** -0.5

        def attend(rows: Tensor) -> Tensor:
            return ((rows.transpose(0, 1) @ keys).softmax(-1) @ values).transpose(0, 1)

        rows = queries[0].unflatten(-1, (self.heads, -1))
        return _in_parts(attend, _PARTS // self.heads, rows).reshape(queries.shape)


class GatheredLocalAttention(nn.Module):
    def __init__(self, window: int) -> None:
        super().__init__()
        self.window = window
        self.bias = torch.where(local_window_mask(window, torch.device("cpu"), _TILE), 0, _MASKED)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, usable: Tensor) -> Tensor:
        _, height, width, channels = queries.shape
        own, _ = _tile_rows(height, width, _TILE, _TILE)
        halo, inside = _tile_rows(height, width, _TILE, _TILE + self.window - 1)
        absent = (1 - _gather(usable, halo).transpose(1, 2) * inside[:, None]) * _MASKED

        def attend(own: Tensor, halo: Tensor, absent: Tensor) -> Tensor:
            seen = _gather(values, halo)  # ONNX Runtime runs the earlier of two branches last.
            # The right side of a product is repacked each time, so the few queries go there.
            scores = _gather(keys, halo) @ _gather(queries, own).transpose(1, 2) * int(channels) ** -0.5
            return (scores.transpose(1, 2) + self.bias + absent).softmax(-1) @ seen

        tiled = _in_parts(attend, min(int(channels) // 32, _PARTS), own, halo, absent)
        attended = _gather(tiled, _untile_rows(height, width, _TILE))
        has_keys = max_pool2d(usable.permute(0, 3, 1, 2), self.window, 1, self.window // 2)
        return attended[None] * has_keys.permute(0, 2, 3, 1)


class GatheredWindowAttention(nn.Module):
    """Here a row is one head of one token, so that heads need no transposing."""

    def __init__(self, bias: Tensor) -> None:
        super().__init__()
        self.bias = bias.detach()

    def forward(self, queries: Tensor, sources: Sequence[Tensor]) -> Tensor:
        _, height, width, channels = queries.shape
        depth, head = int(channels) // HEADS, torch.arange(HEADS)
        rows, inside, first = [], [], 0
        for source, square in zip(sources, SOURCES, strict=True):
            own_rows, own_inside = _tile_rows(source.shape[1], source.shape[2], *square)
            rows.append(first + own_rows)
            inside.append(own_inside)
            first = first + source.shape[1] * source.shape[2]
        tokens = torch.cat([source.reshape(-1, depth) for source in sources])
        keys = torch.cat(rows, 1)[:, None] * 2 * HEADS + head[:, None]
        own = _tile_rows(height, width, WINDOW, WINDOW)[0][:, None] * HEADS + head[:, None]
        absent = (1 - torch.cat(inside, 1)[:, None, None]) * _MASKED
        rows_of_queries = queries.reshape(-1, depth)

        def attend(own: Tensor, keys: Tensor, absent: Tensor) -> Tensor:
            seen = _gather(tokens, keys + HEADS)
            scores = _gather(rows_of_queries, own) @ _gather(tokens, keys).transpose(2, 3) * depth**-0.5
            return (scores + self.bias + absent).softmax(-1) @ seen

        back = _untile_rows(height, width, WINDOW)[..., None]
        back = (back // WINDOW**2 * HEADS + head) * WINDOW**2 + back % WINDOW**2
        return _gather(_in_parts(attend, 2 * _PARTS, own, keys, absent), back).reshape(queries.shape)


def _in_parts(work: Callable[..., Tensor], parts: int, *tensors: Tensor) -> Tensor:
    """`work(*tensors)`, done on each of `parts` runs of their first axis."""
    if parts < 2:
        return work(*tensors)
    edges = [tensors[0].shape[0] * part // parts for part in range(parts + 1)]
    return torch.cat([work(*(tensor[start:stop] for tensor in tensors)) for start, stop in pairwise(edges)])


def _gather(tokens: Tensor, rows: Tensor) -> Tensor:
    return embedding(rows, tokens.reshape(-1, int(tokens.shape[-1])))


def _tile_rows(height: int, width: int, size: int, span: int) -> tuple[Tensor, Tensor]:
    """[tiles, span²]: the rows that `attention.tiles` takes, and 1 where they lie inside the map, else 0."""
    offsets = torch.arange(span) - (span - size + 1) // 2
    y = torch.arange(0, height, size)[:, None, None, None] + offsets[:, None]
    x = torch.arange(0, width, size)[:, None, None] + offsets
    inside = ((y >= 0) & (y < height) & (x >= 0) & (x < width)).reshape(-1, span**2)
    return (y * width + x).reshape(-1, span**2) * inside.long(), inside.float()


def _untile_rows(height: int, width: int, size: int) -> Tensor:
    """[height, width]: where each token lies among the tiles."""
    y, x = torch.arange(height)[:, None], torch.arange(width)
    return ((y // size * ((width + size - 1) // size) + x // size) * size + y % size) * size + x % size
