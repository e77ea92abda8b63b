"""What the baselines of the ESD benchmark share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, interpolate

from evseg.models.base import ClipModel, Encoded, Inputs, Model
from evseg.models.layers.encoders import padded

_IMAGENET = ((0.485, 0.229), (0.456, 0.224), (0.406, 0.225))  # mean and deviation of red, green and blue


class SingleSegmentModel(ClipModel):
    """A network without memory. Subclasses define `predict`."""

    classifier_name = "classify"
    predict: Callable[..., Tensor]
    """Logits [B, classes, H / stride, W / stride] of the inputs in `needs`, padded to multiples of 32."""

    def encode(self, inputs: Inputs) -> Encoded:
        height, width = getattr(inputs, self.needs[0]).shape[-2:]
        if inputs.frame is not None:
            inputs = inputs._replace(frame=standardised(inputs.frame))
        logits = self.predict(*(padded(getattr(inputs, name)) for name in self.needs))
        return (logits[..., : -(-height // self.stride), : -(-width // self.stride)],)

    def decode(self, history: Sequence[Encoded]) -> Tensor:
        [(logits,)] = history
        return logits[:, None]


class TransferModel(Model):
    """A model that offers the ESD paper's transfer setting."""

    def freeze_encoder(self, but: Iterable[nn.Module]) -> None:
        self.encoder.requires_grad_(False)
        for module in but:
            module.requires_grad_(True)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """A frozen normalisation also keeps its statistics."""
        super().train(mode)
        for module in self.encoder.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        return self


class PooledBatchNorm(nn.BatchNorm2d):
    """For 1×1 maps, where a batch of one has no statistics of its own."""

    def forward(self, pooled: Tensor) -> Tensor:
        if len(pooled) > 1:
            return super().forward(pooled)
        return batch_norm(pooled, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


def gating(channels: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, outputs), nn.Sigmoid())


def enlarged(features: Tensor, factor: int = 2) -> Tensor:
    return interpolate(features, scale_factor=factor, mode="bilinear")


def standardised(frame: Tensor) -> Tensor:
    """As encoders trained on ImageNet expect it."""
    return torch.stack(
        [(frame[:, i] - mean) / deviation for i, (mean, deviation) in enumerate(_IMAGENET)], dim=1
    )
