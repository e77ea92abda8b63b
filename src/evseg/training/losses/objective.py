"""The training loss: cross-entropy plus Dice, read at labelled points. Nothing here waits for a GPU."""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from evseg.core.events import UNKNOWN
from evseg.models.base import Inputs, Model
from evseg.training.data.targets import INSTANCE, LABEL, SLICE, X, Y
from evseg.training.losses.instances import instance_loss
from evseg.training.recipe import Recipe


class Objective(nn.Module):
    """A model and its loss. Events and mask pixels are scored apart, so neither drowns the other."""

    class_weights: Tensor

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__()
        self.model, self._dice_weight = model, recipe.dice_weight
        self.register_buffer(
            "class_weights", torch.tensor(recipe.class_weights or [1.0] * len(model.spec.classes))
        )
        events, pixels = slice(recipe.event_points), slice(recipe.event_points, None)
        both = recipe.targets == "both"
        self._parts = [(events, 1.0), (pixels, recipe.mask_weight)] if both else [(slice(None), 1.0)]

    def forward(self, clip: Inputs, points: Tensor) -> Tensor:
        logits = self.model(clip).flatten(0, 1)
        with torch.autocast(logits.device.type, enabled=False):
            return self._loss(logits.float(), points.flatten(0, 1))

    def _loss(self, logits: Tensor, points: Tensor) -> Tensor:
        classes, label = len(self.class_weights), points[..., LABEL]
        values = logits_at(logits, points, self.model.stride)
        truth = (label[:, None] == torch.arange(classes, device=label.device)[:, None]).float()
        log_p = values[:, :classes].log_softmax(dim=1)
        loss = values.new_zeros(())
        for part, weight in self._parts:
            scored = log_p[..., part], truth[..., part]
            loss = loss + weight * (
                cross_entropy(*scored, self.class_weights) + self._dice_weight * dice(*scored)
            )
        if self.model.instances:
            instance = torch.where(label == UNKNOWN, -1, points[..., INSTANCE].long() & 0xFFFF)
            loss = loss + instance_loss(values[:, classes:].mT, points[..., X : Y + 1].float(), instance)
        return loss


def logits_at(logits: Tensor, points: Tensor, stride: int) -> Tensor:
    """[B, channels, N]: what upsampling [B, slices, channels, h, w] would give at `points` [B, N, 5]."""
    _, slices, _, height, width = logits.shape
    x = ((points[..., X] + 0.5) / stride - 0.5).clamp(0, width - 1)
    y = ((points[..., Y] + 0.5) / stride - 0.5).clamp(0, height - 1) + points[..., SLICE].float() * height
    stacked = logits.transpose(1, 2).flatten(2, 3)  # The slices lie one below the other.
    places = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / (slices * height) - 1], dim=-1)
    return grid_sample(stacked, places[:, None], align_corners=False)[:, :, 0]


def cross_entropy(log_p: Tensor, truth: Tensor, class_weights: Tensor) -> Tensor:
    """For [B, classes, N], where `truth` is one-hot, and all zero at points that do not count."""
    total = (class_weights * truth.sum(dim=(0, 2))).sum()
    return -(class_weights * (truth * log_p).sum(dim=(0, 2))).sum() / total.clamp(min=1e-6)


def dice(log_p: Tensor, truth: Tensor) -> Tensor:
    """ESS's Dice loss: 1 − (2 Σ p y + 1) / (Σ p² + Σ y² + 1) over the batch, averaged over the classes."""
    p = log_p.exp() * truth.sum(dim=1, keepdim=True)
    return 1 - ((2 * (p * truth).sum(dim=(0, 2)) + 1) / ((p * p + truth).sum(dim=(0, 2)) + 1)).mean()
