"""Telling a segment that holds only noise from one that shows something. It is part of an exported network.

An edge gives neighbouring pixels the same polarity. Noise, hot pixels included, fires each pixel on its own,
at whatever rate. A change of light, or a sensor's leak, makes distant pixels agree as much as neighbours, and
a flickering lamp's polarities cancel. The evidence is how much better neighbours agree than distant pixels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

_NEAR = ((1, -1), (1, 0), (1, 1))  # none in the same row, since read-out faults pair those
_FAR = ((4, -5), (6, 1), (5, 4))
_REACH = 7  # pixels at the border, which lack some neighbours, give no evidence
_CELL = 16  # pixels; evidence is summed over each square of 2×2 cells
_SIGMAS = 4.5
_CERTAIN = 10.0  # a logit


def edge_evidence(grid: Tensor, counts: Tensor) -> Tensor:
    """[B, 1, rows, columns]: for each square of a segment, the evidence in standard deviations of noise."""
    polarity = grid.sum(1, keepdim=True).float() / counts.float().clamp(min=1)

    def shifted(*offsets: tuple[int, int]) -> Tensor:
        first, *others = (polarity[..., y : y - _REACH, _REACH + x : x - _REACH] for y, x in offsets)
        return sum(others, first)

    agreement = shifted((0, 0)) * (shifted(*_NEAR) - shifted(*_FAR))
    cells = avg_pool2d(pad(torch.cat([agreement, agreement.square()], 1), (0, 2 * _CELL) * 2), _CELL)
    squares = avg_pool2d(cells, 2, stride=1) * (2 * _CELL) ** 2
    return (squares[:, :1] / (squares[:, 1:] + 1).sqrt()).to(grid.dtype)


def gated(logits: Tensor, history: Sequence[Tensor]) -> Tensor:
    """`logits` [B, slices, channels, h, w], or certain background if the evidence is what noise would give.

    A thing that has just appeared shows in the latest segment, and a faint one in all of them together.
    """
    together = torch.stack(list(history)).sum(0) / len(history) ** 0.5
    only_noise = torch.maximum(history[-1], together).amax((1, 2, 3)) < _SIGMAS
    background = pad(logits.new_full((1, 1, 1), _CERTAIN), (0, 0, 0, 0, 0, logits.shape[2] - 1))
    return torch.where(only_noise[:, None, None, None, None], background, logits)
