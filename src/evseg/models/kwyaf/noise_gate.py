"""Telling a segment that holds only noise from one that shows something. It is part of an exported network.

An edge gives neighbouring pixels the same polarity. Noise, hot pixels included, fires each pixel on its own,
at whatever rate. A change of light, or a sensor's leak, makes distant pixels agree as much as neighbours, and
a flickering lamp's polarities cancel. The evidence is how much better neighbours agree than distant pixels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

# The rows and columns of a pixel's neighbours, and how far down and across as many distant pixels lie. The
# neighbours are below it and not in its own row, since read-out faults pair those.
_NARROW, _WIDE = (2, 5, 4), (4, 9, 9)
_CELL = 16  # pixels; a square is 2×2 cells
_SQUARE_SIGMAS = 5.5  # higher than the picture's, since there are hundreds of squares to pass it by chance
_NARROW_SIGMAS, _WIDE_SIGMAS = 4.5, 3.7  # of the whole picture; in noise, the narrow sum has the longer tail
_CERTAIN = 10.0  # a logit


def edge_evidence(grid: Tensor, counts: Tensor) -> Tensor:
    """[B, 4, rows, columns]: each cell's sum of the evidence and the variance that noise gives that sum.

    The first pair is from narrow neighbourhoods. The second is from wide ones, for sparse, fast edges.
    """
    polarity = grid.sum(1, keepdim=True).float() / counts.float().clamp(min=1)
    # Over a wide area, an uneven leak of ON events would pass for an edge unless its mean were taken out.
    fired = counts.float().clamp(max=1)
    bias = polarity.sum((2, 3), keepdim=True) / (fired.sum((2, 3), keepdim=True) + 1)
    narrow, wide = _agreement(polarity, *_NARROW), _agreement(polarity - bias * fired, *_WIDE)
    terms = (narrow, narrow.square(), wide, wide.square())
    return torch.cat([_cell_sums(term) for term in terms], 1).to(grid.dtype)


def gated(logits: Tensor, history: Sequence[Tensor]) -> Tensor:
    """`logits` [B, slices, channels, h, w], or certain background if the evidence is what noise would give.

    A thing that has just appeared shows in the latest segment, and a faint one in all of them together.
    """
    sums = torch.stack(list(history)).float()
    shows_something = _significant(sums[-1]) | _significant(sums.sum(0))
    background = pad(logits.new_full((1, 1, 1), _CERTAIN), (0, 0, 0, 0, 0, logits.shape[2] - 1))
    return torch.where(shows_something[:, None, None, None, None], logits, background)


def _agreement(polarity: Tensor, rows: int, columns: int, distance: int) -> Tensor:
    """Each pixel's polarity times its neighbours' less the distant pixels'. 0 where some are out of view."""
    boxes = _running_sums(_running_sums(polarity, rows).mT, columns).mT
    near, far = boxes[..., 1:-distance, :-distance], boxes[..., 1 + distance :, distance:]
    half = columns // 2
    centres = polarity[..., : -rows - distance, half : -half - distance]
    whole = pad(centres * (near - far), (half, half + distance, 0, rows + distance))
    return whole[..., : polarity.shape[2], : polarity.shape[3]]


def _running_sums(image: Tensor, rows: int) -> Tensor:
    """Of each `rows` consecutive rows. ONNX Runtime takes ten times as long to pool one channel."""
    totals = pad(image, (0, 0, 1, 0)).cumsum(2)
    return totals[:, :, rows:] - totals[:, :, :-rows]


def _cell_sums(image: Tensor) -> Tensor:
    """With spare cells below and to the right, so that even the tiniest sensor has a square."""
    height, width = image.shape[2:]
    whole = pad(image, (0, 2 * _CELL - width % _CELL, 0, 2 * _CELL - height % _CELL))
    return whole.unflatten(2, (-1, _CELL)).sum(3).unflatten(3, (-1, _CELL)).sum(4)


def _significant(cells: Tensor) -> Tensor:
    """[B]: whether one square stands out, as for a small thing, or the whole picture, as for a sparse one."""

    def sigmas(sums: Tensor) -> Tensor:
        return (sums[:, 0] / (sums[:, 1] + 1).sqrt()).amax((1, 2))

    squares, picture = 4 * avg_pool2d(cells[:, :2], 2, stride=1), cells.sum((2, 3), keepdim=True)
    sparse = (sigmas(picture[:, :2]) > _NARROW_SIGMAS) | (sigmas(picture[:, 2:]) > _WIDE_SIGMAS)
    return sparse | (sigmas(squares) > _SQUARE_SIGMAS)
