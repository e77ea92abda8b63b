"""The three kinds of attention and CFM's pooling, as tables of the tokens that meet. No halo is copied.

`query_rows` is [tiles, blocks, 32], `key_rows` [tiles, keys], and `bias` [heads, blocks, keys, 32]. The
tables come from cutting maps of token numbers exactly as the model cuts its features.
"""

from collections.abc import Sequence
from functools import cache, partial
from math import prod, sqrt

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from evseg.inference.backends.cpu import attention
from evseg.inference.backends.cpu.lanes import HAS_AVX2, LANES
from evseg.inference.backends.cpu.tensors import as_rows, to_int16
from evseg.models.kwyaf.cfm import HEADS, WINDOW, WindowAttention, WindowPooling, seen_by_windows
from evseg.models.layers.attention import TILE, LocalAttention, local_window_mask, tiles, untile
from evseg.models.layers.mit import GlobalAttention

Tables = tuple[Tensor, Tensor]
CPU = torch.device("cpu")
_MOST_INT16_TERMS = 320
"""Longer sums leave too few bits for each term, and many small weights would round to nothing."""


def faster_attention(module: nn.Module, device: torch.device) -> nn.Module:
    """The replacement for an attention layer, or the module itself. On a GPU, only CFM's needs one."""
    match module:
        case GlobalAttention() if device.type == "cpu":
            return FastGlobalAttention(module.heads)
        case LocalAttention() if device.type == "cpu" and module.window:
            return FastLocalAttention(module.window)
        case WindowPooling() if device.type == "cpu":
            return FastWindowPooling(module)
        case WindowAttention():
            return FastWindowAttention(module, device)
    return module


