"""Sequential Motion Encoding (SME), with Event-based Reliable Region Selection (ER²SM).

Equation numbers are the KWYAF paper's. Feature maps are [B, H, W, C].
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from evseg.core.errors import InputError
from evseg.models.layers.attention import LocalAttention

Design = Literal["chain", "next", "previous"]
"""The paper's own chain of priors, and Table 4's rows B and A, which refine one of two neighbours."""
MAX_WINDOW = 63


class Segment(NamedTuple):
    """All that SME needs of one segment. None of it depends on another, so it is computed once."""

    features: Tensor
    """F."""
    values: Tensor
    """Linear(F), of Eq. 2."""
    own_share: Tensor
    """F's half of Eq. 3's linear map."""
    occupied: Tensor
    """[B, H, W, 1]: 1 where the segment has events, else 0."""


class SequentialMotionEncoding(nn.Module):
    """`window` is LWM's m (0 turns LWM off), `reliable` turns RRS on, `residual` adds F to Eq. 2."""

    def __init__(
        self,
        channels: int,
        window: int = 7,
        reliable: bool = True,
        residual: bool = True,
        design: Design = "chain",
    ) -> None:
        super().__init__()
        if window and window not in range(1, MAX_WINDOW + 1, 2):
            raise InputError(
                f"SME's window must be an odd number of cells up to {MAX_WINDOW}, "
                f"or 0 for none, not {window}."
            )
        self.reliable, self.residual, self.design = reliable, residual, design
        self.attention = LocalAttention(window)
        self.value = nn.Linear(channels, channels)
        self.fuse_motion = nn.Linear(channels, channels, bias=False)
        self.fuse_features = nn.Linear(channels, channels)

    def prepare(self, features: Tensor, counts: Tensor, stride: int = 8) -> Segment:
        """`counts` [B, 1, height, width] is Eq. 4's histogram, `stride` times finer than `features`."""
        occupied = max_pool2d(counts, stride, ceil_mode=True).permute(0, 2, 3, 1) > 0
        return Segment(
            features, self.value(features), self.fuse_features(features), occupied.to(features.dtype)
        )

    def forward(self, history: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """F̂ for each of some prepared segments, oldest first. The oldest has no past and passes through."""
        segments = [Segment(*parts) for parts in history]
        if self.design == "previous":
            segments.reverse()
        prior = segments[0].features
        refined = [prior]
        for earlier, current in pairwise(segments):
            motion = self.propagate(prior, current, self.reliable_regions(earlier, current))
            refined.append(self.fuse(motion, current))
            prior = motion if self.design == "chain" else current.features
        return refined[::-1] if self.design == "previous" else refined

    def reliable_regions(self, earlier: Segment, current: Segment) -> Tensor:
        """Eq. 5: RRS keeps the cells where either segment has events."""
        either = torch.maximum(earlier.occupied, current.occupied)
        return either if self.reliable else torch.ones_like(either)

    def propagate(self, prior: Tensor, current: Segment, reliable: Tensor) -> Tensor:
        """Eq. 1, 6 and 2: P' = SoftMax(ER²SM(F Pᵀ) / √C) Linear(F). Masked keys leave the softmax."""
        motion = self.attention(current.features, prior, current.values, reliable)
        return motion + current.features if self.residual else motion

    def fuse(self, motion: Tensor, current: Segment) -> Tensor:
        """Eq. 3: F̂ = Linear(Concat(P', F)), as the sum of its two halves."""
        return self.fuse_motion(motion) + current.own_share
