"""The KWYAF paper's SME with its N×N correlation volume written out: the oracle for the tiled version."""

import torch
from torch import nn


class DenseAttention(nn.Module):
    """Eq. 1, 6 and 2, in place of `LocalAttention`."""

    def __init__(self, window):
        super().__init__()
        self.window, self.masks = window, {}

    def local_window_mask(self, height, width, device):
        if (height, width) not in self.masks:
            cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).float().to(device)
            reach = self.window // 2 if self.window else torch.inf
            self.masks[height, width] = torch.cdist(cells, cells, p=torch.inf) <= reach
        return self.masks[height, width]

    def forward(self, queries, keys, values, usable):
        _, height, width, channels = queries.shape
        correlation = queries.flatten(1, 2) @ keys.flatten(1, 2).mT
        kept = self.local_window_mask(height, width, queries.device) & (usable.flatten(1)[:, None] > 0)
        weights = (correlation / channels**0.5).masked_fill(~kept, -1e30).softmax(-1)
        return (weights @ values.flatten(1, 2) * kept.any(-1, keepdim=True)).view_as(values)
