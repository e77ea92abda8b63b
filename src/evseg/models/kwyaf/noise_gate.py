"""Telling a segment that holds only noise from one that shows something. It is part of an exported network.

An edge gives neighbouring pixels the same polarity. Noise, hot pixels included, fires each pixel on its own,
at whatever rate. A change of light, or a sensor's leak, makes distant pixels agree as much as neighbours, and
a flickering lamp's polarities cancel. The evidence is how much better neighbours agree than distant pixels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

_NEIGHBOURS = (2, 5)  # These rows and columns lie below a pixel, since read-out faults pair those in a row.
_DISTANCE = 4  # The distant pixels are this far down and across from the neighbours.
_CELL = 16  # A cell is this many pixels wide, and a square is 2×2 cells.
_SQUARE_SIGMAS = 5.5  # This is above the picture's, since hundreds of squares may pass it by chance.
_PICTURE_SIGMAS = 4.5
_CERTAIN_LOGIT = 10.0


def edge_evidence(grid: Tensor, counts: Tensor) -> Tensor:
    """[B, 2, rows, columns]: each cell's sum of the evidence, and the variance that noise gives that sum."""
    polarity = grid.sum(1, keepdim=True).float() / counts.float().clamp(min=1)
    (rows, columns), reach = _NEIGHBOURS, _DISTANCE
    boxes = avg_pool2d(pad(polarity, (0, columns, 0, rows)), _NEIGHBOURS, stride=1) * (rows * columns)
    boxes = boxes[..., :-rows, :-columns]  # Only whole ones count; the padding is for the tiniest sensors.
    near, far = boxes[..., 1:-reach, :-reach], boxes[..., 1 + reach :, reach:]
    centres = polarity[..., : -rows - reach, columns // 2 : -(columns // 2) - reach]
    agreement = centres * (near - far)
    both = pad(torch.cat([agreement, agreement.square()], 1), (0, 2 * _CELL, 0, 2 * _CELL))
    return (avg_pool2d(both, _CELL) * _CELL**2).to(grid.dtype)


def gated(logits: Tensor, history: Sequence[Tensor]) -> Tensor:
    """`logits` [B, slices, channels, h, w], or certain background if the evidence is what noise would give.

    A thing that has just appeared shows in the latest segment, and a faint one in all of them together.
    """
    sums = torch.stack(list(history)).float()
    shows_something = _significant(sums[-1]) | _significant(sums.sum(0))
    background = pad(logits.new_full((1, 1, 1), _CERTAIN_LOGIT), (0, 0, 0, 0, 0, logits.shape[2] - 1))
    return torch.where(shows_something[:, None, None, None, None], logits, background)


def _significant(cells: Tensor) -> Tensor:
    """[B]: whether one square stands out, as for a small thing, or the whole picture, as for a sparse one."""

    def sigmas(sums: Tensor) -> Tensor:
        return (sums[:, 0] / (sums[:, 1] + 1).sqrt()).amax((1, 2))

    squares, picture = 4 * avg_pool2d(cells, 2, stride=1), cells.sum((2, 3), keepdim=True)
    return (sigmas(squares) > _SQUARE_SIGMAS) | (sigmas(picture) > _PICTURE_SIGMAS)
