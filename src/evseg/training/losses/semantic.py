"""The papers' loss on classes: cross-entropy plus Dice."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class CrossEntropyDice(nn.Module):
    """For logits [B, classes, ...] and labels [B, ...]. Labels of no class, such as 255, are left out.

    With `dice_per_sample`, a sample with a small object, or with none, counts as much as any other.
    """

    class_weights: Tensor

    def __init__(
        self, class_weights: Sequence[float] = (), dice_weight: float = 1.0, dice_per_sample: bool = False
    ) -> None:
        super().__init__()
        self.dice_weight, self._dice = dice_weight, _dice_per_sample if dice_per_sample else dice
        self.register_buffer("class_weights", torch.tensor(list(class_weights) or 1.0))

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        log_p, ids = logits.flatten(2).log_softmax(dim=1), torch.arange(logits.shape[1], device=logits.device)
        truth = (labels.flatten(1)[:, None] == ids[:, None]).float()
        return cross_entropy(log_p, truth, self.class_weights) + self.dice_weight * self._dice(log_p, truth)


def cross_entropy(log_p: Tensor, truth: Tensor, class_weights: Tensor) -> Tensor:
    """For [B, classes, N], where `truth` is one-hot, and all zero at points that do not count."""
    total = (class_weights * truth.sum(dim=(0, 2))).sum()
    return -(class_weights * (truth * log_p).sum(dim=(0, 2))).sum() / total.clamp(min=1e-6)


def dice(log_p: Tensor, truth: Tensor) -> Tensor:
    """ESS's Dice loss: 1 − (2 Σ p y + 1) / (Σ p² + Σ y² + 1) over the batch, averaged over the classes."""
    p = log_p.exp() * truth.sum(dim=1, keepdim=True)
    return 1 - ((2 * (p * truth).sum(dim=(0, 2)) + 1) / ((p * p + truth).sum(dim=(0, 2)) + 1)).mean()


def _dice_per_sample(log_p: Tensor, truth: Tensor) -> Tensor:
    return torch.vmap(dice)(log_p[:, None], truth[:, None]).mean()
