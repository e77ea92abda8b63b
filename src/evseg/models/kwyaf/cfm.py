"""CFFM's Coarse-to-Fine feature Mining (Sun et al., 2022), KWYAF's decoder. Maps are [B, H, W, C].

The target's features, in windows of 7×7, attend to their own surroundings and to pooled summaries of the
three earlier segments. The older a segment, the coarser its summary and the wider its reach.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from evseg.models.layers.attention import tiles, untile
from evseg.models.layers.layer_norm import LayerNorm
from evseg.models.layers.mit import convolve, initialise

WINDOW = 7
HEADS = 8

# Each source of keys: its tokens along one side of a window, and the side of the square that a window sees.
OLDEST, MIDDLE, NEWEST, POOLED_TARGET = (1, 7), (2, 5), (3, 3), (1, 5)
TARGET = (WINDOW, 13)
SOURCES = (OLDEST, MIDDLE, NEWEST, POOLED_TARGET, TARGET)


class WindowPooling(nn.Module):
    """Sums each window up in `tokens`×`tokens` learned means, after resizing it so that they divide it.

    Inference on a CPU runs its fast twin, `FastWindowPooling`: change both.
    """

    resize: Tensor

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.tokens, side = tokens, WINDOW // tokens
        self.weight = nn.Parameter(torch.full((side * side,), 1 / side**2))
        self.bias = nn.Parameter(torch.zeros(1))
        # Resizing is linear, so it is known by what it makes of each of a window's cells alone.
        cells = torch.eye(WINDOW**2).view(1, -1, WINDOW, WINDOW)
        resized = interpolate(cells, side * tokens, mode="bilinear").permute(0, 2, 3, 1)
        self.register_buffer("resize", tiles(resized, side).flatten(0, 2), persistent=False)

    def shares(self) -> Tensor:
        """[tokens², 49]: of each of a window's cells in each token."""
        return (self.weight[:, None] * self.resize).sum(1)

    def forward(self, features: Tensor) -> Tensor:
        return untile(self.shares() @ tiles(features, WINDOW), self.tokens) + self.bias.to(features.dtype)


class WindowAttention(nn.Module):
    """Each window of queries attends to its square of every source, with a learned bias for each pair.

    Inference runs its fast twin, `FastWindowAttention`: change both.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(HEADS, WINDOW**2, sum(span**2 for _, span in SOURCES)))

    def forward(self, queries: Tensor, sources: Sequence[Tensor]) -> Tensor:
        """`sources` hold keys and values side by side, in the order of `SOURCES`."""
        _, height, width, channels = queries.shape
        windows = tiles(queries, WINDOW)
        keys, values = map(_split_heads, seen_by_windows(sources).split(channels, -1))
        inside = seen_by_windows([torch.ones_like(source[:1, ..., :1]) for source in sources]) > 0
        bias = torch.where(inside.mT[:, :, :, None], self.bias.to(queries.dtype), -torch.inf).flatten(1, 3)
        attended = scaled_dot_product_attention(_split_heads(windows), keys, values, bias)
        attended = attended.unflatten(1, (*windows.shape[1:3], HEADS)).transpose(3, 4).flatten(4)
        return untile(attended, WINDOW)[:, :height, :width]


def seen_by_windows(sources: Sequence[Tensor]) -> Tensor:
    """[B, rows, columns, keys, C]: the tokens of all sources that each window sees."""
    return torch.cat([tiles(source, *square) for source, square in zip(sources, SOURCES, strict=True)], 3)


def _split_heads(windows: Tensor) -> Tensor:
    return windows.unflatten(4, (HEADS, -1)).transpose(3, 4).flatten(1, 3)


class Head(nn.Module):
    """The second half of the block's MLP, then the classifier. Its fast twin in inference is `FoldedHead`."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.project = nn.Linear(4 * width, width)
        self.dropout = nn.Dropout2d(0.1)
        self.classify = nn.Linear(2 * width, classes)

    def forward(self, skip: Tensor, target: Tensor, hidden: Tensor) -> Tensor:
        return self.classify(convolve(self.dropout, torch.cat([skip, target + self.project(hidden)], -1)))


class CoarseToFineMining(nn.Module):
    """One transformer block, in which only the target is updated, and the classifier."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.poolings = nn.ModuleList(WindowPooling(tokens) for tokens, _ in SOURCES[:-1])
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.attend = WindowAttention()
        self.output = nn.Linear(width, width)
        self.expand = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU())
        self.head = Head(width, classes)
        self.apply(initialise)

    def forward(self, refined: Sequence[Tensor], skip: Tensor) -> Tensor:
        """Logits [B, H, W, classes] from four segments' features, oldest first, and the target's `skip`."""
        normed = [self.norm1(features) for features in refined]
        pooled = [pool(features) for pool, features in zip(self.poolings, normed, strict=True)]
        sources = [self.key_value(source) for source in (*pooled, normed[-1])]
        target = refined[-1] + self.output(self.attend(self.query(normed[-1]), sources))
        return self.head(skip, target, self.expand(self.norm2(target)))
