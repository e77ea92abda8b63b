"""Telling a camera at rest, whose events are only noise, from one that sees something."""

import numpy as np

from evseg.core.events import Events

_BLOCK, _FEWEST_BLOCKS = 16, 64
_BUSIEST = 0.25  # the share of pixels that noise alone can fire in one window


def is_only_noise(events: Events, width: int, height: int) -> bool:
    """Whether the pixels that fired are spread over the sensor as chance would spread them."""
    rows, columns = height // _BLOCK, width // _BLOCK
    if rows * columns < _FEWEST_BLOCKS:
        return False
    fired = np.zeros((height, width), np.uint8)
    fired[events.y, events.x] = 1  # a hot pixel counts once
    counts = fired[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK).sum((1, 3))
    share = counts.mean() / _BLOCK**2
    binomial_variance = counts.mean() * (1 - share)
    four_sigma = 4 * np.sqrt(2 / counts.size)
    return bool(share < _BUSIEST and counts.var() <= binomial_variance * (1 + four_sigma))