class FastGlobalAttention(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads, self.tables = heads, cache(_global_tables)
        self.no_bias = torch.empty(0, 0, 0, LANES)

    def forward(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        tables = self.tables(queries.shape[:2], keys_values.shape[:2])
        return _attend(queries, keys_values, keys_values, self.heads, tables, self.no_bias)


class FastLocalAttention(LocalAttention):
    """Half a tile is one block, and needs only the rows of the halo that its own windows reach."""

    def __init__(self, window: int) -> None:
        super().__init__(window)
        near = local_window_mask(window, CPU)[:LANES, : _half_halo(window)]
        self.bias = _bias_blocks(torch.where(near, 0, -torch.inf)[None])
        self.tables = cache(partial(_local_tables, window))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, usable: Tensor) -> Tensor:
        if queries.shape[-1] % LANES:
            return super().forward(queries, keys, values, usable)
        assert queries.shape == keys.shape == values.shape
        query_rows, key_rows = self.tables(queries.shape[:3])
        key_rows = key_rows.masked_fill(usable.take(key_rows) == 0, -1)
        return _attend(queries, keys, values, 1, (query_rows, key_rows), self.bias)


class FastWindowAttention(nn.Module):
    def __init__(self, original: WindowAttention, device: torch.device) -> None:
        super().__init__()
        self.bias = _bias_blocks(original.bias.detach().to(device))
        self.tables = cache(partial(_window_tables, device))

    def forward(self, queries: Tensor, sources: Sequence[Tensor]) -> Tensor:
        tables = self.tables(*(source.shape[:3] for source in sources))
        tokens = torch.cat([source.flatten(0, 2) for source in sources])
        return _attend(queries, tokens, tokens, HEADS, tables, self.bias)


class FastWindowPooling(nn.Module):
    """Each token is a weighted sum of the few cells that it takes a share of, read where they lie."""

    def __init__(self, original: WindowPooling) -> None:
        super().__init__()
        self.bias = original.bias
        self.tables = cache(partial(_pooling_tables, original.shares(), original.tokens))

    def forward(self, features: Tensor) -> Tensor:
        rows, weights = self.tables(features.shape[:3], features.dtype)
        cells = features.flatten(0, 2)
        sums = embedding_bag(rows.flatten(0, 2), cells, mode="sum", per_sample_weights=weights)
        return sums.add_(self.bias).unflatten(0, rows.shape[:3])


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, heads: int, tables: Tables, bias: Tensor
) -> Tensor:
    """The keys are the first columns of `keys`, and the values the last ones of `values`."""
    out = queries.new_empty(queries.shape)
    if queries.is_cuda:
        from evseg.inference.backends import attention_triton

        attention_triton.attend(queries, keys, values, heads, *tables, bias, out)
    else:
        tokens, units = [queries, keys, values], (1.0, 1.0, 1.0)
        terms = max(queries.shape[-1] // heads, tables[1].shape[1])
        if queries.dtype == torch.float32 and HAS_AVX2 and terms <= _MOST_INT16_TERMS:
            tokens, units = _in_int16(tokens, terms)
        layout = (part.numpy() for part in (*tables, bias))
        attention.attend(*map(as_rows, tokens), heads, *layout, units, as_rows(out))
    return out


def _in_int16(tokens: list[Tensor], terms: int) -> tuple[list[Tensor], tuple[float, float, float]]:
    """Queries, keys and values, as large as lets a sum of so many products fit 32 bits, and their units."""
    largest = int(2**15 / sqrt(terms / 2)) - 1
    rounded, units = zip(*map(cache(partial(to_int16, largest=largest)), tokens), strict=True)
    return list(rounded), (units[0] * units[1], 1 / largest, units[2])


def _global_tables(queries: torch.Size, keys: torch.Size) -> Tables:
    return _tables(_numbered(queries), _numbered(keys))


def _local_tables(window: int, shape: torch.Size) -> Tables:
    halos, size = tiles(_numbered(shape), TILE, TILE + window - 1), _half_halo(window)
    halves = torch.stack([halos[..., :size, :], halos[..., -size:, :]], -3)
    return _tables(tiles(_numbered(shape), TILE).reshape(-1, LANES, 1), halves)


def _window_tables(device: torch.device, *shapes: torch.Size) -> Tables:
    sources = [_numbered(shape) + sum(map(prod, shapes[:index])) for index, shape in enumerate(shapes)]
    return _tables(tiles(_numbered(shapes[-1]), WINDOW), seen_by_windows(sources), device)


def _pooling_tables(shares: Tensor, tokens: int, shape: torch.Size, dtype: torch.dtype) -> Tables:
    """The rows [B, h, w, cells] that each token sums, and their weights [B h w, cells]."""
    cells = shares.abs().topk(int(shares.count_nonzero(1).max())).indices
    numbers = tiles(_numbered(shape), WINDOW)[..., cells, 0]
    weights = shares.gather(1, cells) * (numbers > 0)
    return untile(numbers - 1, tokens).clamp(min=0), untile(weights, tokens).flatten(0, 2).to(dtype)


def _half_halo(window: int) -> int:
    return (TILE // 2 + window - 1) * (TILE + window - 1)


def _numbered(shape: torch.Size) -> Tensor:
    """From 1, so that padding stands out as 0."""
    return torch.arange(1, prod(shape) + 1).view(*shape, 1)


def _tables(queries: Tensor, keys: Tensor, device: torch.device = CPU) -> Tables:
    """From numbered tiles [..., tokens, 1] to rows, where -1 is a gap."""
    queries, keys = (numbers.reshape(-1, numbers.shape[-2]) for numbers in (queries, keys))
    blocks = pad(queries, (0, -queries.shape[1] % LANES)).unflatten(1, (-1, LANES))
    return (blocks - 1).contiguous().to(device), (keys - 1).contiguous().to(device)


def _bias_blocks(bias: Tensor) -> Tensor:
    """From [heads, queries, keys]."""
    return pad(bias, (0, 0, 0, -bias.shape[1] % LANES)).unflatten(1, (-1, LANES)).mT.contiguous()
