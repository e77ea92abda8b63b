"""Test-time augmentation: one model's probabilities, averaged over flips and scales of its input."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from evseg.core.errors import InputError
from evseg.models.base import Inputs, Model, State

SMALLEST_SCALE, LARGEST_SCALE = 0.25, 4.0


class Variant(NamedTuple):
    scale: float
    flip: bool

    def size(self, height: int, width: int) -> tuple[int, int]:
        return max(1, round(height * self.scale)), max(1, round(width * self.scale))

    def apply(self, part: Tensor) -> Tensor:
        """For [..., C, H, W]. Scaling is to the nearest pixel, as in training."""
        scaled = interpolate(part.flatten(0, -4), self.size(*part.shape[-2:]), mode="nearest-exact")
        return (scaled.flip(-1) if self.flip else scaled).unflatten(0, part.shape[:-3])


class Averaged(Model):
    """Its logits are the mean probabilities, at full size. Its state is that of every variant."""

    def __init__(self, model: Model, flip: bool, scales: Sequence[float]) -> None:
        super().__init__(model.spec, model.options)
        if model.instances:
            raise InputError(
                "The ids of an instance model cannot be averaged. Leave out --flip and --scales."
            )
        if not all(SMALLEST_SCALE <= scale <= LARGEST_SCALE for scale in scales):
            raise InputError(
                f"Scales run from {SMALLEST_SCALE} to {LARGEST_SCALE:g}, as in --scales 0.75,1,1.25."
            )
        self.model, self.needs, self.segments, self.slices = model, model.needs, model.segments, model.slices
        self._variants = [Variant(*pair) for pair in product(scales, (False, True)[: 1 + flip])]

    def initial_state(self, batch: int, height: int, width: int) -> State:
        states = (self.model.initial_state(batch, *one.size(height, width)) for one in self._variants)
        return tuple(part for state in states for part in state)

    def step(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        share = len(state) // len(self._variants)
        steps = [
            self.model.step(inputs.map(one.apply), state[i * share : (i + 1) * share])
            for i, one in enumerate(self._variants)
        ]
        logits, states = zip(*steps, strict=True)
        return self._mean(logits, inputs), tuple(part for own in states for part in own)

    def forward(self, clip: Inputs) -> Tensor:
        return self._mean([self.model(clip.map(one.apply)) for one in self._variants], clip)

    def _mean(self, logits: Sequence[Tensor], inputs: Inputs) -> Tensor:
        size, total = getattr(inputs, self.needs[0]).shape[-2:], logits[0].new_zeros((), dtype=torch.float32)
        for one, coarse in zip(self._variants, logits, strict=True):
            scaled = self.model.upsample(coarse.float(), *one.size(*size)).flatten(0, -4)
            restored = interpolate(scaled.flip(-1) if one.flip else scaled, size, mode="bilinear")
            total = total + restored.softmax(dim=1).unflatten(0, coarse.shape[:-3])
        return total / len(logits)
