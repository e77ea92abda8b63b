"""The three kinds of attention, each as a table that tells the one kernel which tokens meet."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from evseg.inference.cpu.attention import attend
from evseg.inference.cpu.lanes import LANES
from evseg.inference.cpu.tensors import as_rows, floats
from evseg.models.attention import TILE, LocalAttention, local_window_mask, tiles
from evseg.models.cfm import HEADS, WINDOW, WindowAttention, seen_by_windows
from evseg.models.mit import GlobalAttention

NO_BIAS = np.empty((0, 0, 0, LANES), np.float32)


def faster_attention(module: nn.Module) -> nn.Module:
    """The stand-in for an attention layer, in either precision. Any other module is left as it is."""
    match module:
        case GlobalAttention():
            return FastGlobalAttention(module.heads)
        case LocalAttention() if module.window:
            return FastLocalAttention(module.window)
        case WindowAttention():
            return FastWindowAttention(module)
    return module


class FastGlobalAttention(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        tables = _global_tables(queries.shape[:2], keys_values.shape[:2])
        return _attend(queries, keys_values, keys_values, self.heads, *tables, NO_BIAS)


class FastLocalAttention(LocalAttention):
    """Half a tile fills the lanes, and needs only the rows of the halo that its own windows reach."""

    def __init__(self, window: int) -> None:
        super().__init__(window)
        near = local_window_mask(window, torch.device("cpu"))[:LANES, : _half_halo(window)]
        self.bias = _bias_blocks(torch.where(near, 0, -torch.inf)[None])

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, usable: Tensor) -> Tensor:
        if queries.shape[-1] % LANES:
            return super().forward(queries, keys, values, usable)
        assert queries.shape == keys.shape == values.shape
        query_rows, key_rows = _local_tables(queries.shape[:3], self.window)
        key_rows = np.where((usable > 0).numpy().ravel()[key_rows], key_rows, -1)
        return _attend(queries, keys, values, 1, query_rows, key_rows, self.bias)


class FastWindowAttention(nn.Module):
    def __init__(self, attention: WindowAttention) -> None:
        super().__init__()
        self.bias = _bias_blocks(attention.bias)

    def forward(self, queries: Tensor, sources: Sequence[Tensor]) -> Tensor:
        tables = _window_tables(*(source.shape[:3] for source in sources))
        tokens = torch.cat([source.flatten(0, 2) for source in sources])
        return _attend(queries, tokens, tokens, HEADS, *tables, self.bias)


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    heads: int,
    query_rows: np.ndarray,
    key_rows: np.ndarray,
    bias: np.ndarray,
) -> Tensor:
    """The keys are the first columns of `keys`, and the values the last ones of `values`."""
    out = torch.empty(queries.shape, dtype=queries.dtype)
    attend(as_rows(queries), as_rows(keys), as_rows(values), heads, query_rows, key_rows, bias, as_rows(out))
    return out


# The tables come from cutting maps of token numbers exactly as the model cuts its features.


@lru_cache(32)
def _global_tables(queries: torch.Size, keys: torch.Size) -> tuple[np.ndarray, np.ndarray]:
    return _query_table(_numbered(queries)), _key_table(_numbered(keys))


@lru_cache(8)
def _local_tables(shape: torch.Size, window: int) -> tuple[np.ndarray, np.ndarray]:
    halos, size = tiles(_numbered(shape), TILE, TILE + window - 1)[..., 0], _half_halo(window)
    halves = torch.stack([halos[..., :size], halos[..., -size:]], -2)
    return _query_table(tiles(_numbered(shape), TILE).reshape(-1, LANES, 1)), _key_table(halves[..., None])


@lru_cache(8)
def _window_tables(*shapes: torch.Size) -> tuple[np.ndarray, np.ndarray]:
    sources = [_numbered(shape) + sum(map(prod, shapes[:index])) for index, shape in enumerate(shapes)]
    return _query_table(tiles(_numbered(shapes[-1]), WINDOW)), _key_table(seen_by_windows(sources))


def _half_halo(window: int) -> int:
    return (TILE // 2 + window - 1) * (TILE + window - 1)


def _numbered(shape: torch.Size) -> Tensor:
    """From 1, so that padding stands out as 0."""
    return torch.arange(1, prod(shape) + 1).view(*shape, 1)


def _key_table(numbers: Tensor) -> np.ndarray:
    return (numbers.reshape(-1, numbers.shape[-2]) - 1).contiguous().numpy()


def _query_table(numbers: Tensor) -> np.ndarray:
    rows = _key_table(pad(numbers, (0, 0, 0, -numbers.shape[-2] % LANES)))
    return rows.reshape(len(rows), -1, LANES)


def _bias_blocks(bias: Tensor) -> np.ndarray:
    """From [heads, queries, keys] to [heads, blocks, keys, 32]."""
    return floats(pad(bias, (0, 0, 0, -bias.shape[1] % LANES)).unflatten(1, (-1, LANES)).mT)
