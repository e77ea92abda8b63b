"""The training loss, read at labelled points. Nothing here waits for a GPU."""

from contextlib import ExitStack
from inspect import signature

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.models.base import Inputs, Model
from evseg.models.plugins import find_class
from evseg.training.data.targets import INSTANCE, LABEL, SLICE, X, Y
from evseg.training.frozen_features import feature_caches
from evseg.training.losses.instances import instance_loss
from evseg.training.recipe import Recipe

LOSSES = {"cross-entropy+dice": "evseg.training.losses.semantic:CrossEntropyDice"}


class Objective(nn.Module):
    """A model and its loss. Events and mask pixels are scored apart, so neither drowns the other."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.criterion = model, _criterion(recipe)
        self._instance_weight, self._caches = recipe.instance_weight, feature_caches(model, recipe)
        events, pixels = slice(recipe.event_points), slice(recipe.event_points, None)
        both = recipe.targets == "both"
        self._parts = [(events, 1.0), (pixels, recipe.mask_weight)] if both else [(slice(None), 1.0)]

    def forward(self, clip: Inputs, points: Tensor) -> Tensor:
        with ExitStack() as stack:
            for cache in self._caches:
                stack.enter_context(cache.in_use())
            logits = self.model(clip).flatten(0, 1)
        with torch.autocast(logits.device.type, enabled=False):
            return self._loss(logits.float(), points.flatten(0, 1))

    def _loss(self, logits: Tensor, points: Tensor) -> Tensor:
        classes, label = len(self.model.spec.classes), points[..., LABEL].long()
        values = logits_at(logits, points, self.model.stride)
        loss = values.new_zeros(())
        for part, weight in self._parts:
            loss = loss + weight * self.criterion(values[:, :classes, part], label[:, part])
        if self.model.instances:
            instance = torch.where(label == UNKNOWN, -1, points[..., INSTANCE].long() & 0xFFFF)
            xy = points[..., X : Y + 1].float()
            loss = loss + self._instance_weight * instance_loss(values[:, classes:].mT, xy, instance)
        return loss


def logits_at(logits: Tensor, points: Tensor, stride: int) -> Tensor:
    """[B, channels, N]: what upsampling [B, slices, channels, h, w] would give at `points` [B, N, 5]."""
    _, slices, _, height, width = logits.shape
    x = ((points[..., X] + 0.5) / stride - 0.5).clamp(0, width - 1)
    y = ((points[..., Y] + 0.5) / stride - 0.5).clamp(0, height - 1) + points[..., SLICE].float() * height
    stacked = logits.transpose(1, 2).flatten(2, 3)  # The slices lie one below the other.
    places = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / (slices * height) - 1], dim=-1)
    return grid_sample(stacked, places[:, None], align_corners=False)[:, :, 0]


def _criterion(recipe: Recipe) -> nn.Module:
    """The recipe's loss. Besides its options, it gets those of the shared keys that it asks for."""
    loss_class = find_class("loss", recipe.loss, LOSSES, "evseg.losses", nn.Module)
    shared = {
        "class_weights": recipe.class_weights,
        "dice_weight": recipe.dice_weight,
        "ignore_index": UNKNOWN,
    }
    asked = {key: value for key, value in shared.items() if key in signature(loss_class).parameters}
    if recipe.class_weights and "class_weights" not in asked:
        raise InputError(f"The loss {recipe.loss} takes no class_weights. Set class_weights = [].")
    try:
        return loss_class(**asked | recipe.loss_options)
    except TypeError as error:
        raise InputError(f"The loss {recipe.loss} cannot be made: {error}. Check loss_options.") from error
