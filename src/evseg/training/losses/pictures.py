"""The loss of a network that reconstructs pictures, with its state carried from clip to clip."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from evseg.models.base import Inputs, Model, State
from evseg.training.data.picture_streams import BRIGHTNESS, STREAM
from evseg.training.losses.objective import Objective
from evseg.training.recipe import Recipe

_SCALES = 4
_LEVEL_WEIGHT = 0.25  # Events tell far less of a region's level than of its edges.
_LEAST_CONTRAST = 0.25


class PictureObjective(Objective):
    """Truncated backpropagation through time. A stream that is new, as after resuming, starts blank."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._batch_size = recipe.batch_size
        self._states: dict[int, tuple[int, State]] = {}
        """For each place in a batch: the stream that it played last, and the state that this left."""

    def forward(self, clip: Inputs, targets: Tensor) -> Tensor:
        _, segments, height, width, _ = targets.shape
        streams = targets[:, 0, 0, 0, STREAM].long().tolist()
        blank = self.model.initial_state(1, height, width)
        carried = dict(self._states.values())
        state = tuple(map(torch.cat, zip(*(carried.get(stream, blank) for stream in streams), strict=True)))
        pictures = []
        for index in range(segments):
            logits, state = self.model.step(clip.segment(index), state)
            pictures.append(self.model.upsample(logits, height, width)[:, -1, 0])
        if self.training:
            for row, stream in enumerate(streams):
                self._states[stream % self._batch_size] = stream, tuple(p[row, None].detach() for p in state)
        with torch.autocast(targets.device.type, enabled=False):
            return picture_loss(torch.stack(pictures, 1).float(), targets[..., BRIGHTNESS])


def picture_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """The error of pictures [B, T, H, W] and of their gradients at several scales, relative to contrast."""
    contrast, level = torch.std_mean(true, (2, 3), keepdim=True)
    error = (predicted - (true - level)) / (contrast + _LEAST_CONTRAST)
    loss = _LEVEL_WEIGHT * _size(error)
    for _ in range(min(_SCALES, min(error.shape[2:]).bit_length() - 1)):
        loss = loss + (_size(error.diff(dim=2)) + _size(error.diff(dim=3))) / 2
        error = avg_pool2d(error, 2)
    return loss


def _size(error: Tensor) -> Tensor:
    """The mean absolute error keeps flat parts clean. The root mean square asks for uncertain edges too."""
    return (error.abs().mean() + (error.square().mean((2, 3)) + 1e-6).sqrt().mean()) / 2
