"""Replacements for the attention layers, in a few operators that ONNX runtimes are quick at.

Tokens are gathered by tables of row numbers, which depend on the size alone and so are computed only once.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, max_pool2d

from evseg.models.kwyaf.cfm import HEADS, SOURCES, WINDOW, WindowAttention
from evseg.models.layers.attention import LocalAttention, local_window_mask

_MASKED = -1e9
_TILE = 4
"""Smaller than in torch: fewer masked pairs are computed, which here outweighs copying more of the halo."""


def exportable(module: nn.Module) -> nn.Module:
    match module:
        case LocalAttention() if module.window:
            return GatheredLocalAttention(module.window)
        case WindowAttention():
            return GatheredWindowAttention(module.bias)
    return module


class GatheredLocalAttention(nn.Module):
    def __init__(self, window: int) -> None:
        super().__init__()
        self.window = window
        self.bias = torch.where(local_window_mask(window, torch.device("cpu"), _TILE), 0, _MASKED)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, usable: Tensor) -> Tensor:
        _, height, width, channels = queries.shape
        own, _ = _tile_rows(height, width, _TILE, _TILE)
        halo, inside = _tile_rows(height, width, _TILE, _TILE + self.window - 1)
        present = _gather(usable, halo).transpose(1, 2) * inside[:, None]
        # The right side of a product is repacked each time, so the few queries go there.
        scores = _gather(keys, halo) @ _gather(queries, own).transpose(1, 2) * int(channels) ** -0.5
        weights = (scores.transpose(1, 2) + self.bias + (1 - present) * _MASKED).softmax(-1)
        attended = _gather(weights @ _gather(values, halo), _untile_rows(height, width, _TILE))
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
        scores = (
            _gather(queries.reshape(-1, depth), own) @ _gather(tokens, keys).transpose(2, 3) * depth**-0.5
        )
        weights = (scores + self.bias + (1 - torch.cat(inside, 1)[:, None, None]) * _MASKED).softmax(-1)
        back = _untile_rows(height, width, WINDOW)[..., None]
        back = (back // WINDOW**2 * HEADS + head) * WINDOW**2 + back % WINDOW**2
        return _gather(weights @ _gather(tokens, keys + HEADS), back).reshape(queries.shape)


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
