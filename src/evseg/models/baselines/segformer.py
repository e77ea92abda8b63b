"""SegFormer (Xie et al., 2021) on a single segment: the baseline of the KWYAF paper, Table 3's row A."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from evseg.models.base import ClipModel, Encoded, Inputs
from evseg.models.layers.encoders import build_encoder, padded
from evseg.models.layers.neck import Neck
from evseg.models.spec import ModelSpec

CHANNELS = 256


class SegFormer(ClipModel):
    @dataclass(frozen=True)
    class Options:
        encoder: str = "mit_b0"
        """mit_b0 to mit_b5, or a timm model."""
        stride: Literal[4, 8] = 4
        """Of the logits: 4 as published, 8 as in KWYAF."""

    classifier_name = "classify.1"

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.stride = options.stride
        self.encoder, scales = build_encoder(options.encoder, spec.inputs.channels)
        self.neck = Neck(scales, CHANNELS, self.stride)
        self.classify = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(CHANNELS, len(spec.classes), 1))

    def encode(self, inputs: Inputs) -> Encoded:
        assert inputs.grid is not None
        return (self.neck(self.encoder(padded(inputs.grid)), *inputs.grid.shape[-2:]),)

    def decode(self, history: Sequence[Encoded]) -> Tensor:
        [(features,)] = history
        return self.classify(features.permute(0, 3, 1, 2))[:, None]
